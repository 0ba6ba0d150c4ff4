"""Finds the refused pods that a new node would not help, because their quota would not admit them.

Autoscalers buy nodes for all other refused pods, so those must fit their limits together. A group that has
just been refused is counted if it fits beside those that already are. That is safe, but goes by the order of
refusal. A review, a moment after any change, counts them again in queue order.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from berth.core.queue.forecast import Forecast
from berth.core.queue.group import MOST_CANDIDATES, QueuedGroup
from berth.core.queue.tenant_ranks import TenantRanks
from berth.core.state import SchedulerState
from common.framework.tenants import LevelAmounts, TenantAccounts
from common.objects.pod import Pod
from common.objects.resources import Resources, add

REVIEWED_PER_STEP = 200  # pods
# A review begins this long after a change, so that reviews take a small, fixed part of the time.
REVIEW_DELAY, REVIEW_DELAY_PER_GROUP = 0.5, 0.0005

_Taken = dict[tuple[str, str], int]  # by level and resource


@dataclass(slots=True)
class _Verdict:
    """How much of a group its limits would admit."""

    takes: _Taken = field(default_factory=dict)
    limit: str | None = None  # the one that holds any members back
    admitted: frozenset[str] = frozenset()  # the UIDs of the others, if there is such a limit


class OverQuota:
    """Follows each refused group until its next attempt."""

    def __init__(self, state: SchedulerState, ranks: TenantRanks) -> None:
        self._ledger, self._timers, self._ranks = state.ledger, state.timers, ranks
        self._metrics = state.metrics
        self.enabled = True  # a simulation that reads no condition turns it off
        # Called with a group and its message, when a review has changed the answer for some of its members.
        self.on_change: Callable[[QueuedGroup, str], None] = lambda group, message: None
        self._refused: dict[QueuedGroup, tuple[str, _Verdict]] = {}
        self._taken: _Taken = {}
        self._reviewed_version: int | None = None  # of the ranks. None once a group has come or gone.
        self._review_is_due = False
        self._review: Iterator[int] | None = None  # the one under way

    def add(self, group: QueuedGroup, message: str) -> None:
        """The group has just been refused, with this message."""
        if self.enabled and group.profile.accounts:
            self.discard(group)
            self._refused[group] = message, self._judge(group, self._taken)
            self._reviewed_version = None

    def discard(self, group: QueuedGroup) -> None:
        if group in self._refused:
            _count(self._taken, self._refused.pop(group)[1].takes, -1)
            self._reviewed_version = None

    def limit_for(self, group: QueuedGroup, uid: str) -> str | None:
        """The limit that would keep this member waiting even with a new node."""
        _, verdict = self._refused.get(group, (None, None))
        return verdict.limit if verdict and uid not in verdict.admitted else None

    def review(self) -> bool:
        """Does a slice of the review that is under way, or sets a time for the next. False if idle."""
        if self._review is not None:
            work = 0
            try:
                for pods in self._review:
                    if (work := work + pods) >= REVIEWED_PER_STEP:
                        return True
            except Exception:
                self._metrics.plugin_raised("the review of pods that are over quota")
            self._review = None
            return True
        if self._refused and not self._review_is_due and self._reviewed_version != self._ranks.version:
            self._review_is_due = True
            delay = REVIEW_DELAY + REVIEW_DELAY_PER_GROUP * len(self._refused)
            self._timers.call_at(self._timers.now() + delay, self._begin_review)
        return False

    def _begin_review(self) -> None:
        self._review, self._review_is_due = self._review_steps(), False
        self._reviewed_version = self._ranks.version

    def _review_steps(self) -> Iterator[int]:
        """Yields its work. A group that comes or goes meanwhile is skipped, and brings another review."""
        forecast = Forecast(self._ranks)
        for group in list(self._refused):
            if group in self._refused:
                forecast.add(group)
            yield 1
        taken: _Taken = {}
        admitted = []
        for group in forecast:
            if group in self._refused:
                if (verdict := self._judge(group, taken)).limit and not verdict.admitted:
                    self._revise(group, verdict)
                else:
                    forecast.start(group)
                    admitted.append((group, self._refused[group], verdict))
            yield len(group.members) or 1
        # These come last, so that more pods do not ask for a node meanwhile than the limits admit.
        for group, judged, verdict in admitted:
            if self._refused.get(group) is judged:
                self._revise(group, verdict)
            yield 1

    def _revise(self, group: QueuedGroup, verdict: _Verdict) -> None:
        message, before = self._refused[group]
        self._refused[group] = message, verdict
        _count(self._taken, before.takes, -1)
        _count(self._taken, verdict.takes, 1)
        if (bool(before.limit), before.admitted) != (bool(verdict.limit), verdict.admitted):
            self.on_change(group, message)

    def _judge(self, group: QueuedGroup, taken: _Taken) -> _Verdict:
        """Adds to `taken`. The members that the group needs to start count together, the rest singly."""
        verdict, accounts = _Verdict(), group.profile.accounts
        # cluster-autoscaler counts a nominee on its node only while its reason is Unschedulable.
        if accounts is None or (group.awaits_victims and group.first.uid in self._ledger.holdings):
            return verdict
        needed = max(group.needed, 1)
        uids, admitted = islice(group.members, MOST_CANDIDATES), list[str]()
        together = list(islice(uids, needed))
        alike = group.alike(needed) if group.key else [(group.first, 1)]
        while together:
            request = self._still_to_take(accounts, alike, together)
            if isinstance(answer := accounts.admit(alike[0][0], request, taken), str):
                if taken and not isinstance(accounts.admit(alike[0][0], request, {}), str):
                    answer += ", after the pods ahead of it"
                return _Verdict(verdict.takes, answer, frozenset(admitted))
            _count(taken, answer, 1)
            _count(verdict.takes, answer, 1)
            admitted += together
            together = list(islice(uids, 1))
            alike = [(group.members[uid], 1) for uid in together]
        return verdict

    def _still_to_take(
        self, accounts: TenantAccounts, alike: Iterable[tuple[Pod, int]], uids: Iterable[str]
    ) -> Resources:
        """Room that is held for a pod is part of its quota's usage already."""
        total: dict[str, int] = {}
        for example, count in alike:
            add(total, accounts.charge(example, example.request.exact, 1), count)
        for held in filter(None, map(self._ledger.holdings.get, uids)):
            total = {name: max(amount - held.charge.get(name, 0), 0) for name, amount in total.items()}
        return total


def _count(total: _Taken, amounts: LevelAmounts, sign: int) -> None:
    for key, amount in amounts.items():
        if value := total.pop(key, 0) + sign * amount:
            total[key] = value
