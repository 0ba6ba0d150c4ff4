"""What each node with devices has free. Nodes that are alike in that share one room, and so one cost."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.plugins.device_packing.claims import ClaimedDevices
from common.accounting.columns import Mask
from common.accounting.holding import NodeInfo
from common.accounting.nodes import CEILING, NodeTable
from common.framework.zones import Zones, ZonesPlugin
from common.objects.quantity import UNIT
from common.objects.resources import CPU, MEMORY

Floats = NDArray[np.float64]

MOST_ZONES = 8
NO_DEVICES = 0  # the room of every node without devices
# A room's lines. Each has an amount for cpu, for memory, and for each device resource.
FREE, ALLOCATABLE, LARGEST_ZONE, FIRST_ZONE = range(4)
FIRST_DEVICE = 2
_UNALIGNED = float(CEILING)  # what each zone has of a resource that the node does not align

_Room = tuple[tuple[float, ...], ...]  # by resource and line. It is empty for a node without devices.


class EmptyNodes(NamedTuple):
    """What the nodes with devices would have free if they were empty."""

    resources: tuple[str, ...]
    allocatable: Floats  # by resource and room
    nodes: NDArray[np.intp]  # how many have each room

    @property
    def largest(self) -> dict[str, float]:
        return dict(zip(self.resources, self.allocatable.max(axis=1, initial=0).tolist(), strict=True))


class Rooms:
    """A node's room is looked up when it is next needed, so a trial that is undone by then costs little."""

    def __init__(
        self, nodes: NodeTable, devices: tuple[str, ...], claimed: ClaimedDevices, zones: ZonesPlugin | None
    ) -> None:
        self.devices = devices
        self.resources = (CPU, MEMORY, *devices)
        self.changed = set(nodes.by_name)
        self.version = 0  # goes up with each new room
        self._nodes, self._claimed, self._zones = nodes, claimed, zones
        self._by_row = nodes.column(np.intp, NO_DEVICES)
        self._has_free = nodes.column(np.bool_)
        self._by_node: dict[str, int] = {}
        self._numbers: dict[_Room, int] = {}
        self._rooms: list[_Room] = [()]
        self._node_counts = [0]
        self._spare: list[int] = []
        self._table = np.zeros((FIRST_ZONE, len(self.resources), 64))
        self._versions = np.zeros(64, np.int64)

    def __len__(self) -> int:
        return len(self._rooms)

    def __contains__(self, node: str) -> bool:
        return node in self._by_node

    def capacity(self) -> EmptyNodes:
        self.by_row()
        nodes = np.array(self._node_counts)
        in_use = nodes.nonzero()[0]
        return EmptyNodes(self.resources, self._table[ALLOCATABLE].take(in_use, axis=1), nodes[in_use])

    def by_row(self) -> NDArray[np.intp]:
        """The number of each node's room. Ask for this first: it brings the rooms up to date."""
        while self.changed:
            self._update(self.changed.pop())
        return self._by_row.values[self._nodes.rows]

    def with_devices(self) -> tuple[Mask, Mask]:
        """The rows that have devices, and those that have free ones."""
        return self.by_row() != NO_DEVICES, self._has_free.values[self._nodes.rows]

    def free_and_used(self, device: str) -> tuple[Floats, Floats]:
        """Both by row."""
        numbers, index = self.by_row(), self.resources.index(device)
        free, allocatable = self._table[FREE, index], self._table[ALLOCATABLE, index]
        return free.take(numbers), (allocatable - free).take(numbers)

    def newer_than(self, version: int) -> NDArray[np.intp]:
        return (self._versions[: len(self._rooms)] > version).nonzero()[0]

    def amounts(self, numbers: NDArray[np.intp]) -> Floats:
        """A new array, by line, resource and room."""
        return self._table.take(numbers, axis=2)

    def _update(self, name: str) -> None:
        info = self._nodes.by_name.get(name)
        room = self._read(info) if info else ()
        old = self._by_node.pop(name, NO_DEVICES)
        if new := self._numbers.get(room) or (self._add(room) if room else NO_DEVICES):
            self._by_node[name] = new
            self._node_counts[new] += 1
        if info:
            self._by_row.values[info.row] = new
            self._has_free.values[info.row] = any(lines[FREE] for lines in room[FIRST_DEVICE:])
        if old:
            self._node_counts[old] -= 1
            if not self._node_counts[old]:
                del self._numbers[self._rooms[old]]
                self._spare.append(old)

    def _read(self, info: NodeInfo) -> _Room:
        has, requested = info.allocatable.get, info.requested.get
        if unclaimed := self._claimed.free(info.name):
            # Where a device plugin offers the same resource, it is the one that serves pods.
            totals = {r: n for r, n in self._claimed.total(info.name).items() if not has(r)}
            taken = {r: n - unclaimed[r] for r, n in totals.items()}
            has, requested = (info.allocatable | totals).get, (info.requested | taken).get
        if not any(map(has, self.devices)):
            return ()
        zones = self._zones.zones_of(info.name) if self._zones else None
        count = len(next(iter(zones.free.values()), ())) if zones else 0
        room = []
        for name in self.resources:
            allocatable = min(has(name, 0), CEILING)
            lines: tuple[float, ...] = max(allocatable - requested(name, 0), 0), allocatable
            if zones and 1 < count <= MOST_ZONES:
                lines += _zone_lines(zones, name, count)
            room.append(lines)
        return tuple(room)

    def _add(self, room: _Room) -> int:
        if not self._spare:
            self._spare.append(len(self._rooms))
            self._rooms.append(())
            self._node_counts.append(0)
        number = self._numbers[room] = self._spare.pop()
        lines, (depth, _, capacity) = len(room[0]), self._table.shape
        if number == capacity or lines > depth:
            more = capacity if number == capacity else 0
            self._table = np.pad(self._table, ((0, max(lines - depth, 0)), (0, 0), (0, more)))
            self._versions = np.pad(self._versions, (0, more))
        self._table.T[number, :, :lines] = room
        self._table[lines:, :, number] = 0
        self._rooms[number] = room
        self._versions[number] = self.version = self.version + 1
        return number


def _zone_lines(zones: Zones, resource: str, count: int) -> tuple[float, ...]:
    """What the largest zone has when it is empty, and then what each of the `count` zones has free."""
    if resource not in zones.free:
        return (_UNALIGNED,) * (count + 1)
    lines = max(zones.allocatable[resource]), *zones.free[resource]
    return tuple([cpus * UNIT for cpus in lines]) if resource == CPU else lines
