"""Finds the affinity terms that select a pod, without a Python call for each term in the cluster.

A term becomes a list of conditions, each on one fact about the pod, such as a label. A fact that a
condition asks for scores a point, and one that it forbids loses a point. No pod can score twice for one
condition, so a term selects the pod if it scores as many points as it has conditions that ask.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from berth.plugins.indexes.label_index import Slots, with_room
from common.objects.pod import Pod
from common.objects.selectors import Requirement

T = TypeVar("T", bound=Hashable)

# What a fact is about, a key, and a value (None: any).
_Fact = tuple[int, str, str | None]
_POD_LABEL, _NAMESPACE_LABEL, _NAMESPACE, _NAMESPACE_KNOWN, _TOPOLOGY_KEY = range(5)
_NEVER = -(2**40)  # the points that a free slot needs


class AffinityTerm(NamedTuple):
    """One term of pod affinity or anti-affinity, in a form that equal terms of many pods share."""

    topology_key: str
    requirements: frozenset[Requirement]
    namespaces: frozenset[str] | None  # None: all
    namespace_requirements: frozenset[Requirement] | None  # selects further namespaces
    required: bool
    weight: int  # negative for anti-affinity; 1 or -1 if required


_Condition = tuple[int, Collection[_Fact]]  # 1 if it asks for one of the facts, -1 if it forbids them all


def _on_labels(subject: int, requirements: Iterable[Requirement]) -> Iterator[_Condition]:
    for one in requirements:
        if one.operator in ("In", "NotIn"):
            yield 1 if one.operator == "In" else -1, {(subject, one.key, value) for value in one.values}
        elif one.operator in ("Exists", "DoesNotExist"):
            yield 1 if one.operator == "Exists" else -1, ((subject, one.key, None),)
        else:  # the API allows no other operator here
            yield 1, ()


def _alternatives(term: AffinityTerm) -> Iterator[list[_Condition]]:
    """A term selects a pod if the pod meets every condition of one of these."""
    common = [(1, ((_TOPOLOGY_KEY, term.topology_key, None),)), *_on_labels(_POD_LABEL, term.requirements)]
    if term.namespaces is None:
        yield common
    elif term.namespaces:
        yield [*common, (1, [(_NAMESPACE, name, None) for name in term.namespaces])]
    if term.namespace_requirements:
        known = (1, ((_NAMESPACE_KNOWN, "", None),))
        yield [*common, known, *_on_labels(_NAMESPACE_LABEL, term.namespace_requirements)]


class TermTable(Generic[T]):
    """Holds items that each have some terms."""

    def __init__(self) -> None:
        self._items: Slots[T] = Slots()
        self._terms: dict[T, Collection[AffinityTerm]] = {}
        self._slots: Slots[tuple[int, int]] = Slots()  # by the item's slot and the alternative's position
        self._item = np.zeros(64, np.intp)  # by slot
        self._needed = np.full(64, _NEVER, np.intp)  # by slot
        self._points: dict[_Fact, dict[int, int]] = {}  # by slot
        self._arrays: dict[_Fact, tuple[NDArray[np.intp], NDArray[np.intp]]] = {}  # the same, made on demand
        # How many facts there are about each key of a pod's labels, and about each topology key.
        self.label_keys: dict[str, int] = {}
        self.topology_keys: dict[str, int] = {}
        self._keys = {_POD_LABEL: self.label_keys, _TOPOLOGY_KEY: self.topology_keys}

    def add(self, item: T, terms: Collection[AffinityTerm]) -> None:
        self._terms[item] = terms
        owner = self._items.take(item)
        for position, conditions in enumerate(one for term in terms for one in _alternatives(term)):
            slot = self._slots.take((owner, position))
            self._item, self._needed = with_room(self._item, slot, 0), with_room(self._needed, slot, _NEVER)
            needed = 0
            for sign, facts in conditions:
                needed += sign > 0
                for fact in facts:
                    points = self._points.get(fact) or self._open(fact)
                    points[slot] = points.get(slot, 0) + sign
                    self._arrays.pop(fact, None)
            self._item[slot], self._needed[slot] = owner, needed

    def remove(self, item: T) -> None:
        terms, owner = self._terms.pop(item), self._items.release(item)
        for position, conditions in enumerate(one for term in terms for one in _alternatives(term)):
            slot = self._slots.release((owner, position))
            self._needed[slot] = _NEVER
            for fact in {fact for _, facts in conditions for fact in facts}:
                self._arrays.pop(fact, None)
                del self._points[fact][slot]
                if not self._points[fact]:
                    self._close(fact)

    def selecting(
        self,
        pod: Pod,
        namespace_labels: Mapping[str, str] | None,
        topology_keys: Collection[str],
        most: int | None = None,
    ) -> list[T]:
        """The items with a term that selects the pod, and whose topology key is one of these."""
        if not topology_keys or not self._terms:
            return []
        facts: list[_Fact] = [(_NAMESPACE, pod.metadata.namespace, None)]
        if namespace_labels is not None:
            facts.append((_NAMESPACE_KNOWN, "", None))
        for subject, labels in (
            (_POD_LABEL, {key: pod.labels[key] for key in pod.labels.keys() & self.label_keys.keys()}),
            (_NAMESPACE_LABEL, namespace_labels or {}),
        ):
            for key, value in labels.items():
                facts += (subject, key, value), (subject, key, None)
        facts += [(_TOPOLOGY_KEY, key, None) for key in topology_keys]
        missing = self._needed.copy()
        for fact in facts:
            if fact in self._points:
                slots, points = self._arrays.get(fact) or self._as_arrays(fact)
                missing[slots] -= points
        owners = self._item[missing == 0]
        if len(owners) > 1:
            owners = np.flatnonzero(np.bincount(owners))
        return [item for owner in owners[:most].tolist() if (item := self._items.keys[owner]) is not None]

    def _as_arrays(self, fact: _Fact) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        points = self._points[fact]
        self._arrays[fact] = np.fromiter(points, np.intp), np.fromiter(points.values(), np.intp)
        return self._arrays[fact]

    def _open(self, fact: _Fact) -> dict[int, int]:
        subject, key, _ = fact
        if (keys := self._keys.get(subject)) is not None:
            keys[key] = keys.get(key, 0) + 1
        return self._points.setdefault(fact, {})

    def _close(self, fact: _Fact) -> None:
        subject, key, _ = fact
        del self._points[fact]
        if (keys := self._keys.get(subject)) is not None:
            keys[key] -= 1
            if not keys[key]:
                del keys[key]
