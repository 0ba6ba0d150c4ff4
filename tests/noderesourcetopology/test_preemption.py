"""Preemption frees zones, and never the same ones twice."""

import pytest

from tests.builders import (
    NUMA,
    QUOTA,
    configuration,
    node,
    pod,
    quota,
    topology,
)
from tests.noderesourcetopology.helpers import cpus, free_in, pinned, running, start, world_with
from tests.world import START, World

SLOW = {"terminationGracePeriodSeconds": 30}


def stranger(name, *apps, **options):
    """A pod whose zones are unknown."""
    return running(pinned(name, *apps, on="n1", **options), START - 3600)


def settled(before, after, *pods):
    """Berth has placed these pods, and a report counts them."""
    world = world_with(before, node("tiny", cpu="1m"), *pods)
    for manifest in pods:
        start(world, manifest["metadata"]["name"])
    return world.apply(after).advance(200)


@pytest.mark.parametrize("fingerprints", [False, True])
def test_the_preemptor_binds_before_the_next_report_and_evicts_only_one(fingerprints):
    after = cpus(0, 0, of=4, counts=["a", "b"] if fingerprints else None)
    world = settled(cpus(4, 4, of=4), after, pinned("a", 4), pinned("b", 4))
    world.apply(pinned("urgent", 4, priority=10), pinned("idle", 4)).advance(200)
    assert len(world.evicted) == 1
    assert (world.node_of("urgent"), world.node_of("idle")) == ("n1", None)


def test_only_the_victim_in_the_right_zone_is_taken():
    world = settled(cpus(4, 3), cpus(0, 1), pinned("right", 4, priority=5), pinned("cheap", 2))
    world.apply(pinned("urgent", 4, priority=10)).run()
    assert (world.evicted, world.node_of("urgent")) == (["default/right"], "n1")


def test_a_victim_that_no_report_counts_yet():
    world = world_with(cpus(4, 3), pinned("victim", 4)).apply(pinned("urgent", 4, priority=10)).run()
    assert (world.evicted, world.node_of("urgent"), free_in(world)) == (["default/victim"], "n1", (0, 3))


@pytest.mark.parametrize(
    ("report", "evicts"),
    [
        (cpus(0, 3), True),  # either zone would do
        (cpus(0, 3, policy="restricted"), True),
        (cpus(0, 3, policy="best-effort"), True),
        (topology("n1", {"cpu": (0, 8), "gpu": 1}, {"cpu": (3, 8)}), False),  # it may be in zone 1
        (topology("n1", {"cpu": (0, 8), "gpu": 1}, {"cpu": (5, 8)}), True),  # it cannot be
    ],
)
def test_a_victim_with_unknown_zones_goes_only_if_the_pod_fits_whichever_they_are(report, evicts):
    world = world_with(report, stranger("victim", 4), pinned("urgent", {"cpu": 4, "gpu": 1}, priority=10))
    assert world.evicted == ["default/victim"] * evicts
    assert bool(world.node_of("urgent")) == evicts


@pytest.mark.parametrize("policy", ["best-effort", "none"])
@pytest.mark.parametrize(("second", "evicts"), [("2Gi", False), ("3Gi", True), ("5Gi", True)])
def test_the_zone_of_a_victims_memory_matters_under_a_lenient_policy(policy, second, evicts):
    report = topology("n1", {"memory": ("4Gi", "8Gi")}, {"memory": (second, "8Gi")}, policy=policy)
    victim, urgent = stranger("victim", {"memory": "4Gi"}), pinned("urgent", {"memory": "7Gi"}, priority=10)
    assert world_with(report, victim, urgent).evicted == ["default/victim"] * evicts


def test_a_pod_that_the_report_has_no_room_for_must_be_in_it():
    report = topology("n1", {"cpu": (0, 8), "memory": "32Gi"}, {"cpu": (3, 8), "memory": "32Gi"})
    world = world_with(report, pinned("not-started", 4, on="n1"), pinned("urgent", 4, priority=10))
    assert world.placed() == {"default/urgent": "n1"}


def test_room_in_unknown_zones_is_given_out_once():
    world = world_with(cpus(0, 3), stranger("victim", 4), pinned("urgent", 4, priority=10), pinned("idle", 4))
    assert world.advance(200).placed() == {"default/urgent": "n1"}


def test_a_wide_victim_frees_what_the_other_zones_cannot_account_for():
    world = world_with(
        cpus(0, 4, policy="restricted"), stranger("wide", 12), pinned("urgent", 8, priority=10)
    )
    assert world.node_of("urgent") == "n1"


@pytest.mark.parametrize("manifest", [pinned("urgent", 9, priority=10), pinned("urgent", 6, priority=10)])
def test_nobody_is_evicted_in_vain(manifest):
    world = world_with(cpus(0, 0), stranger("small", 2), pod("shared", cpu=4, on="n1"), manifest)
    assert (world.evicted, world.node_of("urgent")) == ([], None)


def test_a_nominee_keeps_the_room_that_it_will_need():
    world = settled(cpus(6, 2), cpus(2, 2), pinned("victim", 4, spec=SLOW))
    world.apply(pinned("urgent", 6, priority=10)).run().apply(pinned("small", 2, priority=5)).run()
    assert "a nominated pod is waiting for" in world.message("small"), "the kubelet would pick zone 0"
    world.delete("Pod", "default/victim").run()
    assert (world.node_of("urgent"), world.node_of("small"), free_in(world)) == ("n1", "n1", (0, 0))


@pytest.mark.parametrize("fingerprints", [False, True])
def test_a_victim_that_a_report_has_already_released_is_not_credited_again(fingerprints):
    def report(free, *counts):
        return cpus(free, 0, counts=counts if fingerprints else None)

    world = settled(report(4), report(0, "victim"), pinned("victim", 4, spec=SLOW))
    world.terminate("default/victim").apply(report(4)).run()
    assert free_in(world.delete("Pod", "default/victim")) == (4, 0)


def test_a_report_that_predates_a_departure_keeps_its_credit():
    world = settled(cpus(4, 3), cpus(0, 3), pinned("a", 4))
    assert free_in(world.delete("Pod", "default/a").apply(cpus(0, 2))) == (4, 2)
    assert free_in(world.apply(cpus(4, 1))) == (4, 1)


def test_a_search_that_finds_nothing_changes_nothing():
    world = settled(cpus(4, 4), cpus(1, 1), pinned("a", 3), pinned("b", 3))
    world.apply(pinned("urgent", 5, priority=10)).run()
    assert (world.evicted, free_in(world)) == ([], (1, 1))


def test_a_report_that_makes_preemption_possible_wakes_the_pod():
    world = world_with(stranger("victim", 4), pinned("urgent", 4, priority=10), unreportedNodes="Refuse")
    assert world.apply(cpus(0, 3)).run().node_of("urgent") == "n1"


def test_a_first_report_wakes_a_pod_that_can_reclaim_the_zones_from_its_equal():
    world = World(configuration([QUOTA, NUMA], {NUMA: {"unreportedNodes": "Refuse"}})).apply(node("n", gpu=4))
    world.apply(quota("a", {"gpu": 0}), quota("b", {"gpu": 4}), pod("a/p", on="n", gpu=4), pod("b/p", gpu=4))
    assert world.advance(20).evicted == []
    assert world.apply(topology("n", {"gpu": (0, 4)})).advance(5).evicted == ["a/p"]
