"""Which pods a selector matches, and which selectors a pod matches, without a scan of either."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from berth.plugins.indexes.tallies import Tally, counts_alike
from common.accounting.holding import Holding
from common.framework.handle import Handle
from common.objects.pod import Pod
from common.objects.selectors import Requirement

T = TypeVar("T", bound=Hashable)
_Label = tuple[str, str]

_ANY_NAMESPACE = ""
_ANY_LABELS = ("", "")
_MOST_TALLIES = 1024
_MOST_LABEL_KEYS = 32
_FEW_PODS = 64  # scanning this many is cheaper than keeping an index


def meets(labels: dict[str, str], requirements: Iterable[Requirement]) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in requirements)


class PodSelector(NamedTuple):
    namespaces: frozenset[str] | None  # None: all
    requirements: frozenset[Requirement]
    skip_terminating: bool = False

    def matches(self, pod: Pod) -> bool:
        meta = pod.metadata
        return (
            (self.namespaces is None or meta.namespace in self.namespaces)
            and not (self.skip_terminating and meta.deletion_timestamp)
            and meets(meta.labels, self.requirements)
        )


class SelectorIndex(Generic[T]):
    """Items that select pods. Each is filed under its namespace and one label that it insists on."""

    def __init__(self) -> None:
        self._files: dict[str, dict[_Label, dict[T, None]]] = {}
        self._places: dict[T, tuple[str, Collection[_Label]]] = {}

    def add(self, item: T, selector: PodSelector) -> None:
        namespaces = selector.namespaces or ()
        namespace = next(iter(namespaces)) if len(namespaces) == 1 else _ANY_NAMESPACE
        files = self._files.setdefault(namespace, {})
        choices = [
            {(r.key, value) for value in r.values}
            for r in selector.requirements
            if r.operator == "In" and r.values
        ]
        # The least crowded choice keeps a label that every workload has from collecting every item.
        labels = min(choices, key=lambda c: sum(len(files.get(one, ())) for one in c), default={_ANY_LABELS})
        self._places[item] = namespace, tuple(labels)
        for label in labels:
            files.setdefault(label, {})[item] = None

    def discard(self, item: T) -> None:
        if item not in self._places:
            return
        namespace, labels = self._places.pop(item)
        files = self._files[namespace]
        for label in labels:
            del files[label][item]
            if not files[label]:
                del files[label]
        if not files:
            del self._files[namespace]

    def candidates(self, pod: Pod) -> list[T]:
        """Each item that may match, once."""
        found: list[T] = []
        for namespace in (pod.metadata.namespace, _ANY_NAMESPACE):
            if files := self._files.get(namespace):
                for label in (_ANY_LABELS, *pod.metadata.labels.items()):
                    if label in files:
                        found.extend(files[label])
        return found


class MatchingPods:
    """Tallies of the pods that selectors match, for the selectors most recently asked about."""

    def __init__(self, handle: Handle) -> None:
        self._ledger = handle.ledger
        self._tallies: dict[PodSelector, Tally] = {}
        self._selectors: SelectorIndex[PodSelector] = SelectorIndex()
        self._uids: dict[str, dict[str, set[str]]] = {}  # by label key, then by value
        handle.ledger.observe(self._observe)

    def tally(self, selector: PodSelector) -> Tally:
        tally = self._tallies.pop(selector, None) or self._count(selector)
        self._tallies[selector] = tally
        return tally

    def _count(self, selector: PodSelector) -> Tally:
        if len(self._tallies) >= _MOST_TALLIES:
            oldest = next(iter(self._tallies))
            del self._tallies[oldest]
            self._selectors.discard(oldest)
        tally = Tally()
        for holding in self._candidates(selector):
            if selector.matches(holding.pod):
                tally.add(holding, 1)
        self._selectors.add(selector, selector)
        return tally

    def _candidates(self, selector: PodSelector) -> Iterator[Holding]:
        """The smallest known superset of the pods that match."""
        ledger = self._ledger
        groups: list[Collection[str]] = [ledger.holdings]
        if selector.namespaces is not None:
            infos = filter(None, map(ledger.namespaces.get, selector.namespaces))
            groups = [uids for info in infos for uids in info.by_priority.values()]
        for requirement in selector.requirements:
            if requirement.operator in ("In", "Exists") and sum(map(len, groups)) > _FEW_PODS:
                by_value = self._index(requirement.key)
                values = by_value.keys() & requirement.values if requirement.operator == "In" else by_value
                groups = min(groups, [by_value[value] for value in values], key=lambda g: sum(map(len, g)))
        return (ledger.holdings[uid] for uids in groups for uid in uids)

    def _index(self, key: str) -> dict[str, set[str]]:
        by_value = self._uids.pop(key, None)
        if by_value is None:
            by_value = {}
            for uid, holding in self._ledger.holdings.items():
                if (value := holding.pod.metadata.labels.get(key)) is not None:
                    by_value.setdefault(value, set()).add(uid)
            if len(self._uids) >= _MOST_LABEL_KEYS:
                del self._uids[next(iter(self._uids))]
        self._uids[key] = by_value
        return by_value

    def _observe(self, old: Holding | None, new: Holding | None) -> None:
        if not self._tallies or counts_alike(old, new):
            return
        for holding, sign in ((old, -1), (new, 1)):
            if holding:
                self._file(holding.pod, sign)
                for selector in self._selectors.candidates(holding.pod):
                    if selector.matches(holding.pod):
                        self._tallies[selector].add(holding, sign)

    def _file(self, pod: Pod, sign: int) -> None:
        for key, value in pod.metadata.labels.items():
            if (by_value := self._uids.get(key)) is None:
                continue
            if sign > 0:
                by_value.setdefault(value, set()).add(pod.uid)
            else:
                by_value[value].remove(pod.uid)
                if not by_value[value]:
                    del by_value[value]
