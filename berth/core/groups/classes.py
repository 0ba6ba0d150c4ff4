"""Sorts a group's members into classes that no plugin tells apart, and counts the room for each class."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from berth.core.profile import Profile
from berth.core.queue.group import QueuedGroup
from common.accounting.columns import Mask
from common.accounting.nodes import NodeTable
from common.framework.groups import Counts
from common.framework.plugin import Plugin
from common.framework.preemption import equivalence_key, metadata_read
from common.framework.status import CycleState, Refusal, UnfinishedRefusal
from common.objects.pod import Pod
from common.objects.resources import Resources, add, in_node_units
from common.objects.shape import Request, Shape

_UNCOUNTED = 2**20  # the room on a node that no plugin counts


@dataclass(eq=False, slots=True)
class MemberClass:
    """Members that fit wherever any of them does, such as a job's workers."""

    key: Hashable
    example: Pod
    uids: list[str]  # in order of arrival


def classify(group: QueuedGroup) -> list[MemberClass]:
    """The largest class first, and among equals the one that arrived first."""
    classes: dict[Hashable, MemberClass] = {}
    keys_read: dict[Hashable, Collection[str] | None] = {}  # to ask every plugin costs more than the rest
    for pod in group.candidates:
        if (alike := (pod.shape, *pod.labels, *pod.annotations)) not in keys_read:
            keys_read[alike] = metadata_read(pod, group.profile.plugins)
        key = equivalence_key(pod, keys_read[alike])
        if (found := classes.get(key)) is None:
            found = classes[key] = MemberClass(key, pod, [])
        found.uids.append(pod.uid)
    return sorted(classes.values(), key=lambda one: -len(one.uids))


class ClassRoom:
    """An upper bound on the members of one class that each node could take, from one run of the filters."""

    def __init__(self, profile: Profile, pod: Pod, nodes: NodeTable) -> None:
        self.pod, self._profile = pod, profile
        self.refusals = profile.refusals(pod, CycleState(), nodes.rows)
        self._exists: Mask = nodes.exists.values[nodes.rows]
        # A node that is refused now may be feasible once other members are placed.
        examined = [
            (plugin, refusal)
            for plugin, refusal in self.refusals
            if not isinstance(refusal, UnfinishedRefusal)
        ]
        self._lasting = [] if depends_on_other_pods(pod.shape) else examined
        self.now = count_room(profile, pod, self._passing(refusal for _, refusal in self._lasting))

    def emptied(self) -> Counts:
        """The same on nodes without any pods."""
        resolvable = self._passing(refusal for _, refusal in self._lasting if refusal.unresolvable)
        return count_room(self._profile, self.pod, resolvable, emptied=True)

    def refusals_when_full(self) -> list[tuple[Plugin, Refusal]]:
        """Why no node would take another, once each had taken all that it has room for."""
        full = ((p, refusal) for p in self._profile.counting for refusal in p.refusals_when_full(self.pod))
        has_room = self.now > 0
        filled = [(plugin, _narrowed(refusal, has_room)) for plugin, refusal in full]
        return [*self.refusals, *filled]

    def _passing(self, refusals: Iterable[Refusal]) -> Mask:
        passing = self._exists
        for refusal in refusals:
            passing = passing & ~refusal.mask
        return passing


def _narrowed(refusal: Refusal, among: Mask) -> Refusal:
    return Refusal(refusal.mask & among, refusal.reason, False, refusal.resources, refusal.need)


def count_room(profile: Profile, pod: Pod, among: Mask, *, emptied: bool = False) -> Counts:
    room: Counts = among * np.int64(_UNCOUNTED)
    for plugin in profile.counting:
        np.minimum(room, plugin.room_for(pod, emptied=emptied), out=room)
    return room


def depends_on_other_pods(shape: Shape) -> bool:
    """Whether placing one pod can make a node feasible for a pod of this shape."""
    return bool(shape.topology_spread_constraints or shape.affinity.pod_affinity.required)


def stand_in(member: Pod, request: Resources) -> Pod:
    """The member with a request that stands for several pods, so that a quota judges them together."""
    return replace(member, request=Request(request, in_node_units(request), member.request.scored))


def request_of_classes(counts: Iterable[tuple[MemberClass, int]]) -> dict[str, int]:
    total: dict[str, int] = {}
    for member_class, count in counts:
        add(total, member_class.example.request.exact, count)
    return total
