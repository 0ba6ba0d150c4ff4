"""Counts of pods by node and by topology domain.

A Tally is sparse, so there can be thousands. Those in use also get a dense view, with one count
for each domain, which the tally keeps current at constant cost. Views are few, and are made
again from the tally when nodes change.
"""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from berth.plugins.indexes.arrays import NodeCache
from berth.plugins.indexes.node_matching import NodeMatcher, Placement
from berth.plugins.indexes.taints import TaintIndex, Tolerations
from common.accounting.columns import Mask
from common.accounting.holding import Holding
from common.accounting.ledger import Ledger
from common.framework.handle import Handle
from common.framework.status import Scores
from common.objects.pod import Pod

K = TypeVar("K", bound=Hashable)

_MOST_VIEWS = 256
_FEW_NODES = 3  # a tally this small is read directly


class TopologySpec(NamedTuple):
    """How nodes form domains, and which nodes' pods are counted."""

    key: str | None  # None: each node is a domain
    required_keys: tuple[str, ...] = ()
    placement: Placement | None = None
    tolerations: Tolerations | None = None


class Topology:
    """Domains as small integers. 0 is "no domain", and its count is always 0."""

    def __init__(self, codes: Scores, size: int, eligible: Mask, exists: Mask) -> None:
        self.codes = codes  # by row
        self.size = size
        self.counted = codes * eligible  # by row: where that node's pods are counted
        present = np.zeros(size, np.bool_)
        present[self.counted] = True
        present[0] = False
        self.domains = np.flatnonzero(present)  # those with an eligible node
        unlabelled = (codes == 0) & exists
        self.unlabelled: Mask | None = unlabelled if unlabelled.any() else None


class Tally:
    __slots__ = ("nominated", "pods", "views")

    def __init__(self) -> None:
        self.pods: dict[int, int] = {}  # by row
        self.nominated: dict[int, int] = {}  # the part of `pods` that is only nominated
        self.views: dict[Topology, Scores] = {}

    def add(self, holding: Holding, sign: int) -> None:
        row = holding.node.row
        for counts in (self.pods, self.nominated) if holding.nominated else (self.pods,):
            if count := counts.get(row, 0) + sign:
                counts[row] = count
            else:
                del counts[row]
        for topology, view in self.views.items():
            if row < len(topology.counted) and (code := topology.counted[row]):
                view[code] += sign


def counts_alike(old: Holding | None, new: Holding | None) -> bool:
    """Whether a transition leaves every tally as it was, as most status updates do."""
    return (
        old is not None
        and new is not None
        and old.node is new.node
        and old.pod.shape is new.pod.shape
        and old.nominated == new.nominated
        and old.pod.terminating == new.pod.terminating
        and old.pod.labels == new.pod.labels
    )


class Tallies(Generic[K]):
    """A tally for each key that some pod holds, such as a host port."""

    def __init__(
        self,
        ledger: Ledger,
        keys_of: Callable[[Pod], Collection[K]],
        on_change: Callable[[K, bool], None] | None = None,  # a key has come (True) or gone
    ) -> None:
        self.by_key: dict[K, Tally] = {}
        self._ledger, self._keys_of, self._on_change = ledger, keys_of, on_change
        ledger.observe(self._observe)

    def of(self, keys: Iterable[K]) -> list[Tally]:
        return [tally for key in keys if (tally := self.by_key.get(key)) and tally.pods]

    def _observe(self, old: Holding | None, new: Holding | None) -> None:
        gained = self._keys_of(new.pod) if new else ()
        lost = self._keys_of(old.pod) if old else ()
        if not (gained or lost) or counts_alike(old, new):
            return
        if new:
            for key in gained:
                (self.by_key.get(key) or self._open(key)).add(new, 1)
        if old:
            for key in lost:
                self._release(key, old)

    def _open(self, key: K) -> Tally:
        tally = self.by_key[key] = Tally()
        if self._on_change:
            self._on_change(key, True)
        return tally

    def _release(self, key: K, holding: Holding) -> None:
        tally = self.by_key[key]
        tally.add(holding, -1)
        if not tally.pods and not self._ledger.supposing:
            del self.by_key[key]
            if self._on_change:
                self._on_change(key, False)


class Domains:
    """Turns tallies into counts by domain. The arrays are read-only, and last until the ledger changes."""

    def __init__(self, handle: Handle) -> None:
        self._nodes = handle.ledger.nodes
        self._matcher = handle.shared(NodeMatcher)
        self._taints = handle.shared(TaintIndex)
        self._views: dict[tuple[Tally, Topology], None] = {}
        self.topologies = NodeCache(self._nodes, self._topology)

    def counts(self, tally: Tally, topology: Topology) -> Scores:
        if (view := tally.views.get(topology)) is not None:
            return view
        view = tally.views[topology] = _by_domain(tally.pods, topology)
        self._views[tally, topology] = None
        if len(self._views) > _MOST_VIEWS:
            oldest = next(iter(self._views))
            del self._views[oldest], oldest[0].views[oldest[1]]
        return view

    def settled(self, tally: Tally, topology: Topology) -> Scores:
        """Without nominated pods, which may never come."""
        counts = self.counts(tally, topology)
        return counts - _by_domain(tally.nominated, topology) if tally.nominated else counts

    def occupied(self, tallies: Iterable[Tally], key: str | None, rows: slice) -> Mask:
        """The rows whose domain has a pod of any of these tallies."""
        topology = self.topologies[TopologySpec(key)]
        taken, scattered = np.zeros(topology.size, np.bool_), list[int]()
        for tally in tallies:
            if len(tally.pods) <= _FEW_NODES:
                scattered.extend(tally.pods)
            else:
                taken |= self.counts(tally, topology) > 0
        if scattered:
            taken[topology.counted[scattered]] = True
            taken[0] = False
        mask: Mask = taken.take(topology.codes[rows])
        return mask

    def _topology(self, spec: TopologySpec) -> Topology:
        nodes, rows = self._nodes, self._nodes.rows
        eligible = exists = nodes.exists.values[rows]
        for key in spec.required_keys:
            eligible = eligible & (nodes.label(key).codes.values[rows] != 0)
        if spec.placement is not None:
            eligible = eligible & self._matcher.suited[spec.placement]
        if spec.tolerations is not None:
            eligible = eligible & self._taints.tolerated[spec.tolerations]
        if spec.key is None:
            return Topology(np.arange(1, rows.stop + 1), rows.stop + 1, eligible, exists)
        label = nodes.label(spec.key)
        return Topology(label.codes.values[rows].copy(), len(label.values), eligible, exists)


def _by_domain(by_row: dict[int, int], topology: Topology) -> Scores:
    rows = np.fromiter(by_row, np.intp, len(by_row))
    counts = np.fromiter(by_row.values(), np.float64, len(by_row))
    by_domain = np.bincount(topology.counted[rows], counts, topology.size).astype(np.float64, copy=False)
    by_domain[0] = 0
    return by_domain
