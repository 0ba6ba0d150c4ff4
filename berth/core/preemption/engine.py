"""The entrance to preemption, which PostFilter plugins reach through `Handle.preempt`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import groupby

from berth.core.placement import passes_filters
from berth.core.preemption.budgets import Budgets
from berth.core.preemption.combined_rules import renewed, rules_for
from berth.core.preemption.cursors import SearchCursors
from berth.core.preemption.indexes import SearchIndexes
from berth.core.preemption.moves import Replacements
from berth.core.preemption.nominations import Nominations
from berth.core.preemption.search import Search, SearchScope
from berth.core.profile import Profile
from berth.core.queue.group import SubQueue
from berth.core.queue.scheduling_queue import SchedulingQueue
from berth.core.result import NoVictims
from berth.core.state import SchedulerState
from common.accounting.holding import Holding
from common.framework.preemption import IfReplaceable, Plan, VictimRules
from common.framework.status import CycleState
from common.objects.node import NODE, Node
from common.objects.pod import POD, Pod


class PreemptionEngine:
    """Starts searches for victims, and keeps the place of those that are unfinished."""

    def __init__(
        self,
        state: SchedulerState,
        profiles: Mapping[str, Profile],
        queue: SchedulingQueue,
        nominations: Nominations,
        budgets: Budgets,
    ) -> None:
        self._ledger = ledger = state.ledger
        self._profiles, self._queue = profiles, queue
        self._nominations, self._budgets = nominations, budgets
        self._indexes, self.replacements = SearchIndexes(ledger), Replacements(ledger, profiles)
        self.cursors = SearchCursors(queue.groups)  # those of lone pods
        self.scope = SearchScope()  # the cycle sets it before it runs the PostFilter plugins
        ledger.listen(self._holding_changed)
        state.listers.subscribe(NODE, self._node_changed)
        state.listers.subscribe(POD, self._pod_changed)

    def search(
        self, profile: Profile, pod: Pod, state: CycleState, proposed: VictimRules
    ) -> Plan | NoVictims:
        """Look for victims that both the proposed rules and those of every plugin of the profile allow."""
        rules, nomination = rules_for(profile, pod, proposed), self._nominations.by_uid.get(pod.uid)
        search = Search(
            self._ledger,
            profile,
            pod,
            state,
            rules,
            self._budgets,
            self._indexes,
            self.evicted_with,
            self._running_members,
            self.replacements,
            self.scope,
        )
        return search.run(nomination.holdings[pod.uid].node if nomination else None)

    def evicted_with(self, victim: Holding) -> Collection[Holding]:
        """Every profile is asked, since the victim's group need not be in the preemptor's profile."""
        if victim.nominated and (nomination := self._nominations.by_uid.get(victim.pod.uid)):
            return nomination.holdings.values() if len(nomination.holdings) > 1 else ()  # it ends for all
        for profile in self._profiles.values():
            for plugin in profile.grouping:
                if members := plugin.evicted_with(victim):
                    return members
        return ()

    def _running_members(self, member: Holding) -> Collection[Holding]:
        plugins = (plugin for profile in self._profiles.values() for plugin in profile.grouping)
        return next(filter(None, (plugin.running_members(member) for plugin in plugins)), ())

    def renew(self, profile: Profile, pod: Pod, state: CycleState, plan: Plan) -> Plan | None:
        """A plan from an earlier step, checked against the present state. None if it no longer holds."""
        ledger, rules = self._ledger, renewed(profile, pod, plan.rules)
        if (info := ledger.nodes.by_name.get(plan.node)) is None:
            return None
        moved = plan.moved
        rules = ((rules.with_moves() if moved else None) or rules).on_node(info)
        present = [
            replace(victim, holding=holding)
            for victim in plan.victims
            if (holding := ledger.holdings.get(victim.holding.pod.uid)) and not holding.terminating
        ]
        uids = {victim.holding.pod.uid for victim in present}
        awaited = [ledger.holdings[uid] for uid in sorted(plan.awaits - uids) if uid in ledger.departing]
        holdings = [victim.holding for victim in present]
        if rules.strict_budgets and self._budgets.violations(holdings, self._budgets.spent_in_trials()):
            return None
        with ledger.trial() as trial:
            trial.remove_all(awaited)
            for _, group in groupby(present, key=lambda victim: victim.along_with or victim.holding.pod.uid):
                first, *others = (victim.holding for victim in group)
                must_go = (*self.evicted_with(first), *rules.goes_with(first))
                grounds = rules.may_take(first, plan.contested)
                if (
                    any(h.pod.uid in ledger.holdings and h.pod.uid not in uids for h in must_go)
                    or not grounds
                    or (isinstance(grounds, IfReplaceable) and first not in moved)
                    or not all(rules.may_take_along(other, first, plan.contested) for other in others)
                ):
                    return None
                trial.remove_all((first, *others))
            if rules.shortfall(plan.contested) or not passes_filters(profile, pod, state, info):
                return None
        awaits = frozenset(h.pod.uid for h in (*awaited, *holdings) if not h.nominated)
        return replace(plan, victims=tuple(present), awaits=awaits, rules=rules)

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        if old and (new is None or new.departing or new.pod.request is not old.pod.request):
            self.cursors.try_again(old.node.name)
        if new and new.nominated and not old:
            self._hand_over(new.pod.uid, bound=False)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new:
            self.cursors.try_again(new.name)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.uid not in self._queue.groups:
            self._hand_over(old.uid, bound=bool(new and new.node_name))

    def _hand_over(self, searcher: str | None, *, bound: bool) -> None:
        """Wakes the next replica that left its search to this pod, and has found no room meanwhile."""
        while searcher and (searcher := self.cursors.hand_over(searcher, bound=bound)):
            group = self._queue.groups[searcher]
            if group.sub_queue is not SubQueue.IN_FLIGHT and searcher not in self._ledger.holdings:
                self._queue.activate(group)
                return
