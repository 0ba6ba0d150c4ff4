"""The arg consolidate: an entitled pod moves pods that are within their min."""

import pytest

from tests.builders import QUOTA, configuration, disruption_budget, node, pod, quota
from tests.elasticquota.helpers import PINNED, cluster, gpu
from tests.world import World

OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}
ON_N1 = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}


def owned(ref, **options):
    manifest = pod(ref, **options)
    manifest["metadata"]["ownerReferences"] = [OWNER]
    return manifest


def two_nodes(*manifests, consolidate=True, **args):
    room = node("n1", gpu=4), node("n2", gpu=4), quota("a", gpu(4)), quota("b", gpu(4))
    return cluster(*room, *manifests, consolidate=consolidate, **args)


@pytest.mark.parametrize(("consolidate", "evictions"), [(False, 0), (True, 3)])
def test_a_borrower_that_is_spread_over_all_nodes(consolidate, evictions):
    spread = (owned(f"a/p{i}", on=f"n{1 + i % 2}", gpu=1) for i in range(6))
    world = two_nodes(*spread, pod("b/p", gpu=4), consolidate=consolidate)
    assert (len(world.evicted), bool(world.node_of("b/p"))) == (evictions, consolidate)
    assert sum("fits on another node" in event.message for event in world.events("Preempted")) == consolidate


@pytest.mark.parametrize(
    ("manifests", "args"),
    [
        ([pod("a/p", on="n1", gpu=1)], {}),
        ([owned("a/p", on="n1", gpu=1, labels=PINNED)], {}),
        ([owned("a/p", on="n1", gpu=1), disruption_budget("a/all", {})], {}),
        ([owned("a/p", on="n1", gpu=1, spec=ON_N1)], {}),
        ([owned("a/p", on="n1", gpu=1), pod("free/p", on="n2", gpu=3)], {}),
        ([owned("a/p", on="n1", gpu=2), owned("a/q", on="n1", gpu=1), pod("free/p", on="n2", gpu=1)], {}),
        ([owned("a/p", on="n1", gpu=1), quota("a", gpu(5)), quota("b", gpu(3))], {}),
        ([owned("a/p", on="n1", gpu=1)], {"minimumRuntimeSeconds": 60}),
        ([owned("a/p", on="n1", gpu=1)], {"reclaim": False}),
    ],
    ids=[
        "no controller",
        "not preemptible",
        "a budget",
        "tied to its node",
        "no room",
        "room for one of two",
        "the preemptor would borrow",
        "too young",
        "reclaim is off",
    ],
)
def test_what_is_never_moved(manifests, args):
    assert not two_nodes(pod("a/stays", on="n2", gpu=1), *manifests, pod("b/p", gpu=4), **args).evicted


def test_another_schedulers_pod_is_checked_by_the_preemptors_profile():
    other = owned("a/p", on="n1", gpu=1, spec={"schedulerName": "default-scheduler"})
    assert two_nodes(other, pod("a/stays", on="n2", gpu=1), pod("b/p", gpu=4)).evicted == ["a/p"]


def test_a_pod_is_moved_as_soon_as_there_is_room_for_it():
    world = two_nodes(
        owned("a/p", on="n1", gpu=2), pod("a/stays", on="n2", gpu=1), pod("free/p", on="n2", gpu=3)
    )
    assert not world.apply(pod("b/p", gpu=4)).run().evicted
    assert world.delete("Pod", "free/p").run().evicted == ["a/p"]


def test_a_loan_is_taken_back_before_anything_is_moved():
    loan = (pod(f"c/p{i}", on="n2", gpu=1) for i in range(3))
    world = two_nodes(quota("c"), owned("a/p", on="n1", gpu=1), *loan, pod("b/p", gpu=4))
    assert world.evicted == ["c/p0", "c/p1", "c/p2"]


@pytest.mark.parametrize("names", ["xy", "yx"])
def test_the_loan_is_spent_on_the_pod_that_cannot_move(names):
    tied, free = owned(f"a/{names[0]}", on="n1", gpu=1, spec=ON_N1), owned(f"a/{names[1]}", on="n1", gpu=1)
    world = two_nodes(tied, free, pod("a/stays", on="n2", gpu=3, labels=PINNED), pod("b/p", gpu=4))
    assert world.node_of("b/p") == "n1"


def test_a_long_search_with_moves_comes_to_an_end(monkeypatch):
    monkeypatch.setattr("berth.core.preemption.search.WORK_PER_SLICE", 300)
    full = [m for i in range(3, 120) for m in (node(f"n{i}", gpu=4), owned(f"a/p{i}", on=f"n{i}", gpu=4))]
    few = owned("a/small", on="n1", gpu=1, priority=1), pod("a/stays", on="n2", gpu=1)
    world = two_nodes(quota("a", gpu(999)), *full, *few, pod("b/p", gpu=4))
    assert (world.evicted, world.attempts > 2) == (["a/small"], True)


@pytest.mark.parametrize(("spare", "evictions"), [(1, 0), (2, 2)])
def test_pods_are_moved_for_a_gang_only_if_all_of_them_fit_elsewhere(spare, evictions):
    world = World(configuration([QUOTA, "Coscheduling"], {QUOTA: {"consolidate": True}}))
    world.apply(
        node("n1", gpu=4), node("n2", gpu=4), node("n3", gpu=spare), quota("a", gpu(2)), quota("b", gpu(8))
    )
    world.apply(owned("a/p", on="n1", gpu=1), owned("a/q", on="n2", gpu=1))
    world.apply(*(owned(f"b/p{i}", gpu=4, annotations={"berth.scheduler/min-member": "2"}) for i in range(2)))
    assert (len(world.run().evicted), len(world.placed("b/"))) == (evictions, evictions)
