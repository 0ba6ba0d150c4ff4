"""What could block the event loop besides the core: /metrics and garbage collection."""

import asyncio
import gc
import time
import weakref

import pytest
from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest
from prometheus_client.core import GaugeMetricFamily

from berth.runtime import metrics
from berth.runtime.garbage import FrozenGarbage, short_collections
from berth.runtime.leader_session import Clients, LeaderSession
from common.framework.metrics import StepwiseCollector, StepwiseRegistry
from crds.podgroup import POD_GROUP
from tests.builders import (
    GANG,
    configuration,
    gang,
    node,
)
from tests.common.kube.scripted import in_loop
from tests.world import World


@in_loop
async def test_metrics_are_formatted_in_parts_that_add_up_to_the_library_s_text(monkeypatch):
    registry, sizes = CollectorRegistry(), []
    gauge, counter = (
        Gauge("g", "two\nlines", ["n"], registry=registry),
        Counter("c", "", ["n"], registry=registry),
    )
    for n in range(1001):
        gauge.labels(n).set(n)
        counter.labels(n).inc()
    assert await metrics.render(registry.collect()) == generate_latest(registry)
    registry.unregister(counter)
    monkeypatch.setattr(
        metrics, "generate_latest", lambda one: sizes.append(len(one.family.samples)) or b"\n\n"
    )
    await metrics.render(registry.collect())
    assert sizes == [250, 250, 250, 250, 1]


@in_loop
async def test_no_step_of_a_scrape_is_taken_before_the_core_is_readable():
    happened = []

    class Slow(StepwiseCollector):
        def collect_in_steps(self):
            for family in (None, None, GaugeMetricFamily("slow", "", 1)):
                happened.append("step")
                yield family

    async def until_readable():
        happened.append("wait")

    registry = StepwiseRegistry()
    registry.register(Slow())
    Gauge("plain", "", registry=registry)
    assert [family.name for family in await metrics.read(registry, until_readable)] == ["plain", "slow"]
    assert happened == ["wait", *["wait", "step"] * 3, "wait"]


def test_the_longest_step_is_that_of_the_last_two_minutes():
    longest, seen = metrics.LongestStep(), []
    for now, seconds in [(0, 0.1), (1, 3), (60, 2), (120, 0), (122, 0), (181, 0.5)]:
        longest.observe(now, seconds)
        seen.append(longest.seconds())
    assert seen == [0.1, 3, 3, 3, 2, 0.5]


@in_loop
async def test_a_block_anywhere_in_the_loop_is_measured():
    longest = metrics.LongestStep()
    task = asyncio.create_task(longest.measure())
    await asyncio.sleep(0)
    time.sleep(0.2)  # noqa: ASYNC251
    await asyncio.sleep(0.01)
    task.cancel()
    assert longest.seconds() >= 0.14


def test_no_collection_scans_all_of_a_growing_cache():
    scanned = []

    def count(phase, info):
        if phase == "start" and info["generation"] == 2:
            scanned.append(len(gc.get_objects()))

    with short_collections():
        gc.collect()
        gc.callbacks.append(count)
        cache = [[] for _ in range(1_000_000)]
        gc.callbacks.remove(count)
    gc.unfreeze()
    assert len(scanned) >= 3
    assert max(scanned) < len(cache) / 3


def test_frozen_cycles_are_freed_once_the_caches_do_not_explain_the_memory(monkeypatch):
    class Cycle:
        def __init__(self):
            self.itself = self

    monkeypatch.setattr("sys.getallocatedblocks", lambda: 1000)
    garbage, cycle = FrozenGarbage(), Cycle()
    gc.freeze()
    alive, cycle = weakref.ref(cycle), None
    monkeypatch.setattr("sys.getallocatedblocks", lambda: 3000)
    garbage.collect_if_large(records=10)
    assert alive()
    garbage.collect_if_large(records=1)
    assert not alive()


@in_loop
async def test_a_scrape_may_go_on_when_a_paused_attempt_is_finished_outside_the_loop():
    world = World(configuration([GANG])).apply(node("n", cpu=600, pods=600), *gang("g", 600, cpu=1))
    session = LeaderSession(world.scheduler, Clients(None, None, None, 50), metrics.Metrics("lease"), 0)
    session._writer.submit, session._synced = lambda _: None, True
    while not world.scheduler.is_paused:
        session._step_for_a_while()
    assert not session.not_paused.is_set()
    world.scheduler.set_available(POD_GROUP, "forbidden")
    session._step_for_a_while()
    assert session.not_paused.is_set()


@pytest.mark.parametrize(("held_back", "expected"), [([], 1), (["a change"], 4)])
@in_loop
async def test_the_loop_turns_several_times_between_slices_unless_changes_are_held_back(held_back, expected):
    session = LeaderSession(World().scheduler, Clients(None, None, None, 50), metrics.Metrics("lease"), 0)
    slices = []
    session._held_back.extend(held_back)
    session._step_for_a_while = lambda: slices.append(None) or True
    busy = asyncio.create_task(session._schedule())
    for _ in range(4):
        await asyncio.sleep(0)
    busy.cancel()
    assert len(slices) == expected
