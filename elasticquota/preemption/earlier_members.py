"""Lets a gang be judged as one pod with its sum would be, although its members find victims one by one."""

from collections.abc import Callable
from typing import TypeVar

from common.accounting.holding import Holding
from common.framework.handle import WaitingGroup
from common.objects.pod import Pod
from common.objects.resources import Resources, add
from elasticquota.tree.quotas import Quota, Tree

K = TypeVar("K")


class TrialSums:
    """What the open trials have added and removed. It is kept summed, since each member of a gang asks."""

    def __init__(self, group_of: Callable[[str], WaitingGroup | None]) -> None:
        self._group_of = group_of  # by a waiting pod's UID
        self._signs: dict[Holding, int] = {}  # 1 if added, and -1 if removed
        self.charges: dict[tuple[str, bool, int], dict[str, int]] = {}  # by namespace, `departing` and sign
        # The nominations that have been removed: by namespace, and again by the group that had them.
        self._nominations: dict[str, dict[str, int]] = {}
        self._by_group: dict[WaitingGroup | None, dict[str, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._signs)

    def note(self, holding: Holding, sign: int) -> None:
        """A holding's second change undoes its first."""
        if not (undone := self._signs.pop(holding, 0)):
            self._signs[holding] = sign
        if holding.nominated:
            _add_under(self._nominations, holding.pod.namespace, holding.charge, -sign)
            _add_under(self._by_group, self._group_of(holding.pod.uid), holding.charge, -sign)
        else:
            key = holding.pod.namespace, holding.departing, undone or sign
            _add_under(self.charges, key, holding.charge, -1 if undone else 1)

    def displaced_for(self, member: Pod) -> dict[str, dict[str, int]]:
        """By namespace. The gang's own nominations are left out: they were never part of what it found."""
        displaced = {namespace: dict(charge) for namespace, charge in self._nominations.items()}
        if own := self._by_group.get(self._group_of(member.uid)):
            _add_under(displaced, member.namespace, own, -1)
        return displaced


def _add_under(sums: dict[K, dict[str, int]], key: K, charge: Resources, sign: int) -> None:
    add(sums.setdefault(key, {}), charge, sign)
    if not sums[key]:
        del sums[key]


class EarlierMembers:
    """What the members before this one have taken and freed, in the open trial. A lone pod has none."""

    def __init__(self, tree: Tree, changes: TrialSums | None, member: Pod) -> None:
        self._tree = tree
        self._displaced: dict[str, int] = {}  # the nominations that they have ended
        self._removed: dict[Quota, dict[str, int]] = {}  # from each quota's subtree
        # What undoing the changes would add to each quota: all of them, and all but the departing pods.
        undone: dict[Quota, dict[str, int]] = {}
        staying: dict[Quota, dict[str, int]] = {}
        charges = list(changes.charges.items()) if changes else []
        for namespace, charge in changes.displaced_for(member).items() if changes else ():
            if namespace in tree.by_namespace:
                charges.append(((namespace, False, -1), charge))
                add(self._displaced, charge)
        for (namespace, departing, sign), charge in charges:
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
        root, left = self._tree.root, dict(self._freed)
        for resource in {*self._awaited, *(root.usage.departing if later else ())}:
            awaited = self._awaited.get(resource, 0)
            # What a departing pod holds of a min that is not for lending never comes back to the pool.
            departing = root.occupied.get(resource, 0) - root.occupied_later.get(resource, 0)
            nominated = root.usage.nominated.get(resource, 0) + self._displaced.get(resource, 0)
            spare = max(departing + awaited - nominated, 0)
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
