"""Corrects a report for what its exporter does not know about the node."""

from dataclasses import dataclass, replace
from functools import lru_cache

from common.objects.quantity import UNIT
from common.objects.resources import CPU, Resources, is_extended
from crds.noderesourcetopology import Layout, Report, shared_layout


@dataclass(frozen=True, slots=True)
class KubeletOptions:
    """The kubelets' policy options, which exporters do not publish. They come from the plugin's args."""

    threads_per_core: frozenset[int] = frozenset()  # of every profile; above 1 for full-pcpus-only
    prefer_closest: bool = False


def missing_devices(layout: Layout, allocatable: Resources) -> dict[str, tuple[int, int]]:
    """The devices of which a report lists fewer than its node has, each with both counts.

    Exporters read what is allocatable only when they start, so they never see a device plugin that
    registers later.
    """
    counts = {
        r: (sum(layout.allocatable.get(r, ())), n // UNIT) for r, n in allocatable.items() if is_extended(r)
    }
    return {resource: (listed, has) for resource, (listed, has) in counts.items() if listed < has}


def corrected(report: Report, allocatable: Resources, options: KubeletOptions) -> Report:
    """The report as the node's kubelet would have it. `allocatable` is the node's."""
    published, threads = report.layout, options.threads_per_core or {1}
    # A lenient policy admits a pod wherever its devices are, so the node's own count decides.
    missing = {} if published.policy.strict else missing_devices(published, allocatable)
    dropped = tuple(resource for resource in published.allocatable if resource in missing)
    layout = _corrected_layout(published, dropped, max(threads), options.prefer_closest)
    if layout is published and max(threads) == 1:
        return report
    available = {resource: report.available[resource] for resource in layout.allocatable}
    if CPU in available:
        zones = zip(available[CPU], published.allocatable[CPU], layout.allocatable[CPU], strict=True)
        available[CPU] = tuple(
            max(min(free - free % min(threads), free - (all_cpus - usable)), 0)
            for free, all_cpus, usable in zones
        )
    return replace(report, layout=layout, available=available)


@lru_cache(maxsize=1024)
def _corrected_layout(layout: Layout, dropped: tuple[str, ...], threads: int, closest: bool) -> Layout:
    capacity = {r: amounts for r, amounts in layout.capacity.items() if r not in dropped}
    allocatable = {resource: layout.allocatable[resource] for resource in capacity}
    if CPU in allocatable:  # With full-pcpus-only, a reserved thread strands its sibling.
        allocatable[CPU] = tuple(cpus - cpus % threads for cpus in allocatable[CPU])
    prefer_closest = True if closest and layout.prefer_closest is None else layout.prefer_closest
    return shared_layout(
        replace(layout, capacity=capacity, allocatable=allocatable, prefer_closest=prefer_closest)
    )
