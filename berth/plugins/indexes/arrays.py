"""Small helpers for the masks and scores that plugins return."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np

from common.accounting.columns import Mask
from common.accounting.nodes import NodeTable
from common.framework.status import MAX_SCORE, Refusal, Scores

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_MOST_CACHED = 256


class NodeCache(Generic[K, V]):
    """The latest results of `compute`, which may read nodes' labels and taints. Treat them as read-only."""

    def __init__(self, nodes: NodeTable, compute: Callable[[K], V]) -> None:
        self._nodes = nodes
        self._compute = compute
        self._results: dict[K, V] = {}
        self._version = self._length = -1

    def __getitem__(self, key: K) -> V:
        nodes = self._nodes
        # A pod that arrives before its node adds a row, and leaves the version as it is.
        if self._version != nodes.version or self._length != len(nodes.by_row):
            self._version, self._length = nodes.version, len(nodes.by_row)
            self._results.clear()
        try:
            return self._results[key]
        except KeyError:
            result = self._compute(key)
        if len(self._results) >= _MOST_CACHED:
            del self._results[next(iter(self._results))]
        self._results[key] = result
        return result

    def clear(self) -> None:
        self._results.clear()


def mask_of(nodes: NodeTable, rows: Iterable[int]) -> Mask:
    mask = np.zeros(len(nodes.by_row), np.bool_)
    mask[list(rows)] = True
    return mask


def refuse(mask: Mask, reason: str, *, unresolvable: bool = False) -> list[Refusal]:
    return [Refusal(mask, reason, unresolvable)] if np.count_nonzero(mask) else []


def refuse_all(rows: slice, reason: str) -> list[Refusal]:
    return [Refusal(np.ones(rows.stop - rows.start, np.bool_), reason, unresolvable=True)]


def share_of_best(raw: Scores, feasible: Mask) -> Scores | None:
    """Scale so that the highest feasible value scores 100. None if that value is zero."""
    highest = raw[feasible].max(initial=0)
    return raw * (MAX_SCORE / highest) if highest else None
