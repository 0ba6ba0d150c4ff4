"""PodDisruptionBudgets, less the evictions that their status does not show yet."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

from common.accounting.holding import Holding
from common.framework.events import Action, ClusterEvent
from common.framework.handle import Handle
from common.objects.disruption_budget import DISRUPTION_BUDGET, DisruptionBudget
from common.objects.pod import Pod

# Evicting a pod that was not healthy may leave the status as it was, so a debt must also lapse.
_DEBT_SECONDS = 60


class Budgets:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._by_namespace: dict[str, dict[str, DisruptionBudget]] = {}
        self._debts: dict[str, set[str]] = {}  # victims' UIDs, by budget
        handle.subscribe(DISRUPTION_BUDGET, self._budget_changed)

    def covering(self, holding: Holding) -> list[DisruptionBudget]:
        budgets = self._by_namespace.get(holding.pod.namespace)
        if not budgets or holding.nominated:
            return []
        return [budget for budget in budgets.values() if budget.covers(holding.pod)]

    def violates(self, victim: Holding, spent: Counter[str]) -> bool:
        """`spent` counts, by budget, the other victims of the same plan."""
        return any(
            spent[budget.key] + len(self._debts.get(budget.key, ())) >= budget.status.disruptions_allowed
            for budget in self.covering(victim)
        )

    def violations(self, victims: Iterable[Holding]) -> int:
        spent: Counter[str] = Counter()
        total = 0
        for victim in victims:
            total += self.violates(victim, spent)
            spent.update(budget.key for budget in self.covering(victim))
        return total

    def spend(self, victim: Holding) -> None:
        for budget in self.covering(victim):
            self._debts.setdefault(budget.key, set()).add(victim.pod.uid)
            lapse = partial(self._lapse, budget.key, victim.pod)
            self._handle.call_at(self._handle.now() + _DEBT_SECONDS, lapse)

    def _lapse(self, key: str, victim: Pod) -> None:
        if victim.uid in self._debts.get(key, ()):
            self._debts[key].remove(victim.uid)
            budget = self._handle.lister(DISRUPTION_BUDGET)[key]
            self._handle.notify(ClusterEvent(DISRUPTION_BUDGET, Action.UPDATE, budget, budget))

    def _budget_changed(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        if new is None and old is not None:
            self._debts.pop(old.key, None)
            del self._by_namespace[old.namespace][old.name]
            if not self._by_namespace[old.namespace]:
                del self._by_namespace[old.namespace]
        elif new is not None and new is not old:
            self._by_namespace.setdefault(new.namespace, {})[new.name] = new
            holdings = self._handle.ledger.holdings
            # This status accounts for the deletions that the API had shown before it.
            debts = self._debts.get(new.key, ())
            self._debts[new.key] = {
                uid for uid in debts if uid in holdings and not holdings[uid].pod.terminating
            }
