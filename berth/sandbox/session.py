"""The sandbox from start to end. Each program is a child that dies with this process, however that dies."""

import asyncio
import http.client
import json
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from berth.config import load_configuration
from berth.config.load import DEFAULT_PROFILE
from berth.errors import UserError
from berth.manifests.checks import clean, doubts
from berth.manifests.files import read_files
from berth.manifests.manifest import Data, Manifest
from berth.sandbox.binaries import binary
from berth.sandbox.control_plane import LOOPBACK, ControlPlane, Process, free_port
from berth.sandbox.fake_kubelets import FakeKubelets
from berth.simulator.admission import admit_node
from common.kube.client import Client
from common.kube.credentials import Authenticator

_EXAMPLE = Path(__file__).with_name("example")  # links to examples/two-teams, which a wheel holds as files
# Not the node lifecycle controller, which would evict the pods of nodes that send no heartbeat.
_CONTROLLERS = """clusterrole-aggregation cronjob daemonset deployment disruption garbagecollector job
    namespace podgc replicaset replicationcontroller resourceclaim-controller statefulset"""
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PLUGINS = DEFAULT_PROFILE["plugins"]
_CONFIGURATION = {
    "apiVersion": "kubescheduler.config.k8s.io/v1",
    "kind": "KubeSchedulerConfiguration",
    "leaderElection": {"leaderElect": False},
    # There is no kube-scheduler here, so Berth also takes the pods that name no scheduler.
    "profiles": [{"schedulerName": name, "plugins": _PLUGINS} for name in ("berth", "default-scheduler")],
}


def run_sandbox(
    paths: Sequence[Path], config: Path | None, warn: Callable[[str], None], *, recursive: bool
) -> None:
    *opening, sequel = sorted(_EXAMPLE.glob("*.yaml"))
    load_configuration(config)  # so that a wrong file is refused before anything starts
    files = read_files(paths or opening, recursive=recursive)
    objects = _for_kubectl([manifest for file in files for manifest in file], warn)
    for number in _SIGNALS:
        signal.signal(number, _interrupt)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="berth-sandbox-")))
        print("Starting etcd, kube-apiserver and kube-controller-manager...", file=sys.stderr)
        plane = stack.enter_context(ControlPlane(folder, controllers=_CONTROLLERS.split()))
        _apply(plane, objects)
        if config is None:
            (config := folder / "scheduler.json").write_text(json.dumps(_CONFIGURATION))
        port = free_port()
        flags = [
            f"--config={config}",
            f"--kubeconfig={plane.kubeconfig}",
            f"--metrics-bind-address={LOOPBACK}:{port}",
        ]
        berth = Process([sys.executable, "-Pm", "berth.cli", "run", "-v", *flags], folder / "berth.log")
        stack.callback(berth.kill)
        berth.start()
        asyncio.run(_serve(plane, berth, port, _greeting(plane, port, None if paths else sequel)))
    print("The sandbox is gone.", file=sys.stderr)


def _interrupt(*_: object) -> None:
    for number in _SIGNALS:  # a second signal must not cut the clean-up short
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _for_kubectl(manifests: list[Manifest], warn: Callable[[str], None]) -> list[Data]:
    """With the namespaces that they use, and without what ties a dump to its own cluster."""
    manifests = [manifest for manifest in manifests if manifest.kind != "KubeSchedulerConfiguration"]
    for manifest in manifests:
        clean(manifest)
        if not manifest.metadata.get("name"):
            raise manifest.error("the sandbox needs a name, as kubectl apply does", "metadata")
        for cause, path in doubts(manifest):  # kubectl will name neither the file nor the line
            warn(manifest.describe(cause, path))
        if manifest.is_a("", "Node"):
            admit_node(manifest)
    uids = {manifest.metadata.pop("uid", None) for manifest in manifests} - {None}
    kept = []
    for manifest in manifests:
        manifest.metadata.pop("resourceVersion", None)
        if not any(owner.get("uid") in uids for owner in manifest.metadata.pop("ownerReferences", ())):
            kept.append(manifest.content)  # the others' controllers will make them again
    given = {manifest.name for manifest in manifests if manifest.is_a("", "Namespace")}
    used = {manifest.namespace for manifest in manifests} - given - {"", "default", "kube-system"}
    made = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in sorted(used)]
    return sorted([*made, *kept], key=lambda one: one["kind"] not in ("Namespace", "PriorityClass"))


def _apply(plane: ControlPlane, objects: list[Data]) -> None:
    flags = [f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.folder / 'kubectl'}"]
    result = subprocess.run(
        [binary("kubectl"), *flags, "apply", "-f", "-"],
        input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}),
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise UserError(f"cannot load the manifests: {' '.join(result.stderr.split()):.2000}")


async def _serve(plane: ControlPlane, berth: Process, port: int, greeting: str) -> None:
    async with Client(Authenticator(plane.kubeconfig)) as client:
        kubelets, ready = asyncio.create_task(FakeKubelets(client).run()), False
        try:
            while not (await asyncio.wait([kubelets], timeout=0.2))[0]:
                for name, process in (
                    ("etcd", plane.etcd),
                    ("kube-apiserver", plane.apiserver),
                    ("Berth", berth),
                ):
                    if not process.running:
                        raise UserError(f"{name} stopped: {' '.join(process.output()[-1000:].split())}")
                if not ready and (ready := await asyncio.to_thread(_is_ready, port)):
                    print(greeting, flush=True)
            kubelets.result()
        finally:
            kubelets.cancel()
            await asyncio.gather(kubelets, return_exceptions=True)


def _is_ready(port: int) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection(LOOPBACK, port, timeout=5)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False


def _greeting(plane: ControlPlane, port: int, sequel: Path | None) -> str:
    kubectl = shlex.quote(str(binary("kubectl")))
    commands = [
        f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}",
        f"{kubectl} get pods -A -o wide",
        "berth quotas",
    ]
    if sequel:
        commands += [
            f"{kubectl} apply -f {shlex.quote(str(sequel.resolve()))}",
            "berth quotas",
            "berth topology",
        ]
    return "\n".join(
        [
            "The sandbox is ready. In another terminal:\n",
            *(f"    {command}" for command in commands),
            f"\nLogs are in {plane.folder}, and metrics at http://{LOOPBACK}:{port}/metrics.",
            "Ctrl-C stops everything and removes that folder.",
        ]
    )
