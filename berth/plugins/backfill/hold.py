"""A hold: the room that is kept for one waiting pod or gang, on nodes and under its quota's limits.

It is not on the ledger. A holding there would count as usage, would make preemptors evict on its behalf, and
could not be open to some pods and closed to others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

import numpy as np
from numpy.typing import NDArray

from common.accounting.columns import Mask
from common.accounting.holding import Holding, NodeInfo
from common.accounting.nodes import CEILING, NodeTable
from common.framework.handle import Timer, WaitingGroup
from common.framework.holds import LimitKey
from common.objects.pod import Pod
from common.objects.resources import Resources, add

_FEW_NODES = 8  # up to here, asking about each node costs less than the calls into NumPy


@dataclass(frozen=True, slots=True)
class HeldNode:
    """One node's part of a hold."""

    info: NodeInfo
    members: tuple[Pod, ...]  # that would run there
    awaited: tuple[Holding, ...]  # the pods that must end first
    wait: float  # an estimate, in seconds
    # The resources of which no other pod may take any, since more than an amount stands in the way. Every pod
    # requests `pods`, so that one closes the node.
    closed: frozenset[str]

    @property
    def amounts(self) -> Resources:
        """In the kubelet's units."""
        total: dict[str, int] = {}
        for member in self.members:
            add(total, member.request.on_node)
        return total


def deadline_of(holding: Holding, now: float) -> float:
    """When the pod will have ended at the latest. Infinite if it does not say."""
    pod = holding.pod
    if holding.departing:
        return now + pod.grace_period
    if (seconds := pod.shape.active_deadline_seconds) is None or holding.overdue:
        return inf
    return (now if pod.start_time is None else pod.start_time) + seconds


class HeldRoom:
    """The held nodes, as arrays from which the filter answers for all of them at once."""

    def __init__(self, nodes: Mapping[str, HeldNode], now: float) -> None:
        self.nodes = nodes  # by name
        self.rows: NDArray[np.intp] = np.array([node.info.row for node in nodes.values()], np.intp)
        self._amounts = {name: node.amounts for name, node in nodes.items()}
        self._by_resource: dict[str, NDArray[np.int64]] = {}
        for index, (name, node) in enumerate(nodes.items()):
            for resource, amount in {**self._amounts[name], **dict.fromkeys(node.closed, CEILING)}.items():
                if resource not in self._by_resource:
                    self._by_resource[resource] = np.zeros(len(nodes), np.int64)
                self._by_resource[resource][index] = min(amount, CEILING)
        self.awaited = {holding.pod.uid: holding for node in nodes.values() for holding in node.awaited}
        # When the holder can start at the latest.
        self.horizon = max((deadline_of(holding, now) for holding in self.awaited.values()), default=-inf)

    def refused_rows(self, request: Resources, table: NodeTable) -> NDArray[np.intp]:
        """The rows where a pod with this request would take some of what is held."""
        if len(self.nodes) <= _FEW_NODES:
            return self.rows[[self.refuses(request, node.info) for node in self.nodes.values()]]
        refused: Mask = np.zeros(len(self.rows), np.bool_)
        for resource in request.keys() & self._by_resource.keys():
            held, free = self._by_resource[resource], table.free(resource, table.rows)[self.rows]
            refused |= (held > 0) & (free - held < min(request[resource], CEILING))
        return self.rows[refused]

    def refuses(self, request: Resources, info: NodeInfo) -> bool:
        if (held := self._amounts.get(info.name)) is None:
            return False
        if not self.nodes[info.name].closed.isdisjoint(request):
            return True
        return any(info.free(name) - held[name] < request[name] for name in request.keys() & held.keys())


@dataclass(eq=False)
class Hold:
    """What is held for one group."""

    group: WaitingGroup
    members: Sequence[Pod]  # those that must start together
    request: Resources  # their sum
    rank: tuple[float, ...]  # a hold is open to the holders of those with a smaller rank
    room: HeldRoom  # without nodes while its quota would not admit it even if the awaited pods had ended
    limits: dict[LimitKey, int] = field(default_factory=dict)  # the amounts that are held under them
    lacks_quota: bool = False  # its quota or the pool is short, so a pod that ends on any node can help
    domain: Mask | None = None  # the nodes that it may exchange for its own
    least_missing: float = inf  # the nearest that it has come to starting: pods to end, and shares of limits
    progressed: float = 0  # when it came that near
    ready_since: float | None = None  # since when it has had nothing to wait for
    timer: Timer | None = None

    @property
    def holder(self) -> Pod:
        """The member that stands for the group."""
        return self.members[0]

    @cached_property
    def uids(self) -> frozenset[str]:
        return frozenset(member.uid for member in self.members)
