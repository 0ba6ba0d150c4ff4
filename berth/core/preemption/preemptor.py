"""A pod that needs victims, and what its plans cost."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from berth.core.pausing import WORK_OF_ALL_NODES, WORK_OF_ONE_NODE
from berth.core.preemption.budgets import Budgets
from berth.core.preemption.moves import Replacements
from common.accounting.holding import Holding, NodeInfo
from common.accounting.ledger import Ledger
from common.framework.groups import Counts
from common.framework.preemption import IfReplaceable, Plan, VictimRules
from common.framework.status import Refusal
from common.objects.pod import Pod
from common.objects.quantity import UNIT
from common.objects.resources import Resources, is_extended
from common.objects.shape import Shape


class PlanCost(NamedTuple):
    """The order of preference among plans. Smaller is better."""

    budget_violations: int
    breaks_guarantee: bool
    top_priority: float
    devices: int  # that the victims hold, if the rules count them
    evictions: int
    age: float  # of the oldest victim
    displaced_nominees: int
    uids: list[str]  # only to break ties


class Candidate(NamedTuple):
    """A plan for one node, and its cost."""

    cost: PlanCost
    plan: Plan


@dataclass(eq=False)
class Preemptor:
    """A pod that needs victims, with all that stays the same from node to node."""

    pod: Pod
    ledger: Ledger
    rules: VictimRules
    budgets: Budgets
    budgets_spent: Counter[str]  # by the victims of its group's earlier members
    reach: Mapping[str, float]  # see `VictimRules.reach`
    reachable: Callable[[], Iterator[Holding]]  # the likeliest victims first
    in_own_group: Callable[[Pod], bool]  # such a pod is never its victim
    evicted_with: Callable[[Holding], Collection[Holding]]  # the rest of a victim's own group
    running_members: Callable[[Holding], Collection[Holding]]  # all of it, even if it has a surplus
    run_filters: Callable[[NodeInfo], list[Refusal]]
    replacements: Replacements
    may_move_pods: bool  # see `VictimRules.with_moves`
    work: int = 0  # so far in this slice
    unmovable: set[Holding] = field(default_factory=set)  # those whose replacements have found no room
    _room_for_moves: dict[Hashable, tuple[Counts, int]] = field(default_factory=dict)  # and its sum

    def refusals_on(self, info: NodeInfo, victims: int = 0) -> list[Refusal]:
        """The NUMA filter goes over the `victims` that have been removed, so each adds to the work."""
        self.work += WORK_OF_ONE_NODE + victims // 2
        return self.run_filters(info)

    def goes_with(self, victim: Holding, contested: frozenset[str]) -> list[Holding]:
        """The other pods that must go if the victim does, for its group, its devices or the rules."""
        others = dict.fromkeys((*self.evicted_with(victim), *self.rules.goes_with(victim)))
        for sharer in (s for one in (victim, *others) for s in self.ledger.sharing_with(one, contested)):
            if sharer not in others:
                others |= dict.fromkeys((sharer, *self.evicted_with(sharer)))
        return [other for other in others if other.pod.uid != victim.pod.uid]

    def might_have_room_on(self, info: NodeInfo, short: Set[str]) -> bool:
        """False if even every pod in reach would not free enough, which saves a trial.

        A profile may ignore some resources, so only those count that a filter has named as `short`.
        """
        self.work += 1 + len(info.holdings) // 16
        removable = self._takeable_or_movable(info, short) if self.may_move_pods else self.reachable_on(info)
        removable += (holding for holding in info.holdings.values() if holding.departing)
        return all(
            info.free(name) + sum(h.pod.request.on_node.get(name, 0) for h in removable) >= amount
            for name, amount in self.pod.request.on_node.items()
            if name in short and info.free(name) < amount
        )

    def _takeable_or_movable(self, info: NodeInfo, short: Set[str]) -> list[Holding]:
        """With moves nearly every pod is in reach, but a busy cluster has room for few of them."""
        if not any(map(self.room_to_move, reachable := self.reachable_on(info))):
            return []  # the search without moves has failed here
        rules, found, moved = self.rules.on_node(info), [], Counter[Shape]()
        contested = frozenset(short).union(rules.shortfall(frozenset(short)))
        for holding in reachable:
            self.work += 1
            if isinstance(rules.may_take(holding, contested), IfReplaceable):
                moved[holding.pod.shape] += 1
                if moved[holding.pod.shape] > self.room_to_move(holding):
                    continue
            found.append(holding)
        return found

    def room_to_move(self, victim: Holding) -> int:
        """At most how many pods like the victim the other nodes could take."""
        pod = victim.pod
        if victim in self.unmovable or not self.replacements.can_be_checked(victim, self.pod):
            return 0
        if (alike := (pod.namespace, pod.priority, pod.shape)) not in self._room_for_moves:
            self.work += WORK_OF_ALL_NODES
            room = self.replacements.room_for(victim, self.pod)
            self._room_for_moves[alike] = room, int(room.sum())
        room, total = self._room_for_moves[alike]
        return total - int(room[victim.node.row])

    def reachable_on(self, info: NodeInfo) -> list[Holding]:
        ceiling = self.reach.get
        return [
            holding
            for holding in info.holdings.values()
            if holding.pod.priority < ceiling(holding.pod.metadata.namespace, -inf)
            and not holding.terminating
        ]

    def devices_of(self, victims: Iterable[Holding]) -> int:
        if not self.rules.counts_devices:
            return 0
        return sum(n for victim in victims for name, n in victim.charge.items() if is_extended(name)) // UNIT

    def devices_wanted(self, short: Set[str]) -> Resources:
        """The pod's request for the devices that are `short`, if the rules count devices."""
        request = self.pod.request.on_node if self.rules.counts_devices else {}
        return {name: amount for name, amount in request.items() if name in short and is_extended(name)}

    def cannot_beat(self, cost: PlanCost, info: NodeInfo, short: Set[str]) -> bool:
        """True if a plan does no harm, and taking any of the node's pods would cost more."""
        if cost.budget_violations or cost.breaks_guarantee:
            return False
        if any(holding.departing or holding.nominated for holding in info.holdings.values()):
            return False
        lacking = sum(max(n - info.free(name), 0) for name, n in self.devices_wanted(short).items())
        reachable = self.reachable_on(info)
        return bool(reachable) and all(
            (holding.pod.priority, max(lacking, self.devices_of([holding])), 1, -holding.pod.started)
            > (cost.top_priority, cost.devices, cost.evictions, cost.age)
            for holding in reachable
        )
