"""The Helm chart, rendered by real helm, and a stand-in for the kubelet that would run its pods."""

import base64
import itertools
import json
import subprocess
from pathlib import Path

import yaml

from berth.sandbox.binaries import binary
from berth.sandbox.control_plane import LOOPBACK, Process, free_port
from tests import builders
from tests.cluster.cluster import BERTH, PATIENCE, Berth, wait

CHART = Path(__file__).parents[2] / "deploy" / "berth"
NAMESPACE = "berth-system"
_serial = itertools.count()


def helm(folder, *words, values=None, kubeconfig=None):
    """Without `kubeconfig` it knows of no cluster."""
    (folder / "no-cluster").touch(mode=0o600)
    flags = ["--namespace", NAMESPACE, "--kubeconfig", kubeconfig or folder / "no-cluster"]
    flags += ["--values", "-"] if values else []
    argv = [binary("helm"), *words, *flags]
    options = {"capture_output": True, "text": True, "timeout": 2 * PATIENCE}
    return subprocess.run(argv, input=json.dumps(values), env={"HOME": str(folder)}, **options)


def render(folder, values=None):
    """The chart's objects, by kind and name."""
    result = helm(folder, "template", "berth", CHART, values=values)
    assert result.returncode == 0, result.stderr
    return {(m["kind"], m["metadata"]["name"]): m for m in yaml.safe_load_all(result.stdout) if m}


def pod_spec(objects, component):
    return objects["Deployment", f"berth-{component}"]["spec"]["template"]["spec"]


class Replica(Berth):
    """A Deployment's container: its args, its volume and its ServiceAccount's token, on loopback."""

    def __init__(self, cluster, objects, component, ports):
        spec = pod_spec(objects, component)
        (container,), (volume,) = spec["containers"], spec["volumes"]
        self.volume = cluster.plane.folder / f"{component}-volume-{next(_serial)}"
        self.volume.mkdir()
        for name, content in _files(cluster, volume).items():
            (self.volume / name).write_bytes(content)
        ports = {"metrics": free_port()} | ports
        self.port = ports["metrics"]
        changes = {f"=:{p['containerPort']}": f"={LOOPBACK}:{ports[p['name']]}" for p in container["ports"]}
        changes[container["volumeMounts"][0]["mountPath"]] = str(self.volume)
        args = container["args"]
        for old, new in changes.items():
            args = [arg.replace(old, new) for arg in args]
        kubeconfig = cluster.kubeconfig(cluster.token(f"{NAMESPACE}/{spec['serviceAccountName']}"))
        Process.__init__(self, [*BERTH, *args, "--kubeconfig", kubeconfig], self.volume.with_suffix(".log"))
        self._probe = container["readinessProbe"]["httpGet"]["path"]

    def wait_ready(self):
        wait(lambda: self.get(self._probe)[0] == 200 or not self.running, self.output)
        assert self.running, self.output()
        return self


def _files(cluster, volume):
    if "secret" in volume:
        data = cluster.get("Secret", f"{NAMESPACE}/{volume['secret']['secretName']}")["data"]
        return {name: base64.b64decode(content) for name, content in data.items()}
    data = cluster.get("ConfigMap", f"{NAMESPACE}/{volume['configMap']['name']}")["data"]
    return {name: content.encode() for name, content in data.items()}


class Installation:
    """The chart, applied. The one change is that the operator's Service leads to loopback."""

    def __init__(self, cluster, values=None):
        self.cluster, self.webhook_port = cluster, free_port()
        values = (values or {}) | {"operator": {"webhookPort": self.webhook_port}}
        self.objects = render(cluster.plane.folder, values)
        self.objects["Service", "berth-operator"]["spec"] |= {
            "type": "ExternalName",
            "externalName": LOOPBACK,
        }
        cluster.create(*self.objects.values())

    def launch(self, component, webhook_port=None):
        ports = {"webhooks": webhook_port or self.webhook_port}
        self.cluster.processes.append(replica := Replica(self.cluster, self.objects, component, ports))
        return replica.start()


def dry_run(cluster, manifest):
    """The status and the reply."""
    path = cluster.path(manifest["kind"], f"{manifest['metadata']['namespace']}/")
    return cluster.request("POST", f"{path}?dryRun=All", manifest)


def enforce(cluster, namespace, annotations=None):
    """Label the namespace, and wait until the API server consults both kinds of webhook for it."""
    cluster.create(builders.namespace(namespace, {"berth.scheduler/enforce": "true"}, annotations))
    unnamed = builders.pod(f"{namespace}/probe", spec={"schedulerName": None})
    placed = builders.pod(f"{namespace}/probe", on="n1")

    def consulted():
        routed = dry_run(cluster, unnamed)[1].get("spec", {}).get("schedulerName")
        return routed == "berth" and dry_run(cluster, placed)[0] == 403

    wait(consulted, lambda: f"{dry_run(cluster, unnamed)}\n{dry_run(cluster, placed)}")
