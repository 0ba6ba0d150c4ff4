"""One greedy choice of the victims that would let a pod run on one node.

A pass removes the best next victim until the pod fits: first from the node and then, for what the
rules say is short everywhere, from any node. Then it reprieves each one that it can.

Victims are taken in groups: a pod, with any others that the rules say must go with it.
"""

from collections.abc import Iterable, Iterator, Set
from itertools import islice
from math import inf

from berth.core.pausing import WORK_OF_A_CHANGE, WORK_OF_ALL_NODES
from berth.core.preemption.preemptor import Candidate, PlanCost, Preemptor
from common.accounting.holding import Holding, NodeInfo
from common.accounting.ledger import Trial
from common.framework.preemption import IfReplaceable, Plan, Victim
from common.framework.status import Refusal
from common.objects.resources import Resources, add, in_node_units

# For a victim from anywhere, compare this many that do no harm, or failing that this many of any sort.
_HARMLESS_COMPARED, _MOST_COMPARED = 64, 512
# After this many victims, a pass compares only the next few of the node's pods, in their last full ranking.
_FULLY_RANKED_VICTIMS, _SHORTLIST = 4, 16
_SHAPES_TRIED = 4  # of the members of a victim's gang
_MOST_SURPLUS = 16  # members that are taken one by one, so that the rest of their gang can go


# Pods that are evicted together or not at all, each with the grounds for taking it. The first is taken for
# its own sake.
VictimGroup = dict[Holding, str]


