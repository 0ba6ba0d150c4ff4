"""Pod affinity terms: those of the pod being placed, and those that running pods hold against it."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from berth.plugins.indexes.pod_selectors import PodSelector, SelectorIndex, meets
from berth.plugins.indexes.tallies import Tallies, Tally
from common.framework.handle import Handle
from common.objects.constraints import PodAffinityTerm
from common.objects.pod import Pod
from common.objects.record import NAMESPACE, Record
from common.objects.selectors import Requirement
from common.objects.shape import Shape

_MOST_RESOLVED = 256


class Term(NamedTuple):
    topology_key: str
    requirements: frozenset[Requirement]
    namespaces: frozenset[str] | None  # None: all
    namespace_requirements: frozenset[Requirement] | None  # selects further namespaces
    required: bool
    weight: int  # negative for anti-affinity; 1 or -1 if required


class Terms(NamedTuple):
    affinity: tuple[Term, ...] = ()
    anti_affinity: tuple[Term, ...] = ()
    preferred: tuple[Term, ...] = ()
    all: tuple[Term, ...] = ()


_NO_TERMS = Terms()


def terms_of(pod: Pod) -> Terms:
    affinity = pod.shape.affinity
    near, far = affinity.pod_affinity, affinity.pod_anti_affinity
    if near.required or far.required or near.preferred or far.preferred:
        return _compile(pod.shape, pod.metadata.namespace)
    return _NO_TERMS


@lru_cache(maxsize=1024)
def _compile(shape: Shape, namespace: str) -> Terms:
    near, far = shape.affinity.pod_affinity, shape.affinity.pod_anti_affinity
    affinity = tuple(_term(wire, namespace, True, 1) for wire in near.required)
    anti_affinity = tuple(_term(wire, namespace, True, -1) for wire in far.required)
    preferred = tuple(
        _term(wire.pod_affinity_term, namespace, False, sign * wire.weight)
        for side, sign in ((near, 1), (far, -1))
        for wire in side.preferred
    )
    return Terms(affinity, anti_affinity, preferred, affinity + anti_affinity + preferred)


def _term(wire: PodAffinityTerm, own_namespace: str, required: bool, weight: int) -> Term:
    if wire.label_selector is None:  # matches no pod
        return Term(wire.topology_key, frozenset(), frozenset(), None, required, weight)
    namespaces: frozenset[str] | None = frozenset(wire.namespaces)
    further = None
    if wire.namespace_selector is None:
        namespaces = namespaces or frozenset((own_namespace,))
    elif not (further := wire.namespace_selector.requirements() or None):
        namespaces = None
    return Term(wire.topology_key, wire.label_selector.requirements(), namespaces, further, required, weight)


class AffinityTerms:
    def __init__(self, handle: Handle) -> None:
        self._namespaces = handle.lister(NAMESPACE)
        self._resolve = lru_cache(_MOST_RESOLVED)(self._namespaces_of)
        self._barring: SelectorIndex[Term] = SelectorIndex()
        self._swaying: SelectorIndex[Term] = SelectorIndex()
        self._held = Tallies(handle.ledger, lambda pod: terms_of(pod).all, self._on_term)
        handle.subscribe(NAMESPACE, self._on_namespace)

    def selector(self, term: Term) -> PodSelector:
        if term.namespace_requirements is None:
            return PodSelector(term.namespaces, term.requirements)
        return PodSelector(self._resolve(term.namespaces, term.namespace_requirements), term.requirements)

    def selector_of_all(self, terms: Iterable[Term]) -> PodSelector:
        """Matches the pods that every one of the terms matches."""
        selectors = [self.selector(term) for term in terms]
        if len(selectors) == 1:
            return selectors[0]
        limits = [selector.namespaces for selector in selectors if selector.namespaces is not None]
        requirements = frozenset(one for selector in selectors for one in selector.requirements)
        return PodSelector(frozenset.intersection(*limits) if limits else None, requirements)

    def barring(self, pod: Pod) -> list[tuple[Term, Tally]]:
        """Running pods' required anti-affinity that matches this pod, and where those pods are."""
        return self._matching(self._barring, pod)

    def swaying(self, pod: Pod) -> list[tuple[Term, Tally]]:
        """Their other terms that match it."""
        return self._matching(self._swaying, pod)

    def _matching(self, index: SelectorIndex[Term], pod: Pod) -> list[tuple[Term, Tally]]:
        if not (held := self._held.by_key):
            return []
        return [(term, held[term]) for term in index.candidates(pod) if self.selector(term).matches(pod)]

    def _namespaces_of(self, named: frozenset[str], requirements: frozenset[Requirement]) -> frozenset[str]:
        return named | {name for name, found in self._namespaces.items() if meets(found.labels, requirements)}

    def _on_term(self, term: Term, held: bool) -> None:
        index = self._barring if term.required and term.weight < 0 else self._swaying
        if held:
            namespaces = None if term.namespace_requirements else term.namespaces
            index.add(term, PodSelector(namespaces, term.requirements))
        else:
            index.discard(term)

    def _on_namespace(self, old: Record | None, new: Record | None) -> None:
        if not old or not new or old.labels != new.labels:
            self._resolve.cache_clear()
