"""What runs while this process is the leader: the informers, the loop that steps the core, and the writer.

Everything runs on one thread, so events apply only between attempts. The core is stepped only while
every informer holds a consistent view. While the queue of unsent Bindings is full, attempts stop: at first
all, and then those of the tenants that have Bindings in it.
An optional kind that is unavailable stops nothing: the core is told, and the pods that need it wait.
"""

import asyncio
import gc
import logging
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from berth.core.scheduler import Scheduler
from berth.runtime.garbage import FrozenGarbage
from berth.runtime.metrics import Metrics
from berth.runtime.watching import behind
from berth.runtime.writer import Writer
from berth.runtime.writer.context import WriterContext
from common.kube.client import Client
from common.kube.informer import Informer
from common.kube.lease import Lease
from common.objects.pod import POD
from common.objects.record import Kind

log = logging.getLogger(__name__)

_SLICE_SECONDS = 0.025  # of attempts in a row. In shorter runs they find the CPU's caches cold.
# Of the event loop. A reply or a probe passes through several callbacks, which would each wait for a slice.
_TURNS_BETWEEN_SLICES = 4
_CATCH_UP_SECONDS = 0.25  # a watch that resumes does not say when it has replayed what was missed
_GARBAGE_CHECK_SECONDS = 60.0
_CONGESTED_SECONDS = 0.25  # for which a full queue of Bindings stops the attempts of all tenants
_LONGEST_SLEEP = 5.0  # the core uses the wall clock, which can jump


@dataclass(frozen=True)
class Clients:
    """A session's API clients, and the rate limit of the two that write."""

    reader: Client
    writer: Client
    events: Client  # with a rate limit of its own, so that events never use up the Bindings'
    qps: float


