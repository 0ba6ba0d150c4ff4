"""What a gang needs in one attempt: how many members, and on which sets of nodes to try them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from berth.plugins.coscheduling.domains import Level, Levels, path_to, preferred_paths
from berth.plugins.coscheduling.gangs import Gang, GangSpec
from berth.plugins.coscheduling.occupants import Occupants
from berth.plugins.indexes.node_table_cache import NodeTableCache
from common.accounting.columns import Mask
from common.framework.events import ClusterEvent, Need
from common.framework.groups import Counts, GroupDemand, GroupRoom, NodeSet
from common.framework.handle import Handle
from common.framework.status import Unschedulable
from common.objects.pod import Pod
from common.objects.quantity import format_quantity
from common.objects.resources import Resources, format_node_units, in_node_units
from crds.podgroup import GangId

_WIDER_DOMAINS_COMPARED = 32  # for the one in which the gang spans the fewest narrower ones
_PREFERRED_DOMAINS_CLEARED = 4  # a preference is worth a look, but no further eviction
_MEMBERS_LOCATED = 1024
# The count of room ignores host ports, anti-affinity and NUMA zones, so spans with more of it are tried too.
_MARGINS = (1, 2, 4, 8)


@dataclass(frozen=True)
class GangChanged(Need):
    """A gang waits for a change to its PodGroup, its running members, or one of these other topics."""

    gang: GangId
    others: tuple[Hashable, ...] = ()

    @property
    def topics(self) -> Iterable[Hashable]:
        return self.gang, *self.others

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        return True


@dataclass(frozen=True)
class MoreNodes(Need):
    """A gang that not even empty nodes could take waits for a node that is large enough for a member."""

    TOPIC = "more nodes"
    equivalent = True

    @property
    def topics(self) -> Iterable[Hashable]:
        return (self.TOPIC,)

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        offered = event.object.allocatable
        # A resource that the node does not list may come from a device class.
        return all(amount <= offered.get(name, amount) for name, amount in pod.request.exact.items())


def label_topic(key: str) -> Hashable:
    """A node has come into a domain of this key, or left one."""
    return "label", key


def free_topic(resource: str) -> Hashable:
    """The cluster has more of this resource free."""
    return "free", resource


def _uncordoned(handle: Handle) -> NodeTableCache[None, Mask]:
    nodes = handle.ledger.nodes

    def mask(_: None) -> Mask:
        return np.array(
            [bool(one and one.node and not one.node.unschedulable) for one in nodes.by_row], np.bool_
        )

    return NodeTableCache(nodes, mask)


class GangDemand(GroupDemand):
    """The rest of a gang's minimum or, once that has started, one further member."""

    need_of_nodes = MoreNodes()

    def __init__(self, gang: Gang, spec: GangSpec, levels: Sequence[str], handle: Handle) -> None:
        super().__init__(f"gang {gang.id}", max(spec.min_member - gang.started, 1))
        self.started = gang.started
        self.min_resources = {} if gang.started else spec.min_resources
        self._gang, self._nodes, self._levels = gang, handle.ledger.nodes, handle.shared(Levels)
        self._handle = handle
        required, preferred = spec.topology
        self._required_path = path_to(required, levels) if required else None
        self._preferred_paths = list(preferred_paths(preferred, required, levels)) if preferred else []
        self.need = GangChanged(gang.id, tuple(map(label_topic, self._required_path or ())))
        anchored = gang.id if gang.holdings and required else None
        self.equivalence_key = spec.topology, anchored, frozenset(self.min_resources.items())

    def node_sets(self, room: GroupRoom) -> Iterator[NodeSet]:
        """Single preferred domains, then as few as possible inside each wider level in turn."""
        now = self._within_required(room.now)
        narrower: list[Level] = []
        for level in (*map(self._levels.__getitem__, self._preferred_paths), self._required):
            if narrower:
                wider = list(islice(self._fitting(level, now, room), _WIDER_DOMAINS_COMPARED))
                for margin in _MARGINS:
                    spans = (self._span(domain, narrower, now, room.wanted * margin) for domain in wider)
                    yield from (nodes for _, nodes in sorted(filter(None, spans), key=lambda span: span[0]))
            yield from self._fitting(level, now, room)
            narrower = [level, *narrower] if level else narrower

    def node_sets_to_clear(self, room: GroupRoom, emptied: Counts) -> Iterator[NodeSet]:
        emptied, wanted = self._within_required(emptied), min(room.wanted, self.count)
        occupants = self._handle.shared(Occupants)
        if self._preferred_paths:
            level = self._levels[self._preferred_paths[0]]
            codes = level.to_clear(room.now, emptied, max(wanted, 1), occupants)[:_PREFERRED_DOMAINS_CLEARED]
            yield from (self._domain(level, code) for code in codes)
            if (
                not self._required
                and not codes
                and (span := self._span(NodeSet(""), [level], emptied, wanted))
            ):
                yield span[1]
        if self._required is None:
            yield from super().node_sets_to_clear(room, emptied)
        else:
            codes = self._required.to_clear(room.now, emptied, room.needed, occupants)
            yield from (self._domain(self._required, code) for code in codes if self._home in (None, code))

    def nearest(self, room: GroupRoom) -> NodeSet:
        if (level := self._required) is None:
            return super().nearest(room)
        if not len(level.domains):
            return NodeSet(f"any {level.key}", np.zeros(len(room.now), np.bool_))
        return self._domain(
            level, self._home or int(level.domains[level.sums(room.now)[level.domains].argmax()])
        )

    def where(self, nodes: NodeSet) -> str:
        if (level := self._required) is None:
            return ""
        if not len(level.domains):
            return f" in one {level.key}, a label that no node has"
        if self._home:
            return f" in {level.name(self._home)}, where its other members run"
        return f" in one {level.key}, and the nearest is {nodes.name}"

    def check_free(self, resources: Resources) -> Unschedulable | None:
        nodes, usable = self._nodes, self._handle.shared(_uncordoned)[None]
        allocator = self._handle.ledger.device_allocator
        for name, amount in in_node_units(resources).items():
            if allocator and name in allocator.backed_resources:
                continue  # which of a class's devices are free is known only for a pod's own claims
            by_row = np.maximum(nodes.free(name, nodes.rows), 0)
            if (free := int(by_row[usable].sum(dtype=np.float64))) < amount:
                figures = format_quantity(name, resources[name]), format_node_units(name, free)
                message = "it needs {} more {name}, and the cluster has {} free.".format(*figures, name=name)
                return Unschedulable(message, GangChanged(self._gang.id, (free_topic(name),)))
        return None

    @cached_property
    def _required(self) -> Level | None:
        return self._levels[self._required_path] if self._required_path else None

    @cached_property
    def _running(self) -> Counts:
        """How many members each node has."""
        rows = [holding.node.row for holding in islice(self._gang.holdings.values(), _MEMBERS_LOCATED)]
        return np.bincount(np.array(rows, np.intp), minlength=len(self._nodes.by_row))

    @cached_property
    def _home(self) -> int | None:
        """The required domain where most of its members run, if any does."""
        if self._required is None or not self._gang.holdings:
            return None
        members = self._required.sums(self._running)
        members[0] = 0
        return int(members.argmax()) or None

    def _within_required(self, room: Counts) -> Counts:
        if self._required is None:
            return room
        return room * (self._required.mask(self._home) if self._home else self._required.codes > 0)

    def _domain(self, level: Level, code: int) -> NodeSet:
        mask = level.mask(code)
        if self._required and level is not self._required:
            mask = self._within_required(mask.astype(np.int64)) > 0
        return NodeSet(level.name(code), mask)

    def _fitting(self, level: Level | None, now: Counts, room: GroupRoom) -> Iterable[NodeSet]:
        """The level's domains that may have room, the best first. With no level, the whole cluster."""
        if level is None:
            return super().node_sets(room)
        codes = level.fitting(now, room.needed, room.wanted, self._running)
        only = self._home if level is self._required else None
        return (self._domain(level, code) for code in codes if only in (None, code))

    def _span(
        self, wider: NodeSet, levels: Sequence[Level], now: Counts, wanted: int
    ) -> tuple[list[int], NodeSet] | None:
        """The fewest domains of each level, widest first, with room inside a wider one; and their counts."""
        around: Mask = np.ones(len(now), np.bool_) if wider.mask is None else wider.mask
        mask, counts, wanted = around, [], min(wanted, int(now[around].sum()))
        for level in levels:
            if (found := level.fewest(now * mask, wanted, self._running * mask)) is None:
                return None
            mask = mask & found[0]
            counts.append(found[1])
        name = f"the fewest {levels[-1].key} of {wider.name or 'the cluster'} with room for {wanted}"
        return counts, NodeSet(name, mask, around)
