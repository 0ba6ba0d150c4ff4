"""Whether a preemptor may evict a given pod, and on what grounds: priority, reclaim or fair sharing."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import takewhile
from math import inf

from common.accounting.holding import Holding
from common.framework.preemption import IfReplaceable
from common.objects.pod import Pod
from common.objects.resources import Resources, add
from elasticquota.admission import Admission
from elasticquota.tree.arithmetic import (
    below_common_ancestor,
    beyond_min,
    entitlement,
    pooled_by_rank,
    preemptible,
    rank,
    share,
    surplus,
)
from elasticquota.tree.quotas import Quota

_BY_PRIORITY = "it has a lower priority"


class PreemptionPolicy:
    """Says which pods one preemptor may evict.

    The usage of the preemptor's quota is read once, before any victim is removed from the ledger.
    The usage of a victim's quota is read afresh for each question.
    """

    def __init__(self, admission: Admission, pod: Pod, extra: Resources | None) -> None:
        self._args, self._cache, self._now = admission.args, admission.cache, admission.handle.now()
        self._pod, self._tree = pod, admission.cache.tree
        self.quota = self._tree.by_namespace.get(pod.namespace)
        self.evictable_at: float | None = None  # when the first pod that was spared as too young may be taken
        self.restrained = self._cache.loop_guard.restrains(pod)  # it may evict only by entitlement
        self.request = request = admission.group_charge(pod, extra)
        self._pooled = pooled_by_rank(self._tree, request)
        self._path = path = self.quota.path if self.quota else ()
        self.earlier = admission.earlier_members(pod)
        asked = {level: self.earlier.with_victims_back(request, level) for level in path}
        self._entitlement = {level: entitlement(self._tree, level, asked[level]) for level in path}
        self._beyond = {level: beyond_min(self._tree, level, asked[level]) for level in path}
        self.entitled = any(self._entitlement.values())  # in some resource, at some level
        # Against a pod without a quota, only the top level counts.
        self._entitled_at_top = bool(path and self._entitlement[path[-1]])
        self._first_loans: dict[Quota, list[str]] = {}
        self._shares: dict[Quota, Fraction] = {}
        if self._args.fair_sharing:
            for level in path:  # a gang's own victims do not lower its share in other resources either
                in_all = {**self.earlier.removed_from(level), **asked[level]}
                self._shares[level] = share(self._tree, level, in_all, 1, nominees=True)

    def could_become_entitled_at(self) -> list[Quota]:
        """The levels of its tree at which the pod would be entitled in more, if they held less."""
        return [
            level
            for level in self._path
            for resource in self._pooled[len(self._entitlement[level]) :][:1]
            if self.request[resource] <= level.min.get(resource, 0)
        ]

    def reach(self, borrowers: Iterable[Quota]) -> dict[str, float]:
        """By namespace, the priority below which `grounds` might allow a pod to be taken."""
        args, ledger, priority = self._args, self._cache.ledger, self._pod.priority
        outranks_some = ledger.has_priority_below(priority)
        if self.quota is None or self._pod.system_critical or (args.borrower_priority and args.reclaim):
            ceilings: dict[str, float] = dict.fromkeys(ledger.namespaces if outranks_some else (), priority)
        else:
            ceilings = dict.fromkeys(self.quota.namespaces, priority)
        any_priority = args.reclaim and args.pods_without_quota == "Reclaim"
        if self._entitled_at_top and (outranks_some or any_priority):
            ceilings |= dict.fromkeys(self._cache.without_quota, inf if any_priority else priority)
        if args.reclaim and (self.entitled or self._shares):
            for other in dict.fromkeys(borrowers):
                if self._might_reclaim_from(other):
                    ceilings |= dict.fromkeys(other.namespaces, inf)
        occupied = ledger.namespaces
        return {
            ns: top for ns, top in ceilings.items() if ns in occupied and min(occupied[ns].by_priority) < top
        }

    def grounds(
        self, victim: Holding, contested: frozenset[str], member: Holding | None = None
    ) -> str | None:
        """Why the victim may be taken. With `member`, why that pod of its gang may go with it."""
        taken = member or victim
        pod, theirs = taken.pod, self._tree.by_namespace.get(taken.pod.namespace)
        outranked = pod.priority < self._pod.priority
        if pod.mirror:  # the kubelet would go on running it
            return None
        if outranked and self._pod.system_critical:
            return "the preemptor is system-critical"
        if theirs is None and pod.namespace in self._tree.blocked:  # its guarantee is unknown
            return None
        if theirs is self.quota:
            return _BY_PRIORITY if outranked and not self.restrained else None
        if pod.system_critical or ((owner := pod.controller) and owner.kind == "DaemonSet"):
            return None
        if theirs is not None:
            reclaim = self._against_quota(victim, taken, theirs, contested) if preemptible(pod) else None
        elif not self._entitled_at_top:
            return None
        elif outranked:
            return _BY_PRIORITY
        else:
            reclaim = "it has no quota" if self._args.pods_without_quota == "Reclaim" else None
        return reclaim if reclaim and self._args.reclaim and self._old_enough(taken) else None

    @property
    def may_move_pods(self) -> bool:
        return self._args.consolidate and self._args.reclaim and self.entitled and not self.restrained

    def grounds_to_move(self, victim: Holding) -> str | None:
        """Why a pod may be taken whatever its quota's min, provided that its replacement fits elsewhere."""
        pod, owner = victim.pod, victim.pod.controller
        protected = pod.mirror or pod.system_critical or not preemptible(pod) or victim.nominated
        if protected or owner is None or owner.kind == "DaemonSet":
            return None
        if pod.namespace not in self._tree.by_namespace or not self._old_enough(victim):
            return None
        return IfReplaceable("the preemptor is within its min, and a pod like this one fits on another node")

    def leaves_below_min(self, victims: Iterable[Holding], contested: frozenset[str]) -> bool:
        charges: dict[tuple[Quota, bool], dict[str, int]] = {}
        for victim in victims:
            if theirs := self._tree.by_namespace.get(victim.pod.namespace):
                add(charges.setdefault((theirs, victim.nominated), {}), victim.charge)
        return any(
            level.min.get(resource) and surplus(level, resource, nominees=nominated) < charge[resource]
            for (theirs, nominated), charge in charges.items()
            for level in self._their_levels(theirs)
            for resource in (*contested, *self._loans_at_first(theirs))
            if resource in charge
        )

    def _their_levels(self, theirs: Quota) -> tuple[Quota, ...]:
        return below_common_ancestor(theirs, self.quota) if self.quota else theirs.path

    def _my_levels(self, theirs: Quota) -> tuple[Quota, ...]:
        return below_common_ancestor(self.quota, theirs) if self.quota else ()

    def _loans_at_first(self, theirs: Quota) -> list[str]:
        """What it borrows of the preemptor's request. It is first asked before the quota loses a victim."""
        if theirs not in self._first_loans:
            levels = self._their_levels(theirs)
            self._first_loans[theirs] = [
                r for r in self._pooled if all(surplus(level, r, nominees=True) > 0 for level in levels)
            ]
        return self._first_loans[theirs]

    def _might_reclaim_from(self, other: Quota) -> bool:
        levels, mine = self._their_levels(other), self._my_levels(other)
        if not (levels and mine and any(all(r in one.above_min for one in levels) for r in self._pooled)):
            return False
        if self._entitlement[mine[-1]]:
            return True
        return bool(self._shares) and self._shares[mine[-1]] < share(
            self._tree, levels[-1], {}, 0, nominees=True
        )

    def _against_quota(
        self, victim: Holding, taken: Holding, theirs: Quota, contested: frozenset[str]
    ) -> str | None:
        """The grounds come from what `victim` holds. `taken` is the victim, or a pod that goes with it."""
        levels, mine = self._their_levels(theirs), self._my_levels(theirs)
        if not levels or (self.quota and not mine):  # one of the two is in a quota that has children
            return None
        if mine and (resource := self._reclaimed(victim, taken, levels, mine[-1], contested)):
            if self.restrained and self._beyond[mine[-1]] and self.leaves_below_min([taken], contested):
                return None  # that quota could in turn reclaim what the preemptor borrows
            return f"quota {theirs.key} is above its min for {resource}, which quota {mine[-1].key} reclaims"
        if self.restrained or not (grounds := self._comes_first(victim, taken, levels[-1], mine)):
            return None
        resource = self._borrowed(victim, contested, levels)
        if resource is None and not self._entitlement_of(taken, theirs):
            resource = self._unpooled(victim, taken, contested)
        if resource is None or self._would_return(taken, levels[-1], mine):
            return None
        return f"quota {theirs.key} is above its min for {resource}, and {grounds}"

    def _reclaimed(
        self,
        victim: Holding,
        taken: Holding,
        levels: tuple[Quota, ...],
        mine: Quota,
        contested: frozenset[str],
    ) -> str | None:
        """The resource in whose name an entitled pod takes the victim."""
        entitled_in, loans = self._entitlement[mine], self._loans_at_first(levels[0])
        if resource := self._borrowed(victim, entitled_in, levels):
            return resource
        # A returned GPU is no use without the CPUs beside it, which the borrower's other pods may hold.
        if loans and not contested.isdisjoint(entitled_in):
            return self._unpooled(victim, taken, contested)
        return None

    def _borrowed(self, victim: Holding, among: Iterable[str], levels: Iterable[Quota]) -> str | None:
        """A pooled resource of these that the victim holds, and in which all the levels are above min."""
        for resource in sorted(among, key=rank):
            if (
                resource in victim.charge
                and resource in self._tree.pool
                and all(surplus(level, resource, nominees=victim.nominated) > 0 for level in levels)
            ):
                return resource
        return None

    def _unpooled(self, victim: Holding, taken: Holding, contested: frozenset[str]) -> str | None:
        """A contested resource of the victim's, if none that it holds is pooled. Their mins are all zero."""
        if any(r in self._tree.pool and (r in victim.charge or r in taken.charge) for r in contested):
            return None
        return min(contested.intersection(victim.charge), key=rank, default=None)

    def _comes_first(
        self, victim: Holding, taken: Holding, theirs: Quota, mine: tuple[Quota, ...]
    ) -> str | None:
        """Why the preemptor has the better claim to borrowed room: by priority, or by fair sharing."""
        by_priority = self.quota is None or self._args.borrower_priority
        if by_priority and taken.pod.priority != self._pod.priority:
            return _BY_PRIORITY if taken.pod.priority < self._pod.priority else None
        if self._shares and self._is_fairer(victim, mine[-1], theirs):
            return "borrows more than its fair share"
        return None

    def _entitlement_of(self, victim: Holding, level: Quota) -> list[str]:
        """The resources in which the victim's replacement would be entitled."""
        pooled = pooled_by_rank(self._tree, victim.charge)
        return list(takewhile(lambda r: surplus(level, r, nominees=victim.nominated) <= 0, pooled))

    def _would_return(self, victim: Holding, theirs: Quota, mine: tuple[Quota, ...]) -> bool:
        """Whether the victim's replacement could reclaim from the preemptor, and so on for ever."""
        entitled_in = self._entitlement_of(victim, theirs)
        if self.quota is None:
            return bool(entitled_in) and self._args.pods_without_quota == "Reclaim"
        return any(all(resource in self._beyond[level] for level in mine) for resource in entitled_in)

    def _is_fairer(self, victim: Holding, mine: Quota, theirs: Quota) -> bool:
        """The larger share must fall, and stay the larger, so every such eviction is a step toward rest."""
        request, nominees = victim.charge, victim.nominated
        before, after = (share(self._tree, theirs, request, sign, nominees=nominees) for sign in (0, -1))
        return self._shares[mine] <= after and self._shares[mine] < before

    def _old_enough(self, victim: Holding) -> bool:
        evictable_at = victim.pod.started + self._args.minimum_runtime_seconds
        if victim.nominated or not self._args.minimum_runtime_seconds or evictable_at <= self._now:
            return True
        self.evictable_at = min(evictable_at, self.evictable_at or inf)
        return False
