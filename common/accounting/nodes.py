"""The node table: each node's room, labels and pods, as columns that a plugin reads all at once."""

from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import DTypeLike, NDArray

from common.accounting.columns import Column, LabelColumn
from common.accounting.holding import Holding, NodeInfo
from common.objects.node import Node
from common.objects.resources import CPU, MEMORY, Resources, add, in_node_units

# Columns stop here, so that the sum or difference of two cannot wrap.
CEILING = 2**61
_MOST_LABEL_COLUMNS = 256


class NodeTable:
    def __init__(self) -> None:
        self.by_name: dict[str, NodeInfo] = {}
        self.by_row: list[NodeInfo | None] = []
        self.rows = slice(0, 0)  # every row. Some may have no node: see `exists`.
        self.count = 0  # of nodes that exist
        # Goes up when a node comes or goes, or changes its labels, taints or `unschedulable`.
        self.version = 0
        self._capacity = 64
        self._spare_rows: list[int] = []
        self._columns: WeakSet[Column] = WeakSet()
        self._labels: dict[str, LabelColumn] = {}
        self._labels_by_row: list[dict[str, str]] = []
        self.label_keys: dict[str, int] = {}  # how many nodes have each
        # Tenants choose resource names, so a resource has columns only while some node offers it.
        self._offered: dict[str, int] = {}  # by how many nodes
        self._allocatable: dict[str, Column] = {}
        self._requested: dict[str, Column] = {}
        self._free: dict[str, Column] = {}
        self._unoffered: dict[str, dict[int, int]] = {}  # the requests for other resources, by row
        self._scored = {name: self.column(np.int64) for name in (CPU, MEMORY)}
        self._zeros = self.column(np.int64)
        self.exists = self.column(np.bool_)

    def __iter__(self) -> Iterator[NodeInfo]:
        """The nodes that exist."""
        return (info for info in self.by_name.values() if info.node is not None)

    def at(self, row: int) -> NodeInfo:
        info = self.by_row[row]
        if info is None:
            raise LookupError(f"row {row} has no node")
        return info

    def is_offered(self, resource: str) -> bool:
        """Whether some node has any of it."""
        return resource in self._allocatable and bool(np.count_nonzero(self._allocatable[resource].values))

    def allocatable(self, resource: str, rows: slice) -> NDArray[np.int64]:
        return self._allocatable.get(resource, self._zeros).values[rows]

    def requested(self, resource: str, rows: slice) -> NDArray[np.int64]:
        if resource in self._unoffered:
            return self._column_of(self._unoffered[resource]).values[rows]
        return self._requested.get(resource, self._zeros).values[rows]

    def free(self, resource: str, rows: slice) -> NDArray[np.int64]:
        """`allocatable` less `requested`, which is negative on an overcommitted node. Do not write to it."""
        column = self._free.get(resource)
        return -self.requested(resource, rows) if column is None else column.values[rows]

    def scored(self, resource: str, rows: slice) -> NDArray[np.int64]:
        """Like `requested`, with the defaults that scores assume for cpu and memory."""
        column = self._scored.get(resource)
        return self.requested(resource, rows) if column is None else column.values[rows]

    def column(self, dtype: DTypeLike, fill: Any = 0, depth: int | None = None) -> Column:
        """A column for the caller's own use, kept in step with the table while the caller holds it."""
        column = Column(self._capacity, dtype, fill, depth)
        self._columns.add(column)
        return column

    def label(self, key: str) -> LabelColumn:
        """Ask for it anew in each cycle: tenants choose the keys, so only the latest are kept current."""
        label = self._labels.pop(key, None)
        if label is None:
            label = LabelColumn(self.column(np.intp))
            if key in self.label_keys:
                label.set_all([labels.get(key) for labels in self._labels_by_row])
            if len(self._labels) == _MOST_LABEL_COLUMNS:
                del self._labels[next(iter(self._labels))]
        self._labels[key] = label
        return label

    # The rest is for the ledger.

    def ensure(self, name: str) -> NodeInfo:
        if (info := self.by_name.get(name)) is None:
            row = self._spare_rows.pop() if self._spare_rows else self._new_row()
            info = self.by_name[name] = self.by_row[row] = NodeInfo(name, row)
            for column in self._columns:
                column.values[..., row] = column.fill
        return info

    def drop_if_unused(self, info: NodeInfo) -> None:
        if info.node is None and not info.holdings and self.by_name.get(info.name) is info:
            del self.by_name[info.name]
            self.by_row[info.row] = None
            self._spare_rows.append(info.row)

    def set_node(self, info: NodeInfo, node: Node | None) -> None:
        old, info.node = info.node, node
        self.count += (node is not None) - (old is not None)
        self.exists.values[info.row] = node is not None
        self._labels_by_row[info.row] = node.labels if node else {}
        if _placement(old) != _placement(node):
            self.version += 1
            add(self.label_keys, dict.fromkeys(node.labels if node else (), 1))
            add(self.label_keys, dict.fromkeys(old.labels if old else (), 1), -1)
            for key, label in self._labels.items():
                label.set(info.row, node.labels.get(key) if node else None)
        before, info.allocatable = info.allocatable, in_node_units(node.allocatable) if node else {}
        for name in info.allocatable.keys() - before.keys():
            self._offer(name)
        self._store(self._allocatable, info.row, info.allocatable, before.keys() | info.allocatable.keys())
        self._store_free(info, before.keys() | info.allocatable.keys())
        for name in before.keys() - info.allocatable.keys():
            self._withdraw(name)

    def charge(self, holding: Holding, sign: int) -> None:
        info, request = holding.node, holding.pod.request
        add(info.requested, request.on_node, sign)
        add(info.scored, request.scored, sign)
        self._store(self._requested, info.row, info.requested, request.on_node)
        self._store(self._scored, info.row, info.scored, request.scored)
        self._store_free(info, request.on_node)

    def clear_charges(self) -> None:
        for info in self.by_name.values():
            info.requested, info.scored, info.holdings = {}, {}, {}
        for column in (*self._requested.values(), *self._scored.values()):
            column.values[:] = 0
        for name, column in self._free.items():
            column.values[:] = self._allocatable[name].values
        self._unoffered.clear()

    def _store(self, columns: dict[str, Column], row: int, sums: Resources, names: Iterable[str]) -> None:
        for name in names:
            amount = sums.get(name, 0)
            if amount > CEILING:
                amount = CEILING
            if name in columns:
                columns[name].values[row] = amount
            elif amount:
                self._unoffered.setdefault(name, {})[row] = amount
            elif (by_row := self._unoffered.get(name)) and by_row.pop(row, 0) and not by_row:
                del self._unoffered[name]

    def _store_free(self, info: NodeInfo, names: Iterable[str]) -> None:
        for name in names:
            if column := self._free.get(name):
                allocatable, requested = info.allocatable.get(name, 0), info.requested.get(name, 0)
                column.values[info.row] = min(allocatable, CEILING) - min(requested, CEILING)

    def _offer(self, resource: str) -> None:
        if resource not in self._offered:
            self._allocatable[resource] = self.column(np.int64)
            self._requested[resource] = self._column_of(self._unoffered.pop(resource, {}))
            self._free[resource] = self.column(np.int64)
            self._free[resource].values -= self._requested[resource].values
        add(self._offered, {resource: 1})

    def _withdraw(self, resource: str) -> None:
        add(self._offered, {resource: -1})
        if resource not in self._offered:
            del self._allocatable[resource], self._free[resource]
            requested = self._requested.pop(resource).values
            if by_row := {row: int(requested[row]) for row in np.flatnonzero(requested).tolist()}:
                self._unoffered[resource] = by_row

    def _column_of(self, by_row: dict[int, int]) -> Column:
        column = self.column(np.int64)
        column.values[list(by_row)] = list(by_row.values())
        return column

    def _new_row(self) -> int:
        if len(self.by_row) == self._capacity:
            self._capacity *= 2
            for column in self._columns:
                column.grow(self._capacity)
        self.by_row.append(None)
        self._labels_by_row.append({})
        self.rows = slice(0, len(self.by_row))
        return len(self.by_row) - 1


def _placement(node: Node | None) -> object:
    return None if node is None else (node.labels, node.taints, node.unschedulable)
