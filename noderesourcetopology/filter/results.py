"""One pod's verdicts on a range of nodes: from the columns, or node by node where those do not decide."""

from collections.abc import Callable, Iterable

import numpy as np

from common.accounting.columns import Mask, anywhere
from common.accounting.nodes import NodeTable
from common.framework.status import Scores
from noderesourcetopology.args import ScoringStrategy
from noderesourcetopology.cache.availability import Effort, ZoneAvailability
from noderesourcetopology.filter.columns import UNLISTED
from noderesourcetopology.filter.scoring import Shares, allocation_scores, width_scores
from noderesourcetopology.filter.snapshot import Snapshot
from noderesourcetopology.filter.surveys import STEPS_PER_SLICE, Survey
from noderesourcetopology.kubelet.machine import Machine, Placement
from noderesourcetopology.kubelet.masks import cost, lowest_cost, total
from noderesourcetopology.kubelet.request import AlignedRequest

_FEW_NODES = 8


class FilterResults:
    """Which nodes refuse a pod, and the zones that it would get on the others, which Score reuses."""

    def __init__(
        self,
        snapshot: Snapshot,
        nodes: NodeTable,
        request: AlignedRequest,
        rows: slice,
        candidates: Callable[[], Mask],
        uid: str = "",
    ) -> None:
        """If many nodes must be evaluated one by one, only the `candidates` are. The rest go unrefused.

        Those that one slice of work does not reach are `skipped`. The node where the pod with this `uid`
        is nominated comes first.
        """
        self.request, self.rows = request, rows
        self.columns, cache = snapshot.columns(), snapshot.cache
        self._cache, self._nodes = cache, nodes
        self._fit = fit = self.columns.fit(request, rows)
        self.refused = fit.refused
        self.unreadable: list[int] = []
        self.skipped: list[int] = []
        self.refusing: dict[str, ZoneAvailability] = {}  # of the nodes that were evaluated one by one
        self._effort, self._survey = Effort(), snapshot.surveys.of(request) or Survey()
        self._placed: dict[int, tuple[Machine, Placement]] = {}
        for index in self.indexes_of(cache.trials) if cache.trials else ():
            fit.admitted[index] = fit.refused[index] = False
        if anywhere(undecided := fit.undecided):
            if np.count_nonzero(undecided) > _FEW_NODES or self._survey.admitting:
                undecided &= candidates()
            self._evaluate_each(np.flatnonzero(undecided).tolist(), uid)

    @property
    def admitted(self) -> Mask:
        mask = self._fit.admitted.copy()
        mask[list(self._placed)] = True
        return mask

    def _evaluate_each(self, indexes: list[int], uid: str) -> None:
        infos = ((index, self._nodes.by_row[self.rows.start + index]) for index in indexes)
        names = {index: info.name for index, info in infos if info}

        def urgency(index: int) -> tuple[bool, bool]:
            node = self._cache.nodes.get(names[index])
            return not (node and uid in node.nominees), names[index] not in self._survey.admitting

        for index in sorted(names, key=urgency):
            refusing = self._survey.refusing.get(names[index])
            if refusing and refusing == self._cache.availability(names[index]):
                self.refused[index] = True
            elif self._effort.steps < STEPS_PER_SLICE:
                self._evaluate(index)
            else:
                self.skipped.append(index)

    def indexes_of(self, names: Iterable[str]) -> list[int]:
        rows = (info.row for name in names if (info := self._nodes.by_name.get(name)))
        return [row - self.rows.start for row in rows if self.rows.start <= row < self.rows.stop]

    def _evaluate(self, index: int) -> None:
        if (info := self._nodes.by_row[self.rows.start + index]) is None:
            return
        if availability := self._cache.availability(info.name):
            if isinstance(verdict := availability.evaluate(self.request, self._effort), Placement):
                self._placed[index] = availability.machines[0], verdict
            else:
                self.refused[index], self.refusing[info.name] = True, availability
        elif (node := self._cache.node(info.name)) and node.fault:
            self.unreadable.append(index)

    def scores(self, strategy: ScoringStrategy, feasible: Mask) -> Scores | None:
        if not self._fit.held:
            return None
        if strategy.type == "LeastNUMANodes":
            return self._width_scores(feasible)
        return allocation_scores(strategy, self._shares())

    def _shares(self) -> Shares:
        held, zones = self._fit.held, self._fit.zones.astype(np.float64)
        size = (len(held), len(self.refused))
        shares = Shares(list(held), np.empty(size), np.empty(size))
        for line, (resource, amount) in enumerate(held.items()):
            shares.taken[line] = amount
            np.add.reduce(zones * self.columns.free(resource, self.rows), out=shares.free[line])
        if len(self.request.steps) > 1 or not self.request.kept:
            shares.free[:, ~self._fit.zones.any(axis=0)] = UNLISTED
        for index, (machine, placement) in self._placed.items():
            mask, taken = placement.zones, placement.held
            shares.taken[:, index] = [sum(taken.get(resource, ())) for resource in held]
            shares.free[:, index] = [total(machine.free[r], mask) if r in taken else UNLISTED for r in held]
        return shares

    def _width_scores(self, feasible: Mask) -> Scores:
        aligned = np.logical_or.reduce(
            [self.columns.lists(resource, self.rows) for resource in self._fit.held]
        )
        width = self._fit.zones.sum(axis=0) * aligned
        closest = np.ones(len(width), np.bool_)
        # One zone, or all of them, is as close as can be. Anything between depends on the costs.
        between = self._fit.admitted & (width > 1) & (width < self.columns.zone_count.values[self.rows])
        for index in np.flatnonzero(between & feasible).tolist():
            self._evaluate(index)
        for index, (machine, placement) in self._placed.items():
            costs, mask = machine.layout.costs, placement.zones
            width[index] = mask.bit_count()
            closest[index] = not mask or cost(costs, mask) <= lowest_cost(costs, mask.bit_count())
        return width_scores(width, closest, self.columns.max_numa_nodes.values[self.rows])
