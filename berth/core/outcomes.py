"""The three ends of an attempt, and what the queue, the user and the metrics each get from them."""

import logging
from typing import Literal

from berth.core.changes import Changes
from berth.core.entry import Entry
from berth.core.metrics import Metrics
from berth.core.queue import Queue
from berth.core.verdict import Verdict, shorten
from common.framework.decisions import MarkUnschedulable, RecordEvent
from common.framework.handle import Handle
from common.objects.pod import POD, Pod

log = logging.getLogger(__name__)


class Outcomes:
    def __init__(self, handle: Handle, queue: Queue, changes: Changes, metrics: Metrics) -> None:
        self._handle, self._queue, self._changes, self._metrics = handle, queue, changes, metrics

    def bound(self, entry: Entry, pod: Pod) -> None:
        self._metrics.attempts.labels(entry.profile.name, "scheduled").inc()
        self._metrics.attempts_per_pod.observe(entry.attempts)
        message = f"Successfully assigned {pod.key} to {pod.node_name}"
        log.debug("%s", message)
        self._handle.emit(RecordEvent(POD, pod, "Normal", "Scheduled", message))

    def refused(self, entry: Entry, verdict: Verdict) -> None:
        self._metrics.attempts.labels(entry.profile.name, "unschedulable").inc()
        self._tell(entry.pod, "Unschedulable", verdict.message)
        self._changes.deliver()  # first, so that the pod is not woken by its own doing
        self._queue.park(entry, verdict.blockers, verdict.retry_at)

    def erred(self, entry: Entry, message: str) -> None:
        self._metrics.attempts.labels(entry.profile.name, "error").inc()
        self._tell(entry.pod, "SchedulerError", shorten(message))
        self._queue.retry(entry)

    def _tell(self, pod: Pod, reason: Literal["Unschedulable", "SchedulerError"], message: str) -> None:
        log.debug("%s waits: %s", pod.key, message)
        nomination = self._handle.ledger.holdings.get(pod.uid)
        self._handle.emit(MarkUnschedulable(pod, reason, message, nomination.node.name if nomination else ""))
        self._handle.emit(RecordEvent(POD, pod, "Warning", "FailedScheduling", message))