class LeaderSession:
    """Feeds a new Scheduler from the cluster and carries out its decisions, until the lease ends."""

    def __init__(
        self, scheduler: Scheduler, clients: Clients, metrics: Metrics, resync_period: float
    ) -> None:
        self._scheduler, self._metrics, self._resync_period = scheduler, metrics, resync_period
        self._informers = {
            kind: Informer(clients.reader, kind, self, optional=kind in scheduler.optional_kinds)
            for kind in scheduler.kinds
        }
        self._problems: dict[Kind[Any], str | None] = {}  # what the core was last told of each optional kind
        self._tasks = asyncio.TaskGroup()
        self._wake = asyncio.Event()
        self._synced = self._ever_synced = self._catching_up = False
        self._congested_since: float | None = None
        self._held_back: deque[tuple[Kind[Any], Any, bool]] = deque()  # changes, while an attempt is paused
        self.not_paused = asyncio.Event()
        self.not_paused.set()
        context = WriterContext(scheduler, clients.writer, self._informers, self._tasks, self._wake.set)
        self._writer = Writer(context, clients.events, clients.qps, metrics.dropped_events)

    async def run(self, lease: Lease | None, stopping: asyncio.Event) -> bool:
        """Runs until `stopping` is set or LeaseLost is raised. True if no Binding can still land."""
        settled = False
        try:
            async with self._tasks:
                if lease:
                    self._tasks.create_task(lease.keep())
                for informer in self._informers.values():
                    self._tasks.create_task(informer.run())
                self._tasks.create_task(self._writer.run())
                self._tasks.create_task(self._collect_frozen_garbage())
                if self._resync_period:
                    self._tasks.create_task(self._resync())
                cycles = self._tasks.create_task(self._schedule())
                await stopping.wait()
                cycles.cancel()
                settled = await self._writer.drain(self._scheduler.take_decisions)
                raise _SessionEnded
        except* _SessionEnded:
            pass
        finally:
            self.not_paused.set()
        return settled

    def not_ready(self) -> str:
        """Why no pod can be scheduled now, or ""."""
        return behind(self._informers.values())

    def backlog(self) -> dict[str, int]:
        return self._writer.backlog()

    async def _schedule(self) -> None:
        """Steps the core, and between steps sleeps until an event or the core's next deadline."""
        loop = asyncio.get_running_loop()
        while True:
            while self._catching_up:
                self._catching_up = False
                await asyncio.sleep(_CATCH_UP_SECONDS)
            self._wake.clear()
            self._writer.more_to_come = self._step_for_a_while()
            if self._writer.more_to_come:
                # More turns would let the watches hold back changes faster than a slice takes them in.
                for _ in range(1 if self._held_back else _TURNS_BETWEEN_SLICES):
                    await asyncio.sleep(0)
                continue
            deadline = self._scheduler.next_deadline()
            if self._writer.congested:
                deadline = time.time() + _CONGESTED_SECONDS
            if deadline is None or not self._synced:
                await self._wake.wait()
                continue
            timer = loop.call_later(min(max(deadline - time.time(), 0.001), _LONGEST_SLEEP), self._wake.set)
            await self._wake.wait()
            timer.cancel()

    def _step_for_a_while(self) -> bool:
        """Steps the core for one slice of time. True if there may be more to do."""
        scheduler, writer = self._scheduler, self._writer
        end = time.perf_counter() + _SLICE_SECONDS
        while True:
            more = self._step()
            writer.submit(scheduler.take_decisions())
            if scheduler.is_paused:
                self.not_paused.clear()
            elif not self.not_paused.is_set():
                self.not_paused.set()
                return True  # so that a scrape gets its turn before the next attempt pauses
            if not more or time.perf_counter() > end:
                return more

    def _step(self) -> bool:
        if self._scheduler.is_paused:
            return self._scheduler.step()
        if self._held_back:
            self._take_in(*self._held_back.popleft())
            return True
        if not self._writer.congested:
            self._congested_since = None
            return self._synced and self._scheduler.step()
        # A large gang can fill the queue for many seconds, and other tenants must not wait for that.
        self._congested_since = self._congested_since or time.monotonic()
        overdue = time.monotonic() - self._congested_since >= _CONGESTED_SECONDS
        return self._synced and overdue and self._scheduler.step(self._writer.busy_tenants())

    async def _resync(self) -> None:
        while True:
            await asyncio.sleep(self._resync_period)
            if self._synced:
                self._scheduler.resync()
                self._wake.set()

    async def _collect_frozen_garbage(self) -> None:
        garbage = FrozenGarbage()
        while True:
            await asyncio.sleep(_GARBAGE_CHECK_SECONDS)
            garbage.collect_if_large(sum(len(informer.records) for informer in self._informers.values()))

    # The informers' handler.

    def put(self, kind: Kind[Any], record: Any) -> None:
        self._changed(kind, record, gone=False)

    def delete(self, kind: Kind[Any], record: Any) -> None:
        self._changed(kind, record, gone=True)

    def _changed(self, kind: Kind[Any], record: Any, *, gone: bool) -> None:
        if self._held_back or self._scheduler.is_paused:
            self._held_back.append((kind, record, gone))
        else:
            self._take_in(kind, record, gone)

    def _take_in(self, kind: Kind[Any], record: Any, gone: bool) -> None:
        if kind is POD:
            self._writer.pod_changed(record, gone=gone)
        try:
            (self._scheduler.delete if gone else self._scheduler.put)(kind, record)
        except Exception:  # exiting would not help: the same object is listed again after a restart
            log.exception("Cannot process %s %s", kind.name, record.key)
            self.undecodable(kind)
        self._wake.set()

    def state_changed(self) -> None:
        for kind, informer in self._informers.items():
            if informer.problem != self._problems.get(kind):
                self._problems[kind] = informer.problem
                self._scheduler.set_available(kind, informer.problem)
        was_synced, self._synced = self._synced, not self.not_ready()
        self._catching_up = self._synced and self._ever_synced
        if self._synced and not self._ever_synced:
            self._ever_synced = True
            gc.freeze()  # most of what was listed stays, and the collector need not look at it again
        if self._synced and not was_synced:
            counts = (f"{len(i.records)} {i.kind.plural}" for i in self._informers.values() if i.records)
            log.info("Ready: %s", ", ".join(counts) or "the cluster is empty")
        self._wake.set()

    def watch_ended(self, kind: Kind[Any], reason: str) -> None:
        self._metrics.watch_restarts.labels(kind.resource, reason).inc()
        # The other connections are probably dead too, and new pods must not be checked against old quotas.
        if reason == "silent":
            for informer in self._informers.values():
                informer.restart(relist=False)

    def undecodable(self, kind: Kind[Any]) -> None:
        self._metrics.unreadable.labels(kind.resource).inc()


class _SessionEnded(Exception):
    """Raised to cancel all of a session's tasks."""
