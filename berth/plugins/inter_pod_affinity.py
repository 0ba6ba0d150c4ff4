"""InterPodAffinity: places a pod in, or away from, the topology domains of the pods that it selects.

A nominated pod counts for anti-affinity, but never satisfies affinity, because it may not be bound.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from berth.plugins.indexes.affinity_terms import AffinityTermIndex, terms_of
from berth.plugins.indexes.domain_counts import DomainCounts
from berth.plugins.indexes.matching_pods import MatchingPods
from berth.plugins.indexes.pod_counts import PodCounts
from berth.plugins.indexes.term_table import AffinityTerm
from berth.plugins.indexes.topology import TopologySpec
from common.accounting.columns import Mask
from common.framework.args import Args
from common.framework.describe import Change, DescribedPlugin, Describer, pod_change
from common.framework.events import Action, ClusterEvent, Registration
from common.framework.handle import Handle
from common.framework.plugin import FilterPlugin
from common.framework.preferences import PreferenceScorePlugin
from common.framework.status import MAX_SCORE, CycleState, Refusal, Scores
from common.objects.node import NODE, Node
from common.objects.pod import POD, Pod
from common.objects.record import NAMESPACE, Record

_AFFINITY = "node(s) didn't match pod affinity rules"
_ANTI_AFFINITY = "node(s) didn't match pod anti-affinity rules"
_EXISTING = "node(s) didn't satisfy existing pods anti-affinity rules"
# A deleted pod with more terms than this wakes the waiting pods without a check of each term.
_MOST_TERMS_IN_HINT = 8


class InterPodAffinityArgs(Args):
    hard_pod_affinity_weight: int = Field(default=1, ge=0, le=100)
    ignore_preferred_terms_of_existing_pods: bool = False


class _KeptOff(NamedTuple):
    when: object
    mask: Mask | None


def _labels_changed(event: ClusterEvent[Record]) -> bool:
    return event.old is None or event.old.labels != event.object.labels


class _PodAffinityDescriber(Describer):
    """Proposes to drop the pod's required anti-affinity, and after that its required affinity."""

    def node_changes(self, pod: Pod, node: Node) -> Sequence[Change]:
        affinity, dropped = pod.shape.affinity, {"requiredDuringSchedulingIgnoredDuringExecution": None}
        for field, words, required in (
            ("podAntiAffinity", "pod anti-affinity", affinity.pod_anti_affinity.required),
            ("podAffinity", "pod affinity", affinity.pod_affinity.required),
        ):
            if required:
                return [pod_change(pod, f"drop the pod's required {words}", {"affinity": {field: dropped}})]
        return ()


