"""Whether it is any use to hold room for a group, and how much of the cluster that would be."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from common.accounting.nodes import NodeTable
from common.framework.groups import GroupDemand, PodGroupPlugin
from common.framework.handle import Handle, WaitingGroup
from common.framework.holds import HoldPlugin, QuotaLimitsPlugin
from common.framework.plugin import VictimRulesPlugin
from common.framework.status import CycleState
from common.objects.pod import Pod, total_request
from common.objects.resources import Resources, add, in_node_units, is_extended, raise_to

_SHAPES_CHECKED = 4


def members_to_hold_for(handle: Handle, group: WaitingGroup) -> tuple[list[Pod], GroupDemand] | None:
    """The members that must start together. None if they wait for something other than room."""
    first, demand = group.first, GroupDemand("", 1)
    plugins = handle.plugins(first)
    for plugin in plugins:
        if isinstance(plugin, PodGroupPlugin) and plugin.group_of(first) is not None:
            if not isinstance(own := plugin.demand(group.members), GroupDemand):
                return None
            demand = own
    members = list(islice(group.candidates, demand.count))
    if any(pod.uid in handle.ledger.holdings for pod in group.candidates):
        return None
    pre_filters = [
        p for p in handle.plugins(first, "preFilter") if not isinstance(p, (HoldPlugin, VictimRulesPlugin))
    ]
    for pod in islice({member.shape: member for member in members}.values(), _SHAPES_CHECKED):
        gated = any(plugin.pre_enqueue(pod) for plugin in handle.plugins(first, "preEnqueue"))
        if gated or any(plugin.pre_filter(pod, CycleState()) for plugin in pre_filters):
            return None
    if demand.min_resources and share_of_cluster([demand.min_resources], handle.ledger.nodes) > 1:
        return None
    raise_to(request := total_request(members), demand.min_resources)
    if all(p.could_ever_admit(first, request) for p in plugins if isinstance(p, QuotaLimitsPlugin)):
        return members, demand
    return None


def asks_for_one_device(group: WaitingGroup) -> bool:
    request = group.first.request.on_node if len(group.members) == 1 else {}
    return sum(amount for name, amount in request.items() if is_extended(name)) == 1


def share_of_cluster(requests: Iterable[Resources], nodes: NodeTable) -> float:
    """The largest part of any resource that the requests add up to."""
    total: dict[str, int] = {}
    for request in requests:
        add(total, in_node_units(request))
    offered = {name: nodes.allocatable(name, nodes.rows).sum(dtype=np.float64) for name in total}
    return max((float(total[name] / amount) for name, amount in offered.items() if amount), default=0)
