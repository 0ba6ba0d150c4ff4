"""Whether a pod's quota lets it run now, and what it waits for if not."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from common.framework.events import ClusterEvent, Need
from common.framework.handle import Handle
from common.framework.preemption import ShortfallRefusal
from common.framework.status import Refusal, Unschedulable
from common.objects.node import NODE
from common.objects.pod import Pod
from common.objects.resources import Resources
from elasticquota.args import CapacitySchedulingArgs
from elasticquota.cache import QuotaCache
from elasticquota.charges import ExtraByNodes, plus
from elasticquota.preemption.earlier_members import EarlierMembers
from elasticquota.topics import OTHER_NODES, namespace_topic, pool_topic, usage_topic
from elasticquota.tree.arithmetic import (
    Limit,
    Shortage,
    beyond_min,
    entitlement,
    is_entitled,
    preemptible,
    shortages,
)
from elasticquota.tree.quotas import Quota


class Admission:
    """Checks pods against the limits of their quotas, with one profile's args."""

    def __init__(self, args: CapacitySchedulingArgs, handle: Handle) -> None:
        self.args, self.handle, self.cache = args, handle, handle.shared(QuotaCache)
        self.cache.configure(args)
        self._pooled = args.borrow_from == "Quotas"

    def check(self, pod: Pod) -> Unschedulable | None:
        tree = self.cache.tree
        if fault := tree.blocked.get(pod.namespace):
            return Unschedulable(fault, _QuotaFixed(self, pod.namespace, fault))
        if not (found := self._unmet(pod, None)):
            return None
        return Unschedulable(*self._refusal(pod, found, None))

    def closed_nodes(self, pod: Pod, rows: slice) -> list[Refusal]:
        """The nodes on which the pod would pass a limit, because of what it would be charged there."""
        refusals: list[Refusal] = []
        by_nodes = self.extra_by_nodes(pod, rows)
        # `check` may have waived the pool for a pod that is entitled only on other nodes than these.
        if not by_nodes and self._unmet(pod, {}) and not self._unmet(pod, None):
            by_nodes = [(np.ones(rows.stop - rows.start, np.bool_), {})]
        for nodes, extra in by_nodes:
            if found := self._unmet(pod, extra):
                message, need = self._refusal(pod, found, extra)
                too_large = any(s.requested > s.allowed and s.resource in extra for s in found)
                kind = Refusal if too_large else ShortfallRefusal
                refusals.append(kind(nodes, f"node(s) where {message}", too_large, need=need))
            elif self._is_evicting(pod) and (loans := self._would_borrow(pod, extra)):
                reason = f"node(s) where it would borrow {loans[0]} while it evicts pods elsewhere"
                refusals.append(ShortfallRefusal(nodes, reason))
        return refusals

    def extra_by_nodes(self, pod: Pod, rows: slice | None = None) -> ExtraByNodes:
        """What the pod would be charged beyond its request, of the resources that limit its quota."""

        def limited(resource: str) -> bool:
            tree = self.cache.tree
            quota = tree.by_namespace.get(pod.namespace)
            return quota is not None and (resource in tree.pool or any(resource in q.max for q in quota.path))

        return self.cache.charges.extra_by_nodes(pod, rows or self.cache.ledger.nodes.rows, limited)

    def shortages(self, pod: Pod, extra: Resources | None = None, *, later: bool = False) -> list[Shortage]:
        """Those on the nodes where the pod is charged `extra`. With None, those that it has on every node."""
        tree = self.cache.tree
        if (quota := tree.by_namespace.get(pod.namespace)) is None:
            return []
        charge, promised = plus(pod.request.exact, extra), self.cache.promised(quota)
        found = list(
            shortages(tree, quota, pod, pooled=self._pooled, later=later, promised=promised, charge=charge)
        )
        if found and (reclaimed := self.reclaimed_resources(pod, extra)):
            return [s for s in found if s.limit is not Limit.POOL or s.resource not in reclaimed]
        return found

    def limit(self, level: Quota, resource: str) -> int | None:
        """The most that a level may occupy: a quota's max, or at the root the pool, if that is enforced."""
        if level.key:
            return level.max.get(resource)
        return self.cache.tree.pool.get(resource) if self._pooled else None

    def reclaimed_resources(self, pod: Pod, extra: Resources | None) -> Collection[str]:
        """What an entitled nominee may have even of an overdrawn pool, now that its victims have gone."""
        if self.handle.awaited(pod) != frozenset():
            return ()
        if not any(is_entitled(self.cache.tree, pod.namespace, c) for c in self._group_charges(pod, extra)):
            return ()
        # After a restart it is not known which flavors the nominee was charged.
        return self.cache.nominated_resources.get(pod.uid, plus(pod.request.exact, extra))

    def group_charge(self, pod: Pod, extra: Resources | None) -> Resources:
        """What entitlement is judged on: the pod's charge, with that of the rest of its gang."""
        request = self.handle.group_request(pod)
        return self.cache.charges.of_group(request, extra) if extra else request

    def earlier_members(self, pod: Pod) -> EarlierMembers:
        in_gang = self.handle.group_request(pod) is not pod.request.exact
        return EarlierMembers(self.cache.tree, self.cache.in_trials if in_gang else None, pod)

    def _group_charges(self, pod: Pod, extra: Resources | None) -> list[Resources]:
        """With None, one for each set of nodes on which the pod is charged alike."""
        extras = [extra] if extra is not None else [one for _, one in self.extra_by_nodes(pod)] or [{}]
        return [self.group_charge(pod, one) for one in extras]

    def _is_evicting(self, pod: Pod) -> bool:
        """Such a pod must not move into its victim's room as a borrower, or the two would take turns."""
        if awaited := self.handle.awaited(pod):
            return awaited <= self.cache.ledger.departing.keys()
        # A gang may well need both kinds of node, so it is stopped only once it has taken turns.
        return self.cache.loop_guard.restrains(pod) and self.earlier_members(pod).have_victims

    def _would_borrow(self, pod: Pod, extra: Resources) -> list[str]:
        tree = self.cache.tree
        return beyond_min(tree, tree.by_namespace[pod.namespace], extra) if extra else []

    def _unmet(self, pod: Pod, extra: Resources | None) -> list[Shortage]:
        """An entitled gang frees its sum in an overdrawn pool, so a member may use what others left over."""
        found = self.shortages(pod, extra)
        if not (found and self.cache.in_trials):
            return found
        tree, earlier = self.cache.tree, self.earlier_members(pod)
        if not any(
            entitlement(tree, level, earlier.with_victims_back(charge, level))
            for charge in self._group_charges(pod, extra)
            for level in tree.by_namespace[pod.namespace].path
        ):
            return found
        left = earlier.left_over(later=False)
        return [s for s in found if s.limit is not Limit.POOL or s.requested > left.get(s.resource, 0)]

    def _refusal(self, pod: Pod, found: list[Shortage], extra: Resources | None) -> tuple[str, Need]:
        # A quota's own limits come first: their wait lists are offered fewer events than the pool's.
        first = min(found, key=lambda shortage: shortage.limit is Limit.POOL)
        quota = self.cache.tree.by_namespace[pod.namespace]
        namespace: str | None = pod.namespace
        if first.limit is Limit.POOL and _lends_all(quota):  # so the answer is the same for all such quotas
            namespace = None
            self.cache.sharing_wait_lists.add(pod.namespace)
        resource, more = first.resource, None
        if extra is not None:
            more = extra.get(resource, 0)
            self.cache.charged_by_node.update(extra)
        amount = pod.request.exact.get(resource, 0)
        return first.describe(quota), _RoomUnderLimit(
            self, first.limit, first.quota.key, resource, amount, more, namespace, preemptible(pod)
        )


