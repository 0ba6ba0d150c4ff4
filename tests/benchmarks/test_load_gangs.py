"""Loads on Coscheduling and Backfill, at one and ten times the size: the total CPU, and the longest step."""

import time

import pytest

from common.framework.decisions import Bind, Evict
from common.objects.pod import POD
from tests.benchmarks.test_load_core import TimedCore, measure_load, of_type
from tests.builders import GANG, NUMA, QUOTA, configuration, gang, node, pod, pods, quota

RACK = "example.com/rack"


def racks(count):
    return [node(f"n{n}", {RACK: f"r{n // 128}"}, gpu=8) for n in range(count)]


def full(count):
    return [*racks(count), *(pod(f"b/old{i}", on=f"n{i // 8}", gpu=1) for i in range(8 * count))]


def with_gangs(manifests, *more):
    return TimedCore(manifests, configuration([GANG, QUOTA, NUMA, *more]))


def many_gangs(scale):
    """Gangs of four arrive together, and half of them fit."""
    core = with_gangs(racks(250 * scale))

    def load():
        core.put(*(one for g in range(1000 * scale) for one in gang(f"a/g{g}", 4, gpu=1)))
        assert len(of_type(Bind, core.drain())) == 2000 * scale

    return core, load


def waiting_gangs(scale):
    """Gangs wait for a full cluster, in which 40 pods end."""
    waiting = (one for g in range(1000 * scale) for one in gang(f"a/g{g}", 4, gpu=1))
    core = with_gangs([*full(50), *waiting])

    def load():
        bound = 0
        for i in range(40):
            core.scheduler.delete(*core.decode(pod(f"b/old{i}")))
            bound += len(of_type(Bind, core.drain()))
        assert bound == 40

    return core, load


def large_gang(scale):
    """One gang needs one rack."""
    core = with_gangs(racks(512))

    def load():
        core.put(
            *gang("a/g", 102 * scale, gpu=1, group_annotations={"berth.scheduler/topology-required": RACK})
        )
        assert len(of_type(Bind, core.drain())) == 102 * scale

    return core, load


def large_gang_reclaims(scale):
    """One gang takes its quota's min back from small pods."""
    size = 102 * scale
    core = with_gangs([quota("a", {"gpu": 1024}), quota("b", {"gpu": 0}), *full(128)])

    def load():
        core.put(*gang("a/g", size, gpu=1))
        bound = 0
        for eviction in of_type(Evict, core.drain()):
            core.scheduler.delete(POD, eviction.victim)
            bound += len(of_type(Bind, core.drain()))
        assert bound == size

    return core, load


def old_backlog(scale):
    """Pods that each need a whole node have waited long enough for a hold, and one node empties."""
    core = with_gangs([*full(50), *pods("a/w", 1000 * scale, gpu=8)], "Backfill")

    def load():
        decisions = []
        for seconds in (3600, *[1] * 20):
            core.now += seconds
            decisions += core.drain()
        for i in range(8):
            core.scheduler.delete(*core.decode(pod(f"b/old{i}")))
            core.now += 1
            decisions += core.drain()
        assert len(of_type(Bind, decisions)) == 1

    return core, load


@pytest.mark.benchmark(timer=time.process_time)
@pytest.mark.parametrize("scale", [1, 10])
@pytest.mark.parametrize("case", [many_gangs, waiting_gangs, large_gang, large_gang_reclaims, old_backlog])
def test_load(benchmark, case, scale):
    measure_load(benchmark, case, scale)
