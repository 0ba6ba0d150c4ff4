"""Places a group's members on one set of nodes, one after another, in a trial.

Members of one class share a ranking of the nodes, and fill each before the next. So most members cost a run
of the filters on one node, and no scores.
"""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from berth.core.groups.classes import MemberClass, count_room, depends_on_other_pods, request_of_classes
from berth.core.pausing import WORK_OF_A_CHANGE, WORK_OF_ALL_NODES, WORK_OF_ONE_NODE, Pausable, for_each
from berth.core.placement import diagnose, passes_filters, pre_filter, run_post_filters
from berth.core.preemption.cursors import WITH_MOVES, SearchCursors
from berth.core.preemption.engine import PreemptionEngine
from berth.core.preemption.search import SearchScope
from berth.core.profile import Profile
from berth.core.result import MemberResult, ScheduleResult, making_room_on
from berth.core.state import SchedulerState
from common.accounting.columns import Mask, anywhere
from common.accounting.holding import Holding
from common.accounting.ledger import Trial
from common.framework.groups import Counts, NodeSet
from common.framework.holds import HoldPlugin
from common.framework.plugin import Plugin
from common.framework.preemption import Plan
from common.framework.status import CycleState, Refusal
from common.objects.pod import Pod
from common.objects.resources import add

_STALE_AFTER = 4  # nodes in a row that refuse a member, after which its class's ranking is made again


class Suggestion(NamedTuple):
    """Where an earlier attempt placed a member, or it is nominated. It is checked before it is followed."""

    node: str
    plan: Plan | None = None


Draft = dict[str, Suggestion]  # by UID
Member = tuple[Pod, MemberClass]


class OutOfWorkError(Exception):
    """The attempt's share of work is used up. The draft holds what has been found so far."""


@dataclass(eq=False)
class Attempt:
    """What stays the same from one set of nodes to the next, and the work so far."""

    state: SchedulerState
    engine: PreemptionEngine
    profile: Profile
    plugin: Plugin  # the one that formed the group
    count: int  # of members to place
    most_work: float  # in this attempt, after which other groups get their turn
    cursors: SearchCursors | None  # of the search for victims that was cut short, if any may be
    may_evict: bool = True  # see `SearchScope`
    work_done: int = 0

    def spend(self, work: int) -> None:
        """Call it before each piece of new work. Following a draft is free, so each attempt gets further."""
        if self.work_done >= self.most_work:
            raise OutOfWorkError
        self.work_done += work


@dataclass(slots=True)
class GroupPlacement:
    """The members that have a node or a plan, in order, and the first of each class that has neither."""

    nodes: NodeSet
    placed: list[MemberResult] = field(default_factory=list)
    refused: list[MemberResult] = field(default_factory=list)

    @property
    def plans(self) -> list[Plan]:
        return [member.result.plan for member in self.placed if member.result.plan]


