"""The Coscheduling plugin. The core places a group as one, so no member waits in Permit."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from pydantic import Field, field_validator

from berth.plugins.coscheduling.demand import GangChanged, GangDemand, MoreNodes, free_topic, label_topic
from berth.plugins.coscheduling.describe import GangDescriber
from berth.plugins.coscheduling.gangs import Gangs, GangSpec, Progress, membership_of
from berth.plugins.coscheduling.partial import PartialGangs, members_annotation
from berth.plugins.coscheduling.status import PodGroupStatus
from berth.plugins.priority_sort import PrioritySort
from common.accounting.holding import Holding
from common.framework.args import Args
from common.framework.decisions import RecordEvent
from common.framework.describe import DescribedPlugin
from common.framework.events import Action, ClusterEvent, Need, Registration
from common.framework.groups import GroupDemand, PodGroupPlugin
from common.framework.handle import Handle
from common.framework.plugin import BindingAnnotationsPlugin, PreFilterPlugin, ReservePlugin
from common.framework.status import CycleState, Unschedulable
from common.objects.node import NODE, Node
from common.objects.pod import POD, Pod
from crds.podgroup import (
    GANG_MEMBERS,
    MIN_MEMBER,
    POD_GROUP,
    POD_GROUP_LABEL,
    VOLCANO_GROUP,
    GangId,
    PodGroup,
    label_key,
    read_membership,
)

_DEFAULT_TIMEOUT = 60
_MORE_ROOM = Action.UPDATE_NODE_ALLOCATABLE | Action.UPDATE_NODE_TAINT  # the latter includes an uncordon
_VOLCANO_WARNING = (
    f"Berth does not read {VOLCANO_GROUP}, so this pod is scheduled alone; "
    f"for a gang, use the label {POD_GROUP_LABEL} or the annotation {MIN_MEMBER}"
)


class CoschedulingArgs(Args):
    ignored = ("pod_group_backoff_seconds", "pod_group_reject_percentage")

    permit_waiting_time_seconds: int = Field(_DEFAULT_TIMEOUT, ge=0, lt=2**31)
    pod_group_backoff_seconds: int = Field(0, ge=0)
    pod_group_reject_percentage: int = Field(10, ge=0, le=100)
    topology_levels: tuple[str, ...] = Field((), max_length=8)

    @field_validator("topology_levels")
    @classmethod
    def _are_label_keys(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(keys)) < len(keys):
            raise ValueError("each level must have a key of its own")
        return tuple(label_key(key, f"level {index + 1}") for index, key in enumerate(keys))


class _PodEdited(Need):
    """No event meets it. The queue retries a pod whose own labels or annotations change."""

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        return False


class Coscheduling(
    PrioritySort, PodGroupPlugin, PreFilterPlugin, ReservePlugin, BindingAnnotationsPlugin, DescribedPlugin
):
    """Forms the groups that the core places as one. It sorts the queue too, as its namesake does."""

    name = "Coscheduling"
    args_type = CoschedulingArgs
    idle_at = ("preEnqueue", "filter", "postFilter", "permit", "postBind")

    def __init__(self, args: CoschedulingArgs, handle: Handle) -> None:
        super().__init__(args, handle)
        self._args, self._gangs, self._ledger = args, handle.shared(Gangs), handle.ledger
        handle.shared(PartialGangs).default_timeouts.append(self._timeout_for)
        handle.shared(PodGroupStatus)

    def events_to_register(self) -> Sequence[Registration[Any]]:
        """A pending member's arrival, change or deletion retries its gang without an event."""
        node_changes = Action.ADD | Action.DELETE | Action.UPDATE_NODE_LABEL | _MORE_ROOM
        pod_changes = (
            Action.ADD | Action.DELETE | Action.UPDATE_POD_SCALE_DOWN | Action.UPDATE_POD_TERMINATING
        )
        return (
            Registration(POD_GROUP, Action.ALL, when=_spec_changed, topics=_pod_group_topics),
            Registration(POD, pod_changes | Action.UPDATE_POD_LABEL, topics=_pod_topics),
            Registration(NODE, node_changes, topics=_node_topics),
        )

    def metadata_read(self, pod: Pod) -> Collection[str]:
        """No label or annotation, since the core already tells gangs apart by their group."""
        return ()

    def group_of(self, pod: Pod) -> Hashable | None:
        if (gang := self._gangs.by_member.get(pod.uid)) is None or pod.scheduling_gates:
            return None
        # Past the minimum, each member is a group of its own, which still keeps to the gang's domain.
        return (gang.id, pod.uid) if gang.progress is Progress.WHOLE else gang.id

    def demand(self, members: Mapping[str, Pod]) -> GroupDemand | Unschedulable:
        gang = self._gangs.by_member[next(iter(members))]
        if not isinstance(spec := self._gangs.spec_of(gang), GangSpec):
            return Unschedulable(f"gang {gang.id}: {spec}", GangChanged(gang.id))
        if (missing := spec.min_member - gang.started - len(members)) > 0:
            message = f"{missing} of its {spec.min_member} members do not exist yet, or have scheduling gates"
            if len(gang.pending) > len(members):
                message += " or another schedulerName"
            return Unschedulable(f"gang {gang.id}: {message}", GangChanged(gang.id))
        if not spec.topology.preferred and (key := _kept_together_by(next(iter(members.values())))):
            spec = spec._replace(topology=spec.topology._replace(preferred=key))
        return GangDemand(gang, spec, self._args.topology_levels, self.handle)

    def together(self, pod: Pod, other: Pod) -> bool:
        return self._gangs.by_member.get(other.uid, False) is self._gangs.by_member.get(pod.uid)

    def has_begun(self, pod: Pod) -> bool:
        return self._gangs.by_member[pod.uid].progress is Progress.PARTIAL

    def evicted_with(self, victim: Holding) -> Collection[Holding]:
        gang = self._gangs.by_holder.get(victim.pod.uid)
        if (
            gang is None
            or len(gang.holdings) == 1
            or not isinstance(spec := self._gangs.spec_of(gang), GangSpec)
        ):
            return ()
        if gang.started > spec.min_member:
            staying = (uid for uid in gang.holdings if uid != victim.pod.uid and uid in self._ledger.holdings)
            needed = max(spec.min_member - len(gang.succeeded), 0)
            if len(list(islice(staying, needed))) == needed:
                return ()
        return gang.holdings.values()

    def running_members(self, member: Holding) -> Collection[Holding]:
        gang = self._gangs.by_holder.get(member.pod.uid)
        return gang.holdings.values() if gang else ()

    def pre_filter(self, pod: Pod, state: CycleState) -> Unschedulable | None:
        try:
            if pod.uid not in self._gangs.by_member:
                read_membership(pod)
        except ValueError as error:
            return Unschedulable(f"its gang cannot be formed: {error}", _POD_EDITED)
        return None

    def reserve(self, pod: Pod, state: CycleState, node: str) -> Unschedulable | None:
        if VOLCANO_GROUP in pod.annotations and pod.uid not in self._gangs.by_member:
            self.handle.emit(RecordEvent(POD, pod, "Warning", "GangIgnored", _VOLCANO_WARNING))
        return None

    def unreserve(self, pod: Pod, state: CycleState, node: str) -> None:
        """The ledger holds all that a member takes."""

    def binding_annotations(self, pod: Pod, node: str) -> Mapping[str, str]:
        """Lets the next leader tell a gang that never started whole from one that has lost members since."""
        gang = self._gangs.by_member.get(pod.uid)
        if gang is None or not isinstance(spec := self._gangs.spec_of(gang), GangSpec):
            return {}
        return {GANG_MEMBERS: "whole" if gang.was_whole else members_annotation(gang.digest, spec.min_member)}

    def describer(self) -> GangDescriber:
        return GangDescriber(self._gangs)

    def _timeout_for(self, pod: Pod) -> int | None:
        if self in self.handle.plugins(pod):
            return self._args.permit_waiting_time_seconds or _DEFAULT_TIMEOUT
        return None


