"""Looks for victims that may be taken only in one order.

Each victim uses up some of the right to take the next. A quota that is two GPUs above its min may lose a pod
of one GPU and then a pod of four, but not the other way round, and the first may be on another node.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import chain

from berth.core.pausing import WORK_OF_A_CHANGE
from berth.core.preemption.greedy_pass import GreedyPass, VictimGroup, is_unresolvable
from common.accounting.holding import Holding
from common.framework.status import Refusal
from common.objects.resources import add, is_extended

MOST_SETS = 128  # of victims, that one pass tries
MOST_KINDS = 32  # of victims. Pods of one kind can stand in for one another, so only one is tried.


class BacktrackingPass(GreedyPass):
    """Tries the sets of victims depth first, with the smallest victims first."""

    _kinds: list[list[Holding]]
    _tried: set[frozenset[tuple[int, int]]]  # each has how many were taken of each kind

    def _take_enough(self) -> bool:
        self._kinds, self._tried = self._takeable_by_kind(), set()
        if len(self._kinds) == 1 and self._kinds[0][0].node is self._info:
            return False  # there is one order, and the greedy pass has tried it
        order = self._find_order([])
        for group in order or ():
            self._take(group)
        return order is not None

    def _takeable_by_kind(self) -> list[list[Holding]]:
        kinds: dict[Hashable, dict[Holding, None]] = {}
        for victim, group in chain(self._takeable_groups(local=True), self._takeable_groups(local=False)):
            pod, is_local = victim.pod, victim.node is self._info
            alike = pod.namespace, pod.priority, pod.shape, *victim.charge.items(), victim.nominated, is_local
            if (kind := victim if len(group) > 1 else alike) in kinds or len(kinds) < MOST_KINDS:
                kinds.setdefault(kind, {})[victim] = None
        return sorted(map(list, kinds.values()), key=lambda alike: _size(alike[0]))

    def _find_order(self, taken: list[tuple[int, VictimGroup]]) -> list[VictimGroup] | None:
        """`taken` are off the ledger, each with the index of its kind. The ledger is left as it was."""
        refusals = self._preemptor.refusals_on(self._info, len(taken))
        if not refusals and not self._rules.shortfall(self._contested):
            return [group for _, group in taken]
        for kind, group in () if is_unresolvable(refusals) else self._next_groups(taken, refusals):
            self._preemptor.work += WORK_OF_A_CHANGE * len(group)
            self._trial.remove_all(group)
            order = self._find_order([*taken, (kind, group)])
            self._restore(group)
            if order:
                return order
        return None

    def _next_groups(
        self, taken: list[tuple[int, VictimGroup]], refusals: list[Refusal]
    ) -> Iterator[tuple[int, VictimGroup]]:
        """One victim of each kind that would help, and would make a set that has not been tried."""
        counts = Counter(kind for kind, _ in taken)
        spent = self._budgets_spent + Counter(
            budget.key for _, group in taken for victim in group for budget in self._budgets.covering(victim)
        )
        groups: dict[int, VictimGroup] = {}
        freeable: dict[str, int] = {}
        for kind, alike in enumerate(self._kinds):
            if not (left := alike[counts[kind] :]):
                continue
            helps = (refusals and left[0].node is self._info) or self._rules.eases(left[0], self._contested)
            group = self._group_of(left[0], unchecked=False) if helps else None
            if group and self._is_allowed(group, bool(self._budgets.violations(group, spent))):
                groups[kind] = group
                add(freeable, self._freed_by(group)[0], len(left))
        # A victim that may not be taken now may not be taken after any others either.
        info, request = self._info, self._preemptor.pod.request.on_node
        short = request.keys() & info.allocatable.keys() & {r for one in refusals for r in one.resources}
        if any(info.free(name) + freeable.get(name, 0) < request[name] for name in short):
            return
        for kind, group in groups.items():
            key = frozenset((counts + Counter([kind])).items())
            if key not in self._tried and len(self._tried) < MOST_SETS:
                self._tried.add(key)
                yield kind, group


def _size(victim: Holding) -> tuple[int, int]:
    """Its devices, and then all else."""
    devices = sum(amount for name, amount in victim.charge.items() if is_extended(name))
    return devices, sum(victim.charge.values())
