"""NodeResourcesBalancedAllocation: prefers nodes whose resources would be used in equal shares."""

import numpy as np
from pydantic import field_validator

from berth.plugins.indexes.utilization import DEFAULT_RESOURCES, ResourceSpec, Utilization, is_scored
from common.accounting.columns import Mask
from common.framework.args import Args
from common.framework.handle import Handle
from common.framework.plugin import ScorePlugin
from common.framework.status import MAX_SCORE, CycleState, Scores
from common.objects.pod import Pod


class NodeResourcesBalancedAllocationArgs(Args):
    resources: tuple[ResourceSpec, ...] = ()

    @field_validator("resources")
    @classmethod
    def _unweighted_and_distinct(cls, resources: tuple[ResourceSpec, ...]) -> tuple[ResourceSpec, ...]:
        if any(spec.weight != 1 for spec in resources):
            raise ValueError("each weight must be 1")
        if len({spec.name for spec in resources}) < len(resources):
            raise ValueError("a resource is listed twice")
        return resources


class NodeResourcesBalancedAllocation(ScorePlugin):
    name = "NodeResourcesBalancedAllocation"
    args_type = NodeResourcesBalancedAllocationArgs
    idle_at = ("preScore",)

    def __init__(self, args: NodeResourcesBalancedAllocationArgs, handle: Handle) -> None:
        super().__init__(args, handle)
        self._resources = [spec.name for spec in args.resources or DEFAULT_RESOURCES]
        self._nodes = handle.ledger.nodes
        self._utilization = handle.shared(Utilization)

    def score(self, pod: Pod, state: CycleState, feasible: Mask) -> Scores | None:
        """100 less the standard deviation of the shares, in per cent."""
        request, rows = pod.request.on_node, self._nodes.rows
        names = [name for name in self._resources if is_scored(name, request)]
        # Pods that ask for nothing never change the balance, so they would all pile on one node.
        if len(names) < 2 or request.keys().isdisjoint(names):
            return None
        shares = [
            self._utilization.share(name, self._nodes.requested(name, rows), request.get(name, 0))
            for name in names
        ]
        if len(shares) == 2 and shares[0][1] is None and shares[1][1] is None:
            gap = shares[0][0]
            gap -= shares[1][0]
            np.abs(gap, out=gap)
            gap *= -MAX_SCORE / 2
            gap += MAX_SCORE
            return gap
        scores: Scores = MAX_SCORE * (1 - _deviation(shares))
        return scores


def _deviation(shares: list[tuple[Scores, Mask | None]]) -> Scores:
    """Over the resources that each node has."""
    count = np.maximum(sum(1 if offered is None else offered for _, offered in shares), 1)
    mean = sum(share for share, _ in shares) / count
    mean_square = sum(share * share for share, _ in shares) / count
    deviation: Scores = np.sqrt(np.abs(mean_square - mean * mean))
    return deviation
