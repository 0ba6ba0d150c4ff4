"""NodeResourceTopologyMatch: bind a pod only where the kubelet's Topology Manager will admit it.

    kubelet/   the kubelet's admission, as pure functions
    cache/     what each node's zones hold between two reports
    filter/    all nodes at once, and the reasons for a refusal

Reservations follow the ledger and not the Reserve point, so no profile can switch them off.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.accounting.columns import Mask, anywhere
from common.framework.describe import DescribedPlugin
from common.framework.events import Action, ClusterEvent, Registration
from common.framework.handle import Handle
from common.framework.plugin import BindingAnnotationsPlugin, FilterPlugin, ScorePlugin
from common.framework.status import CycleState, Refusal, Scores
from common.framework.zones import Zones, ZonesPlugin
from common.objects.node import NODE
from common.objects.pod import POD, Pod
from common.objects.resources import CPU
from crds.noderesourcetopology import NODE_RESOURCE_TOPOLOGY, Policy
from noderesourcetopology.annotation import ZONES_ANNOTATION, write_placements
from noderesourcetopology.args import TopologyArgs
from noderesourcetopology.describe import NodeSummary, ZoneDescriber, summarize
from noderesourcetopology.filter.hints import (
    TOPICS,
    RoomInZones,
    changes_nothing_lacking,
    evictions_might_help,
    is_news,
)
from noderesourcetopology.filter.reasons import describe, is_hopeless, short_resources
from noderesourcetopology.filter.results import FilterResults
from noderesourcetopology.filter.snapshot import Snapshot
from noderesourcetopology.filter.surveys import SURVEY_ENDED
from noderesourcetopology.kubelet.machine import Placement
from noderesourcetopology.kubelet.request import AlignedRequest, aligned_request

_UNREPORTED = "node(s) had no NodeResourceTopology"
_SKIPPED = "node(s) have NUMA zones that are still being searched"
_GUARDED = "node(s) had a kubelet that recently rejected a pod like this one"


def _unlisted(resource: str) -> str:
    return f"node(s) did not report {resource} in any NUMA zone"


def _unreadable(fault: str) -> str:
    return f"node(s) had a NodeResourceTopology that cannot be read ({fault})"


class NodeResourceTopologyMatch(
    FilterPlugin, ScorePlugin, BindingAnnotationsPlugin, ZonesPlugin, DescribedPlugin
):
    """Filters and scores nodes by their NUMA zones, and writes each prediction on the pod's Binding."""

    name = "NodeResourceTopologyMatch"
    args_type = TopologyArgs
    idle_at = ("preFilter", "preScore", "reserve", "postBind")

    def __init__(self, args: TopologyArgs, handle: Handle) -> None:
        super().__init__(args, handle)
        self._args = args
        self._nodes = handle.ledger.nodes
        self._snapshot = handle.shared(Snapshot)
        self._cache = self._snapshot.cache
        self._cache.configure(args)
        self._reports = handle.lister(NODE_RESOURCE_TOPOLOGY)

    def events_to_register(self) -> Sequence[Registration[Any]]:
        return (
            Registration(NODE_RESOURCE_TOPOLOGY, Action.ADD | Action.UPDATE, self._helps, is_news, _topics),
            Registration(POD, Action.DELETE, self._helps, _held_zones, _topics),
            Registration(NODE, Action.ADD | Action.UPDATE_NODE_ALLOCATABLE, self._helps, None, _topics),
        )

    def metadata_read(self, pod: Pod) -> Collection[str]:
        """Nothing: the annotation with a pod's zones is read only once the pod is bound."""
        return ()

    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        if (request := aligned_request(pod.shape)) is None or self._refuses_nothing(request):
            return ()
        need = self._need(pod, state)
        if rows.stop - rows.start == 1:
            info = self._nodes.by_row[rows.start]
            refusal = self._filter_node(request, info.name, need) if info else None
            return (refusal,) if refusal else ()
        candidates = partial(self._still_open, pod, state, rows)
        results = FilterResults(self._snapshot, self._nodes, request, rows, candidates, pod.uid)
        state.put(results)
        refusals = self._refusals(results, need)
        return self._with_skipped(results, refusals, candidates(), need) if results.skipped else refusals

    def score(self, pod: Pod, state: CycleState, feasible: Mask) -> Scores | None:
        if (request := aligned_request(pod.shape)) is None or not self._reports:
            return None
        results, strategy = state.get(FilterResults), self._args.scoring_strategy
        if results and results.rows == self._nodes.rows:
            return results.scores(strategy, feasible)
        # A profile may score without this filter, and then a node that would reject the pod is feasible.
        results = FilterResults(self._snapshot, self._nodes, request, self._nodes.rows, lambda: feasible)
        scores = results.scores(strategy, feasible)
        results.refused[results.skipped] = True
        return None if scores is None else np.where(results.refused, 0, scores)

    def binding_annotations(self, pod: Pod, node: str) -> Mapping[str, str]:
        cached = self._cache.node(node)
        reservation = cached.reservations.get(pod.uid) if cached else None
        if cached and cached.report and reservation and reservation.placements:
            return {ZONES_ANNOTATION: write_placements(pod, reservation.placements, cached.report.layout)}
        return {ZONES_ANNOTATION: ""} if ZONES_ANNOTATION in pod.annotations else {}

    def zones_of(self, node: str) -> Zones | None:
        if (availability := self._cache.availability(node)) is None:
            return None
        machine = availability.machines[0]
        return (
            None if machine.layout.policy is Policy.NONE else Zones(machine.free, machine.layout.allocatable)
        )

    def watch_zones(self, changed: Callable[[str], None]) -> None:
        self._cache.watchers.append(changed)

    def summary(self, node: str) -> NodeSummary | None:
        """A node's zones as the next pod would find them. None if it has no report."""
        return summarize(self._cache, node, self.handle.now())

    def describer(self) -> ZoneDescriber:
        return ZoneDescriber(self)

    def _refuses_nothing(self, request: AlignedRequest) -> bool:
        """On a cluster without an exporter, unless the args demand reports or a kubelet rejected the like."""
        args = self._args
        demands_reports = args.unreported_nodes == "Refuse" or args.required_resources
        return not (self._reports or demands_reports or self._cache.guard.closed_to(request))

    # One node.

    def _filter_node(
        self, request: AlignedRequest, node: str, need: RoomInZones | None = None
    ) -> Refusal | None:
        if reason := self._closed(request, node):
            return Refusal(
                np.ones(1, np.bool_), reason, unresolvable=True, need=_unless_guarded(need, reason)
            )
        availability = self._cache.availability(node)
        if availability is None or isinstance(verdict := availability.evaluate(request), Placement):
            return None
        return Refusal(
            np.ones(1, np.bool_),
            lambda _: f"node(s) {describe(verdict)}{self._missing_devices(request, node)}",
            unresolvable=is_hopeless(availability.machines[0].layout, request),
            resources=short_resources(verdict),
            need=need,
        )

    def _missing_devices(self, request: AlignedRequest, node: str) -> str:
        """The end of a refusal's message, if the node's report omits devices that the pod asks for."""
        return "".join(
            f"; the NodeResourceTopology lists only {listed} of the node's {has} {resource}"
            for resource, (listed, has) in self._cache.missing_devices(node).items()
            if listed and resource in request.peak
        )

    def _closed(self, request: AlignedRequest, node: str) -> str | None:
        """Why the node refuses the pod, whatever its zones hold."""
        cached = self._cache.nodes.get(node)
        if cached and cached.fault:
            return _unreadable(cached.fault)
        listed = cached.report.available if cached and cached.report else None
        if listed is None and self._args.unreported_nodes == "Refuse":
            return _UNREPORTED
        for resource in self._args.required_resources:
            if resource in request.peak and resource not in (listed or ()):
                return _unlisted(resource)
        if CPU in (listed or ()) and (reason := self._splits_a_core(request)):
            return reason
        return _GUARDED if node in self._cache.guard.closed_to(request) else None

    def _splits_a_core(self, request: AlignedRequest) -> str | None:
        threads = self._args.full_pcpus_only_threads_per_core
        for step in request.steps if threads > 1 else ():
            if step.amounts.get(CPU, 0) % threads:
                asked = f"container {step.name} asks for {step.amounts[CPU]} cpu"
                return f"node(s) give only whole cores of {threads} threads, and {asked}"
        return None

    # All nodes.

    def _still_open(self, pod: Pod, state: CycleState, rows: slice) -> Mask:
        """The nodes that the other filters let pass."""
        passing: Mask = self._nodes.exists.values[rows].copy()
        for plugin in self.handle.plugins(pod, "filter"):
            for refusal in plugin.filter(pod, state, rows) if plugin is not self else ():
                passing &= ~refusal.mask
        return passing

    def _with_skipped(
        self, results: FilterResults, refusals: list[Refusal], candidates: Mask, need: RoomInZones
    ) -> list[Refusal]:
        """The pod takes one of the nodes that were evaluated. If none will do, it waits for the rest."""
        skipped, passing = np.zeros_like(candidates), results.admitted & candidates
        skipped[results.skipped] = True
        for refusal in refusals:
            skipped &= ~refusal.mask
            passing &= ~refusal.mask
        if not passing.any() and len(rows := np.flatnonzero(skipped & candidates) + results.rows.start):
            names = (self._nodes.at(row).name for row in rows.tolist())
            self._snapshot.surveys.start(results.request, names, results.refusing)
            # Nobody is evicted while a node may have room.
            refusals = [replace(refusal, unresolvable=True) for refusal in refusals]
            refusals.append(Refusal(~candidates, _SKIPPED, unresolvable=True, need=need))
        return [*refusals, Refusal(skipped, _SKIPPED, unresolvable=True, need=need)]

    def _refusals(self, results: FilterResults, need: RoomInZones) -> list[Refusal]:
        """Each node gets the first reason that holds for it."""
        closed: list[Refusal] = []
        for nodes, reason in self._closed_nodes(results):
            refused = np.zeros(len(results.refused), np.bool_)
            refused[nodes] = True
            for earlier in closed:
                refused &= ~earlier.mask
            closed.append(Refusal(refused, reason, unresolvable=True, need=_unless_guarded(need, reason)))
        if not anywhere(results.refused):
            return closed
        request, full = results.request, results.refused.copy()
        for refusal in closed:
            full &= ~refusal.mask
        explain = partial(self._explain, request)
        if anywhere(too_small := results.columns.too_small(request, results.rows, full)):
            closed.append(Refusal(too_small, explain, unresolvable=True, need=need))
            full ^= too_small
        return [*closed, Refusal(full, explain, resources=tuple(request.peak), need=need)]

    def _closed_nodes(self, results: FilterResults) -> Iterator[tuple[Mask | list[int], Any]]:
        """Like `_closed`, for all nodes: those that refuse the pod whatever their zones hold, and why."""
        request, rows, columns = results.request, results.rows, results.columns
        if results.unreadable:
            yield results.unreadable, partial(self._explain, request)
        if self._args.unreported_nodes == "Refuse":
            yield ~columns.reported.values[rows], _UNREPORTED
        for resource in self._args.required_resources:
            if resource in request.peak:
                yield ~columns.lists(resource, rows), _unlisted(resource)
        if reason := self._splits_a_core(request):
            yield columns.lists(CPU, rows), reason
        if guarded := self._cache.guard.closed_to(request):
            yield results.indexes_of(guarded), _GUARDED

    def _explain(self, request: AlignedRequest, rows: NDArray[np.intp]) -> str:
        """The refusal of the node that comes nearest stands for them all."""
        row = int(rows[self._snapshot.columns().nearness(request, rows).argmax()])
        node = self._nodes.at(row).name
        if (refusal := self._filter_node(request, node)) is None:
            return "node(s) cannot align the pod"
        reason = refusal.reason if isinstance(refusal.reason, str) else refusal.reason(rows)
        return reason if len(rows) == 1 else f"{reason} (on {node}, for one)"

    # Hints.

    def _need(self, pod: Pod, state: CycleState) -> RoomInZones:
        if (need := state.get(RoomInZones)) is None:
            state.put(need := RoomInZones(pod, self.handle, self._helps_if_lacking))
        return need

    def _helps_if_lacking(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        """Like `_helps`, for a pod that only more room can help."""
        if event.kind is NODE_RESOURCE_TOPOLOGY and (request := aligned_request(pod.shape)):
            availability = self._cache.availability(event.object.name)
            if availability and changes_nothing_lacking(event, request, availability):
                return False
        return self._helps(pod, event)

    def _helps(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        if event.object is SURVEY_ENDED:
            request = aligned_request(pod.shape)
            survey = self._snapshot.surveys.of(request) if request else None
            return survey is not None and not survey.pending
        if event.kind is POD:
            return self._may_fit(pod, event.object.node_name, evicting=False)
        return self._may_fit(pod, event.object.name, evicting=event.kind is not NODE or event.old is None)

    def _may_fit(self, pod: Pod, node: str, *, evicting: bool) -> bool:
        """With `evicting`, also if it could fit once its possible victims had gone."""
        request, cached = aligned_request(pod.shape), self._cache.nodes.get(node)
        if request is None or (cached and pod.uid in cached.nominees):
            return True
        if (refusal := self._filter_node(request, node)) is None:
            return True
        if not (evicting and cached and pod.may_preempt) or refusal.unresolvable:
            return False
        availability = self._cache.availability(node)
        return availability is not None and evictions_might_help(
            pod, request, cached, availability, self.handle
        )


def _unless_guarded(need: RoomInZones | None, reason: object) -> RoomInZones | None:
    """Any new figures lift the guard, even of a resource that the pod does not lack."""
    return None if reason is _GUARDED else need


def _held_zones(event: ClusterEvent[Pod]) -> bool:
    return aligned_request(event.object.shape) is not None


def _topics(event: ClusterEvent[Any]) -> tuple[str, ...]:
    return TOPICS
