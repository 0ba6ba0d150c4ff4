"""The kubelet's admission, as a pure function: `admit(machine, request)`.

Each resource offers the masks that are *feasible* for it, and *prefers* those as narrow as any
could be on the empty machine. The Topology Manager merges the offers into one hint, for each
container or once for the pod. Then the CPU, device and memory managers allocate with that hint.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import product
from operator import and_, sub

from common.objects.resources import CPU, Resources
from crds.noderesourcetopology import Layout, Policy
from noderesourcetopology.kubelet.machine import Machine, Placement
from noderesourcetopology.kubelet.masks import (
    Family,
    SearchTooLongError,
    Work,
    closest,
    intersections,
    occupied,
    total,
    zones_of,
)
from noderesourcetopology.kubelet.request import AlignedRequest, Step, is_memory, listed


@dataclass(frozen=True, slots=True)
class Rejection:
    container: str | None  # None for the pod as a whole
    amounts: Resources  # what it asked to have aligned
    machine: Machine  # what was free for it, including what it could reuse
    pinned: int = 0  # the zones that an init container ties it to
    undecided: bool = False  # the search ran out of budget


@dataclass(slots=True)
class _Offer:
    """The feasible masks of one resource, or of memory and hugepages together."""

    feasible: list[Family]
    preferred_width: int
    resources: int = 1


@dataclass(slots=True)
class _Hint:
    mask: int  # 0: anywhere
    preferred: bool


def admit(machine: Machine, request: AlignedRequest, work: Work | None = None) -> Placement | Rejection:
    admission = _Admission(machine, work)
    try:
        return admission.run(request)
    except SearchTooLongError:
        return Rejection(None, listed(request.peak, machine.free), machine, undecided=True)


def preferred_width(layout: Layout, amounts: Resources) -> int:
    """The fewest zones that could hold all of these amounts on the empty machine."""
    return _preferred_width(layout, *amounts.items())


@lru_cache(maxsize=4096)
def _preferred_width(layout: Layout, *amounts: tuple[str, int]) -> int:
    wants = tuple(((layout.allocatable if is_memory(r) else layout.capacity)[r], n) for r, n in amounts)
    empty = Family((1 << len(layout.ids)) - 1, 0, wants)
    return empty.narrowest() if empty else len(layout.ids)


class _Admission:
    def __init__(self, machine: Machine, work: Work | None) -> None:
        self.machine, self.work = machine, work
        self.layout = machine.layout
        self.everywhere = (1 << len(self.layout.ids)) - 1
        self.free = {resource: list(amounts) for resource, amounts in machine.free.items()}
        self.groups = list(machine.groups)
        # What plain init containers got and no later container has taken over.
        self.reusable: dict[str, list[int]] = {}
        self.reusable_memory: dict[tuple[int, str], int] = {}  # by mask and resource
        self.memory_masks: list[int] = []

    def run(self, request: AlignedRequest) -> Placement | Rejection:
        pod_hint = None
        if self.layout.pod_scope:
            amounts = listed(request.pod_amounts, self.free)
            if (pod_hint := self.hint(amounts)) is None:
                return self.rejection(None, amounts)
        for step in request.steps:
            amounts = listed(step.amounts, self.free)
            hint = pod_hint or self.hint(amounts)
            if hint is None or not self.allocate(step, amounts, hint):
                if pod_hint:
                    return Rejection(None, listed(request.peak, self.free), self.machine)
                return self.rejection(step.name, amounts)
        return self.placement(request)

    # The Topology Manager.

    def hint(self, amounts: Resources) -> _Hint | None:
        """None if the policy rejects."""
        policy = self.layout.policy
        offers = [self.offer(r, amount) for r, amount in amounts.items() if not is_memory(r)]
        if not all(offer.feasible for offer in offers):
            return None
        memory = self.memory_offer(amounts)
        # With no mask to offer, the memory manager says nothing, and fails when it comes to allocate.
        if memory.feasible:
            offers.append(memory)
        if not offers:
            return _Hint(0, policy is not Policy.NONE)
        width = offers[0].preferred_width
        allowed = width == 1 or policy is not Policy.SINGLE_NUMA_NODE
        if allowed and all(offer.preferred_width == width for offer in offers):
            choices = product(*(offer.feasible for offer in offers))
            try:
                if mask := self.best(reduce(and_, choice).masks(width, self.work) for choice in choices):
                    return _Hint(mask, policy is not Policy.NONE)
            except SearchTooLongError:
                if policy.strict:  # the others admit a pod without a preferred mask
                    raise
        return None if policy.strict else _Hint(self.compromise(offers), False)

    def compromise(self, offers: list[_Offer]) -> int:
        """An intersection of feasible masks: as wide as the widest resource needs, or else the nearest."""
        with suppress(SearchTooLongError):  # the pod is admitted all the same
            target = max(min(family.narrowest(self.work) for family in offer.feasible) for offer in offers)
            choices = [
                [family for family, offer in zip(choice, offers, strict=True) for _ in range(offer.resources)]
                for choice in product(*(offer.feasible for offer in offers))
            ]
            for width in (*range(target, 0, -1), *range(target + 1, len(self.layout.ids) + 1)):
                if mask := self.best(intersections(choice, width, self.work) for choice in choices):
                    return mask
        return 0

    def best(self, searches: Iterable[Iterator[int]]) -> int:
        """Of masks of one width, from searches that each give theirs in ascending order. 0 if none."""
        if self.layout.prefer_closest and self.layout.policy is not Policy.SINGLE_NUMA_NODE:
            finalists = sorted(mask for masks in searches for mask in closest(self.layout.costs, masks))
            return min(closest(self.layout.costs, iter(finalists)), default=0)
        return _smallest(searches)

    def offer(self, resource: str, amount: int) -> _Offer:
        reusable = self.reusable.get(resource, ())
        family = Family(self.everywhere, occupied(reusable), ((self.pool(resource), amount),))
        return _Offer([family] if family else [], preferred_width(self.layout, {resource: amount}))

    def memory_offer(self, amounts: Resources) -> _Offer:
        """A zone that holds memory is offered only in its group. Unused zones combine freely."""
        amounts = {resource: amount for resource, amount in amounts.items() if is_memory(resource)}
        if not amounts:
            return _Offer([], 0)

        def wants(group: int) -> tuple[tuple[Sequence[int], int], ...]:
            return tuple(
                (self.free[r], n - self.reusable_memory.get((group, r), 0)) for r, n in amounts.items()
            )

        families = [Family(self.everywhere & ~occupied(self.groups), 0, wants(0))]
        for group in dict.fromkeys(self.groups):
            if group and self.may_group(group):
                families.append(Family(group, group, wants(group)))
        return _Offer(list(filter(None, families)), preferred_width(self.layout, amounts), len(amounts))

    def may_group(self, mask: int) -> bool:
        return all(self.groups[zone] in (0, mask) for zone in zones_of(mask))

    # The resource managers.

    def allocate(self, step: Step, amounts: Resources, hint: _Hint) -> bool:
        memory = {resource: amount for resource, amount in amounts.items() if is_memory(resource)}
        others = {resource: amount for resource, amount in amounts.items() if resource not in memory}
        if any(sum(self.pool(resource)) < amount for resource, amount in others.items()):
            return False
        if memory:
            if not (mask := self.memory_mask(memory, hint)):
                return False
            self.take_memory(memory, mask, temporary=step.temporary)
        for resource, amount in others.items():
            self.take(resource, amount, hint.mask, temporary=step.temporary)
        return True

    def pool(self, resource: str) -> list[int]:
        free, reusable = self.free[resource], self.reusable.get(resource)
        return free if reusable is None else [a + b for a, b in zip(free, reusable, strict=True)]

    def take(self, resource: str, amount: int, mask: int, *, temporary: bool) -> None:
        """CPUs or devices: inside the mask first, and then anywhere."""
        free = self.free[resource]
        reusable = self.reusable.setdefault(resource, [0] * len(free))
        pool, got = self.pool(resource), [0] * len(free)
        if resource != CPU:  # devices are reused before any other is looked at
            amount = _fill(got, reusable, range(len(free)), amount)
        for part in (mask, self.everywhere & ~mask):
            if amount:
                amount = _fill(got, pool, self.packing_order(resource, pool, zones_of(part), amount), amount)
        for zone, taken in enumerate(got):
            free[zone] -= max(taken - reusable[zone], 0)
            reusable[zone] = max(reusable[zone], taken) if temporary else max(reusable[zone] - taken, 0)

    def packing_order(
        self, resource: str, pool: list[int], zones: Sequence[int], amount: int
    ) -> Sequence[int]:
        """Whole idle zones while the request is that large, and then the fullest zone first."""
        if resource != CPU or len(zones) < 2:
            return zones
        whole = []
        for zone in zones:
            if 0 < pool[zone] == self.layout.capacity[CPU][zone] <= amount:
                whole.append(zone)
                amount -= pool[zone]
        return whole + sorted((zone for zone in zones if zone not in whole), key=pool.__getitem__)

    def memory_mask(self, amounts: Resources, hint: _Hint) -> int:
        """The hint if it has enough, or else the narrowest feasible mask around it. 0 if neither will do."""
        mask = 0 if self.layout.policy is Policy.NONE else hint.mask
        if mask and all(total(self.free[r], mask) >= amount for r, amount in amounts.items()):
            return mask if mask.bit_count() == 1 or self.may_group(mask) else 0
        offer = self.memory_offer(amounts)
        around = list(filter(None, (family & Family(self.everywhere, mask) for family in offer.feasible)))
        if not around:
            return 0
        width = min(family.narrowest(self.work) for family in around)
        if hint.preferred and width != offer.preferred_width:
            return 0
        return _smallest(family.masks(width, self.work) for family in around)

    def take_memory(self, amounts: Resources, mask: int, *, temporary: bool) -> None:
        zones = zones_of(mask)
        for resource, amount in amounts.items():
            free, reusable = self.free[resource], self.reusable_memory.get((mask, resource), 0)
            got = [0] * len(free)
            _fill(got, free, zones, max(amount - reusable, 0))
            for zone in zones:
                free[zone] -= got[zone]
            left = max(reusable, amount) if temporary else max(reusable - amount, 0)
            self.reusable_memory[mask, resource] = left
        for zone in zones:
            self.groups[zone] = mask
        if mask not in self.memory_masks:
            self.memory_masks.append(mask)

    # The outcome.

    def placement(self, request: AlignedRequest) -> Placement:
        before = listed(self.machine.free, request.peak)
        held = {
            resource: tuple(map(sub, amounts, self.free[resource])) for resource, amounts in before.items()
        }
        idle = {resource: list(amounts) for resource, amounts in self.reusable.items()}
        for (mask, resource), amount in self.reusable_memory.items():
            if amount:
                _fill(
                    idle.setdefault(resource, [0] * len(self.groups)), held[resource], zones_of(mask), amount
                )
        leftovers = {resource: tuple(amounts) for resource, amounts in idle.items() if any(amounts)}
        return Placement(held, leftovers, tuple(self.memory_masks))

    def rejection(self, container: str | None, amounts: Resources) -> Rejection:
        pinned = 0
        for resource in amounts:
            pinned |= occupied(self.reusable.get(resource, ()))
        pools = {resource: list(self.pool(resource)) for resource in self.free}
        for (mask, resource), amount in self.reusable_memory.items():
            pools[resource][zones_of(mask)[0]] += amount
        free = {resource: tuple(pool) for resource, pool in pools.items()}
        return Rejection(container, amounts, Machine(self.layout, free, tuple(self.groups)), pinned)


def _smallest(searches: Iterable[Iterator[int]]) -> int:
    return min(filter(None, (next(masks, 0) for masks in searches)), default=0)


def _fill(got: list[int], have: Sequence[int], zones: Iterable[int], amount: int) -> int:
    """Add to `got` from these zones in turn, up to what each has. Returns what is still wanted."""
    for zone in zones:
        taken = min(have[zone] - got[zone], amount)
        got[zone] += taken
        amount -= taken
    return amount
