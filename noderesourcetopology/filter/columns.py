"""The fast path: all nodes at once, for pods whose containers each go to a single zone.

Under every policy, a container that fits one zone gets the lowest that it fits. So the columns hold
only each node's first few zones, and a few very large machines cost the others nothing. Nodes that
this does not settle are left `undecided`, for `admission.admit`.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.accounting.columns import Column, Mask, anywhere, everywhere
from common.accounting.nodes import NodeTable
from common.objects.resources import Resources
from crds.noderesourcetopology import Layout, Policy
from noderesourcetopology.cache.availability import ZoneAvailability
from noderesourcetopology.kubelet.request import AlignedRequest, Step, is_memory

Floats = NDArray[np.float64]

# What every zone has of a resource that the node does not list: more than any request.
UNLISTED = 2.0**100
# The last lines of a resource's column, after one line for each zone.
_DEEPER = -4  # the most that is free in any zone that has no line
_TOTAL = -3  # free in all zones
_NARROW = -2  # a request up to this must go to one zone, or be rejected
_LARGEST = -1  # a request above this is rejected even on the empty machine


@dataclass(slots=True)
class Fit:
    """The outcome for each row. `zones` and `held` mean something only where it is admitted."""

    admitted: Mask
    refused: Mask
    zones: Mask  # by zone and row
    held: dict[str, Any]  # one amount for all rows, or one for each

    @property
    def undecided(self) -> Mask:
        return ~(self.admitted | self.refused)

    def where(self, condition: Mask, other: "Fit") -> "Fit":
        return Fit(
            np.where(condition, self.admitted, other.admitted),
            np.where(condition, self.refused, other.refused),
            np.where(condition, self.zones, other.zones),
            {r: np.where(condition, amount, other.held[r]) for r, amount in self.held.items()},
        )


def _lowest(fits: Mask) -> tuple[Mask, Mask]:
    """Keep only each row's first zone, in place. Also returns the rows that have one."""
    found = fits[0].copy()
    for zone in range(1, len(fits)):
        line = fits[zone]
        np.greater(line, found, out=line)
        found |= line
    return fits, found


def _is_regular(availability: ZoneAvailability) -> bool:
    """Whether the amounts in the columns are all that a verdict on this node depends on."""
    machine = availability.machines[0]
    return (
        len(availability.machines) == 1
        and not availability.nominees
        and not machine.has_wide_group
        and _has_equal_local_costs(machine.layout)
    )


@lru_cache(maxsize=256)
def _has_equal_local_costs(layout: Layout) -> bool:
    return len({row[zone] for zone, row in enumerate(layout.costs)}) <= 1


