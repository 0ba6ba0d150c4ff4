"""The contract between the core, which places a group of pods as one, and the plugin that forms groups.

This is internal, and no part of `berth.sdk`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from common.accounting.columns import Mask
from common.accounting.holding import Holding
from common.framework.events import Need
from common.framework.plugin import Plugin
from common.framework.status import Refusal, Unschedulable
from common.objects.pod import Pod
from common.objects.resources import Resources

Counts = NDArray[np.int64]  # of pods, for each row of the node table


class NodeSet(NamedTuple):
    """Nodes on which to try a group."""

    name: str  # no two of a group's sets have the same
    mask: Mask | None = None  # None is every node
    overflow: Mask | None = None  # for a member unlike most others, such as a launcher, if `mask` has no room


class GroupRoom(NamedTuple):
    """At most how many of a group's commonest members each node could take."""

    now: Counts
    needed: int  # nodes with less room than this cannot take the group
    wanted: int  # what the group is likely to take, with its other members of that size


class GroupDemand:
    """What a group needs in one attempt. This base class asks for `count` members on any nodes."""

    started = 0  # the members that count toward its minimum already
    need: Need | None = None  # met when the demand itself changes
    need_of_nodes: Need | None = None  # met when a node changes that could take a member if it were empty
    equivalence_key: Hashable = None  # equal for demands that the same nodes would meet

    def __init__(self, name: str, count: int) -> None:
        self.name = name  # as messages call the group
        self.count = count  # how many of the pending members must be placed together
        # What must be free for it in all, if that is more than its members request.
        self.min_resources: Resources = {}

    def node_sets(self, room: GroupRoom) -> Iterable[NodeSet]:
        """Where to try the group without evictions, the best first."""
        return [NodeSet("")] if room.now.sum() >= room.needed else []

    def node_sets_to_clear(self, room: GroupRoom, emptied: Counts) -> Iterable[NodeSet]:
        """Where to look for victims, the likeliest first. `emptied` is the room on nodes without any pods."""
        return [NodeSet("")] if emptied.sum() >= room.needed else []

    def nearest(self, room: GroupRoom) -> NodeSet:
        """The nodes that the group may use together and that have the most room."""
        return NodeSet("")

    def where(self, nodes: NodeSet) -> str:
        """Completes "2 of 3 members fit", with a leading space, for a set that `nearest` gave."""
        return ""

    def check_free(self, resources: Resources) -> Unschedulable | None:
        """With the members placed: whether the cluster still has this remainder of `min_resources`."""
        return None


class PodGroupPlugin(Plugin, ABC):
    """Not an extension point: wherever such a plugin is enabled, it says which pods go together."""

    @abstractmethod
    def group_of(self, pod: Pod) -> Hashable | None:
        """A namespace's pending pods with equal keys form a group. None is a lone pod.

        It is asked again when the pod changes, before each attempt, and after `Handle.regroup`.
        """

    def demand(self, members: Mapping[str, Pod]) -> GroupDemand | Unschedulable:
        """What these pending members need now, or why it is no use to try them. They are given by UID."""
        return GroupDemand("its group", len(members))

    def together(self, pod: Pod, other: Pod) -> bool:
        """Whether the other pod is part of the same whole as this pending one, and so is never its victim."""
        return other.namespace == pod.namespace and self.group_of(other) == self.group_of(pod)

    def has_begun(self, pod: Pod) -> bool:
        """Whether other members hold room that is of no use without this one, so that it should go first."""
        return False

    def evicted_with(self, victim: Holding) -> Collection[Holding]:
        """The group's running members, if they cannot go on without it and those that trials removed."""
        return ()

    def running_members(self, member: Holding) -> Collection[Holding]:
        """Those of this one's group, even if it has a surplus. Trials may have removed some of them."""
        return ()


class RoomPlugin(Plugin, ABC):
    """A filter that can count: it lets the core refuse a group, or choose its domain, without placing it."""

    @abstractmethod
    def room_for(self, pod: Pod, *, emptied: bool = False) -> Counts:
        """At most how many pods like this one each node could take, now or without any other pods."""

    @abstractmethod
    def refusals_when_full(self, pod: Pod) -> Sequence[Refusal]:
        """What `filter` would say of all nodes, once each had taken that many."""
