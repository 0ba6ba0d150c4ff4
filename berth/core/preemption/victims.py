"""Chooses the victims that would let a pod run on one node.

A pass lifts the best next victim until the pod fits, first from the node and then, for what the
rules say is short everywhere, from any node. Then it puts back each one that it can. One greedy
pass is not always enough, since each victim uses up some of the right to take its neighbours.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from berth.core.preemption.budgets import Budgets
from common.accounting.holding import Holding, NodeInfo
from common.accounting.ledger import Ledger, WhatIf
from common.framework.preemption import Plan, Victim, VictimRules
from common.framework.status import Refusal
from common.objects.pod import Pod
from common.objects.resources import Resources

# For a victim from anywhere, compare this many that do no harm, or failing that this many of any sort.
_HARMLESS_COMPARED, _MOST_COMPARED = 64, 512
_MOST_GUESSES = 4


class Cost(NamedTuple):
    """The order of preference among plans."""

    budget_violations: int
    breaks_guarantee: bool
    top_priority: float
    evictions: int
    age: float  # of the oldest victim
    displaced_nominees: int
    uids: list[str]


class Option(NamedTuple):
    cost: Cost
    plan: Plan


@dataclass(frozen=True)
class Preemptor:
    pod: Pod
    ledger: Ledger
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

    def best_on(self, info: NodeInfo) -> Option | None:
        best = min(filter(None, self._passes(info)), key=lambda option: option.cost, default=None)
        return best if best and (best.plan.victims or best.plan.awaits) else None

    def _passes(self, info: NodeInfo) -> Iterator[Option | None]:
        first = _Pass(self, info)
        yield (option := first.run())
        if option and option.cost.evictions <= 1:
            return
        if first.skipped_larger:
            yield _Pass(self, info, largest_up_to=option.cost.top_priority if option else inf).run()
        # Amounts do not say which pods share a NUMA zone or a port. So find sets that would do if
        # all could be taken, and then see whether they can.
        untried = first.takeable if first.beyond_amounts and len(first.takeable) > 1 else set()
        for _ in range(_MOST_GUESSES):
            if not untried or not (guess := _Pass(self, info, among=untried, unchecked=True).run()):
                return
            victims = {victim.holding for victim in guess.plan.victims}
            yield _Pass(self, info, among=victims).run()
            untried -= victims


class _Pass:
    """`among` narrows the node's pods, and `unchecked` takes those without asking the rules. With
    `largest_up_to`, size comes before all preferences for victims of at most that priority."""

    _what_if: WhatIf
    _refusals: list[Refusal]
    _contested: frozenset[str]

    def __init__(
        self,
        preemptor: Preemptor,
        info: NodeInfo,
        *,
        among: Set[Holding] | None = None,
        unchecked: bool = False,
        largest_up_to: float | None = None,
    ) -> None:
        self._preemptor, self._rules, self._budgets = preemptor, preemptor.rules, preemptor.budgets
        self._info, self._unchecked, self._largest_up_to = info, unchecked, largest_up_to
        self._local = [h for h in preemptor.reachable_on(info) if among is None or h in among]
        self._departing = [holding for holding in info.holdings.values() if holding.departing]
        self._taken: dict[Holding, str] = {}  # with the grounds
        self._passed_over: set[Holding] = set()
        self._spent: Counter[str] = Counter()
        self._last_breaks = False  # whether the last victim taken breaks a guarantee
        # What it learns for the passes after it.
        self.takeable: set[Holding] = set()
        self.skipped_larger = self.beyond_amounts = False

    def run(self) -> Option | None:
        with self._preemptor.ledger.what_if() as self._what_if:
            self._what_if.lift_all(self._departing)
            self._refusals = self._preemptor.refusals_on(self._info)
            if _hopeless(self._refusals):
                return None
            on_node = frozenset(name for refusal in self._refusals for name in refusal.resources)
            self._contested = on_node.union(self._rules.shortfall(on_node))
            request = self._preemptor.pod.request.on_node
            self.beyond_amounts = len(self._refusals) > sum(
                self._info.free(r) < n for r, n in request.items()
            )
            while (shortfall := self._rules.shortfall(self._contested)) or self._refusals:
                if not self._take_best(shortfall):
                    return None
            breaks_guarantee = self._put_back_needless()
            return Option(self._cost(breaks_guarantee), self._plan())

    def _take_best(self, shortfall: Resources) -> bool:
        deficit = self._deficit()
        ranked: list[tuple[tuple[object, ...], float, Holding, str]] = []
        harmless = 0
        for victim, grounds in self._candidates():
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
            self.skipped_larger |= any(other[1] > relief for other in ranked)
            self._take(victim, grounds)
        return bool(ranked)

    def _candidates(self) -> Iterator[tuple[Holding, str]]:
        rules, contested, local = self._rules, self._contested, bool(self._refusals)
        anywhere = (h for h in self._preemptor.reachable if not h.terminating and rules.eases(h, contested))
        for victim in self._local if local else anywhere:
            if victim in self._taken or victim in self._passed_over:
                continue
            if grounds := "a guess" if local and self._unchecked else rules.may_take(victim, contested):
                if local:
                    self.takeable.add(victim)
                yield victim, grounds

    def _deficit(self) -> Resources:
        """How short the node is. Where only its zones are short, the pod's whole request stands in."""
        request = self._preemptor.pod.request.on_node
        asked = {name: request.get(name, 1) for refusal in self._refusals for name in refusal.resources}
        return {name: max(amount - self._info.free(name), 0) or amount for name, amount in asked.items()}

    def _rank(self, victim: Holding, violates: bool, breaks: bool, relief: float) -> tuple[object, ...]:
        pod = victim.pod
        preference: tuple[float, ...] = (breaks, pod.priority, -relief)
        if self._largest_up_to is not None:
            preference = (pod.priority > self._largest_up_to, -relief, breaks, pod.priority)
        return not victim.nominated, violates, *preference, -pod.started, pod.uid

    def _take(self, victim: Holding, grounds: str) -> None:
        breaks = self._rules.breaks_guarantee(victim, self._contested)
        self._what_if.lift(victim)
        refusals = self._preemptor.refusals_on(self._info)
        if _hopeless(refusals):  # the pod needs this one, as for its affinity
            self._what_if.put_back(victim)
            self._passed_over.add(victim)
        else:
            self._refusals, self._taken[victim], self._last_breaks = refusals, grounds, breaks
            self._spent.update(budget.key for budget in self._budgets.covering(victim))

    def _put_back_needless(self) -> bool:
        """Returns whether a victim that remains breaks a guarantee."""
        breaks = self._last_breaks
        # The last one taken was needed. Of the rest, the dearest get the first chance.
        for victim in reversed(list(self._taken)[:-1]):
            self._what_if.put_back(victim)
            if self._fits():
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
