"""Counts the pods that a selector matches, without a Python call for each pod in the cluster."""

from dataclasses import dataclass

import numpy as np

from berth.plugins.indexes.label_index import LabelIndex, Slots, with_room
from berth.plugins.indexes.pod_counts import PodCounts, same_counts
from berth.plugins.indexes.pod_selectors import PodSelector, SelectorIndex
from common.accounting.columns import Mask
from common.accounting.holding import Holding
from common.framework.handle import Handle

# The total weight of the selectors whose counts are kept. One pod within the limits needs less.
_MOST_WEIGHT = 2048
# A count that nobody reads is dropped after this many updates, which cost about as much as a new count.
_MOST_UNREAD_UPDATES = 64

_ROW = 0


@dataclass(slots=True)
class _Kept:
    """The counts for one selector, which follow the ledger."""

    counts: PodCounts
    weight: int  # grows with its memory and with the cost of an update
    unread_updates: int = 0


class _PodTable:
    """The pods in the ledger as arrays, with one slot for each."""

    def __init__(self) -> None:
        self._slots: Slots[str] = Slots()  # by UID
        self._labels = LabelIndex()
        self._namespaces: Slots[str] = Slots()
        self._pods_in: dict[str, int] = {}  # by namespace
        self._columns = [np.full(64, -1, np.intp) for _ in range(4)]  # the row is -1 in a free slot
        self._hidden: dict[str, Holding] = {}  # by UID

    def hide(self, holding: Holding) -> None:
        """For a pod that a trial will put back. Unlike `remove`, it costs nothing for each of its labels."""
        self._hidden[holding.pod.uid] = holding
        self._columns[_ROW][self._slots.of[holding.pod.uid]] = -1

    def add(self, holding: Holding) -> None:
        meta = holding.pod.metadata
        if (hidden := self._hidden.pop(meta.uid, None)) is holding:
            self._columns[_ROW][self._slots.of[meta.uid]] = holding.node.row
            return
        if hidden:
            self.remove(hidden)
        slot = self._slots.take(meta.uid)
        self._labels.add(slot, meta.labels)
        if not (pods := self._pods_in.get(meta.namespace, 0)):
            self._namespaces.take(meta.namespace)
        self._pods_in[meta.namespace] = pods + 1
        if slot == len(self._columns[_ROW]):
            self._columns = [with_room(column, slot, -1) for column in self._columns]
        row, namespace, nominated, terminating = self._columns
        row[slot], namespace[slot] = holding.node.row, self._namespaces.of[meta.namespace]
        nominated[slot], terminating[slot] = holding.nominated, meta.deletion_timestamp is not None

    def remove(self, holding: Holding) -> None:
        meta = holding.pod.metadata
        slot = self._slots.release(meta.uid)
        self._labels.remove(slot, meta.labels)
        self._columns[_ROW][slot] = -1
        self._pods_in[meta.namespace] -= 1
        if not self._pods_in[meta.namespace]:
            del self._pods_in[meta.namespace]
            self._namespaces.release(meta.namespace)

    def count(self, selector: PodSelector) -> PodCounts:
        row, namespace, nominated, terminating = (c[: len(self._slots.keys)] for c in self._columns)
        mask: Mask = row >= 0
        if selector.namespaces is not None:
            codes = [self._namespaces.of[name] for name in self._namespaces.of.keys() & selector.namespaces]
            if len(codes) == 1:
                mask &= namespace == codes[0]
            else:
                selected = np.zeros(len(self._namespaces.keys), np.bool_)
                selected[codes] = True
                mask &= selected.take(namespace)
        self._labels.narrow(mask, selector.requirements)
        slots = np.flatnonzero(mask)
        if selector.skip_terminating:
            slots = slots[terminating[slots] == 0]
        rows = row[slots]
        return PodCounts.of_rows(rows, rows[nominated[slots] == 1])


class MatchingPods:
    """Keeps a PodCounts current for each of the selectors most recently asked about."""

    def __init__(self, handle: Handle) -> None:
        self._ledger = handle.ledger
        self._rebuild()
        handle.ledger.observe(self._observe, self._rebuild)

    def counts(self, selector: PodSelector) -> PodCounts:
        """The result is valid until the ledger changes."""
        kept = self._kept.pop(selector, None) or self._count(selector)
        self._kept[selector] = kept
        kept.unread_updates = 0
        return kept.counts

    def _rebuild(self) -> None:
        self._kept: dict[PodSelector, _Kept] = {}
        self._weight = 0
        self._selectors: SelectorIndex[PodSelector] = SelectorIndex()
        self._table = _PodTable()
        for holding in self._ledger.holdings.values():
            self._table.add(holding)

    def _count(self, selector: PodSelector) -> _Kept:
        counts = self._table.count(selector)
        values = sum(len(requirement.values) for requirement in selector.requirements)
        entries = counts.node_count + len(selector.namespaces or ())
        weight = 1 + len(selector.requirements) + values // 16 + entries // 1024
        self._weight += weight
        while self._kept and self._weight > _MOST_WEIGHT:
            self._drop(next(iter(self._kept)))
        self._selectors.add(selector, selector)
        return _Kept(counts, weight)

    def _drop(self, selector: PodSelector) -> None:
        self._weight -= self._kept.pop(selector).weight
        self._selectors.discard(selector)

    def _observe(self, old: Holding | None, new: Holding | None) -> None:
        if same_counts(old, new):
            return
        if old:
            will_return = new is None and self._ledger.is_removed_in_trial(old)
            (self._table.hide if will_return else self._table.remove)(old)
            self._update(old, -1)
        if new:
            self._table.add(new)
            self._update(new, 1)

    def _update(self, holding: Holding, sign: int) -> None:
        for selector in self._selectors.candidates(holding.pod) if self._kept else ():
            kept = self._kept[selector]
            kept.unread_updates += 1
            if kept.unread_updates > _MOST_UNREAD_UPDATES:
                self._drop(selector)
            elif selector.matches(holding.pod):
                kept.counts.add(holding, sign)
