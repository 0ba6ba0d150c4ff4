"""Counts of pods by node, for a set of pods such as those that use one host port."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from berth.plugins.indexes.topology import TopologyDomains
from common.accounting.holding import Holding
from common.accounting.ledger import Ledger
from common.framework.status import Scores
from common.objects.pod import Pod

K = TypeVar("K", bound=Hashable)
RowCounts = tuple[NDArray[np.intp], NDArray[np.intp]]  # rows, and the count in each


def as_arrays(by_row: dict[int, int]) -> RowCounts:
    return np.fromiter(by_row, np.intp, len(by_row)), np.fromiter(by_row.values(), np.intp, len(by_row))


class PodCounts:
    """How many pods of some set are on each node.

    Nodes without any are left out, so that thousands of these take little memory. `views` holds the same
    counts as arrays by topology domain. DomainCounts makes those on demand, and `add` keeps them current.
    """

    __slots__ = ("_arrays", "_pods", "nominated", "views")

    def __init__(self) -> None:
        # Many are read once as arrays and never again, so the dict is made on demand. Until then,
        # `_arrays` has the first counts and `_pods` the changes since.
        self._arrays: RowCounts | None = None
        self._pods: dict[int, int] = {}
        self.nominated: dict[int, int] = {}  # the part of `pods` that is only nominated
        self.views: dict[TopologyDomains, Scores] = {}

    @staticmethod
    def of_rows(pods: NDArray[np.intp], nominated: NDArray[np.intp]) -> "PodCounts":
        """From the row of each pod, and of each that is only nominated."""
        pod_counts = PodCounts()
        if len(pods):
            by_row = np.bincount(pods)
            rows = np.flatnonzero(by_row)
            pod_counts._arrays = rows, by_row[rows]
            pod_counts.nominated.update(Counter(nominated.tolist()))
        return pod_counts

    @property
    def pods(self) -> dict[int, int]:
        """By row."""
        if self._arrays is not None:
            rows, counts = self._arrays
            pods = dict(zip(rows.tolist(), counts.tolist(), strict=True))
            for row, change in self._pods.items():
                if count := pods.pop(row, 0) + change:
                    pods[row] = count
            self._pods, self._arrays = pods, None
        return self._pods

    @property
    def node_count(self) -> int:
        return len(self._arrays[0] if self._arrays and not self._pods else self.pods)

    def arrays(self) -> RowCounts:
        return self._arrays if self._arrays and not self._pods else as_arrays(self.pods)

    def add(self, holding: Holding, sign: int) -> None:
        row = holding.node.row
        for counts in (self._pods, self.nominated) if holding.nominated else (self._pods,):
            if count := counts.get(row, 0) + sign:
                counts[row] = count
            else:
                del counts[row]
        for topology, view in self.views.items():
            if row < len(topology.counted) and (code := topology.counted[row]):
                view[code] += sign


def same_counts(old: Holding | None, new: Holding | None) -> bool:
    """Whether a change in the ledger leaves every PodCounts as it was, as most status updates do."""
    return (
        old is not None
        and new is not None
        and old.node is new.node
        and old.pod.shape is new.pod.shape
        and old.nominated == new.nominated
        and old.pod.terminating == new.pod.terminating
        and old.pod.labels == new.pod.labels
    )


class PodCountsByKey(Generic[K]):
    """A PodCounts for each key, such as a host port, that `keys_of` gives for some pod in the ledger."""

    def __init__(
        self,
        ledger: Ledger,
        keys_of: Callable[[Pod], Collection[K]],
        on_change: Callable[[K, bool], None] | None = None,  # a key's first pod came (True), or its last went
        on_reset: Callable[[], None] | None = None,  # every key went, and those in use will come again
    ) -> None:
        self.by_key: dict[K, PodCounts] = {}
        self._ledger, self._keys_of, self._on_change, self._on_reset = ledger, keys_of, on_change, on_reset
        self.version = 0  # goes up when any count changes
        ledger.observe(self._observe, self._rebuild)

    def of(self, keys: Iterable[K]) -> list[PodCounts]:
        return [self.by_key[key] for key in keys if key in self.by_key]

    def _rebuild(self) -> None:
        self.by_key.clear()
        if self._on_reset:
            self._on_reset()
        for holding in self._ledger.holdings.values():
            self._observe(None, holding)

    def _observe(self, old: Holding | None, new: Holding | None) -> None:
        gained = self._keys_of(new.pod) if new else ()
        lost = self._keys_of(old.pod) if old else ()
        if not (gained or lost) or same_counts(old, new):
            return
        self.version += 1
        if new:
            for key in gained:
                (self.by_key.get(key) or self._open(key)).add(new, 1)
        if old:
            for key in lost:
                self._release(key, old)

    def _open(self, key: K) -> PodCounts:
        pod_counts = self.by_key[key] = PodCounts()
        if self._on_change:
            self._on_change(key, True)
        return pod_counts

    def _release(self, key: K, holding: Holding) -> None:
        pod_counts = self.by_key[key]
        pod_counts.add(holding, -1)
        if not pod_counts.pods:
            del self.by_key[key]
            if self._on_change:
                self._on_change(key, False)


class LazyPodCountsByKey(PodCountsByKey[K]):
    """For pods with many keys: one that a trial removes and puts back before the next `of` costs nothing."""

    def __init__(self, ledger: Ledger, keys_of: Callable[[Pod], Collection[K]]) -> None:
        super().__init__(ledger, keys_of)
        self._removed: set[Holding] = set()  # by a trial, and still counted

    def of(self, keys: Iterable[K]) -> list[PodCounts]:
        while self._removed:
            super()._observe(self._removed.pop(), None)
        return super().of(keys)

    def _rebuild(self) -> None:
        self._removed.clear()
        super()._rebuild()

    def _observe(self, old: Holding | None, new: Holding | None) -> None:
        if old and not new and self._ledger.is_removed_in_trial(old):
            self._removed.add(old)
        elif new in self._removed:
            self._removed.discard(new)
        else:
            super()._observe(old, new)
