"""The groups that were refused: finds those that an event can help, without looking at the others.

A group is filed under each plugin that rejected it, in one of two ways:

- Without a `Need`, the plugin's hint is asked about it for every event that the plugin registered.
- With a `Need`, it joins the wait list of the groups with an equal one, and the lists are indexed by
  topic. An event wakes only the head of a list. After the head's attempt the event is offered to the
  next group, and so on until the need is no longer met, usually because the freed room has been taken.

Events are queued, and offered in slices before each cycle. So a burst of them wakes a group once.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count, islice
from typing import Any

from berth.core.metrics import CoreMetrics
from berth.core.queue.group import QueuedGroup
from berth.core.queue.tenant_ranks import Standing, TenantRanks
from berth.core.queue.wait_list import WaitList
from berth.core.result import RejectingPlugin
from common.accounting.ledger import Ledger
from common.framework.events import ClusterEvent, Need, Registration
from common.framework.plugin import Plugin
from common.objects.record import Kind

HINTS_PER_SLICE = 1000
REVIEWS_PER_STEP = 16  # of wait lists whose head is awake
# With more events queued than this, each new one pays for a slice, so that the backlog cannot grow for ever.
_MOST_QUEUED_EVENTS = 10_000
_BEFORE_ALL = Standing(-1, 0, 0)


@dataclass(slots=True)
class _RejectedByPlugin:
    """The groups that one plugin rejected."""

    without_need: dict[QueuedGroup, None] = field(default_factory=dict)
    wait_lists: dict[Hashable, WaitList] = field(default_factory=dict)
    by_topic: dict[Hashable, dict[WaitList, None]] = field(default_factory=dict)


@dataclass(slots=True)
class _Filing:
    """Where one group is filed."""

    serial: int  # its attempt saw the effect of every event with a lower serial
    plugins: list[Plugin] = field(default_factory=list)  # those that gave no need
    wait_lists: list[WaitList] = field(default_factory=list)


class UnschedulableGroups:
    """The unschedulable and gated groups, and the events that are still to be offered to them."""

    def __init__(
        self, ledger: Ledger, ranks: TenantRanks, wake: Callable[[QueuedGroup], None], metrics: CoreMetrics
    ) -> None:
        self._ledger, self._ranks, self._wake, self._metrics = ledger, ranks, wake, metrics
        self._registrations: dict[Kind[Any], list[tuple[Plugin, Registration[Any]]]] = {}
        self._rejected: dict[Plugin, _RejectedByPlugin] = {}
        self._filings: dict[QueuedGroup, _Filing] = {}
        self._awake_heads: dict[QueuedGroup, list[WaitList]] = {}
        self._reviews: list[tuple[Standing, int, WaitList]] = []  # a heap of those lists, by `review_at`
        # Generators that yield after each hint that they ask, so that a slice can end there.
        self._work: deque[Iterator[None]] = deque()
        self._serial = count()

    def __len__(self) -> int:
        return len(self._filings)

    @property
    def has_work(self) -> bool:
        return bool(self._work)

    @property
    def has_awake_heads(self) -> bool:
        return bool(self._awake_heads)

    def register(self, plugin: Plugin, registrations: Iterable[Registration[Any]]) -> None:
        self._rejected[plugin] = _RejectedByPlugin()
        for registration in registrations:
            self._registrations.setdefault(registration.kind, []).append((plugin, registration))

    def add(self, group: QueuedGroup, rejections: Iterable[RejectingPlugin]) -> None:
        filing = self._filings[group] = _Filing(next(self._serial))
        if group.key and group.awaits_victims:  # or each victim's going would cost an attempt for all members
            rejections = (rejection for rejection in rejections if rejection.plugin is group.key.plugin)
        for plugin, need in dict.fromkeys(rejections):
            if need is None:
                self._rejected[plugin].without_need[group] = None
                filing.plugins.append(plugin)
                continue
            wait_list = self._wait_list(plugin, need, group)
            if need.equivalent:
                wait_list.offers.clear()
            wait_list.groups.add(group)
            filing.wait_lists.append(wait_list)

    def discard(self, group: QueuedGroup) -> None:
        if (filing := self._filings.pop(group, None)) is None:
            return
        for plugin in filing.plugins:
            del self._rejected[plugin].without_need[group]
        for wait_list in filing.wait_lists:
            wait_list.groups.discard(group)
            if not wait_list.groups:
                self._close(wait_list)

    def done(self, group: QueuedGroup) -> None:
        """The group has made its attempt, or will make none. The wait lists that it headed move on."""
        for wait_list in self._awake_heads.pop(group, ()):
            wait_list.done(group)
            if wait_list.awake:  # its tenant's next group may go before those
                self._review_at(wait_list, _BEFORE_ALL)
            elif wait_list.offers and wait_list.groups:
                self._work.append(self._wake_head(wait_list))
        while self._reviews and not self._awake_heads:
            self._reviews.pop()[2].review_at = None

    def wake_ahead_of(self, first: QueuedGroup, standing: Standing) -> bool:
        """Wakes the groups that wait behind an awake head, and now go before the first ready group.

        A head was the first of its list when it was woken, but its tenant may have used up its min since.
        True if the ready group must wait, as one was woken or more lists are to be looked at.
        """
        due = list(self._awake_heads.get(first, ()))[:REVIEWS_PER_STEP]
        for _ in range(REVIEWS_PER_STEP):
            if self._reviews and self._reviews[0][0] < standing:
                review_at, _, wait_list = heappop(self._reviews)
                if wait_list.review_at == review_at:
                    wait_list.review_at = None
                    due.append(wait_list)
        woken = [self._review(wait_list, standing) for wait_list in due if wait_list.awake]
        # Shares change with every pod, so they alone are no reason to hold up an attempt.
        return any(woken) or bool(self._reviews and self._reviews[0][0][:2] < standing[:2])

    def _review(self, wait_list: WaitList, standing: Standing) -> bool:
        """True if it woke a group of the list that goes before this standing, or may yet."""
        if not wait_list.offers:
            return False
        if not self._sort_next(wait_list):
            if (head := wait_list.head()) is None:
                return False
            if head[1] >= standing:
                self._review_at(wait_list, head[1])
                return False
        self._work.appendleft(self._wake_head(wait_list, besides=len(wait_list.awake)))
        return True

    def _review_at(self, wait_list: WaitList, standing: Standing) -> None:
        if self._ranks.by_quota and (wait_list.review_at is None or standing < wait_list.review_at):
            wait_list.review_at = standing
            heappush(self._reviews, (standing, next(self._serial), wait_list))

    def add_event(self, event: ClusterEvent[Any]) -> None:
        if self._filings and event.kind in self._registrations:
            self._work.append(self._offer(event, next(self._serial)))
            if len(self._work) > _MOST_QUEUED_EVENTS:
                self.offer_events()

    def wake_each(self, groups: Iterable[QueuedGroup]) -> None:
        """Wake these groups in slices, without asking any hint."""
        self._work.append(self._wake(group) for group in groups)

    def offer_events(self) -> bool:
        """Does a slice of the queued work. False if there was none."""
        budget = HINTS_PER_SLICE
        while self._work and budget > 0:
            asked = sum(1 for _ in islice(self._work[0], budget))
            if asked < budget:
                self._work.popleft()
            budget -= asked or 1
        return budget < HINTS_PER_SLICE

    def would_wake(
        self, group: QueuedGroup, rejections: Iterable[RejectingPlugin], event: ClusterEvent[Any]
    ) -> bool:
        """For an event that passed while the group was in flight."""
        return any(
            plugin is rejecting
            and self._applies(registration, event)
            and self._could_help(RejectingPlugin(plugin, need), registration.hint, group, event)
            for plugin, registration in self._registrations.get(event.kind, ())
            for rejecting, need in rejections
        )

    def watching(self, kind: Kind[Any]) -> list[QueuedGroup]:
        """The groups that were rejected by a plugin that registered events of this kind."""
        groups: list[QueuedGroup] = []
        for plugin, _ in self._registrations.get(kind, ()):
            groups += self._rejected[plugin].without_need
            for wait_list in self._rejected[plugin].wait_lists.values():
                groups += wait_list.groups
        return groups

    def _wait_list(self, plugin: Plugin, need: Need, group: QueuedGroup) -> WaitList:
        rejected, uid = self._rejected[plugin], group.first.uid
        key: Hashable = need
        if group.key and need.equivalent:  # a need speaks of one pod, so it does not make groups equivalent
            key = need, group.equivalence_key or group.key
        elif uid in self._ledger.holdings:
            # A nominee has room that others lack, so no other pod's answer stands for it. That matters
            # only once its victims have gone. Until then, to ask each would cost victims times nominees.
            key = need, None if group.awaits_victims else uid
        if (wait_list := rejected.wait_lists.get(key)) is None:
            wait_list = rejected.wait_lists[key] = WaitList(plugin, need, key, self._ranks)
            for topic in need.topics:
                rejected.by_topic.setdefault(topic, {})[wait_list] = None
        return wait_list

    def _close(self, wait_list: WaitList) -> None:
        rejected = self._rejected[wait_list.plugin]
        del rejected.wait_lists[wait_list.key]
        for topic in set(wait_list.need.topics):
            del rejected.by_topic[topic][wait_list]
            if not rejected.by_topic[topic]:
                del rejected.by_topic[topic]

    def _offer(self, event: ClusterEvent[Any], serial: int) -> Iterator[None]:
        """Groups come and go while this is paused, so it works on copies and checks each group again."""
        for plugin, registration in self._registrations[event.kind]:
            rejected = self._rejected[plugin]
            if not (rejected.without_need or rejected.wait_lists) or not self._applies(registration, event):
                continue
            yield from self._ask_each(
                rejected.without_need, RejectingPlugin(plugin, None), registration.hint, event, serial
            )
            if (by_topic := self._wait_lists_for(rejected, registration, event)) is not None:
                for wait_list in by_topic:
                    wait_list.offers.append(event)
                    wait_list.latest_serial = serial
                    if wait_list.awake:
                        self._review_at(wait_list, _BEFORE_ALL)
                    yield from self._wake_head(wait_list)
            else:
                for wait_list in list(rejected.wait_lists.values()):
                    yield from self._ask_each(
                        wait_list.groups, RejectingPlugin(plugin, wait_list.need), None, event, serial
                    )

    def _ask_each(
        self,
        groups: Iterable[QueuedGroup],
        rejection: RejectingPlugin,
        hint: Callable[..., bool] | None,
        event: ClusterEvent[Any],
        serial: int,
    ) -> Iterator[None]:
        for group in list(groups):
            if self._refused_before(group, serial) and self._could_help(rejection, hint, group, event):
                self._requeue(group, rejection.plugin, event)
            yield

    def _wait_lists_for(
        self, rejected: _RejectedByPlugin, registration: Registration[Any], event: ClusterEvent[Any]
    ) -> Iterable[WaitList] | None:
        """The wait lists under the event's topics. None if it has no topics, and so concerns them all."""
        if registration.topics is None or not rejected.wait_lists:
            return None
        try:
            topics = registration.topics(event)
            return dict.fromkeys(found for topic in topics for found in rejected.by_topic.get(topic, ()))
        except Exception:
            self._metrics.plugin_raised("a queueing hint")
            return None

    def _wake_head(self, wait_list: WaitList, besides: int = 0) -> Iterator[None]:
        """Wakes the first group that the latest offer can help, and drops the offers that help nobody.

        It does so only while no more heads are awake than `besides`.
        """
        while wait_list.offers and len(wait_list.awake) <= besides:
            if not self._sort_next(wait_list):
                if (head := wait_list.head()) is None:
                    if not wait_list.awake:
                        wait_list.offers.clear()
                    return
                self._offer_to(*head, wait_list)
            yield

    def _sort_next(self, wait_list: WaitList) -> bool:
        """Sorts in one group that was refused before the list's latest event. False if there is none."""
        group = wait_list.groups.next_unsorted()
        if group is None or not self._refused_before(group, wait_list.latest_serial):
            return False
        wait_list.groups.sort_next()
        return True

    def _offer_to(self, head: QueuedGroup, standing: Standing, wait_list: WaitList) -> None:
        event = wait_list.offers[-1]
        if not self._could_help(RejectingPlugin(wait_list.plugin, wait_list.need), None, head, event):
            wait_list.offers.pop()
            return
        wait_list.wake(head)
        self._awake_heads.setdefault(head, []).append(wait_list)
        self._review_at(wait_list, standing)
        self._requeue(head, wait_list.plugin, event)

    def _refused_before(self, group: QueuedGroup, serial: int) -> bool:
        filing = self._filings.get(group)
        return filing is not None and filing.serial < serial

    def _requeue(self, group: QueuedGroup, plugin: Plugin, event: ClusterEvent[Any]) -> None:
        # The last action is the most specific, such as UpdateNodeLabel rather than Update.
        self._metrics.wakeups.labels(event.kind.name + event.action.labels[-1], plugin.name).inc()
        self._wake(group)

    def _applies(self, registration: Registration[Any], event: ClusterEvent[Any]) -> bool:
        return bool(registration.actions & event.action) and self._ask(registration.when, event)

    def _could_help(
        self,
        rejection: RejectingPlugin,
        hint: Callable[..., bool] | None,
        group: QueuedGroup,
        event: ClusterEvent[Any],
    ) -> bool:
        """A group cannot gain from an event unless one of the pods that the rejection was about does."""
        question = rejection.need.met if rejection.need else hint
        pods = (group.stand_ins and group.stand_ins.get(rejection)) or (group.first,)
        if (nomination := self._ledger.holdings.get(pods[0].uid)) is None:
            return any(self._ask(question, pod, event) for pod in pods)
        if len(group.members) > 1:  # to take every member's nomination off the ledger would cost an attempt
            return True
        with self._ledger.trial() as trial:  # or the pod would be in its own way
            trial.remove(nomination)
            return any(self._ask(question, pod, event) for pod in pods)

    def _ask(self, question: Callable[..., bool] | None, *about: object) -> bool:
        """A plugin's answer. With no question, or one that raises, it is yes: an attempt is the safe side."""
        try:
            return question is None or question(*about)
        except Exception:
            self._metrics.plugin_raised("a queueing hint")
            return True
