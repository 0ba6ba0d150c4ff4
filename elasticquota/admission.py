"""Whether a pod's quota lets it run now, and what it waits for if not."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from common.framework.events import ClusterEvent, Need
from common.framework.handle import Handle
from common.framework.status import Unschedulable
from common.objects.pod import Pod
from elasticquota.args import CapacitySchedulingArgs
from elasticquota.arithmetic import Limit, Shortage, beyond_min, entitled, preemptible, shortages
from elasticquota.book import Book


def namespace_topic(namespace: str) -> Hashable:
    return "namespace", namespace


def pool_topic(resource: str) -> Hashable:
    return "pool", resource


class Admission:
    def __init__(self, args: CapacitySchedulingArgs, handle: Handle) -> None:
        self.args, self.handle, self.book = args, handle, handle.shared(Book)
        self._pooled = args.borrow_from == "Quotas"

    def check(self, pod: Pod) -> Unschedulable | None:
        tree = self.book.tree
        if fault := tree.blocked.get(pod.namespace):
            return Unschedulable(fault, _Mending(self, fault))
        if not (found := self.shortages(pod)):
            return None
        # A quota's own limits come first: their lines hear of fewer events than the pool's.
        first = min(found, key=lambda shortage: shortage.limit is Limit.POOL)
        quota = tree.by_namespace[pod.namespace]
        alike_for_all = first.limit is Limit.POOL and not any(level.unlent for level in quota.path)
        namespace = None if alike_for_all else pod.namespace
        amount = pod.request.exact[first.resource]
        need = _Room(self, first.limit, first.resource, amount, namespace, preemptible(pod))
        return Unschedulable(first.describe(quota), need)

    def shortages(self, pod: Pod, *, later: bool = False) -> list[Shortage]:
        tree = self.book.tree
        if (quota := tree.by_namespace.get(pod.namespace)) is None:
            return []
        promised = {
            resource
            for nominee in self.book.confined_nominees.values()
            if tree.by_namespace.get(nominee.namespace) is quota
            for resource in nominee.request.exact
        }
        found = list(shortages(tree, quota, pod, pooled=self._pooled, later=later, promised=promised))
        if found and (paid := self.paid_for(pod)):
            return [s for s in found if s.limit is not Limit.POOL or s.resource not in paid]
        return found

    def paid_for(self, pod: Pod) -> set[str]:
        """The pooled resources that an entitled pod may have, even overdrawn, as its victims have gone."""
        tree = self.book.tree
        if self.handle.awaited(pod) != frozenset() or (quota := tree.by_namespace.get(pod.namespace)) is None:
            return set()
        beyond = beyond_min(tree, quota, pod.request.exact)
        # After a restart the nomination is the only record that victims were evicted.
        paid = self.book.paid_for.get(pod.uid, pod.request.exact.keys())
        return {resource for resource in paid if entitled(tree, beyond, (resource,))}


@dataclass(frozen=True)
class _Room(Need):
    admission: Admission = field(compare=False)
    limit: Limit
    resource: str
    amount: int
    namespace: str | None
    preemptible: bool

    @property
    def topics(self) -> Iterable[Hashable]:
        if self.limit is Limit.POOL or self.namespace is None:
            return (pool_topic(self.resource),)
        return (namespace_topic(self.namespace),)

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        return all(
            (s.limit, s.resource) != (self.limit, self.resource) for s in self.admission.shortages(pod)
        )


@dataclass(frozen=True)
class _Mending(Need):
    admission: Admission = field(compare=False)
    fault: str

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        return self.admission.book.tree.blocked.get(pod.namespace) != self.fault
