"""The memory that brings fair sharing to rest.

Each eviction for fairness narrows one gap between two siblings. With several resources or levels
it can widen another, and three quotas can then pass the same room round for ever. So a quota that
keeps losing what it has just won stops evicting for fairness, until its situation changes.
"""

from collections import Counter

_MOST = 3


class Reversals:
    def __init__(self) -> None:
        self._winners: set[str] = set()
        self._count: Counter[str] = Counter()

    def allows(self, quota: str) -> bool:
        return self._count[quota] < _MOST

    def won(self, quota: str) -> None:
        self._winners.add(quota)

    def lost(self, quota: str) -> None:
        if quota in self._winners:
            self._winners.remove(quota)
            self._count[quota] += 1

    def forget(self, quota: str) -> None:
        self._winners.discard(quota)
        self._count.pop(quota, None)
