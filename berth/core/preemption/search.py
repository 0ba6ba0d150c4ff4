"""Chooses the node for a preemption.

Nodes are met in the order of their likeliest victims, and the search stops once it has compared
enough plans. With none it goes on through the whole cluster, over several attempts if need be,
so a guarantee never depends on a sample.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, zip_longest

from berth.core.entry import Blocker
from berth.core.preemption.budgets import Budgets
from berth.core.preemption.sweeps import NODES_PER_ATTEMPT, Sweeps
from berth.core.preemption.victims import Option, Preemptor
from berth.core.profile import Profile
from common.accounting.columns import Mask
from common.accounting.holding import Holding, NodeInfo
from common.accounting.ledger import Ledger
from common.framework.preemption import Plan, VictimRules
from common.framework.status import CycleState, Refusal, Unschedulable
from common.objects.pod import Pod

# Plans to compare: when the best does no harm, and when it violates a budget or breaks a guarantee.
_ENOUGH, _ENOUGH_IF_HARMFUL = 16, 100
_NO_PLAN = "no permitted evictions would make room"


class Obstacles(dict[Blocker, None]):
    """The plugins that stood in a search's way. Their events may open it."""


class Search:
    def __init__(self, ledger: Ledger, profile: Profile, pod: Pod, state: CycleState) -> None:
        self._ledger, self._profile, self._pod, self._state = ledger, profile, pod, state
        self._obstacles = Obstacles()
        state.put(self._obstacles)

    def run(self, rules: VictimRules, budgets: Budgets, nominated: NodeInfo | None) -> Plan | Unschedulable:
        pod = self._pod
        reach = rules.reach() if pod.may_preempt else {}
        if not reach and not nominated:
            why = "no pod may be evicted for it" if pod.may_preempt else "its preemptionPolicy is Never"
            return rules.no_victims(why, searched=False)
        feasible, resolvable, short = self._survey()
        if not resolvable.any():
            return rules.no_victims("no eviction would help on any node", searched=True)
        preemptor = Preemptor(
            pod, self._ledger, rules, budgets, reach, self._reachable(reach), self._refusals_on
        )
        if not feasible.any():
            return self._compare(preemptor, self._candidates(preemptor, nominated, resolvable, short))
        # Only the quota is short. Any other node would need the same victims, and more.
        if not (nominated and feasible[nominated.row]):
            nominated = self._ledger.nodes.at(self._profile.best_row(pod, self._state, feasible))
        return self._compare(preemptor, iter([nominated]))

    def _survey(self) -> tuple[Mask, Mask, set[str]]:
        """The nodes that pass, those that evictions might clear, and the resources that any is short of."""
        nodes = self._ledger.nodes
        feasible: Mask = nodes.exists.values[nodes.rows].copy()
        resolvable, short = feasible.copy(), set[str]()
        for plugin, refusal in self._profile.refusals(self._pod, self._state, nodes.rows):
            if (refusal.mask & resolvable).any():
                self._obstacles[plugin, refusal.need] = None
                short.update(refusal.resources)
            feasible &= ~refusal.mask
            if refusal.unresolvable:
                resolvable &= ~refusal.mask
        return feasible, resolvable, short

    def _compare(self, preemptor: Preemptor, candidates: Iterator[NodeInfo]) -> Plan | Unschedulable:
        rules, sweeps = preemptor.rules, self._state.get(Sweeps)  # only an attempt has to be short
        tried = sweeps.take(self._pod) if sweeps else set()
        stop_at = len(tried) + NODES_PER_ATTEMPT
        best: Option | None = None
        compared = 0
        for info in (info for info in candidates if info.name not in tried):
            if sweeps and len(tried) >= stop_at:
                if best:
                    break
                return replace(
                    rules.no_victims(_NO_PLAN, searched=True), retry_at=sweeps.pause(self._pod, tried)
                )
            if (found := preemptor.best_on(info)) is None:
                tried.add(info.name)
                continue
            cost, _ = best = found if best is None or found.cost < best.cost else best
            compared += 1
            harmful = cost.budget_violations or cost.breaks_guarantee
            if not cost.evictions or compared >= (_ENOUGH_IF_HARMFUL if harmful else _ENOUGH):
                break
        if best is None:
            return rules.no_victims(_NO_PLAN, searched=True)
        plan = best.plan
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

    def _candidates(
        self, preemptor: Preemptor, nominated: NodeInfo | None, resolvable: Mask, short: set[str]
    ) -> Iterator[NodeInfo]:
        unvisited = resolvable.tolist()
        emptying = [holding.node for holding in self._ledger.departing.values()]
        for info in chain([nominated] if nominated else [], emptying, (h.node for h in preemptor.reachable)):
            if unvisited[info.row]:
                unvisited[info.row] = False
                if self._might_have_room(preemptor, info, short):
                    yield info

    def _might_have_room(self, preemptor: Preemptor, info: NodeInfo, short: set[str]) -> bool:
        """Saves a what-if where even every pod in reach would not free enough. A profile may ignore some
        resources, so only those count that a filter has named."""
        removable = preemptor.reachable_on(info) + [h for h in info.holdings.values() if h.departing]
        return all(
            info.free(name) + sum(h.pod.request.on_node.get(name, 0) for h in removable) >= amount
            for name, amount in self._pod.request.on_node.items()
            if name in short and info.free(name) < amount
        )

    def _refusals_on(self, info: NodeInfo) -> list[Refusal]:
        found = []
        for plugin, refusal in self._profile.refusals(self._pod, self._state, info.rows):
            if refusal.mask[0]:
                self._obstacles[plugin, refusal.need] = None
                found.append(refusal)
        return found
