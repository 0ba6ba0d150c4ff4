"""Chooses the victims that would let a pod run on one node.

Inside a what-if it lifts the best next victim until the pod fits, first from the node and then,
for what the rules say is short everywhere, from any node. Then it puts back each one that it can.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from berth.core.preemption.budgets import Budgets
from common.accounting.holding import Holding, NodeInfo
from common.accounting.ledger import WhatIf
from common.framework.preemption import Plan, Victim, VictimRules
from common.framework.status import Refusal
from common.objects.pod import Pod
from common.objects.resources import Resources

# For a victim from anywhere, compare this many that do no harm, or failing that this many of any sort.
_HARMLESS_COMPARED, _MOST_COMPARED = 64, 512


class Cost(NamedTuple):
    """The order of preference among plans."""

    budget_violations: int
    breaks_guarantee: bool
    top_priority: float
    evictions: int
    age: float  # of the oldest victim
    displaced_nominees: int
    uids: list[str]


@dataclass(frozen=True)
class Preemptor:
    pod: Pod
    rules: VictimRules
    budgets: Budgets
    reach: Mapping[str, float]
    reachable: Sequence[Holding]  # the likeliest victims first
    refusals_on: Callable[[NodeInfo], list[Refusal]]

    def reachable_on(self, info: NodeInfo) -> list[Holding]:
        return [
            holding
            for holding in info.holdings.values()
            if holding.pod.priority < self.reach.get(holding.pod.namespace, -inf) and not holding.terminating
        ]


class Selection:
    """One greedy pass. With `frugal_up_to`, it takes the largest victims of at most that priority first."""

    def __init__(
        self, preemptor: Preemptor, info: NodeInfo, what_if: WhatIf, frugal_up_to: float | None
    ) -> None:
        self._preemptor, self._rules, self._budgets = preemptor, preemptor.rules, preemptor.budgets
        self._info, self._what_if, self._frugal_up_to = info, what_if, frugal_up_to
        self._taken: dict[Holding, str] = {}  # with the grounds
        self._passed_over: set[Holding] = set()
        self._spent: Counter[str] = Counter()
        self.may_be_bettered = False  # it took a victim while a larger one was to be had
        self._departing = [holding for holding in info.holdings.values() if holding.departing]
        what_if.lift_all(self._departing)
        self._refusals = preemptor.refusals_on(info)
        on_node = frozenset(name for refusal in self._refusals for name in refusal.resources)
        self._contested = on_node.union(self._rules.shortfall(on_node))

    def run(self) -> tuple[Cost, Plan] | None:
        if _hopeless(self._refusals):
            return None
        while (shortfall := self._rules.shortfall(self._contested)) or self._refusals:
            if self._refusals:
                candidates: Iterable[Holding] = self._preemptor.reachable_on(self._info)
            else:
                candidates = (h for h in self._preemptor.reachable if self._rules.eases(h, self._contested))
            if not self._take_best(candidates, shortfall):
                return None
        breaks_guarantee = self._put_back_needless()
        return self._cost(breaks_guarantee), self._plan()

    def _take_best(self, candidates: Iterable[Holding], shortfall: Resources) -> bool:
        deficit = self._deficit()
        ranked: list[tuple[tuple[object, ...], float, Holding, str]] = []
        harmless = 0
        for victim in candidates:
            if victim.terminating or victim in self._taken or victim in self._passed_over:
                continue
            if (grounds := self._rules.may_take(victim, self._contested)) is None:
                continue
            violates = self._budgets.violates(victim, self._spent)
            if violates and self._rules.strict_budgets:
                continue
            breaks = self._rules.breaks_guarantee(victim, self._contested)
            on_node = _share(victim.pod.request.on_node, deficit)
            relief = on_node + _share(self._rules.eases(victim, self._contested), shortfall)
            useless = bool(deficit) and not on_node
            ranked.append(((useless, *self._rank(victim, violates, breaks, relief)), relief, victim, grounds))
            harmless += not (violates or breaks)
            if not self._refusals and (harmless >= _HARMLESS_COMPARED or len(ranked) >= _MOST_COMPARED):
                break
        if ranked:
            _, relief, victim, grounds = min(ranked)
            self.may_be_bettered |= any(other[1] > relief for other in ranked)
            self._take(victim, grounds)
        return bool(ranked)

    def _deficit(self) -> Resources:
        """How short the node is. Where only its zones are short, the pod's whole request stands in."""
        request = self._preemptor.pod.request.on_node
        asked = {name: request.get(name, 1) for refusal in self._refusals for name in refusal.resources}
        return {name: max(amount - self._info.free(name), 0) or amount for name, amount in asked.items()}

    def _rank(self, victim: Holding, violates: bool, breaks: bool, relief: float) -> tuple[object, ...]:
        pod = victim.pod
        preference: tuple[float, ...] = (breaks, pod.priority, -relief)
        if self._frugal_up_to is not None:
            preference = (pod.priority > self._frugal_up_to, -relief, breaks, pod.priority)
        return not victim.nominated, violates, *preference, -pod.started, pod.uid

    def _take(self, victim: Holding, grounds: str) -> None:
        self._what_if.lift(victim)
        refusals = self._preemptor.refusals_on(self._info)
        if _hopeless(refusals):  # the pod needs this one, as for its affinity
            self._what_if.put_back(victim)
            self._passed_over.add(victim)
        else:
            self._refusals, self._taken[victim] = refusals, grounds
            self._spent.update(budget.key for budget in self._budgets.covering(victim))

    def _put_back_needless(self) -> bool:
        """Returns whether a victim that remains breaks a guarantee."""
        breaks = False
        # The last one taken was needed. Of the rest, the dearest get the first chance.
        for index, victim in enumerate(reversed(list(self._taken))):
            self._what_if.put_back(victim)
            if index and self._fits():
                del self._taken[victim]
            else:
                breaks |= self._rules.breaks_guarantee(victim, self._contested)
                self._what_if.lift(victim)
        for holding in list(self._departing):
            self._what_if.put_back(holding)
            if self._fits():
                self._departing.remove(holding)
            else:
                self._what_if.lift(holding)
        return breaks

    def _fits(self) -> bool:
        return not self._rules.shortfall(self._contested) and not self._preemptor.refusals_on(self._info)

    def _cost(self, breaks_guarantee: bool) -> Cost:
        evicted = [victim.pod for victim in self._taken if not victim.nominated]
        return Cost(
            self._budgets.violations(self._taken),
            breaks_guarantee,
            max((pod.priority for pod in evicted), default=-inf),
            len(evicted),
            max((-pod.started for pod in evicted), default=0),
            len(self._taken) - len(evicted),
            sorted(pod.uid for pod in evicted),
        )

    def _plan(self) -> Plan:
        awaited = (*self._taken, *self._departing, *self._rules.also_awaits(self._contested))
        victims = tuple(Victim(holding, grounds) for holding, grounds in self._taken.items())
        return Plan(
            self._info.name, victims, frozenset(h.pod.uid for h in awaited if not h.nominated), self._rules
        )


def _hopeless(refusals: list[Refusal]) -> bool:
    return any(refusal.unresolvable for refusal in refusals)


def _share(freed: Resources, short: Resources) -> float:
    return sum(min(freed.get(name, 0) / amount, 1) for name, amount in short.items())
