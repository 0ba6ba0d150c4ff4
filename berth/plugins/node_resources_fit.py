"""NodeResourcesFit: a node must have room for the pod, and is scored by how full it would be."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from berth.plugins.indexes.utilization import DEFAULT_RESOURCES, ResourceSpec, Utilization, is_scored
from berth.plugins.node_constraint import NodeConstraint
from berth.plugins.resource_need import ResourceNeed, resource_need, size_classes
from berth.plugins.resource_provider import ResourceProvider
from berth.plugins.spec_only import SpecOnlyPlugin
from common.accounting.columns import Mask, anywhere
from common.accounting.holding import NodeInfo
from common.accounting.nodes import CEILING
from common.framework.args import Args
from common.framework.events import Action, Need, Registration
from common.framework.groups import Counts, RoomPlugin
from common.framework.handle import Handle
from common.framework.plugin import FilterPlugin, ScorePlugin
from common.framework.status import MAX_SCORE, CycleState, Refusal, Scores
from common.objects.devices import DEVICE_CLASS
from common.objects.node import NODE
from common.objects.pod import POD, Pod
from common.objects.resources import PODS, Resources, is_extended

_ONE_ROW = np.ones(1, np.bool_)
_ONE_ROW.flags.writeable = False


class _UtilizationPoint(Args):
    utilization: int = Field(default=0, ge=0, le=100)
    score: int = Field(default=0, ge=0, le=10)


class _RequestedToCapacityRatio(Args):
    shape: tuple[_UtilizationPoint, ...] = Field(min_length=1)

    @field_validator("shape")
    @classmethod
    def _rises(cls, shape: tuple[_UtilizationPoint, ...]) -> tuple[_UtilizationPoint, ...]:
        if any(left.utilization >= right.utilization for left, right in pairwise(shape)):
            raise ValueError("utilization must rise from each point to the next")
        return shape


class _FitScoringStrategy(Args):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: tuple[ResourceSpec, ...] = ()
    requested_to_capacity_ratio: _RequestedToCapacityRatio | None = None

    @model_validator(mode="after")
    def _has_shape(self) -> Self:
        if self.type == "RequestedToCapacityRatio" and self.requested_to_capacity_ratio is None:
            raise ValueError("the type RequestedToCapacityRatio needs requestedToCapacityRatio.shape")
        return self


class NodeResourcesFitArgs(Args):
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    scoring_strategy: _FitScoringStrategy = _FitScoringStrategy()

    @field_validator("ignored_resource_groups")
    @classmethod
    def _are_groups(cls, groups: tuple[str, ...]) -> tuple[str, ...]:
        if any("/" in group for group in groups):
            raise ValueError("a group is the part of a resource's name before the '/'")
        return groups


def _shortage(mask: Mask, resource: str, unresolvable: bool, need: Need | None) -> Refusal:
    reason = "Too many pods" if resource == PODS else f"Insufficient {resource}"
    return Refusal(mask, reason, unresolvable, (resource,), need)


class NodeResourcesFit(SpecOnlyPlugin, FilterPlugin, ScorePlugin, RoomPlugin):
    name = "NodeResourcesFit"
    args_type = NodeResourcesFitArgs
    idle_at = ("preFilter", "preScore")

    def __init__(self, args: NodeResourcesFitArgs, handle: Handle) -> None:
        super().__init__(args, handle)
        self._nodes = handle.ledger.nodes
        self._ignored = frozenset(args.ignored_resources)
        self._ignored_groups = frozenset(args.ignored_resource_groups)
        strategy = args.scoring_strategy
        self._strategy = strategy.type
        self._weights = [(spec.name, spec.weight) for spec in strategy.resources or DEFAULT_RESOURCES]
        shape = strategy.requested_to_capacity_ratio.shape if strategy.requested_to_capacity_ratio else ()
        self._curve = [point.utilization / 100 for point in shape], [point.score / 10 for point in shape]
        self._utilization = handle.shared(Utilization)
        self._node_constraints: list[NodeConstraint] | None = None
        self._providers: list[ResourceProvider] | None = None
        handle.optional_lister(DEVICE_CLASS)

    def events_to_register(self) -> Sequence[Registration[Any]]:
        # These have no hint, because every refusal carries a ResourceNeed whose `met` takes its place.
        topics = partial(size_classes, self.handle)
        node_changes = Action.UPDATE_NODE_ALLOCATABLE | Action.UPDATE_NODE_LABEL | Action.UPDATE_NODE_TAINT
        return [
            Registration(POD, Action.DELETE | Action.UPDATE_POD_SCALE_DOWN, topics=topics),
            Registration(NODE, Action.ADD | node_changes, topics=topics),
            Registration(DEVICE_CLASS, Action.ADD | Action.UPDATE),  # it may back an extended resource
        ]

    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        request = self._checked(pod)
        if rows.stop - rows.start == 1 and (info := self._nodes.by_row[rows.start]):
            return self._filter_one(pod, request, info)
        nodes, provided, shortages = self._nodes, self._provided(pod), []
        for name, amount in request.items():
            allocatable, short = nodes.allocatable(name, rows), nodes.free(name, rows) < amount
            if name in provided:
                short &= allocatable > 0
            if anywhere(short):
                shortages.append((np.count_nonzero(short), name, short, allocatable))
        if not shortages:
            return ()
        need, refusals = self._need(pod, request, max(shortages)[1]), []
        for _, name, short, allocatable in shortages:
            if anywhere(too_small := allocatable < request[name]) and anywhere(
                too_small := too_small & short
            ):
                refusals.append(_shortage(too_small, name, True, need))
                short ^= too_small
            if anywhere(short):
                refusals.append(_shortage(short, name, False, need))
        return refusals

    def room_for(self, pod: Pod, *, emptied: bool = False) -> Counts:
        return reduce(np.minimum, self._room_by_resource(pod, emptied=emptied).values())

    def refusals_when_full(self, pod: Pod) -> Sequence[Refusal]:
        by_resource = self._room_by_resource(pod, emptied=False)
        least = reduce(np.minimum, by_resource.values())
        short = {name: room == least for name, room in by_resource.items()}
        # A group that waits for a device is not offered the events of all the pods that free only CPUs.
        scarce = max(short, key=lambda name: (is_extended(name), np.count_nonzero(short[name])))
        need = self._need(pod, self._checked(pod), scarce)
        return [_shortage(mask, name, False, need) for name, mask in short.items()]

    def _room_by_resource(self, pod: Pod, *, emptied: bool) -> dict[str, Counts]:
        nodes, room = self._nodes, {}
        for name, amount in self._checked(pod).items():
            free = (
                nodes.allocatable(name, nodes.rows)
                if emptied
                else np.maximum(nodes.free(name, nodes.rows), 0)
            )
            room[name] = free // min(amount, CEILING)
            if name in self._provided(pod):
                room[name][nodes.allocatable(name, nodes.rows) == 0] = CEILING
        return room

    def score(self, pod: Pod, state: CycleState, feasible: Mask) -> Scores | None:
        total: Scores | None = None
        weights: Any = 0  # a number, or an array once some nodes leave a resource out
        for weight, value, counted in self._values(pod):
            if weight != 1:
                value *= weight
            total = value if total is None else np.add(total, value, out=total)
            weights = weights + (weight if counted is None else weight * counted)
        if total is None:
            return None
        uniform = isinstance(weights, int)
        total *= MAX_SCORE / (weights if uniform else np.maximum(weights, 1))
        if self._strategy == "LeastAllocated":
            np.subtract(MAX_SCORE if uniform else MAX_SCORE * (weights > 0), total, out=total)
        return total

    def _values(self, pod: Pod) -> Iterator[tuple[int, Scores, Mask | None]]:
        """For each resource: its weight, a value from 0 to 1, and the nodes where it counts (None: all)."""
        request, rows = pod.request, self._nodes.rows
        for name, weight in self._weights:
            if is_scored(name, request.on_node):
                amount = request.scored.get(name) or request.on_node.get(name, 0)
                value, counted = self._utilization.share(name, self._nodes.scored(name, rows), amount)
                if self._strategy == "RequestedToCapacityRatio":
                    value = np.interp(value, *self._curve) * (1.0 if counted is None else counted)
                    counted = value > 0  # kube-scheduler leaves a resource that scores 0 out of the mean
                yield weight, value, counted

    def _filter_one(self, pod: Pod, request: Resources, info: NodeInfo) -> Sequence[Refusal]:
        short = [name for name, amount in request.items() if amount > info.free(name)]
        if short and (provided := self._provided(pod)):
            short = [name for name in short if name not in provided or info.allocatable.get(name)]
        if not short:
            return ()
        need = self._need(pod, request, short[0])
        return [_shortage(_ONE_ROW, n, request[n] > info.allocatable.get(n, 0), need) for n in short]

    def _need(self, pod: Pod, request: Resources, scarce: str) -> ResourceNeed:
        if (plugins := self._node_constraints) is None:  # the profile's other plugins are made after this one
            filters = self.handle.plugins(pod, "filter")
            plugins = self._node_constraints = [one for one in filters if isinstance(one, NodeConstraint)]
        if not (provided := tuple(self._provided(pod))):
            return resource_need(self.handle, pod, request, scarce, plugins)
        if scarce in provided:  # some nodes would never list it as free
            scarce = next(name for name in request if name not in provided)
        return replace(resource_need(self.handle, pod, request, scarce, plugins), provided=provided)

    def _provided(self, pod: Pod) -> Sequence[str]:
        """The pod's resources that another filter checks, on the nodes that have none allocatable."""
        if self._providers is None:
            filters = self.handle.plugins(pod, "filter")
            self._providers = [one for one in filters if isinstance(one, ResourceProvider)]
        return self._providers[0].provided_resources(pod) if self._providers else ()

    def _checked(self, pod: Pod) -> Resources:
        request = pod.request.on_node
        if self._ignored or self._ignored_groups:
            return {name: amount for name, amount in request.items() if not self._ignores(name)}
        return request

    def _ignores(self, resource: str) -> bool:
        group, slash, _ = resource.partition("/")
        extended = bool(slash) and "kubernetes.io/" not in resource
        return extended and (resource in self._ignored or group in self._ignored_groups)
