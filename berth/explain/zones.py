"""Nodes' NUMA zones, as the next pod would find them."""

import json
from collections.abc import Iterable

from berth.explain.view import View, natural
from berth.simulator.cluster import OfflineCluster
from common.objects.pod import Pod
from common.objects.quantity import format_quantity
from crds.noderesourcetopology import NODE_RESOURCE_TOPOLOGY
from noderesourcetopology.annotation import ZONES_ANNOTATION
from noderesourcetopology.plugin import NodeResourceTopologyMatch


class ZoneResource(View):
    name: str
    free: str
    reserved: str
    total: str


class ZoneView(View):
    name: str
    resources: list[ZoneResource]


class TopologyView(View):
    name: str
    policy: str
    scope: str
    stale: bool
    problem: str | None
    zones: list[ZoneView]


def topology_views(cluster: OfflineCluster, nodes: Iterable[str] | None = None) -> list[TopologyView]:
    """For those of the nodes that have a report."""
    plugin, views = cluster.plugin(NodeResourceTopologyMatch), []
    for node in sorted(cluster.records(NODE_RESOURCE_TOPOLOGY), key=natural) if nodes is None else nodes:
        if plugin and (summary := plugin.summary(node)):
            zones = [
                ZoneView(
                    name=name,
                    resources=[_resource(r, a.free, a.reserved, a.total) for r, a in amounts.items()],
                )
                for name, amounts in summary.zones.items()
            ]
            views.append(
                TopologyView(
                    name=node,
                    policy=summary.policy,
                    scope=summary.scope,
                    stale=summary.stale,
                    problem=summary.fault or None,
                    zones=zones,
                )
            )
    return views


def _resource(name: str, *amounts: int) -> ZoneResource:
    free, reserved, total = (format_quantity(name, amount) for amount in amounts)
    return ZoneResource(name=name, free=free, reserved=reserved, total=total)


def zones_of(pod: Pod) -> list[str]:
    """Those that its Binding predicted. Whoever may edit the pod may have spoilt the annotation."""
    try:
        return sorted(json.loads(pod.annotations[ZONES_ANNOTATION])["zones"].keys(), key=natural)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []
