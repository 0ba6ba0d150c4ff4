"""Pod affinity terms: those of the pod being placed, and those of existing pods that select it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from berth.plugins.indexes.label_index import LabelIndex, Slots
from berth.plugins.indexes.pod_counts import PodCounts, PodCountsByKey
from berth.plugins.indexes.pod_selectors import PodSelector
from berth.plugins.indexes.term_table import AffinityTerm, TermTable
from common.accounting.holding import Holding
from common.framework.handle import Handle
from common.objects.constraints import PodAffinityTerm
from common.objects.pod import Pod
from common.objects.record import NAMESPACE, Record
from common.objects.selectors import Requirement
from common.objects.shape import Shape

_MOST_RESOLVED = 256
_MOST_NAMESPACES_OF_SHAPE = 256
MOST_SCORING_TERMS = 128  # of existing pods, for one pod's score


@dataclass(frozen=True, eq=False)
class AntiAffinity:
    """All of a pod's required anti-affinity terms. Pods with equal terms share one of these.

    They are counted as one, so that removing a pod in a trial costs the same however many terms it has.
    """

    terms: frozenset[AffinityTerm]

    @cached_property
    def by_topology_key(self) -> dict[str, list[AffinityTerm]]:
        by_key: dict[str, list[AffinityTerm]] = {}
        for term in self.terms:
            by_key.setdefault(term.topology_key, []).append(term)
        return by_key


@dataclass(frozen=True)
class TermsOfPod:
    """A pod's terms: required affinity, required anti-affinity, and the preferred terms of both."""

    affinity: tuple[AffinityTerm, ...] = ()
    anti_affinity: tuple[AffinityTerm, ...] = ()
    preferred: tuple[AffinityTerm, ...] = ()
    # What the pod is counted under once it is on a node.
    keys: tuple[AffinityTerm | AntiAffinity, ...] = ()


_NO_TERMS = TermsOfPod()
_compiled: WeakKeyDictionary[Shape, dict[str, TermsOfPod]] = WeakKeyDictionary()  # then by namespace
_anti_affinities: WeakValueDictionary[frozenset[AffinityTerm], AntiAffinity] = WeakValueDictionary()


def terms_of(pod: Pod) -> TermsOfPod:
    affinity = pod.shape.affinity
    wanted, avoided = affinity.pod_affinity, affinity.pod_anti_affinity
    if not (wanted.required or avoided.required or wanted.preferred or avoided.preferred):
        return _NO_TERMS
    by_namespace, namespace = _compiled.setdefault(pod.shape, {}), pod.metadata.namespace
    if namespace not in by_namespace:
        if len(by_namespace) == _MOST_NAMESPACES_OF_SHAPE:
            del by_namespace[next(iter(by_namespace))]
        by_namespace[namespace] = _compile(pod.shape, namespace)
    return by_namespace[namespace]


def _compile(shape: Shape, namespace: str) -> TermsOfPod:
    wanted, avoided = shape.affinity.pod_affinity, shape.affinity.pod_anti_affinity
    anti_affinity = tuple(_term(wire, namespace, True, -1) for wire in avoided.required)
    distinct = frozenset(anti_affinity)
    binding = (_anti_affinities.setdefault(distinct, AntiAffinity(distinct)),) if distinct else ()
    if shape.past_limit:  # another scheduler bound it, and its other terms affect only scores
        return TermsOfPod(anti_affinity=anti_affinity, keys=binding)
    affinity = tuple(_term(wire, namespace, True, 1) for wire in wanted.required)
    preferred = tuple(
        _term(wire.pod_affinity_term, namespace, False, sign * wire.weight)
        for side, sign in ((wanted, 1), (avoided, -1))
        for wire in side.preferred
    )
    return TermsOfPod(affinity, anti_affinity, preferred, (*binding, *affinity, *preferred))


def _term(wire: PodAffinityTerm, own_namespace: str, required: bool, weight: int) -> AffinityTerm:
    if wire.label_selector is None:  # matches no pod
        return AffinityTerm(wire.topology_key, frozenset(), frozenset(), None, required, weight)
    namespaces: frozenset[str] | None = frozenset(wire.namespaces)
    further = None
    if wire.namespace_selector is None:
        namespaces = namespaces or frozenset((own_namespace,))
    elif not (further := wire.namespace_selector.requirements() or None):
        namespaces = None
    return AffinityTerm(
        wire.topology_key, wire.label_selector.requirements(), namespaces, further, required, weight
    )


class AffinityTermIndex:
    """Indexes the terms of the pods in the ledger, and resolves a term's namespace selector."""

    def __init__(self, handle: Handle) -> None:
        self._ledger = handle.ledger
        self._namespaces = handle.lister(NAMESPACE)
        self._namespace_slots: Slots[str] = Slots()
        self._namespace_labels = LabelIndex()
        self._resolve = lru_cache(_MOST_RESOLVED)(self._namespaces_of)
        self._reset()
        self._existing = PodCountsByKey(
            handle.ledger, lambda pod: terms_of(pod).keys, self._on_key, self._reset
        )
        handle.ledger.listen(self._drop_unused)
        handle.subscribe(NAMESPACE, self._on_namespace)

    def selector(self, term: AffinityTerm) -> PodSelector:
        if term.namespace_requirements is None:
            return PodSelector(term.namespaces, term.requirements)
        return PodSelector(self._resolve(term.namespaces, term.namespace_requirements), term.requirements)

    def selector_of_all(self, terms: Iterable[AffinityTerm]) -> PodSelector:
        """Matches the pods that every one of the terms matches."""
        selectors = [self.selector(term) for term in terms]
        if len(selectors) == 1:
            return selectors[0]
        limits = [selector.namespaces for selector in selectors if selector.namespaces is not None]
        requirements = frozenset(one for selector in selectors for one in selector.requirements)
        return PodSelector(frozenset.intersection(*limits) if limits else None, requirements)

    @property
    def anti_affinity_label_keys(self) -> Collection[str]:
        """The label keys in the selectors of existing pods' required anti-affinity."""
        return self._anti_affinity.label_keys.keys()

    @property
    def version(self) -> int:
        """Goes up when a pod with any term comes or goes."""
        return self._existing.version

    def required_anti_affinity(
        self, pod: Pod, topology_keys: Collection[str] | None = None
    ) -> list[tuple[str, PodCounts]]:
        """Where the pods are whose required anti-affinity selects this pod, with each term's topology key.

        Only terms with these topology keys count: by default, the keys that some node has.
        """
        if not (present := self._existing.by_key):
            return []
        keys = self._keys_on_nodes(self._anti_affinity) if topology_keys is None else topology_keys
        found = self._anti_affinity.selecting(pod, self._labels_of_namespace(pod), keys)
        return [(key, present[terms]) for terms, key in found if terms in present]

    def scoring_terms(self, pod: Pod) -> list[tuple[AffinityTerm, PodCounts]]:
        """Their preferred terms and required affinity that select this pod, which affect only its score."""
        if not (present := self._existing.by_key):
            return []
        keys = self._keys_on_nodes(self._scoring)
        found = self._scoring.selecting(pod, self._labels_of_namespace(pod), keys, MOST_SCORING_TERMS)
        return [(term, present[term]) for term in found if term in present]

    def _keys_on_nodes(self, table: TermTable[Any]) -> set[str]:
        return table.topology_keys.keys() & self._ledger.nodes.label_keys.keys()

    def _labels_of_namespace(self, pod: Pod) -> dict[str, str] | None:
        namespace = self._namespaces.get(pod.metadata.namespace)
        return namespace.labels if namespace else None

    def _namespaces_of(self, named: frozenset[str], requirements: frozenset[Requirement]) -> frozenset[str]:
        names = self._namespace_slots.keys
        mask = np.ones(len(names), np.bool_)
        self._namespace_labels.narrow(mask, requirements)
        return named.union(filter(None, compress(names, mask.tolist())))

    def _reset(self) -> None:
        self._anti_affinity: TermTable[tuple[AntiAffinity, str]] = TermTable()  # with a topology key
        self._scoring: TermTable[AffinityTerm] = TermTable()
        # Keys that no pod has. Those of a pod that a trial removed stay in the tables, as it will be back.
        self._unused: dict[AffinityTerm | AntiAffinity, None] = {}

    def _on_key(self, key: AffinityTerm | AntiAffinity, present: bool) -> None:
        if not present:
            self._unused[key] = None
        elif key in self._unused:
            del self._unused[key]
        elif isinstance(key, AntiAffinity):
            for topology_key, terms in key.by_topology_key.items():
                self._anti_affinity.add((key, topology_key), terms)
        else:
            self._scoring.add(key, (key,))

    def _drop_unused(self, old: Holding | None, new: Holding | None) -> None:
        while self._unused:
            key, _ = self._unused.popitem()
            if isinstance(key, AntiAffinity):
                for topology_key in key.by_topology_key:
                    self._anti_affinity.remove((key, topology_key))
            else:
                self._scoring.remove(key)

    def _on_namespace(self, old: Record | None, new: Record | None) -> None:
        if old and new and old.labels == new.labels:
            return
        self._resolve.cache_clear()
        if old:
            self._namespace_labels.remove(self._namespace_slots.release(old.name), old.labels)
        if new:
            self._namespace_labels.add(self._namespace_slots.take(new.name), new.labels)
