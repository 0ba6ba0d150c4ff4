"""Which pods are in which gang, and how far each gang has come. All profiles share this."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import islice
from typing import Any, NamedTuple

from xxhash import xxh64_intdigest

from common.accounting.holding import Holding, State
from common.framework.handle import Handle
from common.objects.pod import GOES_ALONE, POD, Pod
from common.objects.resources import Resources
from crds.podgroup import POD_GROUP, GangId, Membership, PodGroup, TopologyKeys, read_membership


class Progress(StrEnum):
    """How many of a gang's members have been bound, or have succeeded."""

    WAITING = "waiting"  # too few, and none is running
    PARTIAL = "partial"  # too few, and some are running
    WHOLE = "whole"


class GangSpec(NamedTuple):
    """What a gang asks for, from its PodGroup and its members' annotations."""

    min_member: int
    topology: TopologyKeys
    min_resources: Resources
    timeout: int  # seconds; 0 for the profile's default


@dataclass(eq=False, slots=True)
class Gang:
    """One gang's pods, by UID. Those that are terminating are left out."""

    id: GangId
    members: dict[str, tuple[Pod, Membership]] = field(default_factory=dict)
    pending: dict[str, Pod] = field(default_factory=dict)  # not bound, and without scheduling gates
    succeeded: set[str] = field(default_factory=set)
    holdings: dict[str, Holding] = field(default_factory=dict)  # bound or assumed, and not being evicted
    bound: int = 0  # of those
    # Of the members that have not finished: how many give each value.
    min_members: Counter[int | None] = field(default_factory=Counter)
    topologies: Counter[TopologyKeys] = field(default_factory=Counter)
    digest: int = 0  # of the members' UIDs
    progress: Progress = Progress.WAITING
    was_whole: bool = False  # it has reached its minimum since this scheduler last began to start it
    preempted: set[str] = field(default_factory=set)  # victims that it could not spare, until they have gone
    preempted_at: float = 0  # when the last of those was evicted
    broken: bool = False  # it is short since a scheduler evicted a member, so the others were meant to go too
    seen_starting: bool = False  # this scheduler assumed its first running member, and it is not whole yet

    @property
    def started(self) -> int:
        """The members that count toward its minimum, with those whose Binding is on its way."""
        return len(self.holdings) + len(self.succeeded)


def digest_of(pod: Pod) -> int:
    """A gang's digest is the exclusive or of its members', so it follows each change at once."""
    return xxh64_intdigest(pod.uid.encode())


def membership_of(pod: Pod) -> Membership | None:
    """None for a pod in no gang, and for one whose annotations are malformed, which PreFilter refuses."""
    try:
        return read_membership(pod)
    except ValueError:
        return None


