"""What gangs cost the core on 5,000 nodes, beside lone pods."""

import gc
import time

import pytest

from common.framework.decisions import Bind, Evict, MarkUnschedulable
from common.objects.pod import POD
from crds.podgroup import TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED
from tests import builders
from tests.benchmarks.fleet import fleet, report
from tests.benchmarks.test_load_core import TimedCore, of_type

NODES, TEAMS, RACK = 5000, 4, "example.com/rack"
WORKER = {"guaranteed": True, "cpu": 2, "memory": "8Gi", "gpu": 1}
PROFILE = builders.configuration([builders.GANG, builders.QUOTA, builders.NUMA])


def cluster(*more, rack_size=125, zones=True):
    def manifests():
        for manifest in fleet(NODES, TEAMS, 3000):
            if manifest["kind"] == "Node":
                manifest["metadata"]["labels"][RACK] = (
                    f"r{int(manifest['metadata']['name'][1:]) // rack_size}"
                )
            if zones or manifest["kind"] != "NodeResourceTopology":
                yield manifest
        yield from more

    core = TimedCore(manifests(), PROFILE)
    core.pass_time(0.1, ticks=50)  # for the work that timers spread out after the lists
    gc.collect()
    gc.freeze()  # as `berth run` does once its lists are in
    core.longest = 0.0
    return core


def gang(name, size, topology=None, **options):
    return builders.gang(name, size, group_annotations=topology and {topology: RACK}, **WORKER | options)


def submit(core, records):
    for record in records:
        core.scheduler.put(*record)
    return core.drain()


@pytest.mark.benchmark(group="512 pods", timer=time.process_time)
@pytest.mark.parametrize("case", ["lone pods", "a gang", TOPOLOGY_REQUIRED, TOPOLOGY_PREFERRED])
def test_start(benchmark, case):
    """From the pods' arrival to their Binds."""
    core = cluster()

    def arrivals():
        name = f"t0/g{next(core.serial)}"
        if case == "lone pods":
            return ([*map(core.decode, builders.pods(f"{name}-", 512, **WORKER))],), {}
        return ([*map(core.decode, gang(name, 512, None if case == "a gang" else case))],), {}

    def start(records):
        assert len(of_type(Bind, submit(core, records))) == 512

    benchmark.pedantic(start, setup=arrivals, rounds=3, warmup_rounds=1)
    benchmark.extra_info["longest_step"] = core.longest


@pytest.mark.benchmark(group="refusal", timer=time.process_time)
def test_plain_decision(benchmark):
    """The cost of one pod, with which the refusals are compared."""
    core = cluster()

    def arrival():
        return core.decode(builders.pod(f"t0/p{next(core.serial)}", **WORKER)), {}

    benchmark.pedantic(core.place, setup=arrival, rounds=200, warmup_rounds=5)


@pytest.mark.benchmark(group="refusal", timer=time.process_time)
@pytest.mark.parametrize("case", ["lone pod", "too few nodes", "no rack", "over its quota"])
def test_refusal(benchmark, case):
    """Another attempt for a pod, or a gang of 512, that waits already."""
    one_rack, whole_node = {"nodeSelector": {RACK: "r0"}}, {"guaranteed": False, "gpu": 4, "cpu": 40}
    waiting = {
        "lone pod": [builders.pod("t0/p", spec=one_rack, cpu=65)],
        "too few nodes": gang("t0/g", 512, spec=one_rack, **whole_node),
        "no rack": gang("t0/g", 512, TOPOLOGY_REQUIRED, **whole_node),
        "over its quota": [builders.quota("small", max={"gpu": 8}), *gang("small/g", 512)],
    }[case]
    core = cluster(*waiting)
    queue = core.scheduler._queue
    group = next(iter(queue.groups.values()))

    def attempt():
        queue.activate(group)
        assert of_type(MarkUnschedulable, core.drain())

    benchmark.pedantic(attempt, rounds=200, warmup_rounds=5)


@pytest.mark.benchmark(timer=time.process_time)
@pytest.mark.parametrize(("gangs", "kinds"), [(0, 0), (1000, 1), (1000, 20), (1000, 1000)])
@pytest.mark.parametrize("node", ["full", "with room", "with small zones"])
def test_events_while_gangs_wait(benchmark, node, gangs, kinds):
    """A pod comes, is bound and goes, and a node reports, while gangs wait for a larger rack.

    On a node whose GPUs are taken that is unrelated to them. One with room for a member may now take two.
    Gangs whose members no zone can hold wait for NUMA, so both the pod's going and the report concern them.
    """
    gpus = 8 if node == "with small zones" else 4
    large = [
        {"guaranteed": False, "gpu": gpus, "cpu": 40, "memory": f"{kind + 1}Mi"} for kind in range(kinds)
    ]
    waiting = (
        one
        for index in range(gangs)
        for one in gang(f"t1/g{index}", 9, TOPOLOGY_REQUIRED, **large[index % kinds])
    )
    taken = [builders.pod("t0/gpus", on="n0", gpu=8)] * (node == "full")
    core, benchmark.group = cluster(*taken, *waiting, rack_size=8), f"events on a node: {node}"
    on_that_node = {"nodeSelector": {"kubernetes.io/hostname": "n0"}}

    def events(pod, topology):
        core.place(*pod)
        core.scheduler.delete(*pod)
        core.scheduler.put(*topology)
        assert not of_type(Bind, core.drain())

    def records():
        serial = next(core.serial)
        pod = builders.pod(f"t2/p{serial}", guaranteed=True, cpu=1, memory="1Gi", spec=on_that_node)
        return (core.decode(pod), core.decode(report(serial + 1, 9))), {}

    benchmark.pedantic(events, setup=records, rounds=200, warmup_rounds=20)


def placing():
    return cluster(), gang("t0/g", 1024), Bind


def preempting():
    borrowers = (builders.pod(f"t1/hog{index}", on=f"n{index}", gpu=8) for index in range(NODES))
    return cluster(*borrowers, zones=False), gang("t0/g", 1024, guaranteed=False, gpu=8), Evict


def as_a_victim():
    nodes = [f"n{index}" for index in range(1024)]
    victim = gang("t1/g", 1024, on=nodes, guaranteed=False, gpu=8)
    preemptor = builders.pod("t1/p", priority=5, gpu=8, spec={"nodeSelector": {RACK: "r0"}})
    return cluster(*victim, zones=False), [preemptor], Evict


@pytest.mark.benchmark(group="1,024 members", timer=time.process_time)
@pytest.mark.parametrize("case", [placing, preempting, as_a_victim])
def test_largest_gang(benchmark, case):
    core, manifests, outcome = case()
    records = [*map(core.decode, manifests)]

    def load():
        decisions = of_type(outcome, submit(core, records))
        assert len(decisions) == 1024
        for eviction in of_type(Evict, decisions):
            core.scheduler.delete(POD, eviction.victim)
        assert outcome is Bind or of_type(Bind, core.drain())

    benchmark.pedantic(load, rounds=1)
    benchmark.extra_info["longest_step"] = core.longest
