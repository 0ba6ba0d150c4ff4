"""The real kube-controller-manager's workloads go through Berth."""

from collections import Counter

import pytest

from berth.sandbox.control_plane import ControlPlane
from tests import builders
from tests.berth.plugins import specs
from tests.berth.plugins.checks import zoned
from tests.cluster.cluster import Cluster, wait

CONTROLLERS = (
    "deployment",
    "replicaset",
    "daemonset",
    "statefulset",
    "persistentvolume-binder",
    "ephemeral-volume",
)


@pytest.fixture
def managed(tmp_path):
    """A control plane of its own, since controllers make objects that the shared one would not remove."""
    with ControlPlane(tmp_path, controllers=CONTROLLERS) as plane:
        cluster = Cluster(plane)
        yield cluster
        cluster.stop()


def workload(kind, name, pod_spec, **spec):
    template = builders.pod(name, labels={"app": name}, spec=pod_spec, cpu="100m")
    spec |= {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": template["spec"]},
    }
    return builders.manifest("apps/v1", kind, f"default/{name}", spec=spec)


def test_a_deployment_a_daemon_set_and_a_stateful_set_with_local_volumes(managed):
    def placed(prefix, count):
        prefix = f"default/{prefix}"
        wait(lambda: len(managed.placed(prefix)) == count, lambda: f"{prefix}: {managed.placed()}")
        return managed.placed(prefix)

    def local_volume(name, node):
        return specs.volume(name, node, csi=None, local={"path": "/mnt/disk"})

    request = specs.claim("data")["spec"]
    managed.create(*zoned("a1", "a2", "b1"), specs.storage_class("local"))
    managed.create(local_volume("first", "a2"), local_volume("second", "b1"))
    managed.start(builders.configuration(()))
    templates = [{"metadata": {"name": "data"}, "spec": request}]
    managed.create(
        workload("Deployment", "web", specs.spread("web"), replicas=6),
        workload("DaemonSet", "agent", specs.host_port(9100)),
        workload(
            "StatefulSet",
            "db",
            {},
            replicas=3,
            podManagementPolicy="Parallel",
            volumeClaimTemplates=templates,
        ),
    )
    assert Counter(node[0] for node in placed("web-", 6).values()) == {"a": 3, "b": 3}
    assert sorted(placed("agent-", 3).values()) == ["a1", "a2", "b1"]

    (waiting,) = {f"default/db-{index}" for index in range(3)} - placed("db-", 2).keys()
    managed.refused(waiting, "didn't find available persistent volumes to bind")
    managed.create(local_volume("third", "a1"))
    homes = {"first": "a2", "second": "b1", "third": "a1"}
    for ref, node in placed("db-", 3).items():
        claim = managed.get("PersistentVolumeClaim", ref.replace("/", "/data-"))
        assert homes[claim["spec"]["volumeName"]] == node

    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": request}}}
    managed.create(local_volume("fourth", "b1"), builders.pod("job", spec={"volumes": [scratch]}))
    assert managed.bound("job") == "b1"
