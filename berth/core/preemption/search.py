"""Chooses the node for a preemption.

Nodes are met in the order of their likeliest victims, and the search stops once it has compared
enough plans. A node that arithmetic rules out costs no what-if, so the search can afford to go on
through a whole cluster when it has found nothing: a guarantee never depends on a sample.
"""

from collections.abc import Iterator, Mapping
from itertools import chain, zip_longest
from math import inf

from berth.core.entry import Blocker
from berth.core.preemption.budgets import Budgets
from berth.core.preemption.victims import Cost, Preemptor, Selection
from berth.core.profile import Profile
from common.accounting.columns import Mask
from common.accounting.holding import Holding, NodeInfo
from common.accounting.ledger import Ledger
from common.framework.preemption import Plan, VictimRules
from common.framework.status import CycleState, Refusal, Unschedulable
from common.objects.pod import Pod

# Plans to compare: when the best does no harm, and when it violates a budget or breaks a guarantee.
_ENOUGH, _ENOUGH_IF_HARMFUL = 16, 100


class Obstacles(dict[Blocker, None]):
    """The plugins that stood in a search's way. Their events may open it."""


class Search:
    def __init__(self, ledger: Ledger, profile: Profile, pod: Pod, state: CycleState) -> None:
        self._ledger, self._profile, self._pod, self._state = ledger, profile, pod, state
        self._obstacles = Obstacles()
        state.put(self._obstacles)

    def run(self, rules: VictimRules, budgets: Budgets, nominated: NodeInfo | None) -> Plan | Unschedulable:
        reach = rules.reach() if self._pod.may_preempt else {}
        if not reach and not nominated:
            why = "no pod may be evicted for it" if self._pod.may_preempt else "its preemptionPolicy is Never"
            return rules.no_victims(why, searched=False)
        preemptor = Preemptor(self._pod, rules, budgets, reach, self._reachable(reach), self._refusals_on)
        best: tuple[Cost, Plan] | None = None
        compared = 0
        for info in self._candidates(preemptor, nominated):
            if found := self._best_on(preemptor, info):
                cost, _ = best = min(best or found, found, key=_cost)
                compared += 1
                harmful = cost.budget_violations or cost.breaks_guarantee
                if not cost.evictions or compared >= (_ENOUGH_IF_HARMFUL if harmful else _ENOUGH):
                    break
        if best is None:
            return rules.no_victims("no permitted evictions would make room", searched=True)
        plan = best[1]
        return (rules.brake(plan.evictions) if plan.evictions else None) or plan

    def _reachable(self, reach: Mapping[str, float]) -> list[Holding]:
        """Lowest priority first; then the newest of each namespace in turn."""
        groups: dict[int, list[Iterator[Holding]]] = {}
        for namespace, ceiling in reach.items():
            for priority, holdings in self._ledger.namespaces[namespace].by_priority.items():
                if priority < ceiling:
                    groups.setdefault(priority, []).append(reversed(holdings.values()))
        turns = chain.from_iterable(zip_longest(*groups[priority]) for priority in sorted(groups))
        return list(filter(None, chain.from_iterable(turns)))

    def _candidates(self, preemptor: Preemptor, nominated: NodeInfo | None) -> Iterator[NodeInfo]:
        nodes = self._ledger.nodes
        resolvable: Mask = nodes.exists.values[nodes.rows].copy()
        feasible = resolvable.copy()
        short: set[str] = set()  # a profile may ignore some resources, so ask the filters
        for plugin, refusal in self._profile.refusals(self._pod, self._state, nodes.rows):
            if (refusal.mask & resolvable).any():
                self._obstacles[plugin, refusal.need] = None
                short.update(refusal.resources)
            feasible &= ~refusal.mask
            if refusal.unresolvable:
                resolvable &= ~refusal.mask
        if feasible.any():
            # Only the quota is short. Other nodes would need those victims too, and more.
            yield (
                nominated
                if nominated and feasible[nominated.row]
                else nodes.at(self._profile.best_row(self._pod, self._state, feasible))
            )
            return
        unvisited = resolvable.tolist()
        emptying = [holding.node for holding in self._ledger.departing.values()]
        for info in chain([nominated] if nominated else [], emptying, (h.node for h in preemptor.reachable)):
            if unvisited[info.row]:
                unvisited[info.row] = False
                if self._might_have_room(preemptor, info, short):
                    yield info

    def _might_have_room(self, preemptor: Preemptor, info: NodeInfo, short: set[str]) -> bool:
        """False only where even every pod in reach would not free enough."""
        removable = preemptor.reachable_on(info) + [h for h in info.holdings.values() if h.departing]
        return all(
            info.free(name) + sum(h.pod.request.on_node.get(name, 0) for h in removable) >= amount
            for name, amount in self._pod.request.on_node.items()
            if info.free(name) < amount and name in short
        )

    def _best_on(self, preemptor: Preemptor, info: NodeInfo) -> tuple[Cost, Plan] | None:
        """The rules' order of preference first. Where that took several victims, try for fewer."""
        with self._ledger.what_if() as what_if:
            selection = Selection(preemptor, info, what_if, None)
            found = selection.run()
        if found[0].evictions > 1 if found else selection.took_any:
            with self._ledger.what_if() as what_if:
                frugal = Selection(preemptor, info, what_if, found[0].top_priority if found else inf).run()
            found = min(filter(None, (found, frugal)), key=_cost, default=None)
        return found if found and (found[1].victims or found[1].awaits) else None

    def _refusals_on(self, info: NodeInfo) -> list[Refusal]:
        found = []
        for plugin, refusal in self._profile.refusals(self._pod, self._state, info.rows):
            if refusal.mask[0]:
                self._obstacles[plugin, refusal.need] = None
                found.append(refusal)
        return found


def _cost(found: tuple[Cost, Plan]) -> Cost:
    return found[0]
