"""Chooses the node for a preemption.

Nodes are tried in the order of their likeliest victims, and the search stops once it has compared
enough plans. With no plan it goes on through the whole cluster, over several attempts if need be,
so a guarantee never depends on a sample.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain, groupby, islice, tee, zip_longest
from typing import cast

import numpy as np

from berth.core.pausing import WORK_PER_SLICE
from berth.core.preemption.budgets import Budgets
from berth.core.preemption.combined_rules import combine
from berth.core.preemption.cursors import WITH_MOVES, SearchCursors
from berth.core.preemption.indexes import SearchIndexes
from berth.core.preemption.moves import Replacements
from berth.core.preemption.preemptor import Candidate, Preemptor
from berth.core.preemption.victims import best_on
from berth.core.profile import Profile
from berth.core.result import FilterUnfinishedError, NoVictims, RejectingPlugin, earliest
from common.accounting.columns import Mask
from common.accounting.holding import Holding, NodeInfo
from common.accounting.ledger import Ledger
from common.accounting.nodes import CEILING
from common.framework.plugin import Plugin
from common.framework.preemption import FailedSearch, Plan, ShortfallRefusal, VictimRules
from common.framework.status import CycleState, Refusal, UnfinishedRefusal, Unschedulable
from common.objects.pod import Pod

# Plans to compare: when the best does no harm, and when it violates a budget or breaks a guarantee.
_ENOUGH, _ENOUGH_IF_HARMFUL = 16, 100
_ENOUGH_FOR_A_MEMBER = 4  # a group makes a search for each member
_FEW_NODES = 256  # to rank this many costs less than to look for them among all the possible victims
_LOOKAHEAD = 2048  # the possible victims among which those that go alone are put first
_NO_PLAN = "no permitted evictions would make room"


@dataclass(slots=True)
class SearchScope:
    """Where the next search may look, and for how long."""

    cursors: SearchCursors | None = None  # with these, it stops after a slice of its work and saves its place
    within: Mask | None = None  # the nodes for a member of a group. None is all nodes, for a lone pod.
    may_evict: bool = True  # or else a plan can only await pods that are departing anyway
    # The names of the nodes on which an earlier member like this one found no plan. The search adds its own.
    in_vain: set[str] | None = None
    work: int = 0  # each search adds its own


class Search:
    """One search for victims, for one pod, under the rules of one or more plugins. It changes nothing."""

    def __init__(
        self,
        ledger: Ledger,
        profile: Profile,
        pod: Pod,
        state: CycleState,
        rules: Sequence[VictimRules],
        budgets: Budgets,
        indexes: SearchIndexes,
        evicted_with: Callable[[Holding], Collection[Holding]],
        running_members: Callable[[Holding], Collection[Holding]],
        replacements: Replacements,
        scope: SearchScope,
    ) -> None:
        self._ledger, self._profile, self._pod, self._state = ledger, profile, pod, state
        self._each_plugins_rules, self._rules, self._budgets = rules, combine(rules), budgets
        self._indexes, self._evicted_with, self._scope = indexes, evicted_with, scope
        self._running_members = running_members
        self._rejections: dict[RejectingPlugin, None] = {}  # by the filters that stood in the way
        self._replacements, self._moves = replacements, False
        self._may_evict = pod.may_preempt and scope.may_evict
        self._tried: set[str] | None = None  # in vain, in this slice and in earlier ones
        self._put_off = False  # there may be a plan, which this attempt cannot have

    def run(self, nominated: NodeInfo | None) -> Plan | NoVictims:
        outcome = self._search(nominated)
        if isinstance(outcome, Plan) or self._put_off or not self._may_evict:
            return outcome
        wider = [rules.with_moves() or rules for rules in self._each_plugins_rules]
        if wider == self._each_plugins_rules:
            return outcome
        self._each_plugins_rules, self._rules, self._moves = wider, combine(wider), True
        return self._search(nominated)

    def _search(self, nominated: NodeInfo | None) -> Plan | NoVictims:
        pod = self._pod
        reach = self._rules.reach() if self._may_evict else {}
        if not reach and not nominated and self._scope.may_evict:
            why = "no pod may be evicted for it" if pod.may_preempt else "its preemptionPolicy is Never"
            return self._no_victims(why, searched=False)
        feasible, resolvable, short = self._filter_all_nodes()
        if not resolvable.any():
            return self._no_victims("no eviction would help on any node", searched=True)
        preemptor = self._preemptor(reach)
        by_group = [
            self._nodes_to_try(preemptor, nominated, feasible & group, resolvable & group, short)
            for group in self._rules.node_groups() or [resolvable]
            if (resolvable & group).any()
        ]
        nodes = filter(None, chain.from_iterable(zip_longest(*by_group)))  # from each in turn
        outcome = self._best_plan(preemptor, nodes, short)
        self._scope.work += preemptor.work
        return outcome

    def _filter_all_nodes(self) -> tuple[Mask, Mask, set[str]]:
        """The nodes that pass, those that evictions might clear, and the resources that any is short of."""
        nodes = self._ledger.nodes
        feasible: Mask = nodes.exists.values[nodes.rows].copy()
        if self._scope.within is not None:
            feasible &= self._scope.within
        resolvable, short = feasible.copy(), set[str]()
        for plugin, refusal in self._profile.refusals(self._pod, self._state, nodes.rows):
            if isinstance(refusal, ShortfallRefusal):
                continue
            if isinstance(refusal, UnfinishedRefusal) and self._scope.within is None:
                raise FilterUnfinishedError
            if (refusal.mask & resolvable).any():
                self._rejections[RejectingPlugin(plugin, refusal.need)] = None
                short.update(refusal.resources)
            feasible &= ~refusal.mask
            if refusal.unresolvable:
                resolvable &= ~refusal.mask
        return feasible, resolvable, short

    def _preemptor(self, reach: Mapping[str, float]) -> Preemptor:
        own_group = self._profile.group_key(self._pod)
        # Each copy of a tee starts at the beginning, and the pods are found only as far as any copy gets.
        (reachable,) = tee(self._indexes.possible_victims.in_reach(reach), 1)
        return Preemptor(
            self._pod,
            self._ledger,
            self._rules,
            self._budgets,
            self._budgets.spent_in_trials(),
            reach,
            lambda: copy(reachable),
            lambda other: own_group is not None and own_group.plugin.together(self._pod, other),
            self._evicted_with,
            self._running_members,
            self._refusals_on,
            self._replacements,
            self._moves,
        )

    def _best_plan(
        self, preemptor: Preemptor, nodes: Iterator[NodeInfo], short: set[str]
    ) -> Plan | NoVictims:
        cursors = self._scope.cursors
        enough = _ENOUGH if self._scope.within is None else _ENOUGH_FOR_A_MEMBER
        equivalence = FailedSearch.of(self._pod, self._profile.plugins)
        if self._tried is None:
            self._tried = set() if self._scope.in_vain is None else self._scope.in_vain
            self._tried |= cursors.take(self._pod, equivalence) if cursors else set()
        tried = self._tried
        best: Candidate | None = None
        compared = 0
        for info in (info for info in nodes if not self._was_tried(info)):
            if preemptor.work >= WORK_PER_SLICE:
                if best:
                    break
                if cursors is None:  # it goes on as the next slice would, so it finds the same plan
                    preemptor.work = 0
                else:
                    self._put_off = True
                    if cursors.save(self._pod, equivalence, tried):
                        return NoVictims("the search for victims is still going on", unfinished=True)
                    return self._no_victims(_NO_PLAN, searched=True)
            if not preemptor.might_have_room_on(info, short):
                found = None
            elif best and preemptor.cannot_beat(best.cost, info, short):
                found = best  # which saves a trial
            else:
                found = best_on(preemptor, info)
            if found is None:
                tried.add(self._name_of_try(info))
                continue
            cost, _ = best = found if best is None or found.cost < best.cost else best
            compared += 1
            harmful = cost.budget_violations or cost.breaks_guarantee
            if not cost.evictions or compared >= (_ENOUGH_IF_HARMFUL if harmful else enough):
                break
        if best is None:
            return self._no_victims(_NO_PLAN, searched=True)
        for rules in self._each_plugins_rules if best.plan.evictions else ():
            if limited := rules.rate_limit(best.plan.evictions):
                self._put_off = True
                return self._diagnosis([(rules, limited)])
        return best.plan

    def _name_of_try(self, info: NodeInfo) -> str:
        return info.name + WITH_MOVES if self._moves else info.name

    def _was_tried(self, info: NodeInfo) -> bool:
        return self._name_of_try(info) in (self._tried or ())

    def _no_victims(self, message: str, *, searched: bool) -> NoVictims:
        refusals = [(r, r.no_victims(message, searched=searched)) for r in self._each_plugins_rules]
        return self._diagnosis(refusals, searched=searched)

    def _diagnosis(
        self, refusals: Sequence[tuple[VictimRules, Unschedulable]], *, searched: bool = True
    ) -> NoVictims:
        """The pod waits for the events of the plugins whose rules bound the search, and of the filters."""
        by_rules = (RejectingPlugin(cast(Plugin, rules.plugin), refusal.need) for rules, refusal in refusals)
        retry_at = earliest(*(refusal.retry_at for _, refusal in refusals))
        return NoVictims(
            refusals[0][1].message, None, retry_at, (*by_rules, *self._rejections), searched=searched
        )

    def _nodes_to_try(
        self,
        preemptor: Preemptor,
        nominated: NodeInfo | None,
        feasible: Mask,
        resolvable: Mask,
        short: set[str],
    ) -> Iterator[NodeInfo]:
        """The nominated node, then the nodes that pods are leaving, then those of the likeliest victims."""
        if feasible.any():  # Only the quota is short. Any other node would need the same victims, and more.
            if not (nominated and feasible[nominated.row]):
                nominated = self._ledger.nodes.at(self._profile.best_row(self._pod, self._state, feasible))
            yield nominated
            return
        unvisited = resolvable.tolist()
        emptying = self._indexes.departing_room.nodes_freeing(self._pod.request.on_node, short, resolvable)
        unclaimed = filter(
            self._ledger.claims_leaving, self._ledger.nodes_with_unused_claims() if short else ()
        )
        if self._scope.within is not None and np.count_nonzero(resolvable) <= _FEW_NODES:
            with_victims = self._ranked_nodes(preemptor, resolvable)
        else:
            with_victims = (holding.node for holding in self._lone_victims_first(preemptor.reachable()))
        partly_free = self._partly_free(preemptor, resolvable, short)
        for info in chain([nominated] if nominated else [], emptying, unclaimed, partly_free, with_victims):
            if unvisited[info.row]:
                unvisited[info.row] = False
                yield info

    def _partly_free(self, preemptor: Preemptor, among: Mask, short: set[str]) -> Iterator[NodeInfo]:
        """Where devices are counted: a few of the nodes on which the most of what the pod wants is free."""
        nodes, wanted = self._ledger.nodes, preemptor.devices_wanted(short)
        free = np.zeros(len(among), np.int64)
        for name, amount in wanted.items():
            left = nodes.free(name, nodes.rows)
            free += np.where(among & (left < min(amount, CEILING)), np.maximum(left, 0), 0)
        rows = np.flatnonzero(free)
        infos = map(nodes.at, rows[np.argsort(-free[rows], kind="stable")][:_FEW_NODES].tolist())
        # The other half of the plans that are compared are for the victims of the lowest priority.
        enough = _ENOUGH if self._scope.within is None else _ENOUGH_FOR_A_MEMBER
        yield from islice((info for info in infos if preemptor.might_have_room_on(info, short)), enough // 2)

    def _lone_victims_first(self, victims: Iterator[Holding]) -> Iterator[Holding]:
        """One large group can use up a slice, so within a priority the smaller ones are tried before it."""
        for _, alike in groupby(victims, key=lambda holding: holding.pod.priority):
            deferred: list[tuple[int, int, Holding]] = []
            for holding in islice(alike, _LOOKAHEAD):
                if size := len(self._evicted_with(holding)):
                    deferred.append((size, len(deferred), holding))
                else:
                    yield holding
            yield from (holding for *_, holding in sorted(deferred))
            yield from alike

    def _ranked_nodes(self, preemptor: Preemptor, among: Mask) -> Iterator[NodeInfo]:
        """The nodes that have pods in reach: the lowest priority first, and then the fewest evictions."""
        ranked = []
        for row in np.flatnonzero(among).tolist() if preemptor.reach else ():
            info = self._ledger.nodes.at(row)
            if not self._was_tried(info) and (victims := preemptor.reachable_on(info)):
                lowest = min(holding.pod.priority for holding in victims)
                ranked.append((lowest, sum(len(self._evicted_with(h)) or 1 for h in victims), row))
                preemptor.work += 1
        yield from (self._ledger.nodes.at(row) for *_, row in sorted(ranked))

    def _refusals_on(self, info: NodeInfo) -> list[Refusal]:
        found = []
        for plugin, refusal in self._profile.refusals(self._pod, self._state, info.rows):
            if refusal.mask[0] and not isinstance(refusal, ShortfallRefusal):
                self._rejections[RejectingPlugin(plugin, refusal.need)] = None
                found.append(refusal)
        return found
