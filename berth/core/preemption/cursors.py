"""Lets a search for victims stop after a slice of its work, and resume in a later attempt."""

from collections.abc import Container

from common.framework.preemption import FailedSearch
from common.objects.pod import Pod

WITH_MOVES = " with moves"  # follows the name of a node that was tried in vain with moves too


class SearchCursors:
    """Remembers which nodes a search has tried in vain.

    Of equivalent pods, only one searches on. When it has victims or has gone, the next takes over.
    """

    def __init__(self, queued_uids: Container[str]) -> None:
        self._queued_uids = queued_uids
        self._cursors: dict[FailedSearch, tuple[str, set[str]]] = {}  # searcher's UID, nodes tried
        self._left_to: dict[str, dict[str, None]] = {}  # by searcher: the UIDs of those that rely on it

    def take(self, pod: Pod, search: FailedSearch) -> set[str]:
        """The nodes that the pod has tried. They are forgotten, unless it calls `save`."""
        return self._cursors.pop(search)[1] if self._cursors.get(search, ("",))[0] == pod.uid else set()

    def clear(self) -> None:
        self._cursors.clear()

    def save(self, pod: Pod, search: FailedSearch, tried: set[str]) -> bool:
        """Whether the pod should resume its search. It should not if an equivalent pod is searching."""
        self._cursors = {key: kept for key, kept in self._cursors.items() if kept[0] in self._queued_uids}
        searcher, _ = self._cursors.setdefault(search, (pod.uid, tried))
        if searcher != pod.uid:
            self._left_to.setdefault(searcher, {})[pod.uid] = None
        return searcher == pod.uid

    def try_again(self, node: str) -> None:
        """The node has changed. A pod hears of no events while it searches, so it must look there again."""
        for _, tried in self._cursors.values():
            tried -= {node, node + WITH_MOVES}

    def hand_over(self, uid: str, *, bound: bool) -> str | None:
        """The pod searches no more. Returns one that left the search to it, and must now search itself."""
        others = self._left_to.pop(uid, {})
        while others and not bound:  # the room that it found has woken them
            del others[successor := next(iter(others))]
            if successor in self._queued_uids:
                others.update(self._left_to.get(successor, {}))
                self._left_to[successor] = others
                return successor
        return None
