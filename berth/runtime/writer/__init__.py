"""Carries the core's decisions out. Each kind of write has its own queue, order and rule for retries.

In every queue, and at the rate limit, tenants take turns.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable

from prometheus_client import Counter

from berth.runtime.writer.bindings import BindingWriter
from berth.runtime.writer.claims import ClaimWriter
from berth.runtime.writer.conditions import ConditionWriter
from berth.runtime.writer.context import WriterContext, is_waiting
from berth.runtime.writer.events import EventWriter
from berth.runtime.writer.evictions import EvictionWriter
from berth.runtime.writer.patches import PatchWriter, StatusWriter
from common.framework.decisions import (
    Bind,
    ClaimWrite,
    Decision,
    Evict,
    MarkUnschedulable,
    Patch,
    RecordEvent,
    WriteStatus,
)
from common.kube.client import Client
from common.objects.pod import Pod

log = logging.getLogger(__name__)

# Together well inside a pod's default grace period of 30 s.
_DRAIN_SECONDS, _FLUSH_SECONDS = 15.0, 3.0
_SETTLE_SECONDS = 0.3  # for plugins to report on the last pods that were placed
_EVENTS_OF_A_LARGE_BURST = 256


class Writer:
    """Passes each decision to the writer for its kind."""

    def __init__(
        self, context: WriterContext, events_client: Client, qps: float, dropped_events: Counter
    ) -> None:
        self.more_to_come = False  # set while the core has pods that it has yet to try
        self._context = context
        self._bindings = bindings = BindingWriter(context, qps)
        self._claims = ClaimWriter(context, qps)
        self._evictions = EvictionWriter(context)
        self._conditions = ConditionWriter(context, bindings, self._evictions)
        self._statuses, self._patches = StatusWriter(context, self._statuses_in_flux), PatchWriter(context)
        self._last_binding = 0.0
        self._events = EventWriter(events_client, context.tasks, self._in_a_burst, dropped_events)

    @property
    def congested(self) -> bool:
        """Whether so many Bindings are queued that new decisions would be stale before they are sent."""
        return self._bindings.congested or self._claims.congested

    def busy_tenants(self) -> set[str]:
        """Those with Bindings, or writes to claims, that are queued or in flight."""
        return {*self._bindings.queued_by_tenant, *self._claims.queued_by_tenant}

    def _in_a_burst(self) -> bool:
        """Whether Bindings are queued or about to be. Statuses and events then slow down."""
        return self.more_to_come or self._bindings.queued > 0 or len(self._claims) > 0

    def _statuses_in_flux(self) -> bool:
        """In a burst and just after a large one, when most queued statuses are about to be replaced."""
        just_after = time.monotonic() - self._last_binding < _SETTLE_SECONDS
        return self._in_a_burst() or (just_after and len(self._events) > _EVENTS_OF_A_LARGE_BURST)

    def submit(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            match decision:
                case Bind():
                    self._conditions.forget(decision.pod.uid)
                    self._bindings.add(decision)
                    self._last_binding = time.monotonic()
                case RecordEvent():
                    self._events.add(decision, self._context.tenant_of(decision.object))
                case WriteStatus():
                    self._statuses.add(decision)
                case MarkUnschedulable():
                    self._conditions.add(decision)
                case Evict():
                    self._evictions.add(decision)
                case Patch():
                    self._patches.add(decision)
                case ClaimWrite():
                    self._claims.add(decision)

    def pod_changed(self, pod: Pod, *, gone: bool) -> None:
        """Drops the writes that a watch event has made pointless."""
        if gone or not is_waiting(pod):
            self._bindings.close(pod.uid)
            self._conditions.forget(pod.uid)
        else:
            self._conditions.observe(pod)

    async def run(self) -> None:
        await self._bindings.verify_unconfirmed()

    def backlog(self) -> dict[str, int]:
        """The number of unfinished writes of each type."""
        return {
            "binding": len(self._bindings),
            "eviction": len(self._evictions.in_flight),
            "patch": len(self._patches) + len(self._claims),
            "condition": len(self._conditions),
            "status": len(self._statuses),
            "event": len(self._events),
        }

    async def drain(self, collect: Callable[[], Iterable[Decision]]) -> bool:
        """Finishes the queued writes, and any that `collect` adds meanwhile, before a shutdown.

        Returns False if a Binding, an eviction or a patch is left unfinished.
        """
        self.more_to_come = False

        async def finished(seconds: float, count: Callable[[], int]) -> bool:
            deadline = time.monotonic() + seconds
            while True:
                self.submit(collect())
                if not count() or time.monotonic() > deadline:
                    return not count()
                await asyncio.sleep(0.02)

        def essential() -> int:
            return (
                len(self._bindings) + len(self._evictions.in_flight) + len(self._patches) + len(self._claims)
            )

        if not await finished(_DRAIN_SECONDS, essential):
            log.warning("Leaving %d writes unsettled; the next leader will see how they ended", essential())
            return False
        await finished(_FLUSH_SECONDS, lambda: sum(self.backlog().values()) + self._bindings.unconfirmed)
        return not essential()