class ZoneColumns:
    """What the first `depth` zones of every node have free, as one array for each resource."""

    def __init__(self, nodes: NodeTable, depth: int) -> None:
        self.depth = depth
        self._nodes = nodes
        self._resources: dict[str, Column] = {}
        self._layouts = nodes.column(object, None)
        self._regular = nodes.column(np.bool_, True)
        self._may_be_freer = nodes.column(np.bool_)
        self._pod_scope = nodes.column(np.bool_)
        self._no_policy = nodes.column(np.bool_)
        self._lenient_pair = nodes.column(np.bool_)
        # A container that fits none of the zones in the columns is rejected.
        self._one_zone_only = nodes.column(np.bool_)
        self._any_without_policy = False
        self._fits_any_machine: dict[str, float] = {}  # by resource: the least `_LARGEST` that was written
        self.reported = nodes.column(np.bool_)
        self.zone_count = nodes.column(np.int64)
        self.max_numa_nodes = nodes.column(np.int64, 8)

    def write(self, row: int, availability: ZoneAvailability | None, *, faulty: bool = False) -> None:
        layout = availability.machines[0].layout if availability else None
        if self._layouts.values[row] is not layout:
            self._write_layout(row, layout)
        self._regular.values[row] = _is_regular(availability) if availability else not faulty
        self._may_be_freer.values[row] = bool(availability and availability.freer)
        self.reported.values[row] = faulty or availability is not None
        depth = self.depth
        for resource, free in availability.machines[0].free.items() if availability else ():
            deeper, padding = free[depth:], (-1,) * (depth - len(free))
            lines = (*free[:depth], *padding, max(deeper) if deeper else -1, sum(free))
            self._resources[resource].values[:_NARROW, row] = lines

    def _write_layout(self, row: int, layout: Layout | None) -> None:
        if self._layouts.values[row] is not None:
            for column in self._resources.values():
                column.values[:, row] = UNLISTED
        self._layouts.values[row] = layout
        self._pod_scope.values[row] = layout is not None and layout.pod_scope
        self._no_policy.values[row] = layout is not None and layout.policy is Policy.NONE
        self._lenient_pair.values[row] = (
            layout is not None and not layout.policy.strict and len(layout.ids) == 2
        )
        self._one_zone_only.values[row] = (
            layout is not None and layout.policy is Policy.SINGLE_NUMA_NODE and len(layout.ids) <= self.depth
        )
        if layout is None:
            return
        self._any_without_policy |= layout.policy is Policy.NONE
        self.zone_count.values[row] = len(layout.ids)
        self.max_numa_nodes.values[row] = layout.max_numa_nodes
        for resource, allocatable in layout.allocatable.items():
            if resource not in self._resources:
                self._resources[resource] = self._nodes.column(np.float64, UNLISTED, self.depth + 4)
            tail: tuple[float, float] = (-1, sum(allocatable))
            if layout.policy is Policy.SINGLE_NUMA_NODE:
                tail = (UNLISTED / 2, max(allocatable) if not is_memory(resource) else sum(allocatable))
            elif layout.policy is Policy.RESTRICTED:
                tail = (
                    max(allocatable if is_memory(resource) else layout.capacity[resource]),
                    sum(allocatable),
                )
            self._resources[resource].values[_NARROW:, row] = tail
            self._fits_any_machine[resource] = min(self._fits_any_machine.get(resource, UNLISTED), tail[1])

    def lists(self, resource: str, rows: slice) -> Mask:
        if resource not in self._resources:
            return np.zeros_like(self.reported.values[rows])
        mask: Mask = self._resources[resource].values[_TOTAL, rows] < UNLISTED
        return mask

    def free(self, resource: str, rows: slice) -> Floats:
        return self._resources[resource].values[: self.depth, rows]

    def too_small(self, request: AlignedRequest, rows: slice, among: Mask) -> Mask:
        """The rows where some container asks for more than even the empty machine could give it."""
        mask = np.zeros(len(among), np.bool_)
        for step in request.steps:
            for resource, amount in step.amounts.items():
                if amount > self._fits_any_machine.get(resource, UNLISTED):
                    mask |= among & (self._resources[resource].values[_LARGEST, rows] < float(amount))
        return mask

    def nearness(self, request: AlignedRequest, rows: NDArray[np.intp]) -> Floats:
        """How much of its scarcest resource the pod would find in each row's best zone."""
        shares = np.ones((self.depth, len(rows)))
        for resource, amount in self._known(request.peak).items():
            np.minimum(shares, self._resources[resource].values[: self.depth, rows] / amount, out=shares)
        best: Floats = shares.max(axis=0)
        return best

    def fit(self, request: AlignedRequest, rows: slice) -> Fit:
        amounts = self._known(request.peak)
        if len(request.steps) == 1:
            fit = self._fit_together(request, amounts, rows)
        elif not (count := np.count_nonzero(pod_scope := self._pod_scope.values[rows])):
            fit = self._fit_in_turn(request, rows)
        else:
            fit = self._fit_together(request, amounts, rows)
            fit = fit if count == len(pod_scope) else fit.where(pod_scope, self._fit_in_turn(request, rows))
        regular = self._regular.values[rows]
        if len(request.steps) > 1:
            regular = regular & ~self._may_be_freer.values[rows]
        for resource, amount in () if everywhere(fit.admitted | fit.refused) else amounts.items():
            fit.refused |= self._resources[resource].values[_TOTAL, rows] < amount
        if not everywhere(regular):
            fit.refused &= regular
            fit.admitted &= regular
        return fit

    def _known(self, amounts: Resources) -> dict[str, float]:
        return {resource: float(n) for resource, n in amounts.items() if resource in self._resources}

    def _fit_together(self, request: AlignedRequest, amounts: dict[str, float], rows: slice) -> Fit:
        """One container, or a pod at pod scope."""
        pools = {resource: self.free(resource, rows) for resource in amounts}
        zones, found, settled = self._choose(self._fits(pools, amounts, rows), pools, amounts, rows)
        refused = ~found
        if request.pod_amounts != request.peak:  # hugepages that only init or sidecar containers ask for
            return Fit(np.zeros_like(found), np.zeros_like(found), zones, amounts)
        one_container = len(request.steps) == 1
        if not everywhere(found | self._one_zone_only.values[rows] if one_container else found):
            spread = self._spreads(refused, pools, amounts, rows) if one_container else None
            refused &= self._must_fit_one_zone(amounts, rows, by_memory=one_container)
            if spread is not None:
                zones[:2] |= spread
                settled = settled | spread
        return Fit(settled, refused, zones, amounts)

    def _fit_in_turn(self, request: AlignedRequest, rows: slice) -> Fit:
        """Container scope. A pool is what is free, with what init containers left for reuse."""
        pools = {resource: self.free(resource, rows).copy() for resource in self._known(request.peak)}
        reusable: dict[str, Floats] = {}
        used = np.zeros((self.depth, rows.stop - rows.start), np.bool_)
        admitted, refused = ~used[0], used[0].copy()
        for step in request.steps:
            amounts = self._known(step.amounts)
            allowed = self._fits(pools, amounts, rows)
            for resource in amounts.keys() & reusable.keys():
                if not is_memory(resource):
                    allowed &= reusable[resource] == reusable[resource].sum(axis=0)
            zones, found, settled = self._choose(allowed, pools, amounts, rows)
            if not everywhere(found):
                refused |= admitted & ~found & self._must_fit_one_zone(amounts, rows, by_memory=True)
            admitted &= settled
            used |= self._take(step, zones, pools, reusable, rows)
        held = {r: (self.free(r, rows) - pool + reusable.get(r, 0)).sum(axis=0) for r, pool in pools.items()}
        return Fit(admitted, refused, used, held)

    def _take(
        self, step: Step, zones: Mask, pools: dict[str, Floats], reusable: dict[str, Floats], rows: slice
    ) -> Mask:
        """Returns the zones that the container takes anything from."""
        used = np.zeros_like(zones)
        for resource, amount in self._known(step.amounts).items():
            here = zones & self.lists(resource, rows)
            used |= here
            taken = here * amount
            if step.temporary:
                reusable[resource] = np.maximum(reusable.get(resource, 0), taken)
                continue
            pools[resource] -= taken
            if resource in reusable:
                reusable[resource] = np.maximum(reusable[resource] - taken, 0)
        return used

    def _choose(
        self, fits: Mask, pools: dict[str, Floats], amounts: dict[str, float], rows: slice
    ) -> tuple[Mask, Mask, Mask]:
        """The lowest zone that fits, the rows that have one, and the rows where that is the whole answer."""
        zones, found = _lowest(fits)
        if not self._any_without_policy:
            return zones, found, found
        # With no policy, memory goes to its own lowest zone, which may be another.
        own, _ = _lowest(self._memory_fits(pools, amounts, rows))
        apart = (own != zones).any(axis=0) & self._no_policy.values[rows]
        lists_memory = np.zeros_like(found)
        for resource in filter(is_memory, amounts):
            lists_memory |= self.lists(resource, rows)
        return zones, found, found & ~(apart & lists_memory)

    def _fits(self, pools: dict[str, Floats], amounts: dict[str, float], rows: slice) -> Mask:
        """By zone and row, whether the pools have all of these amounts."""
        fits: Mask | None = None
        for resource, amount in amounts.items():
            enough = pools[resource] >= amount
            fits = enough if fits is None else np.logical_and(fits, enough, out=fits)
        return np.ones((self.depth, rows.stop - rows.start), np.bool_) if fits is None else fits

    def _memory_fits(self, pools: dict[str, Floats], amounts: dict[str, float], rows: slice) -> Mask:
        return self._fits(pools, {r: amount for r, amount in amounts.items() if is_memory(r)}, rows)

    def _spreads(
        self, no_zone: Mask, pools: dict[str, Floats], amounts: dict[str, float], rows: slice
    ) -> Mask | None:
        """The rows where a container that fits neither of two zones is admitted into both."""
        spreads: Mask = no_zone & self._lenient_pair.values[rows]
        if not anywhere(spreads):
            return None
        for resource, amount in amounts.items():
            spreads &= self._resources[resource].values[_TOTAL, rows] >= amount
        spreads &= self._memory_fits(pools, amounts, rows).any(axis=0)
        return spreads

    def _must_fit_one_zone(self, amounts: dict[str, float], rows: slice, *, by_memory: bool) -> Mask:
        """The rows that reject these amounts unless one of the zones in the columns has them."""
        narrow = np.zeros(rows.stop - rows.start, np.bool_)
        none_deeper = narrow.copy()
        # Memory and hugepages may each fit a zone while no zone fits both.
        several = sum(map(is_memory, amounts)) > 1
        for resource, amount in amounts.items():
            lines = self._resources[resource].values[:, rows]
            none_deeper |= lines[_DEEPER] < amount
            if by_memory or not is_memory(resource):
                least = UNLISTED / 2 if several and is_memory(resource) else amount
                narrow |= (lines[_NARROW] >= least) & (lines[_NARROW] < UNLISTED)
        narrow &= none_deeper
        return narrow
