"""Which events are worth another attempt by a pod that the zones refused."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache, cached_property
from math import inf
from typing import Any

from common.framework.events import ClusterEvent, Need
from common.framework.handle import Handle
from common.framework.plugin import VictimRulesPlugin
from common.framework.preemption import FailedSearch
from common.objects.pod import Pod
from common.objects.resources import add
from crds.noderesourcetopology import Policy, Topology
from noderesourcetopology.cache.availability import ZoneAvailability
from noderesourcetopology.cache.node import NodeCache
from noderesourcetopology.kubelet.request import AlignedRequest, is_memory, listed

TOPICS = ("NUMA zones",)


class RoomInZones(Need):
    """Equal for pods that no plugin tells apart, so an event costs a job's replicas one attempt."""

    equivalent = True

    def __init__(self, pod: Pod, handle: Handle, hint: Callable[[Pod, ClusterEvent[Any]], bool]) -> None:
        self._pod, self._handle, self._hint = pod, handle, hint

    @cached_property
    def _key(self) -> Hashable:
        """Worked out late, because most pods that some node refuses fit another."""
        return FailedSearch.of(self._pod, self._handle.plugins(self._pod)).equivalence_key

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RoomInZones) and self._key == other._key

    @property
    def topics(self) -> Iterable[Hashable]:
        return TOPICS

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        return self._hint(pod, event)


def is_news(event: ClusterEvent[Topology]) -> bool:
    """Not a mere change of metadata. When a charge ends, the event has the same object on both sides."""
    old, new = event.old, event.new
    return old is new or old is None or new is None or (old.report, old.fault) != (new.report, new.fault)


def changes_nothing_lacking(
    event: ClusterEvent[Topology], request: AlignedRequest, availability: ZoneAvailability
) -> bool:
    """Whether the report changed only amounts of which the zone has enough, both before and after."""
    if event.old is None or event.new is None or event.old is event.new or availability.nominees:
        return False
    old, new = event.old.report, event.new.report
    if not (old and new and old.layout is new.layout and old.fingerprint == new.fingerprint):
        return False
    for resource, amounts in new.available.items():
        wanted = request.peak.get(resource, 0)
        for zone, (before, after) in enumerate(zip(old.available[resource], amounts, strict=True)):
            if before == after:
                continue
            # A zone with no memory in use may join a memory group.
            if is_memory(resource) and new.layout.allocatable[resource][zone] in (before, after):
                return False
            free = min(
                one.free[resource][zone] if resource in one.free else 0 for one in availability.machines
            )
            if wanted and free - max(after - before, 0) < wanted:
                return False
    return True


def evictions_might_help(
    pod: Pod, request: AlignedRequest, node: NodeCache, availability: ZoneAvailability, handle: Handle
) -> bool:
    """False if the pod lacks room even with all that its possible victims hold freed in any one zone."""

    @cache
    def reaches() -> list[Mapping[str, float]]:
        plugins = (plugin for plugin in handle.plugins(pod) if isinstance(plugin, VictimRulesPlugin))
        return [plugin.victim_rules(pod).reach() for plugin in plugins]

    def could_be_reclaimed(other: Pod) -> bool:
        return other.namespace != pod.namespace and any(
            other.priority < reach.get(other.namespace, -inf) for reach in reaches()
        )

    freed: dict[str, int] = {}
    for one in node.reservations.values():
        if one.pod.priority < pod.priority or one.pod.terminating or could_be_reclaimed(one.pod):
            add(freed, one.request.peak)
    if not freed:
        return False
    machine = availability.machines[0]
    within = max if machine.layout.policy is Policy.SINGLE_NUMA_NODE else sum
    return all(
        within(machine.free[resource]) + freed.get(resource, 0) >= amount
        for step in request.steps
        for resource, amount in listed(step.amounts, machine.free).items()
    )
