"""Says why a group does not fit: how many of how many do, what stops the next, and what could wake it."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace

from berth.core.groups.classes import ClassRoom, MemberClass
from berth.core.groups.needs import MemberNeed, TooLittleRoom
from berth.core.groups.placement import GroupPlacement, outside
from berth.core.placement import diagnose
from berth.core.result import MemberResult, RejectingPlugin, ScheduleResult, earliest, making_room_on
from common.accounting.nodes import NodeTable
from common.framework.events import Need
from common.framework.groups import Counts, GroupDemand, NodeSet, RoomPlugin
from common.framework.plugin import FilterPlugin, Plugin
from common.framework.status import CycleState, Unschedulable
from common.objects.pod import Pod

_MOST_STAND_INS = 4  # for one rejection, so that an event costs little even if every member differs


class GroupDiagnosis:
    """Collects what a search learns of a group, over all its slices."""

    def __init__(
        self,
        plugin: Plugin,
        nodes: NodeTable,
        equivalence_key: Hashable,
        record_room: Callable[[Counts], TooLittleRoom],
    ) -> None:
        self._record_room = record_room
        self._plugin, self._nodes, self._equivalence_key = plugin, nodes, equivalence_key
        self._stand_ins: dict[RejectingPlugin, dict[str, Pod]] = {}
        self._retry_at: float | None = None
        self._preemption = ""
        self._tried = False  # to place members
        self._most_with_victims = -1
        # The possible causes. The first that is known is the one that is told.
        self._min_resources: ScheduleResult | None = None
        self._quota: tuple[int, ScheduleResult] | None = None  # with the number of members that it admits
        self._placement: GroupPlacement | None = None  # the one that got furthest
        self._room: tuple[Mapping[MemberClass, ClassRoom], NodeSet, int] | None = None

    def note_min_resources(self, rest: Pod, result: ScheduleResult) -> None:
        self._min_resources = result
        self._note(rest, result)

    def note_quota(self, whole: Pod, result: ScheduleResult, admitted: int) -> None:
        self._quota = admitted, result
        self._note(whole, result)

    def note_no_victims(self, whole: Pod, result: ScheduleResult) -> None:
        self._preemption = result.preemption
        self._note(whole, result)

    def note_failed_search(self, whole: Pod, result: ScheduleResult) -> None:
        """A member's hints judge it alone, and so miss what would change the victims of the others."""
        self._note(whole, result)

    def note_room(self, rooms: Mapping[MemberClass, ClassRoom], nearest: NodeSet, members: int) -> None:
        self._room = rooms, nearest, members

    def note_too_few_nodes(self, member: Pod, demand: GroupDemand) -> None:
        """Not even empty nodes would do. A node that is new or larger may be one to clear, however full."""
        if member.may_preempt and (need := demand.need_of_nodes):
            self._note(member, ScheduleResult(rejections=[RejectingPlugin(self._plugin, need)]))

    def note_placement(self, placement: GroupPlacement, *, with_victims: bool) -> None:
        self._tried = True
        for member in placement.refused:
            self._note_member(member.pod, member.result)
        placed = len(placement.placed)
        if with_victims:
            if placed > self._most_with_victims:
                self._most_with_victims, self._preemption = placed, placement.refused[0].result.preemption
        elif self._placement is None or placed > len(self._placement.placed):
            self._placement = placement

    def result(self, pod: Pod, demand: GroupDemand) -> MemberResult:
        """The diagnosis, as this member's result."""
        by_room = self._by_room(*self._room) if self._room else None
        if cause := self._min_resources:
            summary = f"{demand.name}: its members fit, but not the rest of its minResources: {cause.summary}"
        elif self._quota:
            fit, cause = self._quota
            summary = f"{_how_many(demand, fit)} in the quota; for all together, {cause.summary}"
        else:
            if placement := self._placement:
                fit, nodes, cause = len(placement.placed), placement.nodes, placement.refused[0].result
            elif by_room:
                fit, nodes, cause = by_room
            else:
                raise RuntimeError("a group was refused without a cause")
            summary = f"{_how_many(demand, fit)}{demand.where(nodes)}; for the next, {cause.summary}"
        preemption = self._preemption
        if self._most_with_victims > 0:
            preemption = (
                f"{demand.started + self._most_with_victims} would fit, and for the next {preemption}"
            )
        if demand.need:
            self._stand_ins[RejectingPlugin(self._plugin, demand.need)] = {pod.uid: pod}
        result = ScheduleResult(
            summary=summary,
            refused=cause.refused,
            rejections=list(self._stand_ins),
            preemption=preemption,
            retry_at=self._retry_at,
            stand_ins={rejection: list(pods.values()) for rejection, pods in self._stand_ins.items()},
            equivalence_key=self._equivalence_key,
        )
        return MemberResult(pod, CycleState(), result)

    def _by_room(
        self, rooms: Mapping[MemberClass, ClassRoom], nearest: NodeSet, members: int
    ) -> tuple[int, NodeSet, ScheduleResult]:
        """At most how many members fit in the nearest set, and why no node there takes another."""
        cause, commonest = None, next(iter(rooms))
        for member_class, room in rooms.items():
            everywhere = diagnose(refusals := room.refusals_when_full(), self._nodes)
            if self._tried or self._min_resources or self._quota:
                self._note_member(room.pod, everywhere)
            elif member_class is commonest:  # nothing but more room for this class can help
                self._note_member(room.pod, everywhere, self._record_room(room.now))
            total = int((room.now if nearest.mask is None else room.now[nearest.mask]).sum())
            members -= max(len(member_class.uids) - total, 0)
            if cause is None and total < len(member_class.uids):
                in_set = [*outside(self._plugin, nearest), *refusals]
                cause = everywhere if nearest.mask is None else diagnose(in_set, self._nodes)
        return members, nearest, cause or ScheduleResult(summary="there is no such domain")

    def _note_member(self, pod: Pod, result: ScheduleResult, room: TooLittleRoom | None = None) -> None:
        def for_groups(plugin: Plugin, need: Need | None) -> RejectingPlugin:
            if need is None or need.equivalent:
                return RejectingPlugin(plugin, need)
            if room and isinstance(plugin, RoomPlugin) and isinstance(plugin, FilterPlugin):
                return RejectingPlugin(plugin, MemberNeed(need, (room, plugin)))
            return RejectingPlugin(plugin, MemberNeed(need))

        self._note(pod, replace(result, rejections=[for_groups(*one) for one in result.rejections]))

    def _note(self, pod: Pod, result: ScheduleResult) -> None:
        self._retry_at = earliest(self._retry_at, result.retry_at)
        for rejection in result.rejections:
            if rejection.need or rejection.plugin is not self._plugin:  # not for being outside a set
                pods = self._stand_ins.setdefault(rejection, {})
                if len(pods) < _MOST_STAND_INS:
                    pods[pod.uid] = pod