_POD_EDITED = _PodEdited()


def _kept_together_by(pod: Pod) -> str | None:
    """The topologyKey of the pod's affinity for its own kind.

    The first member then decides the domain for all, so the gang must be tried in each domain in turn.
    """
    terms = pod.shape.affinity.pod_affinity.required
    own = (term for term in terms if term.label_selector and term.label_selector.matches(pod.labels))
    return next((term.topology_key for term in own), None)


def _spec_changed(event: ClusterEvent[PodGroup]) -> bool:
    old, new = event.old, event.new
    return old is None or new is None or (old.spec, old.fault) != (new.spec, new.fault)


def _pod_group_topics(event: ClusterEvent[PodGroup]) -> tuple[GangId]:
    return (GangId(event.object.namespace, POD_GROUP.name, event.object.name),)


def _pod_topics(event: ClusterEvent[Pod]) -> Iterator[Hashable]:
    for pod in filter(None, (event.old, event.new)):
        if membership := membership_of(pod):
            yield membership.gang
    if event.old and event.action & (Action.DELETE | Action.UPDATE_POD_SCALE_DOWN):
        yield from map(free_topic, event.old.request.exact)


def _node_topics(event: ClusterEvent[Node]) -> Iterator[Hashable]:
    old, new = (node.labels if node else {} for node in (event.old, event.new))
    yield from (label_topic(key) for key, _ in sorted(old.items() ^ new.items()))
    if event.new and event.new is not event.old:
        yield MoreNodes.TOPIC
    if event.new and event.action & (Action.ADD | _MORE_ROOM):
        yield from map(free_topic, event.new.allocatable)
