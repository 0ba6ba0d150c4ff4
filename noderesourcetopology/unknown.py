"""What can be said of pods that a report counts, when their zones are unknown.

`used` is always what the report shows in use, less what pods with known zones account for.
"""

from collections.abc import Sequence

from common.objects.resources import Resources, add
from crds.noderesourcetopology import Amounts, Layout, Policy
from noderesourcetopology.kubelet import preferred_width
from noderesourcetopology.needs import Needs, is_memory, listed

_MOST_WAYS = 64


def possible_holdings(layout: Layout, used: Amounts, pods: Sequence[Needs]) -> list[Amounts]:
    """Every way in which these pods could lie in the zones, or else just what all the ways have in common."""
    units = [unit for needs in pods for unit in _units(layout, needs)]
    if layout.policy.strict and all(_in_one_zone(layout, unit) for unit in units):
        ways = _one_zone_each(used, units, len(layout.ids))
        if ways is not None:
            return ways
    together: dict[str, int] = {}
    for unit in units:
        add(together, unit)
    share = _at_least if layout.policy.strict else _any_way
    return [{resource: share(used[resource], amount) for resource, amount in together.items()}]


def _units(layout: Layout, needs: Needs) -> list[Resources]:
    """The amounts that were aligned together."""
    parts = [step.amounts for step in needs.steps if not step.temporary]
    return [listed(part, layout.capacity) for part in ([needs.kept] if layout.pod_scope else parts)]


def _in_one_zone(layout: Layout, unit: Resources) -> bool:
    return layout.policy is Policy.SINGLE_NUMA_NODE or preferred_width(layout, unit) == 1


def _one_zone_each(used: Amounts, units: list[Resources], zones: int) -> list[Amounts] | None:
    ways: set[tuple[tuple[int, ...], ...]] = {tuple((0,) * zones for _ in used)}
    for unit in units:
        # An amount that no zone has in use is not in this report.
        shown = [n if (n := unit.get(r, 0)) <= max(amounts) else 0 for r, amounts in used.items()]
        further = set()
        for way in ways:
            for zone in range(zones):
                rows = zip(way, shown, strict=True)
                more = tuple((*row[:zone], row[zone] + amount, *row[zone + 1 :]) for row, amount in rows)
                if all(row[zone] <= limit[zone] for row, limit in zip(more, used.values(), strict=True)):
                    further.add(more)
        ways = further or ways
        if len(ways) > _MOST_WAYS:
            return None
    return [dict(zip(used, way, strict=True)) for way in sorted(ways, reverse=True)]


def _at_least(used: tuple[int, ...], amount: int) -> tuple[int, ...]:
    """Each zone holds at least what the others have no room for."""
    of_others = max(sum(used) - amount, 0)
    return tuple(max(here - of_others, 0) for here in used)


def _any_way(used: tuple[int, ...], amount: int) -> tuple[int, ...]:
    """Where only totals decide, any split will do."""
    split = []
    for here in used:
        split.append(min(here, amount))
        amount -= split[-1]
    return tuple(split)


def certain_groups(layout: Layout, needs: Needs) -> tuple[int, ...]:
    """A pod whose memory needs every zone has made one group of them all."""
    zones = len(layout.ids)
    memory = ({r: n for r, n in unit.items() if is_memory(r)} for unit in _units(layout, needs))
    everywhere = any(amounts and preferred_width(layout, amounts) == zones for amounts in memory)
    return ((1 << zones) - 1,) if everywhere else ()


def possible_leftovers(layout: Layout, free: Amounts, used: Amounts, needs: Needs) -> Amounts:
    """The CPUs and devices that a pod's finished init containers hold, in each zone where they may be."""
    leftovers = {}
    for resource, peak in listed(needs.peak, free).items():
        kept = needs.kept.get(resource, 0)
        if peak == kept or is_memory(resource):
            continue
        if not layout.policy.strict:
            leftovers[resource] = _any_way(free[resource], peak - kept)
            continue
        # A container that reuses some of them must share their zones.
        near = [not kept or amount > 0 for amount in used[resource]]
        leftovers[resource] = tuple((peak - kept) * (here or not any(near)) for here in near)
    return leftovers
