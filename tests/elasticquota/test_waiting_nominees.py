"""What a nominee waits for, and for how long."""

from berth.core.preemption.nominations import LONGEST_WAIT_FOR_OTHERS, OVERDUE_AFTER
from common.framework.decisions import Evict
from tests.builders import GPU, QUOTA, configuration, disruption_budget, node, pod, quota
from tests.world import World, stamp

A_DAY = {"terminationGracePeriodSeconds": 86400}


def two_borrowers(borrowers_min=0):
    world = World(configuration([QUOTA])).apply(node("n1", gpu=1), node("n2", gpu=1))
    world.apply(quota("a", {"gpu": 2}), quota("b", {"gpu": borrowers_min}), pod("b/quick", on="n2", gpu=1))
    return world.advance(5).apply(pod("b/slow", on="n1", gpu=1, spec=A_DAY))


def test_a_borrower_cannot_delay_a_reclaim_by_deleting_a_pod_with_a_long_grace_period():
    world = two_borrowers().terminate("b/slow").apply(pod("a/p", gpu=1))
    assert world.advance(LONGEST_WAIT_FOR_OTHERS - 1).evicted == []
    assert (world.advance(2).node_of("a/p"), world.evicted) == ("n2", ["b/quick"])


def test_a_pod_that_is_slow_to_go_does_not_make_the_rest_of_its_quota_borrowers():
    world = two_borrowers(borrowers_min=1).terminate("b/slow").apply(pod("a/p", gpu=1))
    assert world.advance(3600).evicted == []
    assert world.delete("Pod", "b/slow").run().node_of("a/p") == "n1"


def test_a_victim_has_its_whole_grace_period_unless_that_is_shortened():
    world = two_borrowers().apply(pod("a/p", gpu=1)).advance(3600)
    assert world.evicted == ["b/slow"]
    world.patch("Pod", "b/slow", {"metadata": {"deletionTimestamp": stamp(world.now)}})
    assert world.advance(OVERDUE_AFTER + 1).node_of("a/p") == "n2"


def test_after_a_restart_a_nominee_does_not_wait_for_the_victims_of_others():
    world = World().apply(node("n1", cpu=2), node("far", cpu=1), pod("other", on="far", cpu=1, spec=A_DAY))
    world.apply(pod("victim", on="n1", cpu=2, spec=A_DAY), pod("p", cpu=2, priority=9)).run()
    world.apply(pod("q", cpu=1, priority=9, spec={"nodeSelector": {"kubernetes.io/hostname": "far"}})).run()
    world.delete("Pod", "default/victim").apply(pod("newcomer", on="n1", cpu=2)).restart()
    assert world.run().node_of("p") == "n1"


def test_a_nominee_is_charged_the_flavor_that_its_node_has_at_the_binding():
    h100, label = "example.com/h100", {"model": "h100"}
    flavor = {"name": h100, "resource": GPU, "nodeLabels": label}
    world = World(configuration([QUOTA], {QUOTA: {"resourceFlavors": [flavor]}}))
    world.apply(node("n1", gpu=1), quota("a", {"gpu": 2, h100: 1}, {"gpu": 2, h100: 1}))
    world.apply(pod("a/victim", on="n1", gpu=1, spec=A_DAY), pod("a/p", gpu=1, priority=9)).run()
    world.patch("Node", "n1", {"metadata": {"labels": label}}).run().delete("Pod", "a/victim").run()
    assert world.apply(node("n2", label, gpu=1), pod("a/q", gpu=1)).run().placed() == {"a/p": "n1"}


def test_an_eviction_that_failed_does_not_count_against_a_budget():
    world = World().apply(node("n1", cpu=1), node("n2", cpu=1), pod("mid", on="n2", cpu=1, priority=5))
    world.hold = lambda decision: isinstance(decision, Evict)
    world.apply(pod("low", on="n1", cpu=1, labels={"a": "b"}), disruption_budget("default/b", {"a": "b"}, 1))
    world.apply(pod("p", cpu=1, priority=9)).run().scheduler.eviction_failed(world.held[0].victim)
    assert [eviction.victim.name for eviction in world.advance(10).held] == ["low", "low"]


def test_an_eviction_that_failed_wakes_a_pod_that_the_budget_had_refused():
    world = World(configuration([QUOTA], {QUOTA: {"disruptionBudgets": "Strict"}}))
    world.hold = lambda decision: isinstance(decision, Evict)
    world.apply(quota("a", {"gpu": 2}), quota("b", {"gpu": 0}), disruption_budget("b/b", {"a": "b"}, 1))
    for name in "pq":
        world.apply(node(name, gpu=1), pod(f"b/{name}", on=name, gpu=1, labels={"a": "b"}))
        world.apply(pod(f"a/{name}", gpu=1, spec={"nodeSelector": {"kubernetes.io/hostname": name}})).run()
    [eviction] = world.delete("Pod", "a/p").advance(5).held
    world.hold = lambda _: False
    world.scheduler.eviction_failed(eviction.victim)
    assert world.advance(5).node_of("a/q") == "q"


def test_a_victim_within_an_unlent_min_leaves_nothing_over_for_its_replacement():
    """Or the replacement would be nominated for the room of its preemptor, and be evicted again."""
    world = World(configuration([QUOTA])).apply(node("n1", gpu=8, cpu=8))
    world.apply(quota("a", {"gpu": 4, "cpu": 4}, lending_limit='{"cpu": 0}'))
    world.apply(pod("a/high", on="n1", cpu=2, priority=1), pod("a/low", on="n1", gpu=1, cpu=2, spec=A_DAY))
    world.apply(pod("a/least", on="n1", gpu=1, priority=-1))  # with no pod in reach, nobody would search
    assert world.apply(pod("a/new", cpu=1, priority=1)).run().evicted == ["a/low"]
    world.apply(pod("a/replacement", gpu=1, cpu=2)).run()
    assert not world.get("Pod", "a/replacement")["status"]["nominatedNodeName"]
    assert set(world.delete("Pod", "a/low").advance(60).placed()) == {"a/high", "a/least", "a/new"}
