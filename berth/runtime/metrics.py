"""The metrics of the process, which outlast a leader session. Names without `berth_` are client-go's."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from common.framework.metrics import StepwiseRegistry
from common.kube.fairness import in_slices

_TICK_SECONDS = 0.05
_WINDOW_SECONDS = 120  # longer than any usual interval between scrapes
_SAMPLES_PER_PART = 250


class LongestStep:
    """The longest time for which the event loop ran no timer, in the last two minutes.

    It is measured by how late a timer fires, so it covers attempts, watch events, garbage collection and
    a lack of CPU alike. It can be too low by up to one tick.
    """

    def __init__(self) -> None:
        self._peaks: deque[tuple[float, float]] = deque()  # when and how long, each shorter than the last

    def observe(self, now: float, seconds: float) -> None:
        while self._peaks and self._peaks[-1][1] <= seconds:
            self._peaks.pop()
        self._peaks.append((now, seconds))
        while self._peaks[0][0] < now - _WINDOW_SECONDS:
            self._peaks.popleft()

    def seconds(self) -> float:
        return self._peaks[0][1] if self._peaks else 0.0

    async def measure(self) -> None:
        """Runs until it is cancelled."""
        while True:
            due = time.monotonic() + _TICK_SECONDS
            await asyncio.sleep(_TICK_SECONDS)
            now = time.monotonic()
            self.observe(now, max(now - due, 0.0))


@dataclass(eq=False)
class _OneFamily(Collector):
    family: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.family]


async def read(registry: StepwiseRegistry, until_readable: Callable[[], Awaitable[None]]) -> list[Metric]:
    """The registry's values, read in slices. Each slice first awaits `until_readable`."""
    families: list[Metric] = []
    await until_readable()
    async for family in in_slices(registry.collect_in_steps()):
        if family:
            families.append(family)
        await until_readable()
    return families


async def render(families: Iterable[Metric]) -> bytes:
    """Prometheus' text format, written in slices."""
    return b"".join(
        [text async for text in in_slices(text for family in families for text in _parts(family))]
    )


def _parts(family: Metric) -> Iterator[bytes]:
    # The library moves these samples to families of their own, which must not be split up.
    moved = {family.name + suffix for suffix in ("_created", "_gsum", "_gcount")}
    if len(family.samples) <= _SAMPLES_PER_PART or any(sample.name in moved for sample in family.samples):
        yield generate_latest(_OneFamily(family))
        return
    part = copy(family)
    for start in range(0, len(family.samples), _SAMPLES_PER_PART):
        part.samples = family.samples[start : start + _SAMPLES_PER_PART]
        text = generate_latest(_OneFamily(part))
        yield text.split(b"\n", 2)[2] if start else text  # HELP and TYPE may appear only once


class Metrics:
    """Counts requests, watches and writes. The core has a registry of its own."""

    def __init__(self, lease_name: str) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.leading = Gauge(
            "leader_election_master_status", "1 while this process leads.", ["name"], registry=registry
        ).labels(lease_name)
        self.watch_restarts = Counter(
            "berth_watch_restarts", "Watches that ended.", ["resource", "reason"], registry=registry
        )
        self.unreadable = Counter(
            "berth_unreadable_objects",
            "Versions of objects that were ignored.",
            ["resource"],
            registry=registry,
        )
        self.dropped_events = Counter("berth_dropped_events", "Events that were given up.", registry=registry)
        self._pending = Gauge("berth_pending_writes", "Writes not yet made.", ["type"], registry=registry)
        self.longest_step = LongestStep()
        Gauge(
            "berth_longest_step_seconds",
            "The longest block of the event loop in the last two minutes.",
            registry=registry,
        ).set_function(self.longest_step.seconds)
        requests = Counter(
            "rest_client_requests", "Requests to the API server.", ["method", "code"], registry=registry
        )
        self._requests = cache(lambda method, status: requests.labels(method, status or "<error>"))

    def requested(self, method: str, status: int) -> None:
        self._requests(method, status).inc()

    async def exposition(self, core: Iterable[Metric], backlog: Mapping[str, int]) -> bytes:
        """The body of /metrics. `backlog` counts the pending writes of each type."""
        self._pending.clear()
        for name, count in backlog.items():
            self._pending.labels(name).set(count)
        return await render([*core, *self._registry.collect()])
