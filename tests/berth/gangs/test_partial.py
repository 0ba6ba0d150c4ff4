"""A gang that is bound in part is completed, or gives its room back. One that has been whole never does."""

import pytest

from common.framework.decisions import Bind
from tests.berth.gangs.helpers import SLOW, cluster, nodes, set_phase
from tests.builders import (
    GANG,
    gang,
    member,
    node,
    pod,
)


@pytest.fixture
def half_bound():
    """The third Binding was sent, and has not landed."""
    world = cluster(*nodes(3), *gang("x", 3, gpu=8), args={GANG: {"permitWaitingTimeSeconds": 30}})
    world.hold = lambda decision: isinstance(decision, Bind) and decision.pod.name == "x-2"
    world.run().hold = lambda decision: False
    assert len(world.placed()) == 2
    return world


def lose_the_third_node(world, *, restart):
    binding = world.held.pop()
    world.delete("Node", binding.node)
    world.restart() if restart else world.scheduler.bind_failed(binding.pod, "no such node")
    return world


def test_the_missing_member_goes_before_a_pod_of_higher_priority_after_a_restart(half_bound):
    half_bound.apply(pod("urgent", gpu=8, priority=9, spec={"preemptionPolicy": "Never"})).restart()
    assert half_bound.run().placed().keys() == {"default/x-0", "default/x-1", "default/x-2"}


@pytest.mark.parametrize("restart", [False, True])
def test_a_gang_that_cannot_be_completed_gives_its_room_back(half_bound, restart):
    world = lose_the_third_node(half_bound, restart=restart)
    assert not world.advance(29).evicted
    assert sorted(world.advance(2).evicted) == ["default/x-0", "default/x-1"]
    assert "only 2 of the 3 members" in world.events("Preempted")[0].message
    assert world.metric("berth_gang_timeouts_total") == 1


def test_a_gang_that_is_completed_in_time_stays(half_bound):
    world = lose_the_third_node(half_bound, restart=False).advance(20).apply(node("new", gpu=8)).advance(100)
    assert (len(world.placed()), world.evicted) == (3, [])


def test_the_pod_groups_own_time_out_comes_before_the_profiles():
    world = cluster(*nodes(1), *gang("x", 2, on=["n0"], gpu=8))
    world.patch("PodGroup", "default/x", {"spec": {"scheduleTimeoutSeconds": 5}}).restart()
    assert world.advance(6).evicted == ["default/x-0"]


def test_the_time_out_waits_for_victims_that_are_going():
    victim = pod("low", on="n1", gpu=8, spec={"terminationGracePeriodSeconds": 300})
    world = cluster(*nodes(2), victim, *gang("x", 2, on=["n0"], gpu=8, priority=5)).advance(200)
    assert len(world.delete("Pod", "default/low").run().placed()) == 2


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("size", [2, 3])
def test_a_gang_that_has_been_whole_is_not_evicted_for_being_short(restart, size):
    world = cluster(*nodes(2), *gang("x", size, 2, gpu=8)).run()
    world.delete("Node", world.node_of("x-1")).delete("Pod", "default/x-1")
    world.apply(*([member("x", 9, gpu=8)] if size == 2 else []))
    if restart:
        world.restart()
    assert not world.advance(1000).evicted


@pytest.mark.parametrize(
    "evidence",
    [
        lambda world: set_phase(world.apply(member("x", 9, on="n0")), "default/x-9", "Failed"),
        lambda world: world.patch("PodGroup", "default/x", {"status": {"phase": "Running"}}),
        lambda world: world.delete("Pod", "default/x-1").advance(10).apply(member("x", 9, gpu=8)),
    ],
)
def test_a_gang_that_another_scheduler_began_is_left_alone_if_it_may_have_run(evidence):
    world = cluster(*nodes(1), *gang("x", 2, on=["n0"], gpu=8))
    world.cluster.writes_status = False
    evidence(world).restart()
    assert not world.advance(1000).evicted


def test_another_schedulers_gang_is_never_timed_out():
    foreign = gang("x", 2, on=["n0"], gpu=8, spec={"schedulerName": "other"} | SLOW)
    assert not cluster(*nodes(1), *foreign).advance(1000).evicted


def test_the_preemption_of_a_spare_member_does_not_end_a_gang_that_is_short_later():
    world = cluster(node("n", gpu=3), *gang("g", 3, 2, gpu=1, spec=SLOW)).run()
    [spare] = world.apply(pod("high", gpu=1, priority=9)).run().evicted
    world.delete("Pod", next(iter(world.placed("default/g")))).advance(5)
    assert world.delete("Pod", spare).advance(200).evicted == [spare]


A_WHILE = {"terminationGracePeriodSeconds": 600}


def test_the_next_leader_does_not_take_a_preempted_spare_member_for_a_preempted_gang():
    world = cluster(node("n", gpu=3), *gang("g", 3, 2, gpu=1, spec=A_WHILE)).run()
    [spare] = world.apply(pod("high", gpu=1, priority=9)).run().evicted
    world.delete("Pod", next(iter(world.placed("default/g")))).run().restart()
    assert world.advance(200).evicted == [spare]


def test_the_next_leader_does_not_take_a_gangs_replacements_for_the_rest_of_a_victim():
    world = cluster(node("n", gpu=2), *gang("g", 2, gpu=1, spec=A_WHILE)).run()
    victims = list(world.apply(pod("high", gpu=2, priority=9)).advance(20).evicted)
    world.apply(node("x", gpu=1), node("y", gpu=1), member("g", 2, gpu=1), member("g", 3, gpu=1)).advance(20)
    world.patch("Pod", "default/g-2", {"status": {"phase": "Failed"}}).run().restart()
    assert world.advance(200).evicted == victims
