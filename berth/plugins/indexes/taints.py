"""Tainted nodes, grouped by their taints: a cluster has few such groups, however many nodes it has."""

from collections.abc import Iterable

from berth.plugins.indexes.arrays import NodeCache, mask_of
from common.accounting.columns import Mask
from common.framework.handle import Handle
from common.objects.node import NODE, Node
from common.objects.selectors import Taint, Toleration

Tolerations = tuple[Toleration, ...]


def untolerated(taints: Iterable[Taint], tolerations: Tolerations) -> list[Taint]:
    return [taint for taint in taints if not any(one.tolerates(taint) for one in tolerations)]


def barring_taint(taints: Iterable[Taint], tolerations: Tolerations) -> Taint | None:
    """The first taint that keeps the pod off the node."""
    hard = (taint for taint in taints if taint.effect in ("NoSchedule", "NoExecute"))
    return next(iter(untolerated(hard, tolerations)), None)


class TaintIndex:
    def __init__(self, handle: Handle) -> None:
        self._nodes = handle.ledger.nodes
        self.groups: dict[tuple[Taint, ...], dict[str, int]] = {}  # rows, by node name
        self.tolerated = NodeCache(self._nodes, self._tolerated)
        handle.subscribe(NODE, self._on_node)

    def barred(self, tolerations: Tolerations) -> dict[Taint, list[int]]:
        """The rows that the pod may not use, by the taint that bars it."""
        rows: dict[Taint, list[int]] = {}
        for taints, group in self.groups.items():
            if taint := barring_taint(taints, tolerations):
                rows.setdefault(taint, []).extend(group.values())
        return rows

    def _tolerated(self, tolerations: Tolerations) -> Mask:
        return ~mask_of(self._nodes, (row for rows in self.barred(tolerations).values() for row in rows))

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if old and old.taints:
            group = self.groups[old.taints]
            del group[old.name]
            if not group:
                del self.groups[old.taints]
        if new and new.taints:
            self.groups.setdefault(new.taints, {})[new.name] = self._nodes.by_name[new.name].row
