"""Lets a gang be judged as one pod with its sum would be, although its members find victims one by one."""

from common.accounting.holding import Holding
from common.objects.resources import Resources, add
from elasticquota.tree.quotas import Quota, Tree


class TrialSums:
    """What the open trials have added and removed. It is kept summed, since each member of a gang asks."""

    def __init__(self) -> None:
        self._signs: dict[Holding, int] = {}  # 1 if added, and -1 if removed
        self.charges: dict[tuple[str, bool, int], dict[str, int]] = {}  # by namespace, `departing` and sign

    def __bool__(self) -> bool:
        return bool(self._signs)

    def note(self, holding: Holding, sign: int) -> None:
        """A holding's second change undoes its first."""
        if not (undone := self._signs.pop(holding, 0)):
            self._signs[holding] = sign
        # A nomination may be the gang's own, which was never part of what it found.
        if not holding.nominated:
            key = holding.pod.namespace, holding.departing, undone or sign
            add(self.charges.setdefault(key, {}), holding.charge, -1 if undone else 1)
            if not self.charges[key]:
                del self.charges[key]


class EarlierMembers:
    """What the members before this one have taken and freed, in the open trial. A lone pod has none."""

    def __init__(self, tree: Tree, changes: TrialSums) -> None:
        self._tree = tree
        self._removed: dict[Quota, dict[str, int]] = {}  # from each quota's subtree
        # What undoing the changes would add to each quota: all of them, and all but the departing pods.
        undone: dict[Quota, dict[str, int]] = {}
        staying: dict[Quota, dict[str, int]] = {}
        for (namespace, departing, sign), charge in changes.charges.items():
            if quota := tree.by_namespace.get(namespace):
                for sums in (undone,) if departing else (undone, staying):
                    add(sums.setdefault(quota, {}), charge, -sign)
                for level in quota.path if sign < 0 else ():
                    add(self._removed.setdefault(level, {}), charge)
        self._freed = _rise_in_pool(staying)  # by evictions, less what the members took
        self._awaited = _rise_in_pool(undone)  # held by pods that were departing anyway
        add(self._awaited, self._freed, -1)

    @property
    def have_victims(self) -> bool:
        return bool(self._removed)

    def with_victims_back(self, request: Resources, level: Quota) -> Resources:
        """The request plus what they evicted from this level, as its own victims must not entitle a gang."""
        removed = self._removed.get(level)
        return {r: amount + removed.get(r, 0) for r, amount in request.items()} if removed else request

    def removed_from(self, level: Quota) -> Resources:
        return self._removed.get(level, {})

    def left_over(self, *, later: bool) -> Resources:
        """Room in the pool that is being freed and that nobody counts on yet.

        Without `later`, it leaves out that of departing pods which the gang does not await.
        """
        usage, left = self._tree.root.usage, dict(self._freed)
        for resource in {*self._awaited, *(usage.departing if later else ())}:
            awaited = self._awaited.get(resource, 0)
            spare = max(usage.departing.get(resource, 0) + awaited - usage.nominated.get(resource, 0), 0)
            left[resource] = left.get(resource, 0) + (spare if later else min(spare, awaited))
        return left


def _rise_in_pool(by_quota: dict[Quota, dict[str, int]]) -> dict[str, int]:
    """How much more of the pool these amounts would occupy. A min that is not for lending absorbs some."""
    total: dict[str, int] = {}
    for depth in range(max((len(quota.path) for quota in by_quota), default=0), 0, -1):
        for level in [quota for quota in by_quota if len(quota.path) == depth]:
            rise = {r: level.passes_up(r, level.occupied.get(r, 0), n) for r, n in by_quota[level].items()}
            add(by_quota.setdefault(level.path[1], {}) if depth > 1 else total, rise)
    return total
