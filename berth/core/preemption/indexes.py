"""Indexes that let a search for victims start without looking at every pod or node."""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain, zip_longest

import numpy as np

from common.accounting.columns import Mask
from common.accounting.holding import Holding, NodeInfo
from common.accounting.ledger import Ledger
from common.objects.resources import Resources


class SearchIndexes:
    """The two indexes that all searches share."""

    def __init__(self, ledger: Ledger) -> None:
        self.possible_victims = PossibleVictims(ledger)
        self.departing_room = DepartingRoom(ledger)


class PossibleVictims:
    """The holdings that are not terminating, by namespace and priority, in order of arrival.

    It follows only commits. So a search can read it lazily, while its trials change the ledger.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._holdings: dict[str, dict[int, dict[str, Holding]]] = {}  # then by UID
        ledger.listen(self._holding_changed)

    def in_reach(self, reach: Mapping[str, float]) -> Iterator[Holding]:
        """The lowest priority first, and then the newest of each namespace in turn."""
        by_priority: dict[int, list[Iterator[Holding]]] = {}
        for namespace in sorted(reach):
            for priority, holdings in self._holdings.get(namespace, {}).items():
                if priority < reach[namespace]:
                    by_priority.setdefault(priority, []).append(reversed(holdings.values()))
        turns = chain.from_iterable(zip_longest(*by_priority[priority]) for priority in sorted(by_priority))
        return filter(None, chain.from_iterable(turns))

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        stays = (
            old
            and new
            and not new.terminating
            and (old.sequence, old.pod.priority) == (new.sequence, new.pod.priority)
        )
        if old and not old.terminating and not stays:
            by_priority = self._holdings[old.pod.namespace]
            del by_priority[old.pod.priority][old.pod.uid]
            if not by_priority[old.pod.priority]:
                del by_priority[old.pod.priority]
                if not by_priority:
                    del self._holdings[old.pod.namespace]
        if new and not new.terminating:
            by_priority = self._holdings.setdefault(new.pod.namespace, {})
            by_priority.setdefault(new.pod.priority, {})[new.pod.uid] = new


class DepartingRoom:
    """The room that departing pods are about to give back, by resource and node. It follows trials too."""

    def __init__(self, ledger: Ledger) -> None:
        self._nodes = ledger.nodes
        self._amounts: dict[str, dict[int, int]] = {}  # by resource, then by row; no zeros
        self._pods: dict[int, int] = {}  # by row
        ledger.observe(self._holding_changed)

    def nodes_freeing(self, request: Resources, short: Collection[str], among: Mask) -> Iterator[NodeInfo]:
        """The nodes where departing pods free some of what the pod is short of, beyond what nominees keep.

        The nearest to having room comes first.
        """
        if not self._pods:
            return
        nodes = self._nodes
        rows = np.sort(np.fromiter(self._pods, np.intp, len(self._pods)))
        missing, helps = np.zeros(len(rows)), np.zeros(len(rows), np.bool_)
        for name in sorted(name for name in short if request.get(name)):
            departing = np.zeros(len(among))
            amounts = self._amounts.get(name, {})
            departing[list(amounts)] = list(amounts.values())
            free = (nodes.free(name, nodes.rows) + departing)[rows]
            missing += np.maximum(1 - free / float(request[name]), 0)
            helps |= (free > 0) & (departing[rows] > 0)
        useful = (helps | (missing < 1e-9)) & among[rows]
        for row in rows[useful][np.argsort(missing[useful], kind="stable")].tolist():
            yield nodes.at(row)

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        for holding, sign in ((old, -1), (new, 1)):
            if holding and holding.departing:
                row = holding.node.row
                _add(self._pods, row, sign)
                for name, amount in holding.pod.request.on_node.items():
                    _add(self._amounts.setdefault(name, {}), row, sign * amount)
                    if not self._amounts[name]:
                        del self._amounts[name]


def _add(sums: dict[int, int], row: int, amount: int) -> None:
    if total := sums.pop(row, 0) + amount:
        sums[row] = total
