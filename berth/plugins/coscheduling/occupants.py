"""What runs on each node, in brief, to guess which domains are the cheapest to clear."""

import numpy as np

from common.accounting.holding import Holding, NodeInfo
from common.framework.groups import Counts
from common.framework.handle import Handle
from common.objects.resources import is_extended

EMPTY = -(2**32)  # below any priority


class Occupants:
    """For each node, the highest priority and the number of the pods that a gang is likely to evict."""

    def __init__(self, handle: Handle) -> None:
        self._ledger = handle.ledger
        self._priorities = self._ledger.nodes.column(np.int64, EMPTY)
        self._counts = self._ledger.nodes.column(np.int64)
        self._stale: set[int] | None = None  # rows. None until the first use, so that others pay nothing.

    def by_row(self) -> tuple[Counts, Counts]:
        nodes = self._ledger.nodes
        if self._stale is None:
            self._stale = set(range(len(nodes.by_row)))
            self._ledger.listen(self._holding_changed)
        for row in self._stale:
            priorities = _priorities_on(info) if (info := nodes.by_row[row]) else []
            self._priorities.values[row] = max(priorities, default=EMPTY)
            self._counts.values[row] = len(priorities)
        self._stale.clear()
        return self._priorities.values[nodes.rows], self._counts.values[nodes.rows]

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        for holding in (old, new):
            if holding and self._stale is not None:
                self._stale.add(holding.node.row)


def _priorities_on(info: NodeInfo) -> list[int]:
    """Of the pods that hold devices, or if none does, of all but the system's."""
    pods = [one.pod for one in info.holdings.values() if not (one.terminating or one.nominated)]
    with_devices = [pod.priority for pod in pods if any(is_extended(name) for name in pod.request.on_node)]
    return with_devices or [pod.priority for pod in pods if not pod.system_critical]
