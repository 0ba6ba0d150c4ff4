"""Gangs as preemptors and as victims."""

import pytest

from berth.core.groups import search
from tests.berth.gangs.helpers import SLOW, cluster, gpus, nodes
from tests.builders import gang, member, node, pod, pod_group, pods, quota


def full(count, prefix="low", **options):
    return [
        *nodes(count),
        *(pod(f"{prefix}{index}", on=f"n{index}", gpu=8, **options) for index in range(count)),
    ]


def test_nobody_is_evicted_for_a_gang_that_would_not_fit():
    world = cluster(*full(2), node("n2", gpu=8), pod("high", on="n2", gpu=8, priority=9))
    assert not world.apply(*gang("x", 3, gpu=8, priority=5)).run().evicted
    assert "preemption: 2 would fit, and for the next no pod may be evicted" in world.message("x-0")
    assert len(world.delete("Pod", "default/high").run().placed("default/x")) == 3


@pytest.mark.parametrize("restart", [False, True])
def test_a_gang_uses_free_and_reclaimed_room_and_waits_for_the_slowest_victim(restart):
    running = pod("a/quick", on="n0", gpu=8), pod("a/slow", on="n1", gpu=8, spec=SLOW)
    world = cluster(
        *nodes(3), quota("a", gpus(0)), quota("b", gpus(24)), *running, *gang("b/x", 3, gpu=8)
    ).run()
    if restart:
        world.restart()
    assert world.apply(pod("a/again", gpu=8)).run().placed() == {}
    assert len(world.delete("Pod", "a/slow").run().placed("b/")) == 3
    assert sorted(world.evicted) == ["a/quick", "a/slow"]


def test_entitlement_is_judged_on_the_sum():
    quotas = quota("a", gpus(0)), quota("b", gpus(16)), quota("c", gpus(8))
    world = cluster(*full(2, "a/p"), node("n2", gpu=8), *quotas, *gang("b/x", 3, gpu=8)).run()
    assert not world.evicted
    assert len(world.apply(quota("b", gpus(24))).run().placed("b/")) == 3


def test_a_gang_whose_victims_end_one_by_one_is_tried_once_more():
    world = cluster(*full(20, spec=SLOW), *gang("x", 20, gpu=8, priority=5)).run()
    attempts = world.attempts
    for index in range(20):
        world.delete("Pod", f"default/low{index}").run()
    assert (len(world.placed()), world.attempts) == (20, attempts + 1)


def test_a_nominated_gang_leaves_a_node_that_was_cordoned():
    world = cluster(*full(3, spec=SLOW), *gang("x", 2, gpu=8, priority=5)).run()
    first = world.ledger.holdings[world.record("default/x-0").uid].node.name
    world.patch("Node", first, {"spec": {"unschedulable": True}}).run()
    nominated = {holding.node.name for holding in world.ledger.holdings.values() if holding.nominated}
    assert (len(world.evicted), nominated) == (3, {"n0", "n1", "n2"} - {first})


@pytest.mark.parametrize(("min_member", "left"), [(3, 0), (2, 2)])
def test_reclaim_takes_a_surplus_member_or_the_whole_gang(min_member, left):
    running = pod("b/old", on="n3", gpu=8), *gang("a/x", 3, min_member, on=["n0", "n1", "n2"], gpu=8)
    world = cluster(*nodes(4), quota("a", gpus(16)), quota("b", gpus(16)), *running, pod("b/p", gpu=8)).run()
    assert (len(world.placed("b/")), len(world.placed("a/"))) == (2, left)


def test_a_surplus_member_is_not_left_behind_when_its_gang_goes():
    running = *gang("x", 4, 3, on=["n0", "n0", "n0", "n1"], gpu=2), pod("high", on="n1", gpu=6, priority=9)
    world = cluster(*nodes(2), *running, pod("p", gpu=6, priority=5)).run()
    assert (world.node_of("p"), world.placed("default/x")) == ("n0", {})


def test_a_launcher_goes_with_its_workers():
    job = pod_group("a/x", 2), member("a/x", 0, on="n0", cpu=1), member("a/x", 1, on="n0", gpu=8)
    world = cluster(*nodes(1), quota("a", gpus(0)), quota("b", gpus(8)), *job, pod("b/p", gpu=8)).run()
    assert sorted(world.evicted) == ["a/x-0", "a/x-1"]


def test_a_member_that_is_not_preemptible_protects_its_gang():
    launcher = member("a/x", 0, {"berth.scheduler/preemptible": "false"}, on="n0", cpu=1)
    job = pod_group("a/x", 2), launcher, member("a/x", 1, on="n0", gpu=8)
    assert (
        not cluster(*nodes(1), quota("a", gpus(0)), quota("b", gpus(8)), *job, pod("b/p", gpu=8))
        .run()
        .evicted
    )


