"""Finds nodes, and if need be victims, for a whole group. It changes nothing.

    1. The group's plugin says how many members are needed.
    2. Their sum is put to the quota, and the filters run once for each class of members, to count the room.
       Most groups that cannot fit are refused here, for about the cost of one pod.
    3. The members are placed on each set of nodes that the plugin offers, until all fit in one.
    4. Failing that, they are placed with evictions on several sets, and the cheapest wins.

Other groups wait while a trial is open, so a search that uses up its share of work ends the attempt. It keeps
only drafts, and the names of the sets that failed. The next attempt follows the drafts, and the last checks
each member. So a result always comes from one consistent view of the cluster, however long the search took.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as replace_fields
from functools import partial
from itertools import chain
from math import inf
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from msgspec.structs import replace

from berth.core.groups.classes import (
    ClassRoom,
    MemberClass,
    classify,
    count_room,
    request_of_classes,
    stand_in,
)
from berth.core.groups.diagnosis import GroupDiagnosis, refusal_of, with_diagnosis
from berth.core.groups.needs import TooLittleRoom
from berth.core.groups.placement import (
    Attempt,
    Draft,
    GroupPlacement,
    Member,
    MemberPlacer,
    OutOfWorkError,
    leaving,
)
from berth.core.groups.reprieve import reprieve
from berth.core.pausing import WORK_OF_ALL_NODES, WORK_OF_ONE_NODE, WORK_PER_SLICE, Pausable, for_each, undo
from berth.core.placement import NO_NODES, pre_filter, run_post_filters
from berth.core.preemption.cursors import SearchCursors
from berth.core.preemption.engine import PreemptionEngine
from berth.core.preemption.search import SearchScope
from berth.core.profile import GroupKey
from berth.core.queue.group import QueuedGroup
from berth.core.result import MemberResult, ScheduleResult
from berth.core.state import SchedulerState
from common.framework.groups import Counts, GroupDemand, GroupRoom, NodeSet
from common.framework.holds import HoldPlugin
from common.framework.plugin import VictimRulesPlugin
from common.framework.preemption import Plan
from common.framework.status import CycleState, Unschedulable
from common.objects.pod import Pod, total_request
from common.objects.resources import Resources, add, exceeds, is_extended
from common.objects.shape import Request

_CLASSES_COUNTED = 4  # the largest. The room for the others is found out by placing them.
_SETS_COMPARED = 8  # plans, each on other nodes, of which the cheapest wins
_ALWAYS_CHECKED = 32  # members. A longer draft is checked once it is complete, and not in every attempt.
# Events are not offered to a group while it searches, so one that fails after a long search looks once more.
_LOOK_AGAIN_AFTER = 10.0

_Cost = tuple[int, bool, float, int]  # as in `PlanCost`
_Try = tuple[str, bool]  # a set's name, and whether evictions are allowed


@dataclass(eq=False)
class _SearchProgress:
    """What a search keeps from one attempt to the next."""

    key: Hashable  # of the demand and the classes. If those change, the search starts again.
    diagnosis: GroupDiagnosis
    cursors: SearchCursors
    changes_at_start: int
    failed: set[_Try] = field(default_factory=set)
    drafts: dict[_Try, Draft] = field(default_factory=dict)
    costs: dict[str, _Cost] = field(default_factory=dict)  # by name, of the sets that evictions would clear
    complete: _Try | None = None  # its draft has every member, and the next attempt checks them all
    current: _Try | None = None  # the try that the cursors belong to


class GroupSearches:
    """Runs the searches of all groups, and keeps the place of those that are unfinished."""

    def __init__(self, state: SchedulerState, engine: PreemptionEngine) -> None:
        self.state, self.engine = state, engine
        self.progress: WeakKeyDictionary[QueuedGroup, _SearchProgress] = WeakKeyDictionary()
        self._classes: WeakKeyDictionary[QueuedGroup, tuple[int, list[MemberClass]]] = WeakKeyDictionary()
        self._too_little: WeakValueDictionary[Hashable, TooLittleRoom] = WeakValueDictionary()

    def record_room(self, equivalence_key: Hashable, room: Counts) -> TooLittleRoom:
        """Equivalent groups share the record, and so their wait lists."""
        record = self._too_little.setdefault(equivalence_key, TooLittleRoom(self.state.ledger.nodes, room))
        record.room = room
        return record

    def run(
        self, group: QueuedGroup, key: GroupKey, draft: Draft, *, in_slices: bool
    ) -> Pausable[list[MemberResult]]:
        """The members that are to be placed, each with a node or a plan. Or else one, with the diagnosis.

        `draft` has the nodes that members are nominated for. Their nominations must be off the ledger.
        """
        demand = key.plugin.demand(group.members)
        if isinstance(demand, Unschedulable):
            return [refusal_of(group.first, key.plugin, demand)]
        if not self.state.ledger.nodes.count:
            return [MemberResult(group.first, CycleState(), ScheduleResult(summary=NO_NODES))]
        # Which labels the plugins read can change with the cluster, so the flush classifies anew.
        if (known := self._classes.get(group)) is None or known[0] != group.version or group.flushed:
            known = self._classes[group] = group.version, classify(group)
        try:
            return (
                yield from _GroupSearch(self, group, key, demand, known[1], draft, in_slices=in_slices).run()
            )
        finally:
            self.state.group_requests = {}


class _GroupSearch:
    """One attempt's part of the search for one group."""

    def __init__(
        self,
        searches: GroupSearches,
        group: QueuedGroup,
        key: GroupKey,
        demand: GroupDemand,
        classes: Sequence[MemberClass],
        nominated: Draft,
        *,
        in_slices: bool,
    ) -> None:
        self._searches, self._state, self._ledger = searches, searches.state, searches.state.ledger
        self._group, self._demand, self._classes, self._nominated = group, demand, classes, nominated
        self._first = group.members[next(iter(nominated))] if nominated else group.first
        self._spares = sum(len(one.uids) for one in classes) - demand.count
        search_key = demand.count, demand.equivalence_key, tuple((one.key, len(one.uids)) for one in classes)
        progress = searches.progress.pop(group, None) if in_slices else None
        self._resumed = progress is not None and progress.key == search_key
        if progress is None or not self._resumed:
            record_room = partial(searches.record_room, search_key)
            diagnosis = GroupDiagnosis(key.plugin, self._ledger.nodes, search_key, record_room)
            progress = _SearchProgress(search_key, diagnosis, SearchCursors(()), self._state.changes)
        self._progress, self._diagnosis = progress, progress.diagnosis
        work = WORK_PER_SLICE + WORK_OF_ONE_NODE * demand.count if in_slices else inf
        cursors = progress.cursors if in_slices else None
        self._attempt = Attempt(
            self._state, searches.engine, group.profile, key.plugin, demand.count, work, cursors
        )
        self._rooms: dict[MemberClass, ClassRoom] = {}
        self._members: list[Member] = []
        self._in_reach = ScheduleResult()  # what the PostFilter plugins would wait for, if the search failed

    def run(self) -> Pausable[list[MemberResult]]:
        try:
            placement = yield from self._search()
        except OutOfWorkError:
            self._searches.progress[self._group] = self._progress
            result = ScheduleResult(
                summary=f"{self._demand.name}: the search goes on", search_unfinished=True
            )
            return [MemberResult(self._group.first, CycleState(), result)]
        if placement and not placement.plans:
            return placement.placed
        refused = self._diagnosis.result(self._first, self._demand)
        if placement:
            return with_diagnosis(placement.placed, refused.result)
        if self._resumed and self._state.changes != self._progress.changes_at_start:
            refused.result.retry_at = min(
                refused.result.retry_at or inf, self._state.timers.now() + _LOOK_AGAIN_AFTER
            )
        return [refused]

    def _search(self) -> Pausable[GroupPlacement | None]:
        demand, whole = self._demand, stand_in(self._first, self._least_request())
        if over_quota := self._check_quota(whole):
            self._diagnosis.note_quota(whole, over_quota, self._members_within_quota())
            if not self._has_victims_in_reach(whole):
                return None
        room = self._count_room()
        for nodes in () if over_quota else self._nominated_first(demand.node_sets(room)):
            if placement := (yield from self._try(nodes, preempt=False)):
                return placement
        self._diagnosis.note_room(self._rooms, demand.nearest(room), self._spares + demand.count)
        to_clear = self._nominated_first(
            demand.node_sets_to_clear(room, self._rooms[self._classes[0]].emptied())
        )
        if (first := next(to_clear, None)) is None:
            self._diagnosis.note_too_few_nodes(self._rooms[self._classes[0]].pod, demand)
            if self._is_kept_out_by_hold() and (over_quota or self._has_victims_in_reach(whole)):
                self._diagnosis.note_failed_search(whole, self._in_reach)
        elif over_quota or self._has_victims_in_reach(whole):
            placement = yield from self._cheapest(chain([first], to_clear))
            if placement and self._may_evict_for_its_sum(placement):
                return placement
            self._diagnosis.note_failed_search(whole, self._in_reach)
        return None

    def _is_kept_out_by_hold(self) -> bool:
        """A hold can end or open, and evictions may then clear its nodes."""
        return any(isinstance(plugin, HoldPlugin) for plugin, _ in self._rooms[self._classes[0]].refusals)

    def _may_evict_for_its_sum(self, placement: GroupPlacement) -> bool:
        """With spare members, the sum that the quota's rules apply to is known only once they are chosen."""
        if not (self._spares and placement.plans):
            return True
        whole = stand_in(self._first, total_request(member.pod for member in placement.placed))
        if over_quota := self._check_quota(whole):
            self._diagnosis.note_quota(whole, over_quota, self._members_within_quota())
        return not over_quota or self._has_victims_in_reach(whole)

    # What can be told without placing any member.

    def _least_request(self) -> Resources:
        """The sum of the members that any placement must include."""
        needed = ((one, max(len(one.uids) - self._spares, 0)) for one in self._classes)
        return request_of_classes(needed) or self._first.request.exact

    def _check_quota(self, pod: Pod) -> ScheduleResult | None:
        plugins = [p for p in self._group.profile.pre_filter if isinstance(p, VictimRulesPlugin)]
        return pre_filter(plugins, pod, CycleState(), self._ledger.nodes)

    def _members_within_quota(self) -> int:
        def exceeds_quota(count: int) -> bool:
            counts = []
            for one in self._classes:
                counts.append((one, min(len(one.uids), count)))
                count -= counts[-1][1]
            return self._check_quota(stand_in(self._first, request_of_classes(counts))) is not None

        return bisect_left(range(1, self._demand.count), True, key=exceeds_quota)

    def _has_victims_in_reach(self, whole: Pod) -> bool:
        """Asks the PostFilter plugins with no node to choose from, so that none of them searches."""
        nodes, result = self._ledger.nodes, ScheduleResult()
        self._attempt.engine.scope = SearchScope(within=np.zeros(len(nodes.by_row), np.bool_))
        run_post_filters(self._group.profile, whole, CycleState(), result)
        if in_reach := result.victims_in_reach or result.plan is not None:
            self._in_reach = result
        else:
            self._diagnosis.note_no_victims(whole, result)
        return in_reach

    def _count_room(self) -> GroupRoom:
        for one in self._classes[:_CLASSES_COUNTED]:
            self._rooms[one] = ClassRoom(
                self._group.profile, self._group.members[one.uids[0]], self._ledger.nodes
            )
        commonest = self._classes[0]
        request = commonest.example.request.exact
        # A master with as many devices as a worker takes a worker's place, even if it needs less CPU.
        request = {name: amount for name, amount in request.items() if is_extended(name)} or request
        as_large = sum(len(c.uids) for c in self._classes if not exceeds(request, c.example.request.exact))
        needed = max(len(commonest.uids) - self._spares, 0)
        return GroupRoom(self._rooms[commonest].now, needed, as_large)

    # Placing the members.

    def _nominated_first(self, sets: Iterable[NodeSet]) -> Iterator[NodeSet]:
        """Victims have gone, or are going, from the nominated nodes. So the set that has them comes first."""
        if not self._nominated:
            return iter(sets)
        by_name = self._ledger.nodes.by_name
        rows = [by_name[suggestion.node].row for suggestion in self._nominated.values()]
        return iter(sorted(sets, key=lambda nodes: nodes.mask is not None and not nodes.mask[rows].all()))

    def _cheapest(self, sets: Iterable[NodeSet]) -> Pausable[GroupPlacement | None]:
        costs, found, compared = self._progress.costs, {}, list[NodeSet]()
        for nodes in sets:
            if nodes.name not in costs and (placement := (yield from self._try(nodes, preempt=True))):
                found[nodes.name], costs[nodes.name] = placement, _cost_of(placement)
            if nodes.name in costs:
                compared.append(nodes)
                if len(compared) == _SETS_COMPARED or not costs[nodes.name][-1]:
                    break
        for nodes in sorted(compared, key=lambda nodes: costs[nodes.name]):
            if placement := found.get(nodes.name) or (yield from self._try(nodes, preempt=True)):
                place_again = partial(self._place_without_search, nodes)
                placement = yield from reprieve(self._attempt, placement, place_again)
                if (yield from self._moved_pods_fit(placement)):
                    return placement
            del costs[nodes.name]
        return None

    def _moved_pods_fit(self, placement: GroupPlacement) -> Pausable[bool]:
        """Each member's search checked only its own, and later members may have taken their room."""
        if not (moved := [holding for plan in placement.plans for holding in plan.moved]):
            return True
        with self._ledger.trial() as trial:
            gone = frozenset[str]().union(*map(leaving, placement.plans))
            yield from for_each(trial.remove, map(self._ledger.holdings.__getitem__, sorted(gone)))
            yield from for_each(lambda member: trial.add(member.pod, member.node), placement.placed)
            stranded = self._attempt.engine.replacements.without_room(moved, self._first)
            yield from undo(trial)
        return not stranded

    def _try(self, nodes: NodeSet, *, preempt: bool) -> Pausable[GroupPlacement | None]:
        progress, name = self._progress, (nodes.name, preempt)
        if name in progress.failed:
            return None
        if progress.current != name:
            progress.current = name
            progress.cursors.clear()
        draft = progress.drafts.setdefault(name, dict(self._nominated))
        growing = self._resumed and preempt and progress.complete != name and nodes.name not in progress.costs
        unchecked = growing and len(draft) > _ALWAYS_CHECKED
        if progress.complete == name:
            progress.complete = None
        placement = yield from self._place(self._attempt, nodes, draft, preempt=preempt, unchecked=unchecked)
        if placement and unchecked:
            progress.complete = name
            raise OutOfWorkError
        if placement and placement.refused and any(plan.victims for plan in placement.plans):
            placement = yield from self._check_with_spares(placement, draft)
        if placement is None:
            progress.failed.add(name)
            del progress.drafts[name]
            self._attempt.work_done += WORK_OF_ALL_NODES
        return placement

    def _check_with_spares(self, placement: GroupPlacement, draft: Draft) -> Pausable[GroupPlacement | None]:
        """Earlier members chose their victims on a sum that lacked the spares which then stood in."""
        classes = {pod.uid: member_class for pod, member_class in self._members}
        chosen = [(member.pod, classes[member.pod.uid]) for member in placement.placed]
        return self._place_without_search(placement.nodes, draft, chosen)

    def _place_without_search(
        self, nodes: NodeSet, draft: Draft, members: Sequence[Member] = ()
    ) -> Pausable[GroupPlacement | None]:
        """Only departing pods and the draft's victims go. The work is not counted: callers have a bound."""
        attempt = replace_fields(self._attempt, most_work=inf, cursors=None, may_evict=False)
        return self._place(attempt, nodes, draft, members, preempt=True)

    def _place(
        self,
        attempt: Attempt,
        nodes: NodeSet,
        draft: Draft,
        members: Sequence[Member] = (),
        *,
        preempt: bool,
        unchecked: bool = False,
    ) -> Pausable[GroupPlacement | None]:
        """Without `members`, it chooses among all of the group's."""
        self._members = self._members or self._in_order_of_placing()
        with self._ledger.trial() as trial:
            placer = MemberPlacer(attempt, trial, nodes, draft, preempt=preempt, unchecked=unchecked)
            try:
                placement = yield from placer.place(members or self._members, self._classes[0])
            except OutOfWorkError:
                yield from undo(trial)
                raise
            self._state.group_requests = {}  # what is asked next is asked for sums, and not for a member
            if is_short := len(placement.placed) < self._demand.count:
                self._diagnosis.note_placement(placement, with_victims=preempt)
            fits = not is_short and self._fits_min_resources(placement)
            yield from undo(trial)
        return placement if fits else None

    def _in_order_of_placing(self) -> list[Member]:
        """The members that are needed, the hardest to place first, and then the spares."""
        pods = self._group.members
        # Nominees keep their turn. Next is one of each class, so that workers do not start without a head.
        places = {
            uid: (uid not in self._nominated, index > 0)
            for c in self._classes
            for index, uid in enumerate(c.uids)
        }
        members = [(pods[uid], one) for one in self._classes for uid in one.uids]
        if self._spares:
            members.sort(key=lambda member: places[member[0].uid])
        hardness = {one: self._hardness(one) for one in self._classes}
        count = self._demand.count
        return [*sorted(members[:count], key=lambda member: hardness[member[1]]), *members[count:]]

    def _hardness(self, one: MemberClass) -> tuple[float, ...]:
        """Smaller goes first. A member with affinity for others goes after them."""
        if len(self._classes) == 1:
            return ()
        pod, nodes = one.example, self._ledger.nodes
        if room := self._rooms.get(one):
            fit = int(room.emptied().sum()), int(room.now.sum())
        else:
            emptied = count_room(self._group.profile, pod, nodes.exists.values[nodes.rows], emptied=True)
            fit = int(emptied.sum()), 0
        return bool(pod.shape.affinity.pod_affinity.required), *fit

    def _fits_min_resources(self, placement: GroupPlacement) -> bool:
        """With the members in the trial: whether what the group needs beyond them is free too."""
        rest = dict(self._demand.min_resources)
        for member in placement.placed if rest else ():
            add(rest, member.pod.request.exact, -1)
        if not (rest := {name: amount for name, amount in rest.items() if amount > 0}):
            return True
        pod = stand_in(self._first, rest)
        refused = self._check_quota(pod)
        with self._ledger.trial() as trial:
            # Nothing would keep the room until those members exist, so they make the evictions themselves.
            if refused and (plan := self._plan_for_quota(pod, refused)):
                trial.remove_all(self._ledger.holdings[uid] for uid in sorted(leaving(plan)))
                refused = None
            if not refused and (short := self._demand.check_free(rest)):
                refused = refusal_of(pod, self._attempt.plugin, short).result
        if refused:
            self._diagnosis.note_min_resources(pod, refused)
        return not refused

    def _plan_for_quota(self, whole: Pod, refused: ScheduleResult) -> Plan | None:
        """The victims whose going would let the quota admit this much, on whichever nodes."""
        pod = replace(whole, request=Request(whole.request.exact, {}, {}))
        nodes, profile, state = self._ledger.nodes, self._group.profile, CycleState()
        feasible = nodes.exists.values[nodes.rows].copy()
        for _, refusal in profile.refusals(pod, state, nodes.rows):
            feasible &= ~refusal.mask
        if refused.eviction_may_help:
            self._attempt.engine.scope = SearchScope(within=feasible)
            run_post_filters(profile, pod, state, refused)
        return refused.plan


def _cost_of(placement: GroupPlacement) -> _Cost:
    plans = placement.plans
    evicted = [v.holding.pod for plan in plans for v in plan.victims if not v.holding.nominated]
    return (
        sum(plan.budget_violations for plan in plans),
        any(plan.breaks_guarantee for plan in plans),
        max((pod.priority for pod in evicted), default=-inf),
        len(evicted),
    )
