"""The queue's record of a group of pods."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby, islice
from typing import NamedTuple

from berth.core.profile import GroupKey, Profile
from berth.core.result import RejectingPlugin
from berth.core.timers import ScheduledCall
from common.framework.groups import GroupDemand
from common.framework.status import Unschedulable
from common.objects.pod import Pod
from common.objects.resources import Resources, add

MOST_CANDIDATES = 2048  # of a group's members. Later ones wait until these have left the queue.


class SubQueue(StrEnum):
    """Where in the queue a group is."""

    ACTIVE = "active"
    BACKOFF = "backoff"  # may be retried, but was tried a moment ago
    SEARCHING = "searching"  # its search for victims has stopped after a slice, and will resume
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"  # a PreEnqueue plugin keeps it out
    IN_FLIGHT = "in flight"  # in its scheduling cycle or its binding cycle


class _OldestMembers(NamedTuple):
    """Sums over a group's members, kept so that another attempt need not go through them again."""

    version: int
    size: int
    runs: Sequence[tuple[Pod, int]]
    request: Resources


@dataclass(eq=False, slots=True, weakref_slot=True)
class QueuedGroup:
    """Pending pods of which a minimum is placed together, or none. Most groups have one member.

    Bound pods are not members, so after a failed Binding the group is the pods that are left.
    """

    members: dict[str, Pod]  # by UID, in order of arrival; a pod leaves when it is bound or deleted
    profile: Profile
    key: GroupKey | None  # None for a lone pod, which no other can join
    arrival: int
    order: tuple[float, ...] = ()  # its sort key and then its arrival, so no two are equal
    tenant: str = ""
    sub_queue: SubQueue | None = None
    ready_since: float | None = None  # when it became ready, if it has had no attempt since
    awaits_victims: bool = False  # it is nominated, and is woken anyway when its victims have gone
    changed_in_flight: bool = False  # a member came, went or changed after its attempt began
    has_begun: bool = False  # other pods of its gang are bound
    holds_room: bool = False  # room is held for it. After a change, call `SchedulingQueue.reorder`.
    version: int = 0  # goes up when a member comes, goes or changes
    # The next two come from its last `ScheduleResult`.
    stand_ins: Mapping[RejectingPlugin, Sequence[Pod]] | None = None
    equivalence_key: Hashable = None
    attempts: int = 0
    backoff_ends: float = 0
    flushed: bool = False  # the periodic flush, and no event, brought about its present attempt
    timer: ScheduledCall | None = None
    is_ready: bool = False  # for an attempt. A group that backs off after an error is not.
    yields: int = 0  # while it is ready, it goes behind groups that yield less; see `TenantRanks`
    tried_in: int = -1  # `ReadyGroups.times_emptied` when its last attempt began
    retried_early: bool = False  # it has once been spared the backoff after an error
    _known: _OldestMembers | None = None

    @property
    def candidates(self) -> Iterator[Pod]:
        """The members that an attempt may place."""
        return islice(self.members.values(), MOST_CANDIDATES)

    @property
    def goes_first(self) -> bool:
        """Whether room is already taken for it, which is of no use until it is placed."""
        return self.has_begun or self.holds_room

    @property
    def needed(self) -> int:
        """How many members must start together. All, if there are too few."""
        demand = self.key.plugin.demand(self.members) if self.key else None
        return demand.count if isinstance(demand, GroupDemand) else len(self.members)

    @property
    def request(self) -> Resources:
        """The sum of the members that it needs to start, taking the oldest. Empty if it cannot start."""
        if self.key is None:
            return self.first.request.exact
        if isinstance(demand := self.key.plugin.demand(self.members), Unschedulable):
            return {}
        return self._oldest(demand.count).request

    def alike(self, count: int) -> Sequence[tuple[Pod, int]]:
        """Its oldest members, as one example of each run of those that are charged alike, with its length."""
        return self._oldest(count).runs

    def _oldest(self, count: int) -> _OldestMembers:
        if (known := self._known) is None or (known.version, known.size) != (self.version, count):
            # Replicas share their shape and their request, but each has claims of its own.
            by_run = groupby(
                islice(self.candidates, count), lambda p: (p.shape, id(p.request), p.claim_names)
            )
            runs = [(next(run), 1 + len(list(run))) for _, run in by_run]
            request: dict[str, int] = {}
            for example, length in runs:
                add(request, example.request.exact, length)
            known = self._known = _OldestMembers(self.version, count, runs, request)
        return known

    @property
    def charge(self) -> Resources:
        """What its request would count against its quota on any node, as far as its first member shows."""
        accounts, request = self.profile.accounts, self.request
        return accounts.charge(self.first, request, self.needed) if accounts and request else request

    @property
    def first(self) -> Pod:
        """The member whose sort key and tenant stand for the group's."""
        return next(iter(self.members.values()))
