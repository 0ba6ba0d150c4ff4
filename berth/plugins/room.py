"""When a pod that NodeResourcesFit refused is worth another attempt.

Room counts only on a node that the pod may use, or churn in one node pool would keep waking the
pods that wait for another. A node whose labels or taints change to admit the pod is then news too.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from berth.plugins.indexes.node_matching import Placement, suits
from berth.plugins.indexes.taints import Tolerations, bars
from common.accounting.holding import NodeInfo
from common.framework.events import Action, ClusterEvent, Need
from common.framework.handle import Handle
from common.objects.node import NODE, Node
from common.objects.pod import Pod


def _node_of(handle: Handle, event: ClusterEvent[Any]) -> NodeInfo | None:
    return handle.ledger.nodes.by_name.get(
        event.object.name if event.kind is NODE else event.object.node_name
    )


@dataclass(frozen=True)
class Room(Need):
    handle: Handle
    request: tuple[tuple[str, int], ...]
    # The size class of one scarce amount, so that a small gap is not offered to large pods.
    topic: tuple[str, int]
    # These two keep pods that may use different nodes in different lines.
    placement: Placement | None
    tolerations: Tolerations

    @property
    def topics(self) -> Iterable[Hashable]:
        return (self.topic,)

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        info = _node_of(self.handle, event)
        if info is None or info.node is None:
            return False
        if any(amount > info.free(name) for name, amount in self.request):
            return False
        same_room = event.kind is NODE and Action.UPDATE_NODE_ALLOCATABLE not in event.action
        return self._admits(pod, info.node) and not (same_room and event.old and self._admits(pod, event.old))

    def _admits(self, pod: Pod, node: Node) -> bool:
        filters = {plugin.name for plugin in self.handle.plugins(pod, "filter")}
        if "NodeAffinity" in filters and not suits(pod.shape, node):
            return False
        return not ("TaintToleration" in filters and bars(node.taints, self.tolerations))


def size_classes(handle: Handle, event: ClusterEvent[Any]) -> list[Hashable]:
    """The topics of the needs that the event's node might meet."""
    info = _node_of(handle, event)
    if info is None:
        return []
    # A nominated pod is charged for the very room that it waits for.
    nominees = any(holding.nominated for holding in info.holdings.values())
    room = info.allocatable if nominees else {name: max(info.free(name), 0) for name in info.allocatable}
    return [(name, bits + 1) for name, amount in room.items() for bits in range(amount.bit_length())]
