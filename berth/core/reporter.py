"""The ends of an attempt: what the pod's owner, the metrics and the queue are each told."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from weakref import WeakKeyDictionary

from berth.core.cluster_events import ClusterEvents
from berth.core.queue.group import QueuedGroup, SubQueue
from berth.core.queue.scheduling_queue import SchedulingQueue
from berth.core.result import LONGEST_MESSAGE, MemberResult, shorten
from berth.core.state import SchedulerState
from berth.core.timers import ScheduledCall
from berth.core.too_large import too_large_note
from common.framework.decisions import MarkUnschedulable, PendingReason, RecordEvent
from common.objects.pod import POD, Pod

log = logging.getLogger(__name__)

_MARKED_AT_ONCE = 16  # members. The others of a larger group are marked by timers, a few at a time.
_MARKS_PER_TIMER = 4
# A large group is refused again as each member arrives, so its conditions are rewritten at no more than this
# rate.
_MARKS_PER_SECOND = 20


@dataclass(slots=True)
class _Marking:
    """What a large group's members are to be told."""

    reason: PendingReason
    message: str
    nominated: bool
    not_before: float = 0  # the next pass over the members
    due: bool = True  # some member may not have been told yet
    timer: ScheduledCall | None = None


class AttemptReporter:
    """Writes a pod's condition and events, counts the attempt, and puts a group that failed back."""

    def __init__(self, state: SchedulerState, queue: SchedulingQueue, events: ClusterEvents) -> None:
        self._state, self._metrics, self._queue, self._events = state, state.metrics, queue, events
        self._marking: WeakKeyDictionary[QueuedGroup, _Marking] = WeakKeyDictionary()
        queue.over_quota.on_change = lambda group, message: self._mark_all(group, "Unschedulable", message)

    def bound(self, group: QueuedGroup, pod: Pod) -> None:
        self._metrics.attempts.labels(group.profile.name, "scheduled").inc()
        self._metrics.attempts_per_pod.observe(group.attempts)
        message = f"Successfully assigned {pod.key} to {pod.node_name}"
        log.debug("%s", message)
        self._state.decisions.append(RecordEvent(POD, pod, "Normal", "Scheduled", message))

    def waiting(self, pod: Pod, message: str, *, in_permit: bool) -> None:
        """A plugin holds the pod. PreBind waits only for writes, so it is not worth a condition."""
        message = shorten(message)
        if in_permit:
            self._state.decisions.append(MarkUnschedulable(pod, "WaitingOnPermit", message, ""))
        reason = "WaitingOnPermit" if in_permit else "WaitingOnPreBind"
        self._state.decisions.append(RecordEvent(POD, pod, "Normal", reason, message))

    def unschedulable(self, group: QueuedGroup, cause: MemberResult) -> None:
        """The group cannot be bound now. Every member is told what `cause` has found."""
        result = cause.result
        self._metrics.attempts.labels(group.profile.name, "unschedulable").inc()
        message = result.message + too_large_note(cause.pod, result.summary, self._state.ledger)
        self._queue.over_quota.add(group, message)
        if group.key is None or not result.search_unfinished:  # or each slice would rewrite every member
            self._mark_all(group, "Unschedulable", message)
        group.stand_ins, group.equivalence_key = result.stand_ins, result.equivalence_key
        self._events.publish()  # first, so that the group is not woken by its own doing
        if result.search_unfinished:
            self._queue.add_searching(group)
        else:
            self._queue.add_unschedulable(group, result.rejections, result.retry_at)

    def failed(self, group: QueuedGroup, message: str) -> None:
        """The attempt met an error."""
        self._metrics.attempts.labels(group.profile.name, "error").inc()
        self._mark_all(group, "SchedulerError", message)
        self._queue.retry_after_backoff(group)

    def binding_failed(self, group: QueuedGroup, uid: str, message: str) -> None:
        """One member's Binding failed. The group stays in flight until the others' are settled."""
        self._metrics.attempts.labels(group.profile.name, "error").inc()
        self._mark(group, group.members[uid], "SchedulerError", message)

    def _mark_all(self, group: QueuedGroup, reason: PendingReason, message: str) -> None:
        for pod in islice(group.members.values(), _MARKED_AT_ONCE):
            self._mark(group, pod, reason, message)
        if len(group.members) <= _MARKED_AT_ONCE:
            return
        marking = self._marking.setdefault(group, _Marking(reason, message, nominated=False))
        if marking.nominated != group.awaits_victims:  # a restart needs the nominations, so they do not wait
            marking.not_before = 0
            if marking.timer:
                marking.timer.cancel()
                marking.timer = None
        marking.reason, marking.message, marking.nominated, marking.due = (
            reason,
            message,
            group.awaits_victims,
            True,
        )
        if marking.timer is None:
            marking.timer = self._state.timers.call_at(
                marking.not_before, partial(self._mark_more, group, None)
            )

    def _mark_more(self, group: QueuedGroup, uids: Iterator[str] | None) -> None:
        """Goes on with a pass over the members, or with None begins one."""
        marking, timers = self._marking[group], self._state.timers
        marking.timer = None
        if group.sub_queue in (None, SubQueue.IN_FLIGHT):  # it is being bound
            return
        if uids is None:
            uids, marking.due = iter(list(group.members)[_MARKED_AT_ONCE:]), False
            marking.not_before = timers.now() + len(group.members) / _MARKS_PER_SECOND
        if batch := list(islice(uids, _MARKS_PER_TIMER)):
            for pod in filter(None, map(group.members.get, batch)):
                self._mark(group, pod, marking.reason, marking.message)
            marking.timer = timers.call_at(0, partial(self._mark_more, group, uids))
        elif marking.due:
            marking.timer = timers.call_at(marking.not_before, partial(self._mark_more, group, None))

    def _mark(self, group: QueuedGroup, pod: Pod, reason: PendingReason, message: str) -> None:
        notes = [group.profile.accounts.note_for(pod)] if group.profile.accounts else []
        if reason == "Unschedulable" and (limit := self._queue.over_quota.limit_for(group, pod.uid)):
            reason = "QuotaExceeded"
            notes.append(f"A new node would not help: {limit}.")
        tail = shorten("".join(f" {note}" for note in notes if note), LONGEST_MESSAGE // 2)
        message = shorten(message, LONGEST_MESSAGE - len(tail)) + tail
        log.debug("%s waits: %s", pod.key, message)
        # Autoscalers pass over a pod with a nominated node, but a new node would help one that holds room.
        only_holds = group.holds_room and not group.awaits_victims
        nomination = None if only_holds else self._state.ledger.holdings.get(pod.uid)
        self._state.decisions += (
            MarkUnschedulable(pod, reason, message, nomination.node.name if nomination else ""),
            RecordEvent(POD, pod, "Warning", "FailedScheduling", message),
        )
