"""PodDisruptionBudgets, less the evictions that their status does not show yet."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import islice

from berth.core.cluster_events import ClusterEvents
from berth.core.state import SchedulerState
from common.accounting.holding import Holding
from common.framework.events import Action, ClusterEvent
from common.objects.disruption_budget import DISRUPTION_BUDGET, DisruptionBudget
from common.objects.pod import Pod
from common.objects.resources import add

# Evicting a pod that was not healthy may leave the status as it was, so it is not counted for ever.
_UNCOUNTED_SECONDS = 60
# In a namespace with more, matching them would make a search too long. Every eviction counts as a violation.
MOST_BUDGETS = 256
MOST_SELECTOR_ENTRIES = 2048  # requirements and values, in all of its budgets
MOST_FOR_ONE_POD = 8  # the Eviction API refuses a pod that has more than one
_MOST_MATCHES_KEPT = 4096


class Budgets:
    """Says how many budgets a set of evictions would violate."""

    def __init__(self, state: SchedulerState, events: ClusterEvents) -> None:
        self._state, self._events = state, events
        self._by_namespace: dict[str, dict[str, DisruptionBudget]] = {}
        self._uncounted: dict[str, set[str]] = {}  # by budget: the victims that its status does not show yet
        self._selector_entries: dict[str, int] = {}  # by namespace
        self._matches: dict[Holding, list[DisruptionBudget]] = {}  # a search asks again and again
        # The pods that open trials have removed. Most are soon put back, so they are matched only on demand.
        self._removed_unmatched: set[Holding] = set()
        self._removed: dict[Holding, list[str]] = {}  # with the keys of their budgets
        self._spent = Counter[str]()
        state.ledger.observe(self._holding_changed)

    def watch(self) -> None:
        """Ask for the informer. A scheduler that never preempts has no need of it."""
        self._state.listers.watch_required(DISRUPTION_BUDGET)
        self._state.listers.subscribe(DISRUPTION_BUDGET, self._budget_changed)

    def covering(self, holding: Holding) -> list[DisruptionBudget]:
        budgets = self._by_namespace.get(holding.pod.namespace)
        if not budgets or holding.nominated or self._are_too_many(holding.pod.namespace):
            return []
        if holding not in self._matches:
            if len(self._matches) == _MOST_MATCHES_KEPT:
                self._matches.clear()
            matching = (budget for budget in budgets.values() if budget.covers(holding.pod))
            self._matches[holding] = list(islice(matching, MOST_FOR_ONE_POD + 1))
        return self._matches[holding]

    def _are_too_many(self, namespace: str) -> bool:
        return (
            len(self._by_namespace.get(namespace, ())) > MOST_BUDGETS
            or self._selector_entries.get(namespace, 0) > MOST_SELECTOR_ENTRIES
        )

    def violations(self, victims: Iterable[Holding], spent: Counter[str]) -> int:
        """How many victims a budget does not allow. `spent` counts, by budget, those chosen before them."""
        own: dict[str, int] = {}
        total = 0
        for victim in victims:
            violates = not victim.nominated and self._are_too_many(victim.pod.namespace)
            violates |= len(budgets := self.covering(victim)) > MOST_FOR_ONE_POD
            for budget in budgets:
                key = budget.key
                own[key] = own.get(key, 0) + 1
                disrupted = own[key] + spent[key] + len(self._uncounted.get(key, ()))
                violates |= disrupted > budget.status.disruptions_allowed
            total += violates
        return total

    def spent_in_trials(self) -> Counter[str]:
        """By budget, the victims that an open trial has removed for the earlier members of a group."""
        for victim in self._removed_unmatched:
            self._removed[victim] = keys = [budget.key for budget in self.covering(victim)]
            self._spent.update(keys)
        self._removed_unmatched.clear()
        return self._spent.copy()

    def spend(self, victim: Holding) -> None:
        """Count an eviction against the victim's budgets, until their status shows it."""
        for budget in self.covering(victim):
            self._uncounted.setdefault(budget.key, set()).add(victim.pod.uid)
            lapse = partial(self._lapse, budget.key, victim.pod)
            self._state.timers.call_at(self._state.timers.now() + _UNCOUNTED_SECONDS, lapse)

    def refund(self, victim: Holding) -> None:
        """The eviction has failed, so it disrupted nothing."""
        for budget in self.covering(victim):
            self._lapse(budget.key, victim.pod)

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        if not self._by_namespace:
            return
        if new:
            self._removed_unmatched.discard(new)
            for key in self._removed.pop(new, ()):
                add(self._spent, {key: -1})
        elif old and not old.terminating and self._state.ledger.is_removed_in_trial(old):
            self._removed_unmatched.add(old)

    def _lapse(self, key: str, victim: Pod) -> None:
        if victim.uid in self._uncounted.get(key, ()):
            self._uncounted[key].remove(victim.uid)
            budget = self._state.listers.watch(DISRUPTION_BUDGET)[key]
            self._events.add(ClusterEvent(DISRUPTION_BUDGET, Action.UPDATE, budget, budget))

    def _budget_changed(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        self._matches.clear()
        for budget, sign in ((old, -1), (new, 1)):
            if budget:
                add(self._selector_entries, {budget.namespace: budget.selector_entries}, sign)
        if new is None and old is not None:
            self._uncounted.pop(old.key, None)
            del self._by_namespace[old.namespace][old.name]
            if not self._by_namespace[old.namespace]:
                del self._by_namespace[old.namespace]
        elif new is not None and new is not old:
            self._by_namespace.setdefault(new.namespace, {})[new.name] = new
            holdings = self._state.ledger.holdings
            # This status accounts for the deletions that the API had shown before it.
            uncounted = self._uncounted.get(new.key, ())
            self._uncounted[new.key] = {
                uid for uid in uncounted if uid in holdings and not holdings[uid].pod.terminating
            }