class GreedyPass:
    """Makes its choice in a trial of its own.

    `among` narrows the node's pods, and `unchecked` takes those without asking the rules. With
    `largest_up_to`, size comes before all other preferences for victims of at most that priority.
    """

    _trial: Trial
    _refusals: list[Refusal]  # of the node, with the victims so far removed
    _contested: frozenset[str] = frozenset()

    def __init__(
        self,
        preemptor: Preemptor,
        info: NodeInfo,
        *,
        among: Set[Holding] | None = None,
        unchecked: bool = False,
        largest_up_to: float | None = None,
    ) -> None:
        self._preemptor, self._budgets = preemptor, preemptor.budgets
        self._rules = preemptor.rules.on_node(info)
        self._info, self._unchecked, self._largest_up_to = info, unchecked, largest_up_to
        self._local = [h for h in preemptor.reachable_on(info) if among is None or h in among]
        self._departing = [holding for holding in info.holdings.values() if holding.departing]
        self._departing += preemptor.ledger.claims_leaving(info)
        self._taken: list[VictimGroup] = []
        self._considered: set[Holding] = set()  # taken already, or never to be taken
        self._budgets_spent = preemptor.budgets_spent.copy()
        self._last_breaks_guarantee = False
        # What it learns for the passes after it.
        self.takeable: set[Holding] = set()
        self.skipped_larger = self.lacks_more_than_amounts = False

    @property
    def another_order_may_help(self) -> bool:
        """Asked after it has failed. Its victims may have used up the right to take others."""
        if self._taken and not (self._refusals and self.takeable <= self._considered):
            return True
        # Or a pod on the node may go only with a member of its gang elsewhere, which eases the shortfall.
        untaken = (holding for holding in self._local if holding not in self._considered)
        return bool(self._rules.shortfall(self._contested)) and any(
            map(self._preemptor.evicted_with, untaken)
        )

    def run(self) -> Candidate | None:
        with self._preemptor.ledger.trial() as self._trial:
            self._trial.remove_all(self._departing)
            self._refusals = self._preemptor.refusals_on(self._info)
            if is_unresolvable(self._refusals):
                return None
            on_node = frozenset(name for refusal in self._refusals for name in refusal.resources)
            self._contested = on_node.union(self._rules.shortfall(on_node))
            request = self._preemptor.pod.request.on_node
            short_amounts = sum(self._info.free(name) < amount for name, amount in request.items())
            self.lacks_more_than_amounts = len(self._refusals) > short_amounts
            if not self._take_enough():
                return None
            breaks_guarantee = self._reprieve()
            if not self._moved_pods_fit():
                return None
            cost = self._cost(breaks_guarantee)
            return Candidate(cost, self._plan(cost))

    def _take_enough(self) -> bool:
        while (shortfall := self._rules.shortfall(self._contested)) or self._refusals:
            if not self._take_best(shortfall):
                return False
        return True

    def _take_best(self, shortfall: Resources) -> bool:
        """Takes the most preferred of the groups that may be taken now. False if there is none."""
        deficit = self._deficit()
        ranked: list[tuple[tuple[object, ...], float, VictimGroup]] = []
        harmless = 0
        shortlisted = bool(self._refusals) and len(self._taken) >= _FULLY_RANKED_VICTIMS
        for victim, group in self._takeable_groups(local=bool(self._refusals)):
            violates = bool(self._budgets.violations(group, self._budgets_spent))
            if not self._is_allowed(group, violates):
                continue
            breaks = self._rules.breaks_guarantee(group, self._contested)
            freed_here, eased = self._freed_by(group)
            on_node = _share(freed_here, deficit)
            relief = on_node + _share(eased, shortfall)
            useless = bool(deficit) and not on_node
            # The right to take a pod outright runs out, so it is used first on those that cannot move.
            rank = useless, _moves(group), self._can_move(victim)
            ranked.append(((*rank, *self._rank(victim, group, violates, breaks, relief)), relief, group))
            harmless += not (violates or breaks)
            if not self._refusals and (harmless >= _HARMLESS_COMPARED or len(ranked) >= _MOST_COMPARED):
                break
            if shortlisted and len(ranked) >= _SHORTLIST:
                break
        if self._refusals and len(self._taken) == _FULLY_RANKED_VICTIMS - 1:
            places = {next(iter(group)): place for place, (*_, group) in enumerate(sorted(ranked))}
            self._local.sort(key=lambda holding: places.get(holding, len(places)))
        if ranked:
            _, relief, group = min(ranked)
            self.skipped_larger |= any(other[1] > relief for other in ranked)
            self._take(group)
        return bool(ranked)

    def _is_allowed(self, group: VictimGroup, violates: bool) -> bool:
        """What the rules' grounds leave to the engine: budgets, and whether a pod can be moved."""
        if not _moves(group):
            return not (violates and self._rules.strict_budgets)
        victim, *others = group
        if violates or others or not self._refusals:
            return False
        moved = (next(iter(taken)).pod for taken in self._taken if _moves(taken))
        return sum(pod.shape is victim.pod.shape for pod in moved) < self._preemptor.room_to_move(victim)

    def _can_move(self, victim: Holding) -> bool:
        return self._preemptor.may_move_pods and self._preemptor.room_to_move(victim) > 0

    def _moved_pods_fit(self) -> bool:
        """If not, the next pass moves neither those without room nor any more of their shapes."""
        preemptor = self._preemptor
        moved = {h: None for group in self._taken for h in group if isinstance(group[h], IfReplaceable)}
        if not moved:
            return True
        preemptor.work += WORK_OF_ALL_NODES * len(moved)
        with preemptor.ledger.trial() as trial:
            trial.add(preemptor.pod, self._info.name)
            stranded = preemptor.replacements.without_room(moved, preemptor.pod)
        shapes = {holding.pod.shape for holding in stranded}
        preemptor.unmovable.update(
            stranded, (h for h in self._local if h.pod.shape in shapes and h not in moved)
        )
        return not stranded

    def _takeable_groups(self, *, local: bool) -> Iterator[tuple[Holding, VictimGroup]]:
        """Each pod that may be taken, with its group: those on the node, or those that ease the shortfall."""
        rules, contested = self._rules, self._contested
        anywhere = (
            h for h in self._preemptor.reachable() if h not in self._considered and rules.eases(h, contested)
        )
        offered: set[Holding] = set()
        tried_together: set[Holding] = set()
        for victim in self._local if local else anywhere:
            if victim in self._considered or victim in offered:
                continue
            group = self._group_of(victim, local and self._unchecked)
            if not (group or local or victim in tried_together):
                if others := self._preemptor.goes_with(victim, contested):
                    group = self._group_through(others, victim)
                elif others := list(self._preemptor.running_members(victim)):
                    group = self._group_after_surplus(others, victim)
                tried_together.update(others)
            if group:
                offered.update(group)
                if local:
                    self.takeable.add(victim)
                yield victim, group
                if not local and len(offered) > _MOST_COMPARED:
                    return

    def _group_through(self, others: Iterable[Holding], wanted: Holding) -> VictimGroup | None:
        """A pod that may not be taken for what it holds may still go with an unlike member of its gang."""
        unlike = {other.pod.shape: other for other in others if other.pod.shape is not wanted.pod.shape}
        groups = (self._group_of(other, False) for other in islice(unlike.values(), _SHAPES_TRIED))
        return next((group for group in groups if group and wanted in group), None)

    def _group_after_surplus(self, members: Iterable[Holding], wanted: Holding) -> VictimGroup | None:
        """The same for a gang with a surplus, which goes whole only once each of those may be taken too."""
        unlike = (member for member in members if member.pod.shape is not wanted.pod.shape)
        surplus: VictimGroup = {}
        with self._preemptor.ledger.trial() as trial:
            for member in islice(unlike, _MOST_SURPLUS + 1):
                group = self._group_of(member, False) or {}
                if wanted in group:
                    return group | surplus
                surplus |= group
                trial.remove_all(group)
                self._preemptor.work += WORK_OF_A_CHANGE * len(group)
        return None

    def _freed_by(self, group: VictimGroup) -> tuple[Resources, Resources]:
        """What the group holds on the node, and how much of the shortfall its going would end."""
        here: dict[str, int] = {}
        eased: dict[str, int] = {}
        for victim in group:
            add(eased, self._rules.eases(victim, self._contested))
            if victim.node is self._info:
                add(here, victim.pod.request.on_node)
                if victim.devices:
                    add(here, in_node_units(victim.devices.charge))
        return here, eased

    def _group_of(self, victim: Holding, unchecked: bool) -> VictimGroup | None:
        """The victim and the pods that go with it, or None if any of them may not be taken."""
        group: VictimGroup = {}
        on_ledger = self._preemptor.ledger.holdings
        if on_ledger.get(victim.pod.uid) is not victim:
            return None  # the trial of the preemptor's group has removed it
        for member in (victim, *self._preemptor.goes_with(victim, self._contested)):
            if member.terminating or member.pod.uid not in on_ledger:
                continue  # it is going already
            self._preemptor.work += 1
            if unchecked:
                grounds: str | None = "a guess"
            elif member is victim:
                grounds = self._rules.may_take(victim, self._contested)
            else:
                grounds = self._rules.may_take_along(member, victim, self._contested)
            if not grounds or member in self._considered or self._preemptor.in_own_group(member.pod):
                return None
            group[member] = grounds
        return group

    def _deficit(self) -> Resources:
        """How short the node is. Where only its zones are short, the pod's whole request stands in."""
        request = self._preemptor.pod.request.on_node
        asked = {name: request.get(name, 1) for refusal in self._refusals for name in refusal.resources}
        return {name: max(amount - self._info.free(name), 0) or amount for name, amount in asked.items()}

    def _rank(
        self, victim: Holding, group: VictimGroup, violates: bool, breaks: bool, relief: float
    ) -> tuple[object, ...]:
        """Smaller is taken first. `relief` is the share of what the pod lacks that the victim would free."""
        pod, size = victim.pod, self._preemptor.devices_of(group) or len(group)
        preference: tuple[float, ...] = (breaks, pod.priority, -relief / size)
        if self._largest_up_to is not None:
            preference = (pod.priority > self._largest_up_to, -relief, breaks, pod.priority)
        return not victim.nominated, violates, *preference, -pod.started, pod.uid

    def _take(self, group: VictimGroup) -> None:
        breaks = self._rules.breaks_guarantee(group, self._contested)
        together = set(self._preemptor.goes_with(next(iter(group)), self._contested))
        self._considered.update(group)
        self._trial.remove_all(group)
        self._preemptor.work += WORK_OF_A_CHANGE * (len(group) - 1)
        refusals = self._preemptor.refusals_on(self._info, len(self._taken))
        if is_unresolvable(refusals):  # the pod needs one of them, as for its affinity
            self._restore(group)
        else:
            self._refusals, self._last_breaks_guarantee = refusals, breaks
            self._budgets_spent.update(b.key for victim in group for b in self._budgets.covering(victim))
            # Members that were taken as surplus cannot be reprieved once the rest of their group goes.
            for earlier in [taken for taken in self._taken if together and not together.isdisjoint(taken)]:
                self._taken.remove(earlier)
                group |= earlier
            self._taken.append(group)

    def _reprieve(self) -> bool:
        """Puts back the victims that the pod fits without. Returns whether the rest break a guarantee."""
        breaks = self._last_breaks_guarantee
        # The last group taken was needed. Of the others, the least preferred get the first chance.
        for group in reversed(self._taken[:-1]):
            self._restore(group)
            if self._fits():
                self._taken.remove(group)
            else:
                breaks |= self._rules.breaks_guarantee(group, self._contested)
                self._trial.remove_all(group)
        for holding in list(self._departing):  # nor does the pod wait for any that it need not
            self._trial.restore(holding)
            if self._fits():
                self._departing.remove(holding)
            else:
                self._trial.remove(holding)
        return breaks

    def _restore(self, group: VictimGroup) -> None:
        for victim in group:
            self._trial.restore(victim)

    def _fits(self) -> bool:
        if self._rules.shortfall(self._contested):
            return False
        return not self._preemptor.refusals_on(self._info, len(self._taken))

    def _cost(self, breaks_guarantee: bool) -> PlanCost:
        victims = [victim for group in self._taken for victim in group]
        evicted = [victim.pod for victim in victims if not victim.nominated]
        return PlanCost(
            self._budgets.violations(victims, self._preemptor.budgets_spent),
            breaks_guarantee,
            max((pod.priority for pod in evicted), default=-inf),
            self._preemptor.devices_of(victim for victim in victims if not victim.nominated),
            len(evicted),
            max((-pod.started for pod in evicted), default=0),
            len(victims) - len(evicted),
            sorted(pod.uid for pod in evicted),
        )

    def _plan(self, cost: PlanCost) -> Plan:
        victims = tuple(
            Victim(holding, grounds, next(iter(group)).pod.uid if place else None)
            for group in self._taken
            for place, (holding, grounds) in enumerate(group.items())
        )
        leaving = (*(v.holding for v in victims), *self._departing, *self._rules.also_awaits(self._contested))
        awaits = frozenset(holding.pod.uid for holding in leaving if not holding.nominated)
        harm = cost.budget_violations, cost.breaks_guarantee
        return Plan(self._info.name, victims, awaits, self._rules, self._contested, *harm)


def _moves(group: VictimGroup) -> bool:
    return any(isinstance(grounds, IfReplaceable) for grounds in group.values())


def is_unresolvable(refusals: list[Refusal]) -> bool:
    return any(refusal.unresolvable for refusal in refusals)


def _share(freed: Resources, short: Resources) -> float:
    """For each resource that is short, the part of the shortage that `freed` covers; summed."""
    return sum(min(freed.get(name, 0) / amount, 1) for name, amount in short.items())
