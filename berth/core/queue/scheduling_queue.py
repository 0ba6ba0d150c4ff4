"""The sub-queues, and every move of a group between them.

add -> active -> in flight -> bound, and removed
         ^           |-> refused -> unschedulable --(event, timer, own update)--.
         |           |-> error ---> backoff <-----------------------------------'
         |           '-> searching     |
         '---------------'-------------'

Every way into active, backoff or searching passes PreEnqueue, which may send the group to gated.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from itertools import count, islice
from math import inf
from typing import Any

from berth.config import Configuration
from berth.core.profile import GroupKey, Profile
from berth.core.queue.forecast import Forecast
from berth.core.queue.group import MOST_CANDIDATES, QueuedGroup, SubQueue
from berth.core.queue.in_flight_events import InFlightEvents
from berth.core.queue.ordered_groups import OrderedGroups
from berth.core.queue.over_quota import OverQuota
from berth.core.queue.ready_groups import ReadyGroups
from berth.core.queue.tenant_ranks import BORROWER, Standing, TenantRanks
from berth.core.queue.tenant_waits import TenantWaits
from berth.core.queue.unschedulable import UnschedulableGroups
from berth.core.result import RejectingPlugin
from berth.core.state import SchedulerState
from common.framework.events import Action, ClusterEvent
from common.objects.node import NODE
from common.objects.pod import Pod
from common.objects.record import Kind

FLUSH_AFTER = 300.0  # seconds after which a refused group is retried although no event has woken it
_SEARCH_YIELDS_FOR = 0.25  # seconds for which other groups go ahead of an unfinished search
MOST_STEPS_FOR_EVENTS = 100  # in a row, for which attempts wait while events are being offered

_WAITING = (SubQueue.UNSCHEDULABLE, SubQueue.GATED)
_OUT_OF_THE_ORDER = (SubQueue.IN_FLIGHT, SubQueue.GATED, None)
_PENDING_PODS_LABELS = {
    "active": [SubQueue.ACTIVE],
    "backoff": [SubQueue.BACKOFF],
    "unschedulable": [SubQueue.UNSCHEDULABLE, SubQueue.SEARCHING],
    "gated": [SubQueue.GATED],
}


class SchedulingQueue:
    """Holds every pending pod of every profile, from its arrival until it is bound or deleted."""

    def __init__(self, state: SchedulerState, configuration: Configuration) -> None:
        self._timers, self._metrics, self._listers = state.timers, state.metrics, state.listers
        self._ledger = state.ledger
        self._initial_backoff, self._max_backoff = configuration.initial_backoff, configuration.max_backoff
        self._flush_after = configuration.flush_after or FLUSH_AFTER
        self.groups: dict[str, QueuedGroup] = {}  # by each member's UID
        self._by_key: dict[GroupKey | None, QueuedGroup] = {}
        self._pod_counts: Counter[SubQueue | None] = Counter()
        self._ranks = ranks = TenantRanks(state)
        self._ready = ReadyGroups(state, ranks)
        self._after_error = OrderedGroups(ranks)  # those in backoff that may yet be retried early
        self._unschedulable = UnschedulableGroups(state.ledger, ranks, self.wake, state.metrics)
        self._steps_for_events = 0
        self.is_choosing = False  # the last `pop` gave no group, but the next may although nothing changes
        # The groups that are ready or refused. Usage is followed only while there are any.
        self._waiting: set[QueuedGroup] = set()
        # A ready group while no other waits. It needs no place in the order, so it is in none of the above.
        self._only: QueuedGroup | None = None
        self.over_quota = OverQuota(state, ranks)
        self._awaiting_any_node: dict[QueuedGroup, None] = {}
        self._in_flight_events = InFlightEvents()
        self._arrivals = count(1)
        self._tenant_waits = TenantWaits()
        state.metrics.registry.register(self._tenant_waits)
        for label, sub_queues in _PENDING_PODS_LABELS.items():
            state.metrics.pending.labels(label).set_function(partial(self._count_pods, sub_queues))

    def register_events(self, profile: Profile) -> None:
        self._ranks.register(profile)
        for plugin, registrations in profile.registrations.items():
            self._unschedulable.register(plugin, registrations)
            for registration in registrations:
                self._listers.watch(registration.kind)

    def unschedulable_pods(self) -> Iterator[Pod]:
        """The pods that were refused, and have not been woken since."""
        refused = _PENDING_PODS_LABELS["unschedulable"]
        return (group.members[uid] for uid, group in self.groups.items() if group.sub_queue in refused)

    def in_order(self) -> list[QueuedGroup]:
        """See `Inspector.waiting_groups`."""
        forecast, ordered, unsorted = Forecast(self._ranks), [], []
        for group in dict.fromkeys(self.groups.values()):
            if group.sub_queue is SubQueue.GATED or not group.order:
                unsorted.append(group)
            elif group.sub_queue is not SubQueue.IN_FLIGHT:
                forecast.add(group)
        for group in forecast:
            forecast.start(group)
            ordered.append(group)
        return ordered + unsorted

    def is_entitled(self, group: QueuedGroup) -> bool:
        """Whether its quota, or one above that, would stay within its min with what the group needs."""
        accounts, pod, request = group.profile.accounts, group.first, group.charge
        if accounts is None or (resource := accounts.deciding_resource(pod, request)) is None:
            return False
        holdings = filter(None, (self._ledger.holdings.get(member.uid) for member in group.candidates))
        amount = max(request[resource] - sum(holding.charge.get(resource, 0) for holding in holdings), 0)
        return any(amount <= accounts.unused_min(level, resource) for level in accounts.levels(pod))

    # Pods come, change and go.

    def add(self, pod: Pod, profile: Profile) -> None:
        key = self._key_of(pod, profile)
        if (group := self._by_key.get(key)) is None:
            group = QueuedGroup({}, profile, key, next(self._arrivals))
            if key is not None:
                self._by_key[key] = group
        group.members[pod.uid], self.groups[pod.uid] = pod, group
        self._pod_counts[group.sub_queue] += 1
        group.version += 1
        if group.sub_queue is None:
            self.activate(group)
        elif not group.is_ready or self._is_gated(pod, profile):
            self._group_changed(group)
        elif group is not self._only:  # its next attempt has the pod anyway, but it may no longer be entitled
            self._ready.sort_again(group)

    def still_belongs(self, pod: Pod) -> bool:
        """Whether this version of a queued pod belongs to the group that the pod is in."""
        group = self.groups[pod.uid]
        return self._key_of(pod, group.profile) == group.key

    def update(self, pod: Pod) -> None:
        group = self.groups[pod.uid]
        old, group.members[pod.uid] = group.members[pod.uid], pod
        if _plugin_inputs(old) != _plugin_inputs(pod):
            group.version += 1
            self._group_changed(group)
        elif group.order and self._order_of(group) != group.order:
            self._group_changed(group)

    def reorder(self, group: QueuedGroup) -> None:
        """Something other than its members has changed the group's place."""
        if group.sub_queue is not SubQueue.IN_FLIGHT:
            self._group_changed(group)

    def remove(self, uid: str) -> None:
        if (group := self.groups.pop(uid, None)) is None:
            return
        was_first = group.first.uid == uid
        del group.members[uid]
        self._pod_counts[group.sub_queue] -= 1
        group.version += 1
        if group.members:
            if was_first or not group.is_ready:
                self._group_changed(group)
        else:
            self._by_key.pop(group.key, None)
            self._move(group, None)
            self.done(group)

    def _group_changed(self, group: QueuedGroup) -> None:
        """What the plugins said of the group may no longer hold, so it is gated, sorted and tried again."""
        if group.sub_queue is SubQueue.IN_FLIGHT:
            group.changed_in_flight = True
        elif group.sub_queue in _WAITING:
            self.wake(group)
        elif group.is_ready:
            self.activate(group)

    def _is_gated(self, pod: Pod, profile: Profile) -> bool:
        try:
            return profile.gate([pod]) is not None
        except Exception:  # `_enqueue` will meet it too, and report it
            return True

    def _key_of(self, pod: Pod, profile: Profile) -> GroupKey | None:
        try:
            return profile.group_key(pod)
        except Exception:
            self._metrics.plugin_raised("the grouping of a pod")
            return None

    # An attempt begins and ends.

    def pop(self, busy: Container[str] = ()) -> QueuedGroup | None:
        """The group to try now, of a tenant that is not `busy`. See `is_choosing` if there is none."""
        self.is_choosing = self._ranks.is_listening and bool(self._ready)
        if (group := self._only or (self._choose(busy) if self.is_choosing else None)) is None:
            return None
        if group.tenant in busy:
            self.is_choosing = False
            return None
        if group.ready_since is not None:
            self._tenant_waits.observe(group.tenant, max(self._timers.now() - group.ready_since, 0))
        group.ready_since, group.changed_in_flight = None, False
        group.tried_in = self._ready.times_emptied
        self._move(group, SubQueue.IN_FLIGHT)
        group.attempts += 1
        return group

    def _choose(self, busy: Container[str]) -> QueuedGroup | None:
        """With quotas, a ready group must not take the room of one that goes before it and is not ready."""
        by_quota = self._ranks.by_quota
        if by_quota and 0 < self._steps_for_events <= MOST_STEPS_FOR_EVENTS:
            return None
        if len(self._ready) == 1 and not (self._unschedulable.has_awake_heads or self._after_error):
            return self._ready.any()
        if (first := self._ready.first()) is None:
            return None
        if by_quota and (self._unschedulable.wake_ahead_of(*first) or self._retry_early(first[1])):
            return None
        if first[0].tenant in busy:
            return self._ready.pass_busy(first[1], busy) or first[0]
        return self._ready.take_turn(*first)

    def _retry_early(self, standing: Standing) -> bool:
        """An entitled group that met an error would evict the borrower that took its room during the backoff.

        It is spared one backoff only, so that an error that lasts holds nobody up.
        """
        if standing.precedence < BORROWER or not self._after_error:
            return False
        if not self._after_error.sort():
            return True
        if (first := self._after_error.first()) is None or first[1].precedence >= BORROWER:
            return False
        first[0].retried_early = True
        self.activate(first[0])
        return True

    def done(self, group: QueuedGroup) -> None:
        """The group has made its attempt, or will make none for now. Its wait lists move on."""
        if self._ranks.is_listening and group.members and group.first.uid in self._ledger.holdings:
            self._ranks.placed(self._ranks.levels(group))
        self._unschedulable.done(group)

    def keep_events_for(self, group: QueuedGroup) -> None:
        """The group stays in flight past its scheduling cycle. If it is refused, it hears what it missed."""
        self._in_flight_events.start(group)

    def add_unschedulable(
        self, group: QueuedGroup, rejections: Sequence[RejectingPlugin], retry_at: float | None = None
    ) -> None:
        """The group waits for an event that a rejecting plugin registered, or with none for any node."""
        missed = self._in_flight_events.missed_by(group)
        helped = any(self._unschedulable.would_wake(group, rejections, event) for event in missed)
        self._start_backoff(group)
        self._move(group, SubQueue.UNSCHEDULABLE)
        self._unschedulable.add(group, rejections)
        if not rejections:
            self._awaiting_any_node[group] = None
        flush_at = self._timers.now() + self._flush_after
        if helped or group.changed_in_flight:
            self.wake(group)
        elif retry_at is not None and retry_at <= flush_at:
            self._set_timer(group, retry_at, self.activate)
        else:
            self._set_timer(group, flush_at, self._flush)

    def add_searching(self, group: QueuedGroup) -> None:
        """Its search resumes as soon as no other group is ready, and after a moment in any case."""
        if self._enqueue(group, SubQueue.SEARCHING):
            self._set_timer(group, self._timers.now() + _SEARCH_YIELDS_FOR, self.activate)

    def retry_after_backoff(self, group: QueuedGroup) -> None:
        """For an error, which no event will mend. The backoff applies even with no other group."""
        self._start_backoff(group)
        self._move(group, SubQueue.BACKOFF)
        if self._ranks.by_quota and group.order and not group.retried_early:
            self._after_error.add(group)
        self._set_timer(group, group.backoff_ends, self.activate)

    # Events wake groups.

    @property
    def wants_events(self) -> bool:
        return bool(self._unschedulable or self._in_flight_events)

    def add_event(self, event: ClusterEvent[Any]) -> None:
        self._in_flight_events.add(event)
        self._unschedulable.add_event(event)
        if event.kind is NODE and event.action is Action.ADD and self._awaiting_any_node:
            groups, self._awaiting_any_node = self._awaiting_any_node, {}
            self._unschedulable.wake_each(groups)

    def offer_events(self) -> bool:
        """Does a slice of what changes mean for the waiting groups. False if there was nothing to do."""
        offered = self._unschedulable.offer_events()
        self._steps_for_events = self._steps_for_events + 1 if offered and self._unschedulable.has_work else 0
        return (self._ranks.is_listening and self.over_quota.review()) or offered

    def wake_all_watching(self, kind: Kind[Any]) -> None:
        """Wake every group that was refused by a plugin that registered events of this kind."""
        self._unschedulable.wake_each(self._unschedulable.watching(kind))

    def wake_all(self) -> None:
        self._unschedulable.wake_each(list(self.groups.values()))

    def wake(self, group: QueuedGroup) -> None:
        """Make a refused or gated group ready for another attempt, behind others while it backs off."""
        if group.sub_queue not in _WAITING:
            return
        if group.backoff_ends <= self._timers.now():
            self.activate(group)
        elif self._enqueue(group, SubQueue.BACKOFF):
            self._set_timer(group, group.backoff_ends, self.activate)

    def activate(self, group: QueuedGroup) -> None:
        """Make the group ready for an attempt, skipping what is left of its backoff."""
        self._enqueue(group, SubQueue.ACTIVE)

    def _flush(self, group: QueuedGroup) -> None:
        # Without a timer to activate it, it yields to every group that has a reason to be tried.
        self._enqueue(group, SubQueue.BACKOFF, flushed=True)

    def _enqueue(self, group: QueuedGroup, sub_queue: SubQueue, *, flushed: bool = False) -> bool:
        """Makes the group ready. False if PreEnqueue gates it or raises, and it waits instead."""
        group.flushed = False
        try:
            gate = group.profile.gate(list(group.candidates))
        except Exception:
            self._metrics.plugin_raised("PreEnqueue")
            self.retry_after_backoff(group)
        else:
            if gate is None:
                self._move(group, sub_queue)
                group.flushed = flushed
                self._push(group)
                return True
            group.ready_since = None
            self._move(group, SubQueue.GATED)
            self._unschedulable.add(group, [RejectingPlugin(gate, None)])
            if any(uid in self._ledger.holdings for uid in islice(group.members, MOST_CANDIDATES)):
                # By a timer, since this may be running inside a change to the ledger.
                self._set_timer(group, 0, self._end_nomination)
        self.done(group)
        return False

    def _end_nomination(self, group: QueuedGroup) -> None:
        """A gated group makes no attempt, so nothing else would ever give its room back."""
        for uid in group.members:
            self._ledger.forget(uid)

    def _push(self, group: QueuedGroup) -> None:
        group.order = self._order_of(group)
        try:
            group.tenant = group.profile.tenant_of(group.first)
        except Exception:
            self._metrics.plugin_raised("the search for a pod's tenant")
            group.tenant = group.first.namespace
        if group.ready_since is None:
            group.ready_since = self._timers.now()
        if self._only is None and not self._ranks.is_listening:
            self._only, group.is_ready = group, True
        else:
            self._push_among_others(group)

    def _push_among_others(self, group: QueuedGroup) -> None:
        self._file(group)
        group.yields = self._yields(group)
        self._ready.add(group)

    def _file(self, group: QueuedGroup) -> None:
        """Counts the group among those that wait, ready or not."""
        self._file_only()
        self._waiting.add(group)
        self._ranks.is_listening = True

    def _file_only(self) -> None:
        """Another group now waits too, so the one that was alone needs a place in the order."""
        if group := self._only:
            self._only = None
            self._push_among_others(group)

    def _yields(self, group: QueuedGroup) -> int:
        """0 for a normal turn, 1 to go behind others during backoff, and 2 for an unfinished search.

        Backoff keeps a group from crowding out others, so with quotas it applies only while they wait.
        """
        if group.sub_queue is not SubQueue.BACKOFF:
            return 2 if group.sub_queue is SubQueue.SEARCHING else 0
        return int(not self._ranks.by_quota or group.flushed or group.tried_in == self._ready.times_emptied)

    def _order_of(self, group: QueuedGroup) -> tuple[float, ...]:
        try:
            first = group.first
            group.has_begun = group.key is not None and group.key.plugin.has_begun(first)
            return *(group.profile.queue_sort.sort_key(first) or (0,)), group.arrival
        except Exception:
            self._metrics.plugin_raised("QueueSort")
            return inf, group.arrival

    def _move(self, group: QueuedGroup, sub_queue: SubQueue | None) -> None:
        """Takes the group out of wherever it is, and counts it under its new sub-queue."""
        if group.timer:
            group.timer.cancel()
        if group is self._only:
            self._only, group.is_ready = None, False
        elif group.is_ready:
            self._ready.discard(group)
        elif group.sub_queue is SubQueue.BACKOFF:
            self._after_error.discard(group)
        if sub_queue not in _OUT_OF_THE_ORDER:
            if group.order:
                self._file(group)
        elif self._ranks.is_listening or sub_queue is SubQueue.GATED:
            self.over_quota.discard(group)
            self._waiting.discard(group)
            self._ranks.is_listening = bool(self._waiting)
        self._unschedulable.discard(group)
        self._awaiting_any_node.pop(group, None)
        self._in_flight_events.stop(group)
        self._pod_counts[group.sub_queue] -= len(group.members)
        self._pod_counts[sub_queue] += len(group.members)
        group.sub_queue, group.yields, group.timer = sub_queue, 0, None

    def _count_pods(self, sub_queues: Sequence[SubQueue]) -> int:
        return sum(self._pod_counts[sub_queue] for sub_queue in sub_queues)

    def _start_backoff(self, group: QueuedGroup) -> None:
        delay = self._initial_backoff * 2 ** min(max(group.attempts - 1, 0), 32)
        group.backoff_ends = self._timers.now() + min(delay, self._max_backoff)

    def _set_timer(self, group: QueuedGroup, when: float, action: Callable[[QueuedGroup], None]) -> None:
        group.timer = self._timers.call_at(when, partial(action, group))


def _plugin_inputs(pod: Pod) -> object:
    """All that a plugin may base a refusal on. The scheduler's own status writes are not among it."""
    metadata = pod.labels, pod.annotations, pod.metadata.owner_references
    return pod.shape, pod.claim_names, pod.scheduling_gates, metadata
