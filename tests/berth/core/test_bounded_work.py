"""Counts the work that the core does in a step, and in all, under one tenant's load."""

import pytest

from berth.core.preemption.budgets import MOST_BUDGETS, MOST_SELECTOR_ENTRIES, Budgets
from berth.core.queue.unschedulable import HINTS_PER_SLICE
from common.framework.decisions import Bind
from common.framework.events import Action, Registration
from common.framework.plugin import FilterPlugin, PreFilterPlugin
from common.framework.status import Unschedulable
from common.objects.node import NODE
from common.objects.pod import POD
from tests.builders import (
    GANG,
    QUOTA,
    configuration,
    disruption_budget,
    gang,
    namespace,
    node,
    pod,
    pods,
    quota,
)
from tests.world import World

SLOW = {"terminationGracePeriodSeconds": 60}


class Counts(PreFilterPlugin, FilterPlugin):
    """Counts the filter runs, hints, replays and ledger changes that it sees. Refuses pods named `held`."""

    name = "Counts"

    def __init__(self, args, handle):
        super().__init__(args, handle)
        self.work = 0
        handle.ledger.observe(self.count)
        handle.subscribe(POD, self.count)

    def count(self, *_):
        self.work += 1
        return False

    def events_to_register(self):
        return [Registration(NODE, Action.UPDATE, self.count)]

    def metadata_read(self, pod):
        return ()

    def pre_filter(self, pod, state):
        return Unschedulable("held") if pod.name.startswith("held") else None

    def filter(self, pod, state, rows):
        self.count()
        return ()


def counted(*manifests, plugins=()):
    return World(configuration([*plugins, "Counts"]), [Counts]).apply(*manifests)


def work_of_each_step(world):
    (counts,) = [plugin for plugin in world.inspector.profiles["berth"].plugins if isinstance(plugin, Counts)]
    steps, counts.work = [], 0
    while world.step():
        steps.append(counts.work)
        counts.work = 0
    return steps


def bound_in_order(world):
    return [d.pod.key for d in world.run().decisions if isinstance(d, Bind)]


def test_tenants_of_equal_priority_take_turns():
    world = World().apply(node("n1"), *pods("a/p", 3), *pods("b/p", 2), pod("c/urgent", priority=1))
    assert bound_in_order(world) == ["c/urgent", "a/p0", "b/p0", "a/p1", "b/p1", "a/p2"]


def test_a_newcomer_does_not_wait_behind_a_backlog():
    world = World().apply(node("n1"), *pods("a/p", 100))
    for _ in range(10):
        world.step()
    assert bound_in_order(world.apply(pod("b/p"))).index("b/p") == 10


def test_tenants_take_turns_at_freed_room():
    world = World().apply(node("n1", cpu=4), *pods("old", 4, on="n1", cpu=1), *pods("a/p", 9, cpu=1)).run()
    world.apply(
        *pods("b/p", 9, cpu=1), pod("c/urgent", cpu=1, priority=1, spec={"preemptionPolicy": "Never"})
    )
    for index in range(4):
        world.run().delete("Pod", f"default/old{index}")
    assert bound_in_order(world) == ["c/urgent", "a/p0", "b/p0", "a/p1"]


def test_namespaces_that_share_a_quota_share_its_turn():
    shared = namespace("a2", annotations={"berth.scheduler/quota": "a/quota"})
    world = World().apply(node("n1"), quota("a"), shared, pod("a/p"), pod("a2/p"), pod("b/p"))
    assert bound_in_order(world) == ["a/p", "b/p", "a2/p"]


def test_each_tenants_time_in_the_queue_is_measured():
    world = World().apply(node("n1"), quota("a"), pod("a/p"), pod("b/p"))
    world.now += 3
    world.run()
    assert [world.metric("berth_tenant_queue_seconds_sum", tenant=name) for name in ("a/quota", "b")] == [
        3,
        3,
    ]


def test_hints_are_asked_in_slices():
    world = counted(node("n1"), *pods("held", 2500)).run()
    steps = work_of_each_step(world.apply(node("n1", cpu=1)))
    assert (sum(steps), max(steps)) == (2500, HINTS_PER_SLICE)


def test_events_that_arrive_together_wake_a_pod_once():
    world = counted(node("n1", cpu=3), *pods("old", 3, on="n1", cpu=1), pod("p", cpu=1)).run()
    for index in range(3):
        world.delete("Pod", f"default/old{index}")
    assert world.run().metric("berth_wakeups_total", event="PodDelete", plugin="NodeResourcesFit") == 1


def test_a_resync_runs_in_slices():
    world = counted(node("n1", pods=1000), *pods("p", 1000, on="n1")).run()
    world.scheduler.resync()
    steps = work_of_each_step(world)
    assert sum(steps) == 2000  # each pod is replayed to the ledger, and to the subscriber
    assert max(steps) <= 400


