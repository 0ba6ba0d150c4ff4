"""How many volumes, or storage pools, that suit a claim each node can reach.

A cluster with local storage has several for each node. Claims come in few kinds, so each kind
of claim gets a Supply on first use, which then follows the objects as they change.
"""

from collections.abc import Callable, Hashable, Iterator
from itertools import repeat
from typing import Generic, TypeVar

import numpy as np

from berth.plugins.indexes.arrays import NodeCache
from berth.plugins.indexes.node_matching import NodeMatcher, selects
from berth.plugins.volumes.records import PersistentVolume, StorageCapacity
from common.framework.handle import Handle
from common.framework.status import Scores
from common.objects.node import Node
from common.objects.selectors import NodeSelector, Requirement

T = TypeVar("T", PersistentVolume, StorageCapacity)
D = TypeVar("D", bound=Hashable)

_MOST_SUPPLIES = 32


def _sole_label(selector: NodeSelector | None) -> Requirement | None:
    """The selector as one `In`, which is how local storage names its node."""
    if selector is None or len(selector.node_selector_terms) != 1:
        return None
    term = selector.node_selector_terms[0]
    simple = len(term.match_expressions) == 1 and not term.match_fields
    return term.match_expressions[0] if simple and term.match_expressions[0].operator == "In" else None


class Supply(Generic[T]):
    def __init__(self, handle: Handle, items: list[T]) -> None:
        self._nodes, self._matcher = handle.ledger.nodes, handle.shared(NodeMatcher)
        self._by_label: dict[str, dict[str, dict[str, T]]] = {}  # by label key, value, and the item's key
        self._by_selector: dict[NodeSelector | None, dict[str, T]] = {}
        self._counts: NodeCache[None, Scores] = NodeCache(self._nodes, lambda _: self._count())
        for item in items:
            self._file(item, 1)

    @property
    def counts(self) -> Scores:
        """By row."""
        return self._counts[None]

    def on(self, node: Node) -> Iterator[T]:
        for key, by_value in self._by_label.items():
            if key in node.labels:
                yield from by_value.get(node.labels[key], {}).values()
        for selector, items in self._by_selector.items():
            if selects(selector, node):
                yield from items.values()

    def add(self, item: T, sign: int) -> None:
        counts = self.counts
        counts += sign * self._matcher.reach(item.nodes)
        self._file(item, sign)

    def _file(self, item: T, sign: int) -> None:
        if label := _sole_label(item.nodes):
            for value in set(label.values):
                _file_under(self._by_label.setdefault(label.key, {}), value, item, sign)
        else:
            _file_under(self._by_selector, item.nodes, item, sign)

    def _count(self) -> Scores:
        counts = np.zeros(len(self._nodes.by_row), np.intp)
        for key, by_value in self._by_label.items():
            label = self._nodes.label(key)
            sizes: dict[str | None, int] = dict(zip(by_value, map(len, by_value.values()), strict=True))
            by_code = np.fromiter(map(sizes.get, label.values, repeat(0)), np.intp)
            counts += by_code[label.codes.values[self._nodes.rows]]
        for selector, items in self._by_selector.items():
            counts += len(items) * self._matcher.reach(selector)
        return counts


def _file_under(files: dict[D, dict[str, T]], place: D, item: T, sign: int) -> None:
    if sign > 0:
        files.setdefault(place, {})[item.key] = item
    else:
        del files[place][item.key]
        if not files[place]:
            del files[place]


class Stock(Generic[D, T]):
    """The objects on offer, and a Supply for each of the latest demands."""

    def __init__(self, handle: Handle, suits: Callable[[D, T], bool]) -> None:
        self._handle = handle
        self._suits: Callable[[D, T], bool] = suits
        self._items: dict[str, T] = {}
        self._supplies: dict[D, Supply[T]] = {}

    def supply(self, demand: D) -> Supply[T]:
        supply = self._supplies.pop(demand, None)
        if supply is None:
            supply = Supply(
                self._handle, [item for item in self._items.values() if self._suits(demand, item)]
            )
            if len(self._supplies) >= _MOST_SUPPLIES:
                del self._supplies[next(iter(self._supplies))]
        self._supplies[demand] = supply
        return supply

    def set(self, key: str, new: T | None) -> None:
        old = self._items.pop(key, None)
        if new:
            self._items[key] = new
        for demand, supply in self._supplies.items():
            for item, sign in ((old, -1), (new, 1)):
                if item and self._suits(demand, item):
                    supply.add(item, sign)
