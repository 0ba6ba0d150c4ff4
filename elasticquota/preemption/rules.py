"""The quotas' answers to the preemption engine: what a pod lacks, whom it may evict, and how fast."""

from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

from common.accounting.columns import Mask
from common.accounting.holding import Holding, NodeInfo
from common.framework.events import Action, ClusterEvent, Need
from common.framework.handle import Handle
from common.framework.preemption import FailedSearch, Plan, VictimRules
from common.framework.status import Unschedulable
from common.objects.pod import POD, Pod
from common.objects.resources import Resources, raise_to
from elasticquota.admission import Admission
from elasticquota.charges import plus
from elasticquota.preemption.loop_guard import MOST_REVERSALS
from elasticquota.preemption.policy import PreemptionPolicy
from elasticquota.topics import (
    BORROWING,
    FAIR_SHARES,
    OTHER_NODES,
    RefusedPriority,
    namespace_topic,
    outranked_topic,
    pool_topic,
    usage_topic,
)
from elasticquota.tree.arithmetic import Limit, Shortage, preemptible
from elasticquota.tree.quotas import Quota

_MINUTE = 60
# For each limit, the most departing pods that a nominee awaits once they cover its own request. If it
# still does not fit when they have gone, it is nominated again and awaits the next ones.
MOST_AWAITED = 16


class RecentEvictions(deque[float]):
    """When each eviction of the last minute was made, by any profile."""

    def __init__(self, handle: Handle) -> None:
        super().__init__()


