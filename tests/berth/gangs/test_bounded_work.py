"""Counts the attempts and the work that gangs cost."""

import pytest

from berth.core import pausing
from berth.core.groups.needs import MemberNeed
from common.framework.decisions import Bind, Evict
from tests.berth.core.test_bounded_work import counted, work_of_each_step
from tests.berth.gangs.helpers import cluster, nodes
from tests.builders import GANG, gang, node, pod


def waiting_gangs(count):
    """Each needs four nodes. Two are free, one is taken, and one has half of its GPUs taken."""
    running = pod("a/whole", on="n0", gpu=8), pod("a/half", on="n1", gpu=4), pod("a/small", on="n2", cpu=1)
    gangs = (one for index in range(count) for one in gang(f"a/g{index}", 4, gpu=8))
    world = cluster(*nodes(4), *running, *gangs).advance(20)
    world.attempts = 0
    return world


def test_a_pod_whose_going_makes_no_more_room_wakes_no_gang():
    assert waiting_gangs(30).delete("Pod", "a/small").advance(20).attempts == 0


def test_like_gangs_make_one_attempt_for_room_that_is_still_too_little():
    world = waiting_gangs(30).delete("Pod", "a/whole").advance(20)
    assert world.attempts == 1
    assert len(world.delete("Pod", "a/half").advance(20).placed("a/g")) == 4


def test_room_that_is_taken_and_freed_again_still_wakes_the_gang():
    world = waiting_gangs(2).apply(pod("a/brief", on="n3", gpu=8)).delete("Pod", "a/whole").advance(20)
    world.delete("Pod", "a/half").advance(20).delete("Pod", "a/brief").advance(20)
    assert len(world.placed("a/g")) == 4


def test_a_gang_that_cannot_fit_runs_the_filters_once():
    world = counted(*nodes(20), *gang("a/x", 200, gpu=8), plugins=[GANG])
    world.cluster.writes_status = False  # or each condition would count
    assert sum(work_of_each_step(world)) == 1


def with_a_gang(role, size):
    names = [f"n{index}" for index in range(size)]
    low = [pod(f"a/low-{name}", on=name, gpu=8) for name in names]
    pods = {
        "placed": gang("a/x", size, gpu=8),
        "preemptor": [*low, *gang("a/x", size, gpu=8, priority=5)],
        "victim": [*gang("a/x", size, on=names, gpu=8), pod("a/p", gpu=8, priority=5)],
    }
    return counted(*nodes(size), *pods[role], plugins=[GANG])


def longest_step(role, size):
    world = with_a_gang(role, size)
    world.cluster.carry_out = world.held.append  # or the fake cluster's own work would count
    steps = work_of_each_step(world)
    assert sum(isinstance(one, Bind if role == "placed" else Evict) for one in world.held) == size
    return max(steps)


@pytest.fixture
def short_slices(monkeypatch):
    monkeypatch.setattr(pausing, "WORK_PER_SLICE", 200)


@pytest.mark.usefixtures("short_slices")
@pytest.mark.parametrize("role", ["placed", "preemptor"])
def test_the_work_of_a_step_does_not_grow_with_the_gang(role):
    assert longest_step(role, 180) <= 1.2 * longest_step(role, 60)


def test_the_work_of_a_step_grows_no_faster_than_a_victim_s_gang():
    assert longest_step("victim", 180) <= 3.5 * longest_step("victim", 60)


@pytest.mark.parametrize("role", ["placed", "preemptor", "victim"])
def test_pauses_change_no_decision(role, monkeypatch):
    def outcome(work_per_slice):
        monkeypatch.setattr(pausing, "WORK_PER_SLICE", work_per_slice)
        world = with_a_gang(role, 20).advance(20)
        assert len(world.placed()) == (1 if role == "victim" else 20)
        return world.placed(), world.evicted

    assert outcome(1) == outcome(10**9)


def paused(world):
    while not world.scheduler.is_paused:
        assert world.step()
    return world


@pytest.mark.usefixtures("short_slices")
def test_a_paused_attempt_gives_out_its_decisions_together():
    world = paused(with_a_gang("placed", 60))
    while world.scheduler.is_paused:
        assert not world.placed()
        world.step()
    assert len(world.placed()) == 60


@pytest.mark.usefixtures("short_slices")
def test_a_change_during_a_pause_is_not_undone_with_the_trial():
    world = paused(with_a_gang("placed", 60))
    world.apply(node("late", gpu=8), pod("b/other", on="late", gpu=8)).run()
    assert len(world.placed()) == len(world.ledger.holdings) == 61
    assert all(world.ledger.check_sums())


def test_a_gang_too_large_for_all_nodes_is_woken_by_a_node_that_it_can_clear():
    world = cluster(*nodes(1), pod("a/low", on="new", gpu=8), *gang("a/x", 2, gpu=8, priority=5)).advance(20)
    assert not world.evicted
    assert len(world.apply(node("new", gpu=8)).advance(20).placed("a/x")) == 2


def test_a_pod_that_frees_no_device_is_not_offered_to_gangs_that_wait_for_devices(monkeypatch):
    running = pod("a/whole", on="n0", gpu=8), pod("a/small", on="n0", cpu=1)
    world = cluster(*nodes(4), *running, *gang("a/x", 4, gpu=8, cpu=10)).advance(20)
    asked = []
    monkeypatch.setattr(MemberNeed, "met", lambda *question: asked.append(question))
    world.delete("Pod", "a/small").run()
    assert not asked
    world.delete("Pod", "a/whole").run()
    assert asked


def test_a_long_search_takes_in_what_changed_between_its_steps():
    low = [pod(f"a/low-n{index}", on=f"n{index}", gpu=8) for index in range(102)]
    world = cluster(*nodes(102), *low, *gang("a/x", 100, gpu=8, priority=5), plugins=[GANG])
    while world.attempts < 3:
        world.step()
    assert not world.evicted
    world.delete("Pod", "a/low-n101").apply(pod("a/high", on="n101", gpu=8, priority=9))
    world.delete("Pod", "a/low-n100").delete("Node", "n100").advance(30)
    assert set(world.placed("a/x").values()) == {f"n{index}" for index in range(100)}
    assert "a/high" not in world.evicted
