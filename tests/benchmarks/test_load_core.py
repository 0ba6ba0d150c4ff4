"""One tenant's load on the core, at one and ten times the size: the total CPU time, and the longest step."""

import gc
import time

import pytest

from berth.runtime.garbage import short_collections
from common.framework.decisions import Bind, Evict
from common.objects.pod import POD
from tests.benchmarks.fleet import Core
from tests.builders import node, pod, pods, quota


class TimedCore(Core):
    longest = 0.0

    def drain(self):
        while True:
            began = time.process_time()
            busy = self.scheduler.step()
            self.longest = max(self.longest, time.process_time() - began)
            if not busy:
                return self.scheduler.take_decisions()

    def pass_time(self, seconds, ticks):
        for _ in range(ticks):
            self.now += seconds / ticks
            self.drain()

    def put(self, *manifests):
        for manifest in manifests:
            self.scheduler.put(*self.decode(manifest))


def of_type(kind, decisions):
    return [decision for decision in decisions if isinstance(decision, kind)]


def measure_load(benchmark, case, scale):
    core, load = case(scale)
    with short_collections():
        gc.collect()
        benchmark.group, core.longest = case.__name__, 0.0
        benchmark.pedantic(load, rounds=1)
    benchmark.extra_info["longest_step"] = core.longest


def mass_reclaim(scale):
    """Half of a min moves to another tenant, and the victims then end one by one."""
    gpus = 160 * scale
    borrowers = (pod(f"a/p{i}", on=f"n{i // 8}", gpu=1) for i in range(2 * gpus))
    nodes = (node(f"n{n}", gpu=8) for n in range(gpus // 4))
    quotas = quota("a", {"gpu": 2 * gpus}), quota("b", {"gpu": 0})
    core = TimedCore([*nodes, *quotas, *borrowers, *pods("b/w", gpus, gpu=1)])

    def load():
        core.put(quota("a", {"gpu": gpus}), quota("b", {"gpu": gpus}))
        bound = 0
        for eviction in of_type(Evict, core.drain()):
            core.scheduler.delete(POD, eviction.victim)
            bound += len(of_type(Bind, core.drain()))
        assert bound == gpus

    return core, load


def indexed_job(scale):
    """An Indexed Job's pods wait for GPUs that they may not take, while unrelated pods end."""
    index = "batch.kubernetes.io/job-completion-index"
    there = [pod(f"a/w{i}", priority=5, labels={index: str(i)}, gpu=1) for i in range(100 * scale)]
    for n in range(40 * scale):
        there += [node(f"n{n}", gpu=8), pod(f"b/gpu{n}", on=f"n{n}", priority=9, gpu=8)]
        there += pods(f"b/cpu{n}-", 2, on=f"n{n}", cpu=1)
    core = TimedCore(there)

    def load():
        for n in range(40):
            core.scheduler.delete(*core.decode(pod(f"b/cpu{n}-0")))
            assert not of_type(Evict, core.drain())

    return core, load


def flood(scale):
    """One tenant's backlog is let in at once."""
    backlog = pods("a/p", 500 * scale, cpu="100m")
    core = TimedCore([*(node(f"n{n}") for n in range(10 * scale)), quota("a", max={"cpu": 0}), *backlog])

    def load():
        core.put(quota("a", max={"cpu": 9999}))
        assert len(of_type(Bind, core.drain())) == len(backlog)

    return core, load


def crowded_nodes(scale):
    """A pod needs a whole node, and each has 250 pods that all differ."""
    nodes = [node(f"n{n}", cpu=250, pods=251) for n in range(4 * scale)]
    small = [pod(f"a/p{i}", on=f"n{i // 250}", cpu=1, memory=f"{1 + i % 250}Mi") for i in range(1000 * scale)]
    core = TimedCore([*nodes, *small])

    def load():
        core.put(pod("a/large", cpu=250, priority=9))
        assert len(of_type(Evict, core.drain())) == 250

    return core, load


def resync(scale):
    """The periodic check of the ledger."""
    running = [pod(f"a/p{i}", on=f"n{i // 50}", cpu="100m") for i in range(4000 * scale)]
    core = TimedCore([*(node(f"n{n}") for n in range(80 * scale)), *running])

    def load():
        core.scheduler.resync()
        assert not core.drain()

    return core, load


@pytest.mark.benchmark(timer=time.process_time)
@pytest.mark.parametrize("scale", [1, 10])
@pytest.mark.parametrize("case", [mass_reclaim, indexed_job, flood, crowded_nodes, resync])
def test_load(benchmark, case, scale):
    measure_load(benchmark, case, scale)
