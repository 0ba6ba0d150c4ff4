"""What one tenant puts in its pods, Services and budgets does not multiply the work of a step.

Each load runs at two sizes. The work is the number of function calls.
"""

import pytest

from berth.core.preemption.budgets import MOST_FOR_ONE_POD
from common.framework.decisions import Evict
from tests.berth.plugins.test_limits import calls
from tests.builders import (
    GANG,
    configuration,
    container,
    disruption_budget,
    gang,
    manifest,
    member,
    node,
    pod,
    pods,
)
from tests.world import World

VICTIMS = 40


def labels(count):
    return {f"k{i}": "v" for i in range(count)}


def avoiding(selector):
    term = {"topologyKey": "kubernetes.io/hostname", "namespaceSelector": {}, "labelSelector": selector}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def with_ports(ports, cpu, address="0.0.0.0"):
    mapped = [{"containerPort": port, "hostPort": port, "hostIP": address} for port in ports]
    return {"containers": [container(cpu=cpu) | {"ports": mapped}]}


def victims_labels(size):
    return pods("a/v", VICTIMS, on="n", cpu=1, labels=labels(size)), {}


def preemptors_labels(size):
    guard = pod("a/guard", on="n", priority=99, spec=avoiding({"matchLabels": {"x": "y"}}))
    return [guard, *pods("a/v", VICTIMS, on="n", cpu=1)], {"labels": labels(size)}


def victims_ports(size):
    ports = range(1, size + 1)
    victims = [pod(f"a/v{i}", on="n", spec=with_ports(ports, 1, f"10.0.0.{i}")) for i in range(VICTIMS)]
    return victims, {"spec": with_ports([9999], VICTIMS)}


def others_anti_affinity(size):
    selectors = (
        {"matchExpressions": [{"key": "x", "operator": "NotIn", "values": [f"v{i}"]}]} for i in range(size)
    )
    others = [pod(f"b/p{i}", on="far", priority=99, spec=avoiding(one)) for i, one in enumerate(selectors)]
    return [node("far", cpu=1, pods=9999), *others, *pods("a/v", VICTIMS, on="n", cpu=1)], {}


def victims_budgets(size):
    budgets = (disruption_budget(f"a/b{i}", {}, 999) for i in range(size // 2))
    return [*budgets, *pods("a/v", VICTIMS, on="n", cpu=1)], {}


def services(size):
    selecting = (manifest("v1", "Service", f"a/s{i}", spec={"selector": labels(300)}) for i in range(size))
    return [*selecting, *pods("a/v", VICTIMS, on="n", cpu=1)], {"labels": labels(300)}


@pytest.mark.parametrize(
    "load",
    [victims_labels, preemptors_labels, victims_ports, others_anti_affinity, victims_budgets, services],
)
def test_ten_times_the_size_does_not_double_a_preemption(load):
    def work(size):
        there, options = load(size)
        world = World(configuration([GANG])).apply(node("n", cpu=VICTIMS), *there).run()
        world.apply(pod("a/p", priority=9, **options | ({} if "spec" in options else {"cpu": VICTIMS})))
        count = calls(world.scheduler.step)
        assert sum(isinstance(one, Evict) for one in world.scheduler.take_decisions()) == VICTIMS
        return count

    assert work(400) < 2 * work(40)


@pytest.mark.parametrize(
    ("budgets", "victim"), [(MOST_FOR_ONE_POD, "a/new"), (MOST_FOR_ONE_POD + 1, "b/old")]
)
def test_a_pod_with_too_many_budgets_counts_as_protected(budgets, victim):
    world = World().apply(node("n", cpu=2), pod("b/old", on="n", cpu=1)).advance(5)
    world.apply(*(disruption_budget(f"a/b{i}", {}, 9) for i in range(budgets)), pod("a/new", on="n", cpu=1))
    assert world.apply(pod("p", cpu=1, priority=9)).run().evicted == [victim]


def test_gangs_that_time_out_together_are_evicted_in_separate_steps():
    world = World(configuration([GANG])).apply(node("n"))
    for name in "abc":
        world.apply(*gang(f"a/{name}", 3, on=["n"] * 3)[:3], member(f"a/{name}", 2, cpu=999))
    world.run().now += 61
    evicted = []
    while world.scheduler.step():
        evicted.append(sum(isinstance(one, Evict) for one in world.scheduler.take_decisions()))
    assert (max(evicted), sum(evicted)) == (2, 6)
