import pytest

from common.framework.decisions import Bind
from common.framework.events import Action, Registration
from common.framework.plugin import NodeFilterPlugin
from common.objects.record import Kind
from tests.builders import configuration, manifest, node, pod, pods
from tests.world import World

DOOR = Kind.custom("example.com/v1", "Door", "doors", namespaced=False)


def door(name, is_open):
    return manifest("example.com/v1", "Door", name, spec={"open": is_open})


class Doors(NodeFilterPlugin):
    name = "Doors"

    def events_to_register(self):
        return [Registration(DOOR, Action.UPDATE, lambda pod, event: event.new.spec["open"])]

    def filter_node(self, pod, node):
        return None if self.handle.lister(DOOR)[node.name].spec["open"] else "node(s) were shut"


@pytest.fixture
def shut():
    return World(configuration(["Doors"]), [Doors]).apply(node("n1"), door("n1", False), pod("p")).run()


def test_a_registered_event_wakes_the_pod_at_once_despite_its_backoff(shut):
    assert shut.message("p").startswith("0/1 nodes are available: 1 node(s) were shut.")
    assert shut.apply(door("n1", True)).run().node_of("p")
    assert shut.metric("berth_wakeups_total", event="DoorUpdate", plugin="Doors") == 1


def test_other_events_cause_no_attempt(shut):
    shut.apply(door("n1", False), door("n2", True), node("n1", cpu=99), pod("q", on="n1"))
    shut.delete("Pod", "default/q").advance(299)
    assert shut.attempts == 1


def test_the_flush_is_a_safety_net_and_counts_whom_it_rescues(shut):
    shut.advance(300)
    assert (shut.attempts, shut.metric("berth_flush_rescued_pods_total")) == (2, 0)
    shut.delete("Door", "n1").apply(door("n1", True))  # Doors did not register Add
    assert shut.advance(300).node_of("p")
    assert shut.metric("berth_flush_rescued_pods_total") == 1


def test_priority_goes_first_and_then_age():
    world = (
        World(configuration([])).apply(node("n1"), pod("old")).apply(pod("urgent", priority=1), pod("new"))
    )
    assert [d.pod.name for d in world.run().decisions if isinstance(d, Bind)] == ["urgent", "old", "new"]


def test_a_woken_pod_in_backoff_yields_to_a_fresh_one(shut):
    shut.apply(door("n1", True), pod("fresh")).run()
    assert [d.pod.name for d in shut.decisions if isinstance(d, Bind)] == ["fresh", "p"]


def test_errors_back_off_even_when_idle():
    world = World(configuration([], podInitialBackoffSeconds=2, podMaxBackoffSeconds=5))
    world.hold = lambda decision: isinstance(decision, Bind)
    world.apply(node("n1"), pod("p")).run()
    for pause in (2, 4, 5, 5):
        world.scheduler.bind_failed(world.held.pop().pod, "no")
        assert not world.advance(pause - 0.5).held
        assert world.advance(0.5).held


def test_a_gated_pod_is_left_alone_until_its_gates_go():
    world = World(configuration([])).apply(node("n1"), pod("p", spec={"schedulingGates": [{"name": "g"}]}))
    assert not world.advance(1000).decisions
    assert world.metric("scheduler_pending_pods", queue="gated") == 1
    assert world.patch("Pod", "default/p", {"spec": {"schedulingGates": None}}).run().node_of("p")


def test_a_pods_own_change_wakes_it():
    world = World(configuration([])).apply(node("n1", spec={"unschedulable": True}), pod("p")).run()
    assert (
        world.patch("Pod", "default/p", {"spec": {"tolerations": [{"operator": "Exists"}]}})
        .run()
        .node_of("p")
    )


def test_the_first_node_wakes_everyone():
    world = World(configuration([])).apply(pod("p")).run()
    assert world.message("p") == "no nodes available to schedule pods"
    assert world.apply(node("n1")).run().node_of("p")


def test_other_schedulers_pods_are_not_touched():
    world = World(configuration([])).apply(node("n1"), pod("p", spec={"schedulerName": "other"}))
    assert not world.run().decisions


@pytest.fixture
def line():
    world = World(configuration([])).apply(
        node("n1", cpu=2), pod("old", on="n1", cpu=2), *pods("p", 50, cpu=1)
    )
    world.run().attempts = 0
    return world


def test_freed_room_costs_only_the_attempts_that_it_can_serve(line):
    line.delete("Pod", "default/old").run()
    assert (list(line.placed()), line.attempts) == (["default/p0", "default/p1"], 2)


def test_the_line_moves_on_when_its_scout_is_deleted(line):
    line.delete("Pod", "default/old").delete("Pod", "default/p0").run()
    assert list(line.placed()) == ["default/p1", "default/p2"]


def test_the_line_moves_on_when_another_plugin_refuses_its_scout():
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    world = World(configuration([])).apply(
        node("full", cpu=0), pod("first", cpu=1), pod("last", cpu=1, spec=tolerant)
    )
    world.run().apply(node("tainted", spec={"taints": [{"key": "k", "effect": "NoSchedule"}]})).run()
    assert world.placed() == {"default/last": "tainted"}


def test_a_long_refusal_is_cut_to_fit_an_event():
    class Chatty(NodeFilterPlugin):
        name = "Chatty"

        def filter_node(self, pod, node):
            return "node(s) were busy" if node.name < "n2" else f"node(s) said {node.name * 20}"

    world = (
        World(configuration(["Chatty"]), [Chatty]).apply(*(node(f"n{i}") for i in range(99)), pod("p")).run()
    )
    (event,) = world.events("FailedScheduling")
    assert event.message.startswith("0/99 nodes are available: 12 node(s) were busy, 1 ")
    assert len(event.message) == 1024
