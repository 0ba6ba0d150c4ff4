"""Writes Events, with a rate limit of their own, and one at a time while Bindings wait.

A repeat raises the count of the Event that is already there, so a pod that is refused all day
has one FailedScheduling event, with the latest message.
"""

import asyncio
import logging
import socket
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from prometheus_client import Counter

from berth.runtime.writer.context import timestamp
from berth.runtime.writer.write_queue import WriteQueue
from common.framework.decisions import RecordEvent
from common.kube.client import MERGE_PATCH, Client
from common.kube.errors import ApiError
from common.objects.pod import Pod

log = logging.getLogger(__name__)

_LONGEST_MESSAGE = 1024  # bytes: the limit of events.k8s.io
_MOST_PENDING = _MOST_REMEMBERED = 20_000
# A full queue still takes this many of each tenant's events, up to twice its size.
_RESERVED_PER_TENANT = 16
_REPEAT_SECONDS = 2.0
_TRIES = 10
_IN_FLIGHT = 32  # as many as Bindings, whose connections they take over after a burst
_SPACING = 0.05  # between any two in a burst, since an Event costs the API server half as much as a Binding


@dataclass(eq=False, slots=True)
class _Series:
    """One Event object, which counts the repeats of an occurrence."""

    name: str
    namespace: str
    tenant: str
    event: dict[str, Any]  # not the decision, which would keep a deleted pod in memory
    created: bool = False
    failures: int = 0


class EventWriter:
    """Creates and updates Events. Those that keep failing or do not fit the queue are dropped."""

    def __init__(
        self, client: Client, tasks: asyncio.TaskGroup, in_a_burst: Callable[[], bool], dropped: Counter
    ) -> None:
        self._client, self._dropped, self._host = client, dropped, socket.gethostname()
        self._queue = WriteQueue("an event", tasks, self._send, self._concurrency, _REPEAT_SECONDS)
        self._in_a_burst = in_a_burst
        self._series: OrderedDict[Hashable, _Series] = OrderedDict()  # the least recent first
        self._serial = 0
        self._complained: set[int] = set()

    def __len__(self) -> int:
        return len(self._queue)

    def _concurrency(self) -> int:
        """How many requests may be in flight: one in a burst, unless the queue is half full."""
        return 1 if self._gives_way() else _IN_FLIGHT

    def _gives_way(self) -> bool:
        return self._in_a_burst() and len(self._queue) < _MOST_PENDING // 2

    def add(self, decision: RecordEvent, tenant: str) -> None:
        reason, now = decision.reason, timestamp()
        message = _truncated(decision.message)
        key = decision.object.uid, reason, "" if reason == "FailedScheduling" else message
        if self._is_full_for(tenant) and key not in self._queue.pending:
            self._dropped.inc()
            return
        series = self._series.pop(key, None) or self._begin(decision, tenant, now)
        series.event |= {"message": message, "lastTimestamp": now, "count": series.event["count"] + 1}
        if reason != "Scheduled":  # which happens once
            self._series[key] = series
            if len(self._series) > _MOST_REMEMBERED:
                self._series.popitem(last=False)
        self._queue.put(key, series, tenant)

    def _is_full_for(self, tenant: str) -> bool:
        has_few = self._queue.ready(tenant) < _RESERVED_PER_TENANT
        return len(self._queue) >= _MOST_PENDING * (2 if has_few else 1)

    def _begin(self, decision: RecordEvent, tenant: str, now: str) -> _Series:
        kind, subject = decision.kind, decision.object
        self._serial = max(self._serial + 1, time.time_ns())
        name = f"{subject.name[:230].rstrip('.-')}.{self._serial:x}"
        component = subject.scheduler_name if isinstance(subject, Pod) else "berth"
        component = "berth" if decision.reason == "Preempted" else component  # a victim may be another's pod
        involved = {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "name": subject.name,
            "uid": subject.uid,
        }
        event = {
            "metadata": {"name": name},
            "involvedObject": involved | {"namespace": subject.namespace},
            "type": decision.type,
            "reason": decision.reason,
            "source": {"component": component},
            "reportingComponent": component,
            "reportingInstance": self._host,
            "firstTimestamp": now,
            "count": 0,
        }
        return _Series(name, subject.namespace or "default", tenant, event)

    async def _send(self, series: _Series) -> None:
        try:
            await self._write(series)
            series.failures = 0
        except ApiError as error:
            series.failures += 1
            if error.transient and series.failures < _TRIES:
                raise
            self._dropped.inc()
            if error.status not in self._complained:
                self._complained.add(error.status)
                log.warning("Dropping events that fail like this one: %s", error)
        if self._gives_way():
            await asyncio.sleep(_SPACING)

    async def _write(self, series: _Series) -> None:
        events = f"/api/v1/namespaces/{series.namespace}/events"
        try:
            if series.created:
                update = {field: series.event[field] for field in ("message", "lastTimestamp", "count")}
                await self._client.request(
                    "PATCH", f"{events}/{series.name}", update, MERGE_PATCH, flow=series.tenant
                )
            else:
                await self._client.request("POST", events, series.event, flow=series.tenant)
                series.created = True
        except ApiError as error:
            # It has expired, or an earlier try landed although its reply was lost.
            if error.status != (404 if series.created else 409):
                raise
            series.created = not series.created
            await self._write(series)


def _truncated(message: str) -> str:
    encoded = message.encode(errors="replace")
    if len(encoded) > _LONGEST_MESSAGE:
        encoded = encoded[: _LONGEST_MESSAGE - 4] + b" ..."
    return encoded.decode(errors="ignore")
