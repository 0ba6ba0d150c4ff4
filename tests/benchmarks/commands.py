"""The CPU time of the commands that read a large cluster, from their start to their end.

    python -m tests.benchmarks.commands [NODES]

A stand-in for the API server has the lists ready on loopback, so its time is left out.
"""

import json
import resource
import subprocess
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

from berth.config import load_configuration
from berth.core.scheduler import Scheduler
from tests.benchmarks.fleet import fleet
from tests.builders import gang, pod
from tests.cluster.cluster import BERTH

PRESET = Path(__file__).parents[2] / "berth/config/presets/gpu.yaml"
LONG_AGO = "2025-01-01T00:00:00Z"
COMMANDS = ("quotas", "explain t5/p", "explain podgroup/x -n t5", "queue", "capacity -n t5")


def objects(nodes):
    """Nine running pods and one waiting pod for each node. Every node has one GPU free."""
    teams = nodes // 10
    for manifest in fleet(nodes, teams, 5 * nodes):
        if manifest["kind"] == "Node":
            manifest["metadata"]["labels"]["rack"] = f"r{int(manifest['metadata']['name'][1:]) // 40}"
        yield manifest
    for index in range(4 * nodes):
        gpus = 1 if index < nodes else 2
        yield pod(f"t{index % teams}/gpu{index}", on=f"n{index % nodes}", guaranteed=True, gpu=gpus)
    yield from (pod(f"t{index % teams}/waiting{index}", gpu=8) for index in range(nodes))
    yield pod("t5/p", guaranteed=True, gpu=4)
    yield from gang("t5/x", 64, gpu=2, group_annotations={"berth.scheduler/topology-required": "rack"})


def replies(nodes):
    items = defaultdict(list)
    for index, manifest in enumerate(objects(nodes)):
        manifest["metadata"] |= {"uid": f"uid-{index}", "creationTimestamp": LONG_AGO}
        if "nodeName" in manifest.get("spec", {}):
            manifest["status"] = {"phase": "Running", "startTime": LONG_AGO}
        items[manifest["kind"]].append(manifest)
    kinds = Scheduler(load_configuration(PRESET), lambda: 0).kinds
    return {kind.path(): json.dumps({"metadata": {}, "items": items[kind.name]}).encode() for kind in kinds}


def serve(bodies):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(bodies.get(self.path.partition("?")[0], b"{}"))

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def main(nodes=5000):
    kubeconfig = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": serve(replies(int(nodes)))}}],
        "users": [{"name": "c", "user": {}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
    }
    with TemporaryDirectory() as folder:
        (path := Path(folder, "kubeconfig")).write_text(json.dumps(kubeconfig))
        for command in COMMANDS:
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            argv = [*BERTH, *command.split(), "--config", PRESET, "--kubeconfig", path]
            subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            print(f"berth {command}: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