def _lends_all(quota: Quota) -> bool:
    return not any(level.unlent for level in quota.path)


@dataclass(frozen=True)
class _RoomUnderLimit(Need):
    """The pod would exceed a limit. `namespace` is None if pods of all quotas can share the wait list."""

    admission: Admission = field(compare=False)
    limit: Limit
    quota: str  # the key of the quota whose limit it is
    resource: str
    amount: int
    extra: int | None  # what it is charged beyond that on the nodes that are closed. None if all are.
    namespace: str | None
    preemptible: bool

    @property
    def topics(self) -> Iterable[Hashable]:
        yield pool_topic(self.resource) if self.limit is Limit.POOL else usage_topic(self.quota)
        if self.namespace is not None:
            yield namespace_topic(self.namespace)
        if self.extra is not None:
            yield OTHER_NODES

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        if event.kind is NODE and self.extra is not None:
            return True
        quota = self.admission.cache.tree.by_namespace.get(pod.namespace)
        if quota and self.namespace is None and not _lends_all(quota):
            return True  # it must move to a wait list of its own namespace
        exceeded = self.limit, self.quota, self.resource
        found = self.admission.shortages(pod, {self.resource: self.extra} if self.extra else None)
        return all((s.limit, s.quota.key, s.resource) != exceeded for s in found)


@dataclass(frozen=True)
class _QuotaFixed(Need):
    """The pod's namespace has no quota that it can run under, because of `fault`."""

    admission: Admission = field(compare=False)
    namespace: str
    fault: str

    @property
    def topics(self) -> Iterable[Hashable]:
        return (namespace_topic(self.namespace),)

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        return self.admission.cache.tree.blocked.get(pod.namespace) != self.fault
