"""InterPodAffinity: pods draw and repel each other within topology domains.

A nominated pod repels like any other, but nothing may rely on it for required affinity.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pydantic import Field

from berth.plugins.indexes.affinity_terms import AffinityTerms, Term, terms_of
from berth.plugins.indexes.pod_selectors import MatchingPods
from berth.plugins.indexes.tallies import Domains, Tally, TopologySpec
from common.accounting.columns import Mask
from common.framework.args import Args
from common.framework.events import Action, ClusterEvent, Registration
from common.framework.handle import Handle
from common.framework.plugin import FilterPlugin, ScorePlugin
from common.framework.status import MAX_SCORE, CycleState, Refusal, Scores
from common.objects.node import NODE, Node
from common.objects.pod import POD, Pod
from common.objects.record import NAMESPACE, Record

_AFFINITY = "node(s) didn't match pod affinity rules"
_ANTI_AFFINITY = "node(s) didn't match pod anti-affinity rules"
_EXISTING = "node(s) didn't satisfy existing pods anti-affinity rules"


class InterPodAffinityArgs(Args):
    hard_pod_affinity_weight: int = Field(default=1, ge=0, le=100)
    ignore_preferred_terms_of_existing_pods: bool = False


def _labels_changed(event: ClusterEvent[Record]) -> bool:
    return event.old is None or event.old.labels != event.object.labels


class InterPodAffinity(FilterPlugin, ScorePlugin):
    name = "InterPodAffinity"
    args_type = InterPodAffinityArgs
    idle_at = ("preFilter", "preScore")

    def __init__(self, args: InterPodAffinityArgs, handle: Handle) -> None:
        super().__init__(args, handle)
        self._args = args
        self._terms = handle.shared(AffinityTerms)
        self._pods = handle.shared(MatchingPods)
        self._domains = handle.shared(Domains)

    def events_to_register(self) -> Sequence[Registration[Any]]:
        return [
            Registration(POD, Action.ADD | Action.DELETE | Action.UPDATE_POD_LABEL, self._pod_helps),
            Registration(NODE, Action.ADD | Action.DELETE | Action.UPDATE_NODE_LABEL, self._node_helps),
            Registration(NAMESPACE, Action.ADD | Action.UPDATE, self._namespace_helps, _labels_changed),
        ]

    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        terms = terms_of(pod)
        barring = self._terms.barring(pod)
        if not (terms.affinity or terms.anti_affinity or barring):
            return ()
        verdicts = (
            (self._too_far(pod, terms.affinity, rows) if terms.affinity else None, _AFFINITY),
            (self._too_near(self._targets(terms.anti_affinity), rows), _ANTI_AFFINITY),
            (self._too_near(barring, rows), _EXISTING),
        )
        refusals: list[Refusal] = []
        for mask, reason in verdicts:
            if mask is not None:
                for earlier in refusals:  # a node is refused for its first reason only
                    mask &= ~earlier.mask
                if np.count_nonzero(mask):
                    refusals.append(Refusal(mask, reason, unresolvable=reason is _AFFINITY))
        return refusals

    def score(self, pod: Pod, state: CycleState, feasible: Mask) -> Scores | None:
        preferred = terms_of(pod).preferred
        swaying = self._terms.swaying(pod)
        if not preferred and (not swaying or self._args.ignore_preferred_terms_of_existing_pods):
            return None
        by_key: dict[str, Scores] = {}
        for term, tally in (*self._targets(preferred), *swaying):
            topology = self._domains.topologies[TopologySpec(term.topology_key)]
            weight = self._args.hard_pod_affinity_weight if term.required else term.weight
            counts = self._domains.settled if weight > 0 else self._domains.counts
            by_key[term.topology_key] = by_key.get(term.topology_key, 0) + weight * counts(tally, topology)
        if not by_key:
            return None
        raw = np.zeros(len(feasible))
        for key, by_domain in by_key.items():
            raw += by_domain.take(self._domains.topologies[TopologySpec(key)].codes)
        among = raw[feasible]
        lowest, highest = among.min(), among.max()
        return (raw - lowest) * (MAX_SCORE / (highest - lowest)) if highest > lowest else None

    def _targets(self, terms: Sequence[Term]) -> list[tuple[Term, Tally]]:
        tallies = [(term, self._pods.tally(self._terms.selector(term))) for term in terms]
        return [(term, tally) for term, tally in tallies if tally.pods]

    def _too_near(self, targets: Sequence[tuple[Term, Tally]], rows: slice) -> Mask | None:
        by_key: dict[str, list[Tally]] = {}
        for term, tally in targets:
            by_key.setdefault(term.topology_key, []).append(tally)
        mask = None
        for key, tallies in by_key.items():
            occupied = self._domains.occupied(tallies, key, rows)
            mask = occupied if mask is None else mask | occupied
        return mask

    def _too_far(self, pod: Pod, terms: Sequence[Term], rows: slice) -> Mask:
        # As in kube-scheduler, a running pod counts only if it matches every term.
        selector = self._terms.selector_of_all(terms)
        tally = self._pods.tally(selector)
        topologies = [self._domains.topologies[TopologySpec(term.topology_key)] for term in terms]
        counts = [self._domains.settled(tally, topology) for topology in topologies]
        if selector.matches(pod) and not any(map(np.count_nonzero, counts)):
            # The first pod of a group may go to any domain, unless a nominated one has chosen for it.
            counts = [self._domains.counts(tally, topology) for topology in topologies]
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
            # When the last of a group goes, the next may start anywhere.
            if was != now and (now or wanted.matches(pod)):
                return True
        if old is None:
            return False
        if new is None and any(self._terms.selector(t).matches(pod) for t in terms_of(old).anti_affinity):
            return True
        shunned = map(self._terms.selector, terms.anti_affinity)
        return any(selector.matches(old) and not (new and selector.matches(new)) for selector in shunned)

    def _node_helps(self, pod: Pod, event: ClusterEvent[Node]) -> bool:
        if event.new is None:  # its pods, which may outlive it, have left their domains
            return event.object.name in self.handle.ledger.nodes.by_name
        if event.old is None:
            return True
        before, after = event.old.labels, event.new.labels
        return any(before.get(t.topology_key) != after.get(t.topology_key) for t in self._hard_terms(pod))

    def _namespace_helps(self, pod: Pod, event: ClusterEvent[Record]) -> bool:
        return event.object.name == pod.namespace or any(
            term.namespace_requirements for term in self._hard_terms(pod)
        )

    def _hard_terms(self, pod: Pod) -> Iterator[Term]:
        terms = terms_of(pod)
        yield from terms.affinity + terms.anti_affinity
        yield from (term for term, _ in self._terms.barring(pod))