class InterPodAffinity(FilterPlugin, PreferenceScorePlugin, DescribedPlugin):
    name = "InterPodAffinity"
    args_type = InterPodAffinityArgs
    idle_at = ("preFilter", "preScore")

    def __init__(self, args: InterPodAffinityArgs, handle: Handle) -> None:
        super().__init__(args, handle)
        self._args = args
        self._terms = handle.shared(AffinityTermIndex)
        self._pods = handle.shared(MatchingPods)
        self._domains = handle.shared(DomainCounts)

    def events_to_register(self) -> Sequence[Registration[Any]]:
        return [
            Registration(POD, Action.ADD | Action.DELETE | Action.UPDATE_POD_LABEL, self._pod_helps),
            Registration(NODE, Action.ADD | Action.DELETE | Action.UPDATE_NODE_LABEL, self._node_helps),
            Registration(NAMESPACE, Action.ADD | Action.UPDATE, self._namespace_helps, _labels_changed),
        ]

    def metadata_read(self, pod: Pod) -> Collection[str]:
        # The API server has merged `matchLabelKeys` into the selectors.
        terms, existing = terms_of(pod), self._terms.anti_affinity_label_keys
        own = {one.key for term in terms.affinity + terms.anti_affinity for one in term.requirements}
        return own.union(key for key in pod.labels if key in existing)

    def describer(self) -> Describer:
        return _PodAffinityDescriber()

    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        terms = terms_of(pod)
        kept_off = self._kept_off_by_others(pod, state, rows)
        if not (terms.affinity or terms.anti_affinity) and kept_off is None:
            return ()
        avoided = [(term.topology_key, counts) for term, counts in self._matching_pods(terms.anti_affinity)]
        checks = (
            (self._violates_affinity(pod, terms.affinity, rows) if terms.affinity else None, _AFFINITY),
            (self._violates_anti_affinity(avoided, rows), _ANTI_AFFINITY),
            (kept_off, _EXISTING),
        )
        refusals: list[Refusal] = []
        for mask, reason in checks:
            if mask is not None:
                for earlier in refusals:  # a node is refused for its first reason only
                    mask &= ~earlier.mask
                if np.count_nonzero(mask):
                    refusals.append(Refusal(mask, reason, unresolvable=reason is _AFFINITY))
        return refusals

    def score(self, pod: Pod, state: CycleState, feasible: Mask) -> Scores | None:
        preferred = terms_of(pod).preferred
        scoring_terms = self._terms.scoring_terms(pod)
        if not preferred and (not scoring_terms or self._args.ignore_preferred_terms_of_existing_pods):
            return None
        by_key: dict[str, Scores] = {}
        for term, pod_counts in (*self._matching_pods(preferred), *scoring_terms):
            topology = self._domains.topologies[TopologySpec(term.topology_key)]
            weight = self._args.hard_pod_affinity_weight if term.required else term.weight
            count = self._domains.without_nominated if weight > 0 else self._domains.by_domain
            weighted = weight * count(pod_counts, topology)
            by_key[term.topology_key] = by_key.get(term.topology_key, 0) + weighted
        if not by_key:
            return None
        raw = np.zeros(len(feasible))
        for key, by_domain in by_key.items():
            raw += by_domain.take(self._domains.topologies[TopologySpec(key)].codes)
        among = raw[feasible]
        lowest, highest = among.min(), among.max()
        return (raw - lowest) * (MAX_SCORE / (highest - lowest)) if highest > lowest else None

    def _matching_pods(self, terms: Sequence[AffinityTerm]) -> list[tuple[AffinityTerm, PodCounts]]:
        all_counts = [(term, self._pods.counts(self._terms.selector(term))) for term in terms]
        return [(term, pod_counts) for term, pod_counts in all_counts if pod_counts.node_count]

    def _kept_off_by_others(self, pod: Pod, state: CycleState, rows: slice) -> Mask | None:
        """The rows that other pods' anti-affinity closes. A search for victims asks after each victim."""
        known, when = state.get(_KeptOff), (pod.uid, rows, self._terms.version)
        if known is None or known.when != when:
            if not (terms := self._terms.required_anti_affinity(pod)):
                return None
            state.put(known := _KeptOff(when, self._violates_anti_affinity(terms, rows)))
        return None if known.mask is None else known.mask.copy()

    def _violates_anti_affinity(self, matches: Sequence[tuple[str, PodCounts]], rows: slice) -> Mask | None:
        by_key: dict[str, list[PodCounts]] = {}
        for key, pod_counts in matches:
            by_key.setdefault(key, []).append(pod_counts)
        mask = None
        for key, all_counts in by_key.items():
            occupied = self._domains.occupied(all_counts, key, rows)
            mask = occupied if mask is None else mask | occupied
        return mask

    def _violates_affinity(self, pod: Pod, terms: Sequence[AffinityTerm], rows: slice) -> Mask:
        # As in kube-scheduler, a running pod counts only if it matches every term.
        selector = self._terms.selector_of_all(terms)
        pod_counts = self._pods.counts(selector)
        topologies = [self._domains.topologies[TopologySpec(key)] for key in {t.topology_key for t in terms}]
        counts = [self._domains.without_nominated(pod_counts, topology) for topology in topologies]
        if selector.matches(pod) and not any(map(np.count_nonzero, counts)):
            # The first of some pods with affinity to each other may go to any domain. If one of them
            # is nominated already, the others must follow it.
            counts = [self._domains.by_domain(pod_counts, topology) for topology in topologies]
            if not any(map(np.count_nonzero, counts)):
                counts = [np.arange(topology.size) for topology in topologies]
        mask = np.zeros(rows.stop - rows.start, np.bool_)
        for topology, by_domain in zip(topologies, counts, strict=True):
            mask |= by_domain.take(topology.codes[rows]) == 0
        return mask

    def _pod_helps(self, pod: Pod, event: ClusterEvent[Pod]) -> bool:
        old, new, terms = event.old, event.new, terms_of(pod)
        if terms.affinity:
            wanted = self._terms.selector_of_all(terms.affinity)
            was, now = bool(old and wanted.matches(old)), bool(new and wanted.matches(new))
            # A match that goes can help too: with none left, a pod that matches itself may go anywhere.
            if was != now and (now or wanted.matches(pod)):
                return True
        if old is None:
            return False
        lifted = terms_of(old).anti_affinity if new is None else ()
        if len(lifted) > _MOST_TERMS_IN_HINT or any(self._terms.selector(t).matches(pod) for t in lifted):
            return True
        avoided = map(self._terms.selector, terms.anti_affinity)
        return any(selector.matches(old) and not (new and selector.matches(new)) for selector in avoided)

    def _node_helps(self, pod: Pod, event: ClusterEvent[Node]) -> bool:
        if event.new is None:  # a deleted node's pods may still exist, but are in no domain now
            return event.object.name in self.handle.ledger.nodes.by_name
        if event.old is None:
            return True
        changed = {key for key, _ in event.old.labels.items() ^ event.new.labels.items()}
        own = any(term.topology_key in changed for term in _required_terms(pod))
        return own or bool(self._terms.required_anti_affinity(pod, changed))

    def _namespace_helps(self, pod: Pod, event: ClusterEvent[Record]) -> bool:
        return event.object.name == pod.namespace or any(
            term.namespace_requirements for term in _required_terms(pod)
        )


def _required_terms(pod: Pod) -> tuple[AffinityTerm, ...]:
    terms = terms_of(pod)
    return terms.affinity + terms.anti_affinity