class MemberPlacer:
    """One try of a group on one set of nodes. It leaves the members in the trial, and their victims out.

    With `unchecked`, the draft's plans are followed as they are. That serves only to extend the draft.
    """

    def __init__(
        self, attempt: Attempt, trial: Trial, nodes: NodeSet, draft: Draft, *, preempt: bool, unchecked: bool
    ) -> None:
        self._attempt, self._profile, self._ledger = attempt, attempt.profile, attempt.state.ledger
        self._trial, self._set, self._draft, self._preempt = trial, nodes, draft, preempt
        self._unchecked = unchecked
        # When victims are only reconsidered, a limit that is held for another job is no reason to keep one.
        self._pre_filters = [
            plugin
            for plugin in self._profile.pre_filter
            if attempt.may_evict or not isinstance(plugin, HoldPlugin)
        ]
        self._rankings: dict[MemberClass, _Ranking] = {}
        self._taken: dict[MemberClass, Counts] = {}  # how many of each class each node has been given
        self._most: dict[MemberClass, Counts] = {}  # how many it could take without other pods
        self._in_vain: dict[MemberClass, set[str]] = {}  # see `SearchScope`

    def place(self, members: Sequence[Member], commonest: MemberClass) -> Pausable[GroupPlacement]:
        """Members past the attempt's count are spares, which stand in for those of a class without room."""
        placement, count = GroupPlacement(self._set), self._attempt.count
        waiting, unplaced = deque(members), _request_of(members, count)
        placed_resources: dict[str, int] = {}
        while 0 < count - len(placement.placed) <= len(waiting):
            pod, member_class = waiting.popleft()
            self._attempt.state.group_requests = {pod.uid: placed_resources | unplaced}
            done_before = self._attempt.work_done
            member = self._place_one(pod, member_class, may_overflow=member_class is not commonest)
            yield self._attempt.work_done - done_before + _work_of_checking(member)
            if member.result.has_node_or_plan:
                placement.placed.append(member)
                self._draft[pod.uid] = Suggestion(member.node, member.result.plan)
                holding = yield from self._add_to_trial(member, member_class)
                add(unplaced, pod.request.exact, -1)
                placed_resources |= dict.fromkeys(holding.charge, 0)  # so later members are judged on the sum
            else:
                placement.refused.append(member)
                waiting = deque(other for other in waiting if other[1] is not member_class)
                unplaced = _request_of(waiting, count - len(placement.placed))
        return placement

    def _place_one(self, pod: Pod, member_class: MemberClass, *, may_overflow: bool) -> MemberResult:
        state, suggestion = CycleState(), self._draft.get(pod.uid)
        if self._unchecked and suggestion and suggestion.plan:
            info = self._ledger.nodes.by_name.get(suggestion.node)
            if info and info.node:
                return MemberResult(pod, state, ScheduleResult(plan=suggestion.plan))
        result = pre_filter(self._pre_filters, pod, state, self._ledger.nodes)
        if suggestion and (
            followed := self._follow(suggestion, pod, state, result, may_overflow=may_overflow)
        ):
            return MemberResult(pod, state, followed)
        result = result or self._find_node(pod, state, member_class, may_overflow=may_overflow)
        if result.eviction_may_help and self._preempt:
            self._find_victims(pod, state, member_class, result)
        return MemberResult(pod, state, result)

    def _follow(
        self,
        suggestion: Suggestion,
        pod: Pod,
        state: CycleState,
        refused: ScheduleResult | None,
        *,
        may_overflow: bool,
    ) -> ScheduleResult | None:
        info = self._ledger.nodes.by_name.get(suggestion.node)
        mask = self._set.overflow if may_overflow and self._set.overflow is not None else self._set.mask
        if info is None or not (mask is None or mask[info.row]):
            return None
        if not refused and passes_filters(self._profile, pod, state, info):
            return ScheduleResult(info.name)
        if not suggestion.plan or (refused and not refused.eviction_may_help):
            return None
        plan = self._attempt.engine.renew(self._profile, pod, state, suggestion.plan)
        return ScheduleResult(plan=plan, preemption=making_room_on([plan.node])) if plan else None

    def _find_node(
        self, pod: Pod, state: CycleState, member_class: MemberClass, *, may_overflow: bool
    ) -> ScheduleResult:
        nodes, profile = self._ledger.nodes, self._profile
        for row in islice(self._rankings.get(member_class, ()), _STALE_AFTER):
            self._attempt.spend(WORK_OF_ONE_NODE)
            if passes_filters(profile, pod, state, nodes.at(row)):
                return ScheduleResult(nodes.at(row).name)
            self._rankings[member_class].drop(row)
        self._rankings.pop(member_class, None)
        self._attempt.spend(WORK_OF_ALL_NODES)
        refusals = profile.refusals(pod, state, nodes.rows)
        passing: Mask = nodes.exists.values[nodes.rows]
        for _, refusal in refusals:
            passing = passing & ~refusal.mask
        feasible = passing if self._set.mask is None else passing & self._set.mask
        if may_overflow and self._set.overflow is not None and not anywhere(feasible):
            feasible = passing & self._set.overflow
        if not anywhere(feasible):
            return diagnose([*outside(self._attempt.plugin, self._set), *refusals], nodes)
        if len(member_class.uids) == 1 or _scores_follow_members(pod):
            return ScheduleResult(nodes.at(profile.best_row(pod, state, feasible)).name)
        best_first = profile.ranking(pod, state, feasible)
        ranking = self._rankings[member_class] = _Ranking(best_first, count_room(profile, pod, feasible))
        return ScheduleResult(nodes.at(next(ranking)).name)

    def _find_victims(
        self, pod: Pod, state: CycleState, member_class: MemberClass, result: ScheduleResult
    ) -> None:
        attempt, nodes = self._attempt, self._ledger.nodes
        within = nodes.exists.values[nodes.rows] if self._set.mask is None else self._set.mask
        if (taken := self._taken.get(member_class)) is not None:
            # Or each search would begin with all the nodes that earlier members have filled.
            if member_class not in self._most:
                self._most[member_class] = count_room(self._profile, pod, within, emptied=True)
            within = within & (taken < self._most[member_class])
        attempt.spend(WORK_OF_ALL_NODES)
        # Each victim only lessens the right to take others. But what a quota lacks, victims anywhere ease.
        in_vain = self._in_vain.setdefault(member_class, set()) if result.refused else None
        scope = attempt.engine.scope = SearchScope(attempt.cursors, within, attempt.may_evict, in_vain)
        run_post_filters(self._profile, pod, state, result)
        if result.search_unfinished:
            raise OutOfWorkError
        attempt.work_done += 2 * scope.work  # a search also changes the ledger, which it does not count

    def _add_to_trial(self, member: MemberResult, member_class: MemberClass) -> Pausable[Holding]:
        """Shows the next member the cluster as it will be, with this one placed and its victims gone."""
        if plan := member.result.plan:
            present = list(filter(None, map(self._ledger.holdings.get, sorted(leaving(plan)))))
            freed = {holding.node.name + suffix for holding in present for suffix in ("", WITH_MOVES)}
            for names in self._in_vain.values():
                names -= freed
            yield from for_each(self._trial.remove, present)
        holding = self._trial.add(member.pod, member.node)
        if self._preempt:
            if member_class not in self._taken:
                self._taken[member_class] = np.zeros(len(self._ledger.nodes.by_row), np.int64)
            self._taken[member_class][holding.node.row] += 1
        yield WORK_OF_A_CHANGE
        return holding


