"""Loads on the writer, the operator and /metrics, at one and ten times the size.

Each result's `extra_info` has the longest turn of the event loop, in seconds of CPU.
"""

import asyncio
import gc
import time

import pytest
from prometheus_client import Gauge

from berth.runtime.garbage import short_collections
from berth.runtime.metrics import render
from common.framework.decisions import Evict, MarkUnschedulable
from tests.berth.operator.test_resize_reviews import Api, running
from tests.berth.runtime.test_writer import Rig, pod
from tests.builders import quota

pytestmark = pytest.mark.parametrize("scale", [1, 10])


def measure(benchmark, work):
    async def watched():
        task, longest = asyncio.create_task(work()), 0.0
        while not task.done():
            before = time.process_time()
            await asyncio.sleep(0)
            longest = max(longest, time.process_time() - before)
        benchmark.extra_info["longest_step"] = longest
        return task.result()

    with short_collections():
        gc.collect()
        return benchmark.pedantic(lambda: asyncio.run(watched()), rounds=1)


@pytest.mark.benchmark(group="evictions and nominations", timer=time.process_time)
def test_reclaims(benchmark, scale):
    pairs = [(pod(f"a/p{n}"), pod(f"b/w{n}")) for n in range(500 * scale)]

    async def work():
        async with Rig() as rig:
            for victim, nominee in pairs:  # one for each step of the core
                rig.pods.records[nominee.key], rig.awaited[nominee.key] = nominee, {victim.uid}
                rig.writer.submit(
                    [Evict(victim, "n", nominee, ""), MarkUnschedulable(nominee, "Unschedulable", "", "n")]
                )
                await asyncio.sleep(0)
            await rig.write()
        return len(rig.sent)

    assert measure(benchmark, work) == 3 * len(pairs)


@pytest.mark.benchmark(timer=time.process_time)
@pytest.mark.parametrize("more", ["resizes", "pods in the quota", "resizes and pods"])
def test_resizes(benchmark, more, scale):
    """Each batch lists the quota's pods, and a longer burst forms more batches."""
    benchmark.group = f"more {more}"
    resized = 100 * (scale if "resizes" in more else 1)
    in_quota = {"resizes": 1000, "pods in the quota": 100 * scale, "resizes and pods": resized}[more]
    pods = [running(f"a/p{n}", 1) for n in range(in_quota)]
    api = Api([quota("a", max={"cpu": 2 * len(pods)})], pods)

    async def work():
        reviews = []
        for each in pods[:resized]:
            reviews.append(asyncio.create_task(api.resize(each, 2)))
            if len(reviews) % 10 == 0:  # as requests come from the network, a few in each turn
                await asyncio.sleep(0)
        return set(await asyncio.gather(*reviews))

    assert measure(benchmark, work) == {200}


@pytest.mark.benchmark(group="scrape", timer=time.process_time)
def test_scrape(benchmark, scale):
    gauge = Gauge("g", "", ["quota"], registry=None)
    for n in range(5000 * scale):
        gauge.labels(n).set(n)
    collected = gauge.collect()  # the cost of collecting is each plugin's
    assert measure(benchmark, lambda: render(collected)).count(b"\n") == 5000 * scale + 2