class QuotaRules(VictimRules):
    """The victim rules for one preemptor in one attempt.

    Where its charge depends on the node, so do its entitlement and its shortages. These rules then hold
    others, one for each `extra` charge, and the engine gets those from `on_node`.
    """

    def __init__(
        self, admission: Admission, pod: Pod, plugin: object = None, extra: Resources | None = None
    ) -> None:
        self._admission, self._cache, self._tree = admission, admission.cache, admission.cache.tree
        self._pod, self.plugin, self._extra = pod, plugin, extra
        self.strict_budgets = admission.args.disruption_budgets == "Strict"
        self.counts_devices = admission.args.victim_cost == "Devices"
        self._by_nodes = [
            (nodes, QuotaRules(admission, pod, plugin, more))
            for nodes, more in (admission.extra_by_nodes(pod) if extra is None else ())
        ]
        self._policy = PreemptionPolicy(admission, pod, extra)
        self._moves = False  # see `with_moves`
        self._cached: tuple[int, list[Shortage]] = (-1, [])
        self._at_first = self._shortages()
        self._waits = any(map(self._must_wait, self._at_first))
        root = self._tree.root
        request = plus(pod.request.exact, extra)
        self._occupied_at_first = {
            later: {r: root.occupancy(later=later).get(r, 0) for r in request} for later in (False, True)
        }
        self._left_over = {later: self._policy.earlier.left_over(later=later) for later in (False, True)}

    def node_groups(self) -> Sequence[Mask]:
        return [nodes for nodes, _ in self._by_nodes]

    def on_node(self, info: NodeInfo) -> VictimRules:
        return next((rules for nodes, rules in self._by_nodes if nodes[info.row]), self)

    def with_moves(self) -> "QuotaRules | None":
        if not any(rules._policy.may_move_pods for rules in self._for_each_charge()):
            return None
        wider = QuotaRules(self._admission, self._pod, self.plugin, self._extra)
        for rules in wider._for_each_charge():
            rules._moves = rules._policy.may_move_pods
        return wider

    def topics(self) -> frozenset[Hashable]:
        """Where a victim could come from, for a pod that has none in reach."""
        policy, pod = self._policy, self._pod
        if not pod.may_preempt:
            return frozenset()
        if self._by_nodes:
            return frozenset({OTHER_NODES}).union(*(rules.topics() for _, rules in self._by_nodes))
        self._cache.charged_by_node.update(self._extra or ())
        quota, priority, args = policy.quota, self._refused_priority(), self._admission.args
        if quota is None:
            return frozenset({namespace_topic(pod.namespace), outranked_topic(priority, None)})
        topics = {namespace_topic(pod.namespace), outranked_topic(priority, quota.key)}
        limiting = (shortage.quota for shortage in self._at_first if shortage.limit is not Limit.POOL)
        levels = (quota, *limiting, *policy.could_become_entitled_at())
        topics.update(usage_topic(level.key) for level in levels)
        if pod.system_critical or policy.entitled or args.borrower_priority:
            topics |= {outranked_topic(priority, None), BORROWING}
        if args.fair_sharing:
            topics |= {BORROWING, FAIR_SHARES, usage_topic(quota.path[-1].key)}
        # Room in the pool can end an overdraft, or a shortage that no pod in reach could ease.
        if args.fair_sharing or args.borrower_priority or policy.entitled or policy.reach(()):
            topics.update(pool_topic(s.resource) for s in self._at_first if s.limit is Limit.POOL)
        return frozenset(topics)

    def reach(self, within: Quota | None = None) -> Mapping[str, float]:
        """With `within`, it leaves out the borrowers that are not under the same top-level quota as that."""
        if self._by_nodes:
            widest: dict[str, float] = {}
            for _, rules in self._by_nodes:
                widest |= {ns: top for ns, top in rules.reach(within).items() if top > widest.get(ns, -inf)}
            return widest
        tree, request = self._tree, self._policy.request
        if self._pod.namespace in tree.blocked or self._waits:
            return {}
        # Only the pod's own tree can free a min or a max. Asking it first saves a look at every borrower.
        if own_limits := [shortage for shortage in self._at_first if shortage.limit is not Limit.POOL]:
            nearby = self._policy.reach(tree.borrowers(request, self._policy.quota))
            if not self._could_ease(nearby, own_limits):
                return {}
        reach = self._policy.reach(tree.borrowers(request, within))
        if self._moves:
            reach |= dict.fromkeys(filter(tree.by_namespace.__contains__, self._cache.ledger.namespaces), inf)
        return reach if self._could_ease(reach, self._at_first) else {}

    def may_take(self, victim: Holding, contested: frozenset[str]) -> str | None:
        if self._waits:
            return None
        grounds = self._policy.grounds(victim, contested)
        return grounds or (self._policy.grounds_to_move(victim) if self._moves else None)

    def may_take_along(self, member: Holding, victim: Holding, contested: frozenset[str]) -> str | None:
        return self._policy.grounds(victim, contested, member) or self._policy.grounds(member, contested)

    def breaks_guarantee(self, victims: Collection[Holding], contested: frozenset[str]) -> bool:
        return self._policy.leaves_below_min(victims, contested)

    def shortfall(self, contested: frozenset[str]) -> Resources:
        total: dict[str, int] = {}
        for shortage in self._shortages():
            raise_to(total, {shortage.resource: self._owed(shortage, later=True)})
        return total

    def eases(self, victim: Holding, contested: frozenset[str]) -> Resources:
        return {
            shortage.resource: victim.charge[shortage.resource]
            for shortage in self._shortages()
            if shortage.resource in victim.charge
            and self._counts(victim.pod.namespace, shortage)
            and self._owed(shortage, later=True) > 0
        }

    def also_awaits(self, contested: frozenset[str]) -> list[Holding]:
        awaited: dict[Holding, None] = {}
        for shortage in self._admission.shortages(self._pod, self._extra):
            if self._owed(shortage, later=False) > 0:
                awaited |= dict.fromkeys(self._departing_under(shortage))
        return list(awaited)

    def rate_limit(self, evictions: int) -> Unschedulable | None:
        if (cap := self._admission.args.max_evictions_per_minute) is None:
            return None
        message = f"its {evictions} victim(s) would exceed maxEvictionsPerMinute ({cap})"
        if evictions > cap:
            return Unschedulable(message, self._failed_search())
        recent = self._recent_evictions()
        if (excess := len(recent) + evictions - cap) > 0:
            return Unschedulable(message, self._failed_search(), retry_at=recent[excess - 1] + _MINUTE)
        return None

    def no_victims(self, message: str, *, searched: bool) -> Unschedulable:
        pod = self._pod
        if searched:
            policies = (rules._policy for rules in self._for_each_charge())
            if retry_at := min(filter(None, (policy.evictable_at for policy in policies)), default=None):
                message += " until their minimumRuntimeSeconds have passed"
            if self._policy.restrained:
                message += (
                    f"; pods like it have {MOST_REVERSALS} times lost room that they had just won, "
                    "so for now it evicts only to reclaim a min"
                )
            return Unschedulable(message, self._failed_search(), retry_at)
        charges = tuple(tuple(rules._policy.request.items()) for _, rules in self._by_nodes)
        equivalence_key = (
            tuple(pod.request.exact.items()),
            charges,
            pod.priority,
            pod.may_preempt,
            preemptible(pod),
        )
        return Unschedulable(
            message, _VictimInReach(self._admission, pod.namespace, equivalence_key, self.topics())
        )

    def commit(self, plan: Plan) -> None:
        self._cache.nominated_resources[self._pod.uid] = frozenset(plus(self._pod.request.exact, self._extra))
        self._recent_evictions().extend([self._admission.handle.now()] * plan.evictions)
        for victim in plan.victims:
            self._cache.loop_guard.record(self._pod, victim.holding.pod)

    def _for_each_charge(self) -> list["QuotaRules"]:
        return [rules for _, rules in self._by_nodes] or [self]

    def _failed_search(self) -> FailedSearch:
        pod = self._pod
        key = FailedSearch.of(pod, self._admission.handle.plugins(pod)).equivalence_key
        topics = namespace_topic(pod.namespace), outranked_topic(self._refused_priority(), None)
        return _FailedQuotaSearch(key, topics)

    def _refused_priority(self) -> RefusedPriority:
        priority = self._pod.priority
        return self._cache.refused_priorities.setdefault(priority, RefusedPriority(priority))

    def _departing_under(self, shortage: Shortage) -> Iterator[Holding]:
        """The departing pods that count against the limit, up to `MOST_AWAITED`."""
        freed = 0
        departing = self._cache.departing(shortage.resource, lambda name: self._counts(name, shortage))
        for count, holding in enumerate(departing):
            if count >= MOST_AWAITED and freed >= shortage.requested:
                return
            freed += holding.charge[shortage.resource]
            yield holding

    def _could_ease(self, namespaces: Iterable[str], shortages: Iterable[Shortage]) -> bool:
        return all(any(self._counts(name, shortage) for name in namespaces) for shortage in shortages)

    def _shortages(self) -> list[Shortage]:
        if self._cached[0] != self._cache.version:
            self._cached = self._cache.version, self._admission.shortages(self._pod, self._extra, later=True)
        return self._cached[1]

    def _counts(self, namespace: str, shortage: Shortage) -> bool:
        quota = self._tree.by_namespace.get(namespace)
        return quota is not None and (shortage.limit is Limit.POOL or shortage.quota in quota.path)

    def _owed(self, shortage: Shortage, *, later: bool) -> int:
        """In an overdrawn pool an entitled pod frees its own request, not the whole overdraft."""
        if shortage.limit is not Limit.POOL or not self._policy.entitled:
            return shortage.amount
        resource = shortage.resource
        freed = self._occupied_at_first[later].get(resource, 0) - shortage.used
        return min(shortage.amount, shortage.requested - freed - self._left_over[later].get(resource, 0))

    def _must_wait(self, shortage: Shortage) -> bool:
        """Nobody clears an overdraft, since one edit and one pod could then empty a quota."""
        if shortage.limit is Limit.MIN and preemptible(self._pod):
            return True  # it may borrow again as soon as the nominee is bound
        return shortage.used > shortage.allowed and not (
            shortage.limit is Limit.POOL and self._policy.entitled
        )

    def _recent_evictions(self) -> RecentEvictions:
        handle = self._admission.handle
        recent = handle.shared(RecentEvictions)
        while recent and recent[0] + _MINUTE <= handle.now():
            recent.popleft()
        return recent


@dataclass(frozen=True)
class _FailedQuotaSearch(FailedSearch):
    """A failed search that is also repeated for the topics of the pod's own quota and priority."""

    own_topics: tuple[Hashable, ...]

    @property
    def topics(self) -> Iterable[Hashable]:
        return (*super().topics, *self.own_topics)


@dataclass(frozen=True)
class _VictimInReach(Need):
    """No pod could be a victim, so there was no search. `subscribed` are the topics that can change that."""

    admission: Admission = field(compare=False)
    namespace: str
    equivalence_key: Hashable
    subscribed: frozenset[Hashable]

    @property
    def topics(self) -> Iterable[Hashable]:
        return self.subscribed

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        if not pod.may_preempt:
            return False
        rules, cache = QuotaRules(self.admission, pod), self.admission.cache
        if not rules.topics() <= self.subscribed:
            return True  # it must move to a wait list with more topics
        rules = rules.with_moves() or rules
        # As a rule, a pod's arrival can give it victims only in that pod's tree.
        if event.kind is POD and event.action is Action.ADD and preemptible(event.object):
            grown = cache.tree.by_namespace.get(event.object.namespace)
            return bool(rules.reach(grown))
        return bool(rules.reach())