class _Ranking:
    """The rows of the feasible nodes, best first, each as many times as it has room for a member."""

    def __init__(self, rows: NDArray[np.intp], room: Counts) -> None:
        self._rows, self._room, self._place = rows, room, 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        while self._place < len(self._rows):
            if self._room[row := int(self._rows[self._place])] > 0:
                self._room[row] -= 1
                return row
            self._place += 1
        raise StopIteration

    def drop(self, row: int) -> None:
        """The node has refused a member for something that is not counted, such as a host port."""
        self._room[row] = 0


def outside(plugin: Plugin, nodes: NodeSet) -> list[tuple[Plugin, Refusal]]:
    """The refusal of the nodes that are not in the set."""
    return [] if nodes.mask is None else [(plugin, Refusal(~nodes.mask, f"node(s) were not in {nodes.name}"))]


def leaving(plan: Plan) -> frozenset[str]:
    """The UIDs of all the pods whose room the plan counts on."""
    return plan.awaits.union(victim.holding.pod.uid for victim in plan.victims)


def _work_of_checking(member: MemberResult) -> int:
    plan = member.result.plan
    return WORK_OF_ONE_NODE + (2 * WORK_OF_A_CHANGE * (1 + len(plan.victims)) if plan else 0)


def _scores_follow_members(pod: Pod) -> bool:
    """Whether the pod states a preference that each member placed can change."""
    affinity = pod.shape.affinity
    return depends_on_other_pods(pod.shape) or bool(
        affinity.pod_affinity.preferred or affinity.pod_anti_affinity.preferred
    )


def _request_of(members: Iterable[Member], count: int) -> dict[str, int]:
    return request_of_classes(Counter(member_class for _, member_class in islice(members, count)).items())
