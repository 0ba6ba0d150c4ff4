"""The quotas' answers to the queue: who is entitled, who borrows least, and what the limits would admit."""

from collections.abc import Callable, Iterator
from math import inf

from common.accounting.holding import Holding
from common.accounting.usage import Usage, same_charge
from common.framework.tenants import LevelAmounts, TenantListener
from common.objects.pod import Pod
from common.objects.quantity import UNIT
from common.objects.resources import Resources
from elasticquota.admission import Admission
from elasticquota.standing import standing_sentence
from elasticquota.tree.arithmetic import limit_name, pooled_by_rank, preemptible
from elasticquota.tree.quotas import Changes, Quota

_NO_USAGE = Usage()


class QuotaAccounts:
    """A `TenantAccounts`. A level is a quota's key, or the name of a namespace that has no quota."""

    def __init__(self, admission: Admission) -> None:
        self._args, self._cache, self._limit = admission.args, admission.cache, admission.limit

    def listen(self, listener: TenantListener, wanted: Callable[[], bool] | None = None) -> None:
        def holding_changed(old: Holding | None, new: Holding | None) -> None:
            if (wanted is None or wanted()) and (holding := new or old) and not same_charge(old, new):
                listener.changed(self.levels(holding.pod))

        def tree_edited(changes: Changes) -> None:
            tree = self._cache.tree
            if changes.pool_before.keys() != tree.pool.keys():
                listener.moved(None)
            elif changes.namespaces:
                joined = filter(None, map(tree.by_namespace.get, changes.namespaces))
                listener.moved([*changes.namespaces, *(quota.key for quota in (*changes.left, *joined))])
            # Every share is a fraction of the pool.
            keys = (*changes.keys, *(quota.key for quota in changes.limits))
            listener.changed(keys if changes.pool_before == tree.pool else None)

        self._cache.ledger.listen(holding_changed)
        self._cache.edit_listeners.append(tree_edited)

    def levels(self, pod: Pod) -> tuple[str, ...]:
        quota = self._cache.tree.by_namespace.get(pod.namespace)
        return tuple([level.key for level in quota.path]) if quota else (pod.namespace,)

    def charge(self, pod: Pod, request: Resources, pods: int) -> Resources:
        own = pod.request.exact
        if (certain := self._cache.charges.wherever_it_runs(pod, own)) is own:
            return request
        return {**{name: amount * pods for name, amount in certain.items() if name not in own}, **request}

    def deciding_resource(self, pod: Pod, request: Resources) -> str | None:
        """A request that is entitled in any resource is entitled in the highest pooled one that it has."""
        tree = self._cache.tree
        if pod.namespace not in tree.by_namespace or pod.namespace in tree.blocked:
            return None
        return next(iter(pooled_by_rank(tree, request)), None)

    def unused_min(self, level: str, resource: str) -> int:
        quota = self._cache.tree.quotas.get(level)
        return quota.min.get(resource, 0) - quota.held(resource) if quota else -1

    def share(self, level: str, more: Resources) -> float:
        """As for fair sharing. A namespace without a quota counts as one with no min and a weight of 1.

        With no share at all, it would go ahead of every quota that borrows, however much it held.
        """
        tree = self._cache.tree
        if quota := tree.quotas.get(level):
            usage, least, (weight, scale) = quota.usage, quota.min, quota.weight.as_integer_ratio()
        elif info := self._cache.ledger.namespaces.get(level):
            usage, least, weight, scale = info.usage, {}, 1, 1
        else:
            usage, least, weight, scale = _NO_USAGE, {}, 1, 1
        largest = 0.0
        for resource, pool in tree.pool.items():
            held = usage.used.get(resource, 0) + usage.nominated.get(resource, 0) + more.get(resource, 0)
            if (borrowed := held - usage.terminating.get(resource, 0) - least.get(resource, 0)) > 0:
                # One division of integers, so that equal shares are equal floats.
                largest = max(largest, borrowed * scale / (max(pool, UNIT) * weight))
        return largest

    def left_to_borrow(self, pod: Pod, resource: str) -> float:
        tree = self._cache.tree
        if (pool := self._limit(tree.root, resource)) is not None and pod.namespace in tree.by_namespace:
            return pool - tree.root.occupied.get(resource, 0)
        return inf

    def admit(self, pod: Pod, request: Resources, taken: LevelAmounts) -> LevelAmounts | str:
        tree = self._cache.tree
        if pod.namespace in tree.blocked:
            return "its namespace has no quota that it can run under"
        if (quota := tree.by_namespace.get(pod.namespace)) is None:
            return {}
        # With a node to run on, a pod reclaims what others borrow above the level at which it is entitled.
        deciding = self.deciding_resource(pod, request) if self._args.reclaim and pod.may_preempt else None
        takes: dict[tuple[str, str], int] = {}
        for resource, amount in request.items():
            capped_at_min = resource in tree.pool and not preemptible(pod)
            if capped_at_min and not self._could_be_within_min(quota, resource, amount, taken):
                return f"the min of quota {quota.key} for {resource} caps a pod that is not preemptible"
            reclaims = False
            for level, occupied, rise in self._rises(quota, resource, amount, taken):
                most = self._limit(level, resource)
                if not reclaims and most is not None and occupied + rise > most:
                    return f"{limit_name(level)} has no {resource} left for it"
                takes[level.key, resource] = rise
                if deciding and level.key and _within_min(level, deciding, request[deciding], taken):
                    reclaims = True
        return takes

    def note_for(self, pod: Pod) -> str:
        quota = self._cache.tree.by_namespace.get(pod.namespace)
        if quota is None or quota.key.partition("/")[0] == pod.namespace:
            return ""
        return standing_sentence(self._cache.tree, quota, pod.request.exact)

    def _could_be_within_min(self, quota: Quota, resource: str, amount: int, taken: LevelAmounts) -> bool:
        """A min that is scaled down to the cluster grows with each new node."""
        tree = self._cache.tree
        is_scaled = tree.to_share_out(tree.root, resource) < tree.pool[resource]
        more = quota.spec.min.get(resource, 0) - quota.min.get(resource, 0) if is_scaled else 0
        return _within_min(quota, resource, amount - more, taken)

    def _rises(
        self, quota: Quota, resource: str, amount: int, taken: LevelAmounts
    ) -> Iterator[tuple[Quota, int, int]]:
        """Each level up to the pool, what it occupies, and by how much the amount would raise that."""
        for level in (*quota.path, self._cache.tree.root):
            occupied = level.occupied.get(resource, 0) + taken.get((level.key, resource), 0)
            yield level, occupied, amount
            if not (amount := level.passes_up(resource, occupied, amount)):
                return


def _within_min(level: Quota, resource: str, amount: int, taken: LevelAmounts) -> bool:
    return level.held(resource) + taken.get((level.key, resource), 0) + amount <= level.min.get(resource, 0)
