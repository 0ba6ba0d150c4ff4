"""Bursts, churn and preemption against model kubelets whose exporters lag."""

import random

import pytest

from common.framework.decisions import Bind, Evict
from tests.builders import GPU, NUMA, configuration, container, pod
from tests.noderesourcetopology.helpers import free_in, summary
from tests.noderesourcetopology.model_node import ModelNode
from tests.world import World

GI = 2**30
ZONES = [{"cpu": 12, "memory": 16 * GI, GPU: 2}, {"cpu": 12, "memory": 16 * GI, GPU: 1}]
KUBELETS = [("single-numa-node", "container"), ("single-numa-node", "pod"), ("restricted", "container")]
TICK = 5


def random_pod(rng, name):
    def some(name, **more):
        gpu = {"gpu": 1} if rng.random() < 0.2 else {}
        memory = f"{rng.randint(1, 3)}Gi"
        return container(name, guaranteed=True, cpu=rng.randint(1, 5), memory=memory, **gpu, **more)

    if rng.random() < 0.15:
        return pod(name, cpu="100m")
    inits = [some("init", sidecar=rng.random() < 0.3)] if rng.random() < 0.4 else []
    apps = [some(f"app{index}") for index in range(rng.choice([1, 1, 2]))]
    spec = {"initContainers": inits, "containers": apps, "terminationGracePeriodSeconds": rng.choice([0, 30])}
    return pod(name, priority=rng.choice([0, 0, 0, 0, 0, 10]), spec=spec)


class Loop:
    def __init__(self, seed, method):
        self.rng, self.world = random.Random(seed), World(configuration([NUMA]))
        self.nodes = {
            f"n{i}": ModelNode(
                self.world, f"n{i}", ZONES, method=method, period=45, lag=10 * i, policy=p, scope=s
            )
            for i, (p, s) in enumerate(KUBELETS)
        }
        self.created = self.bound = 0

    def pods(self):
        keys = (key for kind, key in self.world.objects if kind == "Pod" and key.startswith("default/"))
        return [key for key in keys if not self.world.record(key).finished]

    def schedule(self):
        while self.world.step():
            decisions, self.world.decisions = self.world.decisions, []
            for decision in decisions:
                if isinstance(decision, Bind):
                    self.nodes[decision.node].admit(decision.pod.key)
                    self.bound += 1
                elif isinstance(decision, Evict) and not decision.victim.grace_period:
                    self.nodes[decision.node].release(decision.victim.key)

    def burst(self):
        for _ in range(min(self.rng.randint(1, 8), 24 - len(self.pods()))):
            self.created += 1
            self.world.apply(random_pod(self.rng, f"p{self.created}"))

    def end(self, key):
        if name := self.world.node_of(key):
            self.nodes[name].release(key)
            if self.rng.random() < 0.3:
                self.world.patch("Pod", key, {"status": {"phase": "Succeeded"}})
                if not self.world.record(key).terminating:
                    return  # as a Job's pod does, it stays
        self.world.delete("Pod", key)

    def tick(self):
        self.schedule()
        self.world.now += TICK
        for key in self.pods():
            if self.world.record(key).terminating and self.rng.random() < 0.5:
                self.end(key)
        for node in self.nodes.values():
            node.tick()
        self.schedule()

    def churn(self, ticks):
        for tick in range(ticks):
            if self.rng.random() < 0.3:
                self.burst()
            for key in self.pods():
                if self.rng.random() < 0.04:
                    self.end(key)
            if tick % 40 == 39:
                self.world.restart()
            self.tick()

    def rest(self):
        for _ in range(40):
            self.tick()


@pytest.mark.parametrize(
    ("method", "seed"), [("all", 3), ("with-exclusive-resources", 17), (None, 4), (None, 20)]
)
def test_no_pod_is_rejected_and_no_zone_stays_charged(seed, method):
    loop = Loop(seed, method)
    loop.churn(ticks=160)
    loop.rest()

    assert loop.bound > 50
    assert loop.world.evicted
    for name, node in loop.nodes.items():
        assert node.rejected == []
        assert free_in(loop.world, name) == node.free().free["cpu"]
        assert not summary(loop.world, name).stale

    for key in loop.pods():
        loop.end(key)
    loop.rest()
    for name in loop.nodes:
        zones = summary(loop.world, name).zones.values()
        assert all(amounts.free == amounts.total for zone in zones for amounts in zone.values())
