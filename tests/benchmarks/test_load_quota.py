"""Loads on the quota plugin, at one and ten times the size.

Each prints the CPU time for one unit of its job, and that of its longest step. Neither should grow.
"""

import gc
from time import process_time

import pytest

from berth.runtime.garbage import short_collections
from berth.runtime.metrics import read
from tests import builders
from tests.benchmarks.fleet import Core
from tests.benchmarks.test_load_runtime import measure
from tests.elasticquota.helpers import SLOW

pytestmark = pytest.mark.parametrize("scale", [1, 10])


class Steps:
    """Drives a core, and keeps the CPU time of each step."""

    def __init__(self, manifests):
        self.core, self.times = Core(manifests), []
        self.scheduler = self.core.scheduler
        self.pass_time(2)
        self.times.clear()

    def timed(self, action, *args):
        began = process_time()
        result = action(*args)
        self.times.append(process_time() - began)
        return result

    def drain(self):
        while self.timed(self.scheduler.step):
            self.scheduler.take_decisions()

    def pass_time(self, seconds):
        for _ in range(20 * seconds):
            self.core.now += 0.05
            self.drain()

    def each(self, action, objects):
        """One at a time, so that no event is spared by a later one."""
        for kind, record in objects:
            self.timed(action, kind, record)
            self.drain()

    def measure(self, benchmark, job, units):
        with short_collections():
            gc.collect()
            benchmark.pedantic(job, rounds=1)
        each, longest = sum(self.times) / units, max(self.times)
        benchmark.extra_info.update(cpu_for_each=each, longest_step=longest)
        print(f"\n{benchmark.name}: {each * 1e6:.0f} us for each of {units}, longest {longest * 1e3:.1f} ms")


@pytest.mark.parametrize("place", [{}, {"parent": "org/quota"}], ids=["flat", "tree"])
@pytest.mark.benchmark(group="every quota is edited", timer=process_time)
def test_quota_edits(benchmark, place, scale):
    count = 200 * scale
    steps = Steps(
        [
            builders.node("n0", cpu=1000),
            builders.quota("org", {"cpu": count}, children="*/*"),
            *(builders.quota(f"t{i}", {"cpu": 0}, {"cpu": 1}, **place) for i in range(count)),
            *(builders.pod(f"t{i % count}/w{i}", cpu=2) for i in range(5 * count)),
        ]
    )
    edited = (builders.quota(f"t{i}", {"cpu": 1}, {"cpu": 1, "memory": "1Ti"}, **place) for i in range(count))
    edits = list(map(steps.core.decode, edited))
    steps.measure(benchmark, lambda: (steps.each(steps.scheduler.put, edits), steps.pass_time(2)), count)


@pytest.mark.parametrize("victims", ["borrowers", "own"])
@pytest.mark.benchmark(group="many pods preempt, and their victims end", timer=process_time)
def test_mass_preemption(benchmark, victims, scale):
    """They take half of the GPUs, so that at both sizes every search has its fill of nodes to compare."""
    count = 128 * scale
    old = [builders.pod(f"a/p{i}", on=f"n{i // 8}", gpu=1, spec=SLOW) for i in range(2 * count)]
    nodes = [builders.node(f"n{n}", gpu=8) for n in range(count // 4)]
    quotas = builders.quota("a", {"gpu": count}, {"gpu": 2 * count}), builders.quota("b", {"gpu": count})
    steps = Steps([*nodes, *quotas, *old])
    new = builders.pods("a/w" if victims == "own" else "b/w", count, gpu=1, priority=1)
    new, old = list(map(steps.core.decode, new)), list(map(steps.core.decode, old))

    def job():
        steps.each(steps.scheduler.put, new)
        steps.each(steps.scheduler.delete, old)
        steps.pass_time(12)

    steps.measure(benchmark, job, count)
    assert sum(not holding.nominated for holding in steps.scheduler.handle.ledger.holdings.values()) == count


@pytest.mark.benchmark(group="a scrape with 50 pooled resources", timer=process_time)
def test_scrape(benchmark, scale):

    async def at_once():
        pass

    count = 200 * scale
    quotas = (
        builders.quota(f"t{i}", {"cpu": 1, f"example.com/r{i % 49}": 1}, {"cpu": 1}) for i in range(count)
    )
    steps = Steps([*quotas, *(builders.pod(f"t{i % count}/w{i}", cpu=2) for i in range(5 * count))])
    measure(benchmark, lambda: read(steps.scheduler.metrics, at_once))
