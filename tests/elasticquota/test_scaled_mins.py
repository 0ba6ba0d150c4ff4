"""The arg scaleMinsToCluster."""

import pytest

from elasticquota.capacity import SHRINK_AFTER
from tests.builders import (
    GPU,
    node,
    pod,
    pods,
    quota,
)
from tests.elasticquota.helpers import cluster, gpu, running

CORDONED = node("n2", spec={"unschedulable": True}, gpu=8)
NOT_READY = node("n2", gpu=8)
NOT_READY["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]


def halves(*manifests, scale=True):
    """Two quotas that own 8 GPUs each, of which `a` has filled n1."""
    quotas = quota("a", gpu(8)), quota("b", gpu(8))
    return cluster(
        node("n1", gpu=8), *quotas, *pods("a/p", 8, on="n1", gpu=1), *manifests, scaleMinsToCluster=scale
    )


def min_of(world, name):
    return world.metric("berth_quota_min", namespace=name, quota="quota", resource=GPU)


@pytest.mark.parametrize(("scale", "split"), [(True, [4, 4]), (False, [8, 0])])
def test_mins_are_scaled_at_once_at_the_start(scale, split):
    world = halves(*pods("b/p", 8, gpu=1), scale=scale).advance(1)
    assert running(world, "a", "b") == split
    assert len(world.events("MinScaledDown")) == 2 * scale


@pytest.mark.parametrize(
    "lose",
    [lambda w: w.apply(CORDONED), lambda w: w.apply(NOT_READY), lambda w: w.delete("Node", "n2")],
    ids=["cordoned", "not ready", "deleted"],
)
def test_a_shrink_waits_and_growth_does_not(lose):
    world = lose(halves(node("n2", gpu=8))).run()
    world.apply(*pods("b/p", 8, gpu=1, spec={"nodeSelector": {"kubernetes.io/hostname": "n1"}}))
    assert not world.advance(SHRINK_AFTER - 1).evicted
    assert running(world.advance(1), "a", "b") == [4, 4]
    assert min_of(world.apply(node("n2", gpu=8)).run(), "a") == 8


def test_a_node_that_flaps_evicts_nobody():
    world = halves(node("n2", gpu=8), pod("b/old", on="n2", gpu=1), pod("free/p", on="n2", gpu=7))
    world.apply(pod("b/p", gpu=1))
    for _ in range(5):
        world.apply(NOT_READY).advance(SHRINK_AFTER - 1).apply(node("n2", gpu=8)).advance(1)
    assert not world.evicted


def test_children_and_later_edits_follow_the_scale():
    world = halves(quota("b", gpu(8), children="*"), quota("c", gpu(8), parent="b/quota"))
    assert min_of(world, "c") == 4
    assert [min_of(world.apply(quota("a", gpu(24))).run(), name) for name in "abc"] == [6, 2, 2]
    world.scheduler.resync()
    assert min_of(world.run(), "c") == 2


def test_the_pool_is_not_scaled_so_a_waiting_pod_still_asks_for_a_node():
    assert "Insufficient nvidia.com/gpu" in halves(pod("a/more", gpu=1)).message("a/more")


def test_a_resource_that_no_node_lists_is_not_scaled():
    name = "gpu.example.com.deviceclass.resource.k8s.io/devices"
    world = halves(quota("c", {name: 4}))
    assert world.metric("berth_quota_min", namespace="c", quota="quota", resource=name) == 4


@pytest.mark.parametrize(("gpus", "reason"), [(8, "Unschedulable"), (9, "QuotaExceeded")])
def test_an_autoscaler_sees_a_pod_that_only_the_scaled_min_caps(gpus, reason):
    pinned = pod("b/p", gpu=gpus, labels={"berth.scheduler/preemptible": "false"})
    [condition] = halves(pinned).advance(30).get("Pod", "b/p")["status"]["conditions"]
    assert condition["reason"] == reason