def port_80(name, **options):
    built = pod(name, **options)
    built["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return built


def test_a_search_over_many_nodes_keeps_its_steps_short_and_needs_no_clock():
    longest = []
    for size in (150, 600):
        busy = [
            manifest
            for n in range(size)
            for manifest in (
                node(f"n{n}"),
                port_80(f"high{n}", on=f"n{n}", priority=9),
                pod(f"low{n}", on=f"n{n}"),
            )
        ]
        world = counted(
            node("last"), port_80("holder", on="last", priority=1), *busy, port_80("p", priority=5)
        )
        longest.append(max(work_of_each_step(world)))
        assert world.node_of("p") == "last"
    assert longest[0] == longest[1]


def test_a_mass_reclaim_costs_the_same_for_each_pod_at_any_size():
    per_pod = []
    for gpus in (64, 256):
        borrowers = [pod(f"a/p{i}", on=f"n{i // 8}", gpu=1, spec=SLOW) for i in range(gpus)]
        world = counted(*(node(f"n{n}", gpu=8) for n in range(gpus // 8)), *borrowers, plugins=[QUOTA])
        world.apply(quota("a", {"gpu": 0}), quota("b", {"gpu": gpus}), *pods("b/w", gpus, gpu=1)).run()
        work = 0
        for borrower in borrowers:
            work += sum(work_of_each_step(world.delete("Pod", f"a/{borrower['metadata']['name']}")))
        assert len(world.placed("b/")) == gpus
        per_pod.append(work / gpus)
    assert per_pod[1] <= 1.2 * per_pod[0]


@pytest.mark.parametrize(("budgets", "victim"), [(MOST_BUDGETS, "a/young"), (MOST_BUDGETS + 1, "b/old")])
def test_past_the_limit_on_budgets_a_namespaces_pods_count_as_protected(budgets, victim):
    world = World().apply(node("n1", cpu=2), pod("b/old", on="n1", cpu=1)).advance(5)
    world.apply(*(disruption_budget(f"a/b{i}", {"app": "other"}) for i in range(budgets)))
    assert world.apply(pod("a/young", on="n1", cpu=1), pod("p", cpu=1, priority=9)).run().evicted == [victim]


@pytest.mark.parametrize(("more", "victim"), [(0, "a/young"), (1, "b/old")])
def test_past_the_limit_on_budgets_selectors_a_namespaces_pods_count_as_protected(more, victim):
    world = World().apply(node("n1", cpu=2), pod("b/old", on="n1", cpu=1)).advance(5)
    world.apply(disruption_budget("a/b", {f"k{n}": "v" for n in range(MOST_SELECTOR_ENTRIES + more)}))
    assert world.apply(pod("a/young", on="n1", cpu=1), pod("p", cpu=1, priority=9)).run().evicted == [victim]


def test_a_gang_matches_the_victims_of_its_earlier_members_against_budgets_once(monkeypatch):
    matched, covering = [], Budgets.covering
    monkeypatch.setattr(Budgets, "covering", lambda self, h: matched.append(h) or covering(self, h))

    def matches_for_each_member(size):
        world = World(configuration([GANG, QUOTA])).apply(disruption_budget("a/b", {"app": "x"}, 999))
        for n in range(2 * size):
            world.apply(node(f"n{n}", cpu=8), *pods(f"a/p{n}-", 8, on=f"n{n}", cpu=1, labels={"app": "x"}))
        matched.clear()
        assert len(world.apply(*gang("a/g", size, cpu=8, priority=9)).run().evicted) == 8 * size
        return len(matched) / size

    assert matches_for_each_member(80) < 1.2 * matches_for_each_member(20)


def test_a_budget_counts_the_victims_of_a_gangs_earlier_members():
    world = World(configuration([GANG, QUOTA])).apply(*(node(f"n{n}", cpu=1) for n in range(3)))
    world.apply(pod("a/old", on="n0", cpu=1), disruption_budget("a/b", {"app": "x"}, allowed=1)).advance(5)
    world.apply(*(pod(f"a/young{n}", on=f"n{n}", cpu=1, labels={"app": "x"}) for n in (1, 2)))
    evicted = world.apply(*gang("a/g", 2, cpu=1, priority=9)).run().evicted
    assert sorted(evicted) == ["a/old", "a/young1"]


def test_an_indexed_jobs_pods_search_once_for_all():
    waiting = [pod(f"w{i}", cpu=2, priority=5, labels={"job-completion-index": str(i)}) for i in range(20)]
    world = World().apply(
        node("n1", cpu=4), pod("high", on="n1", cpu=3, priority=9), *pods("low", 2, on="n1")
    )
    world.apply(*waiting).run().attempts = 0
    assert world.delete("Pod", "default/low0").run().attempts == 1