class Gangs:
    """Follows pods, PodGroups and the ledger. Each event costs the same whatever the size of its gang."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.by_id: dict[GangId, Gang] = {}
        self.by_member: dict[str, Gang] = {}  # by UID
        self.by_holder: dict[str, Gang] = {}  # by UID. The ledger hears of a pod before its subscribers do.
        # Called with a gang and its earlier progress, whenever its members or its spec have changed.
        self.listeners: list[Callable[[Gang, Progress], None]] = []
        self._pod_groups = handle.optional_lister(POD_GROUP)
        handle.subscribe(POD_GROUP, self._pod_group_changed)
        handle.subscribe(POD, self._pod_changed)
        handle.ledger.listen(self._holding_changed)

    def spec_of(self, gang: Gang) -> GangSpec | str:
        """The gang's spec, or why it has none."""
        topologies, timeout = list(islice(gang.topologies, 5)), 0  # five different pairs always conflict
        min_resources: Resources = {}
        if not gang.id.has_pod_group:
            min_member = max(filter(None, gang.min_members), default=1)  # they differ while it is edited
        elif problem := self._handle.unavailable(POD_GROUP):
            return f"its PodGroup cannot be read: {problem}"
        elif (pod_group := self._pod_groups.get(str(gang.id))) is None:
            return f"there is no PodGroup {gang.id}"
        elif (spec := pod_group.spec) is None:
            return f"its PodGroup is malformed: {pod_group.fault}"
        else:
            min_member, min_resources = spec.min_member, spec.min_resources
            timeout = spec.schedule_timeout_seconds
            topologies.append(spec.topology)
        required, preferred = ({keys[index] for keys in topologies if keys[index]} for index in (0, 1))
        for how, keys in (("required", required), ("preferred", preferred)):
            if len(keys) > 1:
                some = ", ".join(sorted(map(str, keys))[:3])
                return f"its annotations name several {how} topologies, and it can have one: {some}"
        topology = TopologyKeys(next(iter(required), None), next(iter(preferred), None))
        return GangSpec(max(min_member, 1), topology, min_resources, timeout)

    def _pod_group_changed(self, old: PodGroup | None, new: PodGroup | None) -> None:
        record = old if new is None else new
        if record and (gang := self.by_id.get(GangId(record.namespace, POD_GROUP.name, record.name))):
            self._changed(gang)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (old and old.disruption) or (new and new.disruption):
            self._note_preemption(old, new)
        left = self.by_member.pop(old.uid, None) if old else None
        if old and left:
            _count(left, *left.members[old.uid], -1)
        if new and not new.terminating and (membership := membership_of(new)):
            gang = self.by_member[new.uid] = self._gang(membership.gang)
            _count(gang, new, membership, 1)
            self._changed(gang)
            if gang is left:
                return
        if left:
            self._changed(left)

    def _note_preemption(self, old: Pod | None, new: Pod | None) -> None:
        before, after = _preempted_from(old), _preempted_from(new)
        if new and after and after != before:
            gang, grace_ends = self._gang(after), new.metadata.deletion_timestamp
            evicted = grace_ends.timestamp() - new.grace_period if grace_ends else self._handle.now()
            gang.preempted_at = max(gang.preempted_at, evicted)
            gang.preempted.add(new.uid)
            self._changed(gang)
        if old and before and after != before and (left := self.by_id.get(before)):
            left.preempted.discard(old.uid)
            self._changed(left)

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        left = self.by_holder.pop(old.pod.uid, None) if old else None
        if old and left:
            del left.holdings[old.pod.uid]
            left.bound -= old.state is State.BOUND
        if new and not (new.nominated or new.terminating) and (membership := membership_of(new.pod)):
            gang = self.by_holder[new.pod.uid] = self._gang(membership.gang)
            if new.state is State.ASSUMED and gang is not left and not gang.holdings and not gang.succeeded:
                gang.seen_starting, gang.was_whole = True, False
            gang.holdings[new.pod.uid] = new
            gang.bound += new.state is State.BOUND
            if new.pod.uid in gang.members:  # or `_pod_changed` is about to be called
                self._changed(gang)
            if gang is left:
                return
        if left:
            self._changed(left)

    def _gang(self, gang_id: GangId) -> Gang:
        if (gang := self.by_id.get(gang_id)) is None:
            gang = self.by_id[gang_id] = Gang(gang_id)
        return gang

    def _changed(self, gang: Gang) -> None:
        spec, before = self.spec_of(gang), gang.progress
        enough = isinstance(spec, GangSpec) and gang.bound + len(gang.succeeded) >= spec.min_member
        if enough and gang.seen_starting and not gang.was_whole:
            # The API server binds a pod to a node that has gone, where it will never start.
            enough = all(holding.node.node for holding in gang.holdings.values())
        if enough:
            gang.progress, gang.was_whole = Progress.WHOLE, True
            gang.preempted = {uid for uid in gang.preempted if uid in gang.holdings}
        else:
            gang.progress = Progress.PARTIAL if gang.bound else Progress.WAITING
        still_broken = gang.broken and gang.progress is Progress.PARTIAL
        gang.broken = still_broken or (bool(gang.preempted) and gang.progress is not Progress.WHOLE)
        if not (gang.members or gang.holdings or gang.preempted):
            del self.by_id[gang.id]
        for listener in self.listeners:
            listener(gang, before)
        gang.seen_starting &= gang.progress is not Progress.WHOLE


def _preempted_from(pod: Pod | None) -> GangId | None:
    if pod and pod.disruption and pod.preempted and not pod.disruption.message.endswith(GOES_ALONE):
        return membership.gang if (membership := membership_of(pod)) else None
    return None


def _count(gang: Gang, pod: Pod, membership: Membership, sign: int) -> None:
    """Adds the pod to the gang, or with -1 removes it."""
    gang.digest ^= digest_of(pod)
    if not pod.finished:
        _tally(gang.min_members, membership.min_member, sign)
        _tally(gang.topologies, membership.topology, sign)
    if sign < 0:
        del gang.members[pod.uid]
        gang.pending.pop(pod.uid, None)
        gang.succeeded.discard(pod.uid)
        return
    gang.members[pod.uid] = pod, membership
    if pod.phase == "Succeeded":
        gang.succeeded.add(pod.uid)
    elif not (pod.finished or pod.node_name or pod.scheduling_gates):
        gang.pending[pod.uid] = pod


def _tally(counts: Counter[Any], value: Hashable, sign: int) -> None:
    counts[value] += sign
    if not counts[value]:
        del counts[value]