def _how_many(demand: GroupDemand, fit: int) -> str:
    fit = min(fit, demand.count - 1)
    return f"{demand.name}: {demand.started + fit} of {demand.started + demand.count} members fit"


def refusal_of(pod: Pod, plugin: Plugin, refusal: Unschedulable) -> MemberResult:
    """The result for a group that its own plugin has refused."""
    rejections = [RejectingPlugin(plugin, refusal.need)]
    result = ScheduleResult(summary=refusal.message, rejections=rejections, retry_at=refusal.retry_at)
    return MemberResult(pod, CycleState(), result)


def with_diagnosis(placed: list[MemberResult], diagnosis: ScheduleResult) -> list[MemberResult]:
    """The first member with a plan speaks for the group: why it does not fit now, and where it makes room."""
    planned = [member for member in placed if member.result.plan]
    first, preemption = planned[0], making_room_on(member.node for member in planned)
    result = replace(diagnosis, plan=first.result.plan, preemption=preemption, retry_at=None)
    return [member._replace(result=result) if member is first else member for member in placed]


def result_for(pod: Pod, results: Iterable[MemberResult]) -> ScheduleResult:
    """A group's results as one member's. Its plan, if any, has the victims of all members."""
    by_uid = {member.pod.uid: member for member in results}
    own, first = by_uid.get(pod.uid), next(iter(by_uid.values()))
    if not first.result.has_node_or_plan:
        return first.result
    planned = [member.result for member in by_uid.values() if member.result.plan]
    if not (plans := [result.plan for result in planned if result.plan]):
        if own:
            return own.result
        return ScheduleResult(summary="its group can start, and this pod is tried after that")
    victims = tuple(victim for plan in plans for victim in plan.victims)
    awaits = frozenset[str]().union(*(plan.awaits for plan in plans))
    return replace(
        planned[0], plan=replace(plans[0], node=(own or first).node, victims=victims, awaits=awaits)
    )
