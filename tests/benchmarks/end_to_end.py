"""Berth beside kube-scheduler on one real API server, and the time from an event to a Binding (Linux).

python -m tests.benchmarks.end_to_end throughput --nodes 500 --running 3000 --backlog 2000
python -m tests.benchmarks.end_to_end latency

Berth runs with quotas and NUMA on; kube-scheduler has neither.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

from berth.sandbox.binaries import binary
from berth.sandbox.control_plane import LOOPBACK, ControlPlane, Process
from tests import builders
from tests.benchmarks.fleet import fleet, job
from tests.benchmarks.memory import mebibytes
from tests.cluster.cluster import Cluster, ref_of, wait


def connect(plane):
    return HTTPSConnection(LOOPBACK, plane.port, context=plane.ssl_context, timeout=120)


def ask(connection, plane, method, path, body=None):
    connection.request(method, path, body and json.dumps(body), {"Authorization": f"Bearer {plane.token}"})
    response = connection.getresponse()
    assert response.status < 300, response.read()
    return response


def in_bulk(cluster, method, manifests):
    """POST or DELETE them all, over a few connections that stay open."""

    def send(share):
        with closing(connect(cluster.plane)) as connection:
            for manifest in share:
                if method == "POST":
                    ref, body = manifest["metadata"].get("namespace", "") + "/", manifest
                else:
                    ref, body = ref_of(manifest), None
                ask(connection, cluster.plane, method, cluster.path(manifest["kind"], ref), body).read()

    manifests = list(manifests)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(send, (manifests[start::8] for start in range(8))))


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.popen.pid}/stat").read_text().rsplit(") ", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def bindings(cluster, since):
    """The time at which each Binding is seen."""
    with closing(connect(cluster.plane)) as connection:
        for _ in range(100):  # the server drops a watcher that falls behind
            query = f"?watch=1&fieldSelector=spec.nodeName!=&resourceVersion={since}"
            for event in map(json.loads, ask(connection, cluster.plane, "GET", cluster.path("Pod") + query)):
                assert event["type"] != "ERROR", event
                since = event["object"]["metadata"]["resourceVersion"]
                if event["type"] == "ADDED":
                    yield time.monotonic()


def latest_version(cluster):
    return cluster.call("GET", cluster.path("Pod") + "?limit=1")["metadata"]["resourceVersion"]


def events(cluster):
    page = cluster.call("GET", cluster.path("Event") + "?limit=1")
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


def start_kube_scheduler(cluster):
    connection = {"kubeconfig": str(cluster.plane.kubeconfig), "qps": 5000, "burst": 5000}
    path = cluster.plane.folder / "kube-scheduler.json"
    path.write_text(json.dumps(builders.configuration([], clientConnection=connection)))
    return Process(
        [binary("kube-scheduler"), f"--config={path}", "--secure-port=0"], path.with_suffix(".log")
    ).start()


def race(cluster, start, backlog):
    in_bulk(cluster, "POST", backlog)
    seen, events_before = bindings(cluster, latest_version(cluster)), events(cluster)
    launched, process = time.monotonic(), start(cluster)
    try:
        first, cpu_at_first = next(seen), cpu_seconds(process)
        last = [next(seen) for _ in backlog[1:]][-1]
        wait(lambda: time.sleep(0.2) or events(cluster) >= events_before + len(backlog), "events are missing")
        return {
            "pods/s": len(backlog) / (last - first),
            "with events": len(backlog) / (time.monotonic() - first),
            "CPU ms a pod": 1000 * (cpu_seconds(process) - cpu_at_first) / len(backlog),
            "peak MiB": mebibytes(process.popen.pid, "VmHWM"),
            "first bind s": first - launched,
        }
    finally:
        process.kill()
        seen.close()
        in_bulk(cluster, "DELETE", backlog)


def throughput(cluster, options):
    teams = max(options.nodes // 10, 1)
    cluster.create(*(builders.namespace(f"t{team}") for team in range(teams)))
    in_bulk(cluster, "POST", fleet(options.nodes, teams, options.running))
    backlog = [job(serial, teams) for serial in range(options.backlog)]
    entrants = {"berth": Cluster.launch, "kube-scheduler": start_kube_scheduler}
    rounds = [
        {name: race(cluster, start, backlog) for name, start in entrants.items()}
        for _ in range(options.rounds)
    ]
    for figure in rounds[0]["berth"]:
        ours, theirs = (statistics.median(one[name][figure] for one in rounds) for name in entrants)
        print(f"{figure:14} berth {ours:8.2f}   kube-scheduler {theirs:8.2f}   ratio {ours / theirs:.2f}")


def latency(cluster, options):
    """From sending the edit to seeing the Binding, so it includes two writes to the API server."""
    cluster.create(builders.namespace("a"), builders.quota("a", max={"cpu": 1}), builders.node("n1"))
    cluster.create(builders.topology("n1", {"cpu": (1, 8)}))
    cluster.start()

    def limit(cpus):
        cluster.patch("ElasticQuota", "a/quota", {"spec": {"max": {"cpu": cpus}}})

    def report(cpus):
        cluster.patch(
            "NodeResourceTopology", "n1", {"zones": builders.topology("n1", {"cpu": (cpus, 8)})["zones"]}
        )

    for name, edit, pod in (
        ("quota edit", limit, builders.pod("a/p", cpu=4)),
        ("topology report", report, builders.pod("default/p", guaranteed=True, cpu=4)),
    ):
        delays, seen = [], bindings(cluster, latest_version(cluster))
        for _ in range(options.samples):
            edit(1)
            time.sleep(0.05)  # the edit and the pod reach the scheduler on separate watches
            cluster.create(pod)
            wait(lambda pod=pod: cluster.message(ref_of(pod)), "the pod was not refused")
            began = time.monotonic()
            edit(8)
            delays.append(1000 * (next(seen) - began))
            cluster.delete("Pod", ref_of(pod))
        seen.close()
        cuts = statistics.quantiles(delays, n=100, method="inclusive")
        print(f"{name:16} p50 {cuts[49]:.1f} ms   p99 {cuts[98]:.1f} ms")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    measures = {"throughput": throughput, "latency": latency}
    parser.add_argument("measure", choices=measures)
    for flag, default in {
        "nodes": 500,
        "running": 3000,
        "backlog": 2000,
        "rounds": 3,
        "samples": 200,
    }.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane:
        cluster = Cluster(plane)
        try:
            measures[options.measure](cluster, options)
        finally:
            cluster.stop()


if __name__ == "__main__":
    main()