def test_one_whole_job_goes_before_a_worker_of_each_of_four():
    running = [one for name in "wxyz" for one in gang(f"a/{name}", 4, on=["n0", "n1"] * 2, gpu=1)]
    world = cluster(
        *nodes(2), quota("a", gpus(12)), quota("b", gpus(4)), *running, *pods("b/p", 4, gpu=1)
    ).run()
    assert len(world.placed("b/")) == len(world.evicted) == 4
    assert len({key.partition("-")[0] for key in world.evicted}) == 1


def test_a_lone_pod_is_taken_before_a_large_gang_that_is_newer():
    world = cluster(*nodes(300), pod("lone", on="n299", gpu=8)).advance(5)
    world.apply(*gang("x", 299, on=[f"n{index}" for index in range(299)], gpu=8), pod("p", gpu=8, priority=5))
    assert world.run().evicted == ["default/lone"]


def test_a_victim_is_spared_if_a_later_one_frees_enough_for_both_members():
    running = pod("lone", on="n0", gpu=8), *gang("old", 2, on=["n1", "n2"], gpu=8)
    world = cluster(*nodes(3), *running, *gang("x", 2, gpu=8, priority=5)).run()
    assert (sorted(world.evicted), len(world.placed("default/x"))) == (["default/old-0", "default/old-1"], 2)


def test_a_further_member_never_evicts_its_own_gang():
    world = cluster(*nodes(1), *gang("x", 1, on=["n0"], gpu=8), member("x", 1, gpu=8, priority=5)).run()
    assert not world.evicted


@pytest.fixture
def searching(monkeypatch):
    """A gang of the entitled quota b, part of the way through a search that takes many steps."""
    monkeypatch.setattr(search, "WORK_PER_SLICE", 1)
    world = cluster(*full(12, "a/p"), quota("a", gpus(0)), quota("b", gpus(96)), *gang("b/x", 8, gpu=8))
    for _ in range(4):
        world.step()
    assert (world.evicted, world.metric("scheduler_pending_pods", queue="unschedulable")) == ([], 8)
    return world


def test_other_pods_are_scheduled_between_the_slices_of_a_search(searching):
    searching.apply(pod("small")).step()
    assert (searching.node_of("small") is not None, searching.evicted) == (True, [])
    assert (len(searching.run().placed("b/")), len(searching.evicted)) == (8, 8)


def test_victims_that_were_chosen_in_an_earlier_slice_are_checked_again(searching):
    assert not searching.apply(quota("a", gpus(48))).run().evicted


def test_room_that_frees_during_a_search_is_used(searching):
    for index in range(6):
        searching.delete("Pod", f"a/p{index}")
    assert (len(searching.run().placed("b/")), len(searching.evicted)) == (8, 2)


def test_a_gang_is_entitled_only_with_the_spare_that_stands_in():
    """The launcher has no node, so a second worker would start, and two GPUs are more than the min."""
    world = cluster(node("n1", gpu=2, cpu=8), *gang("free/low", 2, on=["n1"] * 2, gpu=1))
    world.apply(pod("free/high", on="n1", cpu=8, priority=9))
    world.apply(quota("a", gpus(1)), quota("b", gpus(8)), pod_group("a/x", 2))
    workers = (member("a/x", index, gpu=1, priority=1) for index in (1, 2))
    assert world.apply(member("a/x", 0, cpu=2, priority=1), *workers).run().evicted == []
    assert len(world.apply(quota("a", gpus(2))).advance(60).placed("a/")) == 2


def test_a_displaced_nominee_frees_the_pool_for_all_members():
    world = cluster(*nodes(1), quota("a", gpus(5)), quota("b", gpus(0)), quota("c", gpus(0)))
    world.apply(pod("a/old", on="n0", gpu=2), pod("b/old", on="n0", gpu=1, priority=1))
    world.apply(pod("b/low", on="n0", gpu=2, spec=SLOW), pod("b/nominee", gpu=2, priority=1)).run()
    assert world.advance(120).evicted == ["b/low"]  # which is overdue by now
    world.apply(quota("a", gpus(4)), *gang("a/x", 2, gpu=1)).run()
    assert (world.evicted, len(world.placed("a/x"))) == (["b/low"], 2)


def test_a_borrowing_gang_with_a_surplus_goes_whole_for_the_pool_that_its_launcher_holds():
    world = cluster(*nodes(2), quota("a", {"gpu": 8, "cpu": 0}), quota("b", {"gpu": 0, "cpu": 1}))
    world.apply(pod_group("b/x", 2), member("b/x", 0, on="n0", cpu=1))
    world.apply(*(member("b/x", index, on="n1", gpu=1) for index in (1, 2))).run()
    assert sorted(world.apply(pod("a/p", gpu=1, cpu=1)).run().evicted) == ["b/x-0", "b/x-1", "b/x-2"]
    assert world.node_of("a/p")
