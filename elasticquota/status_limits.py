"""`status.limits`: every limit over a quota, for tenants, who cannot read the quotas above it or beside it.

The usage under the pool changes with every pod in the cluster. So it is given only to the quotas that have
refused pods, and writes for the limits alone are paced. They are not made at all until some quota shows the
field, since an older CRD prunes it. Every write of `status.used` carries it, which finds that out.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from common.framework.handle import Handle
from common.objects.pod import POD, Pod
from common.objects.quantity import format_quantity
from common.objects.resources import Resources
from crds.elasticquota import ELASTIC_QUOTA, StatusLimit
from elasticquota.cache import QuotaCache
from elasticquota.tree.quotas import Changes, Quota

PASS_AFTER = 5.0  # seconds from a change, or from the end of the pass that was under way
BETWEEN_WRITES = 0.2
_COMPARED_PER_SLICE, _BETWEEN_SLICES = 50, 0.01
_MOST_LIMITS = 64


class StatusLimits:
    """Works out each quota's limits, and calls `write` with the key of one whose status lacks them."""

    def __init__(self, handle: Handle, write: Callable[[str], None]) -> None:
        self._handle, self._cache, self._write = handle, handle.shared(QuotaCache), write
        self._objects = handle.lister(ELASTIC_QUOTA)
        self._refused: Counter[str] = Counter()  # pods, by namespace
        self._waiting: set[str] = set()  # the keys of the quotas over those, when the last pass began
        self._due: set[str] = set()
        self._all_due = self._changed = self._in_a_pass = False
        self._is_kept = self._was_offered = False
        self.pool_enforced = False  # by some profile
        handle.subscribe(POD, self._pod_changed)
        self._cache.edit_listeners.append(self._edited)

    def to_write(self, quota: Quota) -> list[StatusLimit]:
        limits = self._limits_of(quota)
        self._was_offered |= bool(limits)
        return limits

    def quota_changed(self, key: str) -> None:
        """Call this when the quota's usage or its stored status has changed."""
        if not self._is_kept and self._objects[key].limits:
            self._is_kept = self._all_due = True
        if self._may_write:
            self._due.add(key)
            self._request_pass()

    @property
    def _may_write(self) -> bool:
        return self._is_kept or not self._was_offered

    def _limits_of(self, quota: Quota) -> list[StatusLimit]:
        return list(islice(self._entries(quota), _MOST_LIMITS))

    def _entries(self, quota: Quota) -> Iterator[StatusLimit]:
        tree = self._cache.tree
        for resource in sorted(tree.pool):
            yield _entry("min", quota.key, resource, quota.min.get(resource, 0))
        for height, level in enumerate((*quota.path, tree.root)):
            is_pool = level is tree.root
            allowed: Resources = (tree.pool if self.pool_enforced else {}) if is_pool else level.max
            for resource in sorted(allowed):
                entry = _entry("pool" if is_pool else "max", level.key, resource, allowed[resource])
                if height and quota.key in self._waiting:
                    # An idle min that is not for lending counts as used, but not against its own quota.
                    kept = (one.unlent.get(resource, 0) - one.occupied.get(resource, 0) for one in quota.path)
                    used = level.occupied.get(resource, 0) - sum(max(n, 0) for n in islice(kept, height))
                    entry["used"] = format_quantity(resource, used)
                yield entry

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        was, now = bool(old and old.unscheduled), bool(new and new.unscheduled)
        if was != now and (pod := new or old):
            self._refused[pod.namespace] += now - was
            if not self._refused[pod.namespace]:
                del self._refused[pod.namespace]
            self._request_pass()

    def _edited(self, changes: Changes) -> None:
        self._all_due = True
        self._request_pass()

    def _request_pass(self) -> None:
        self._changed = True
        if self._may_write and not self._in_a_pass:
            self._in_a_pass = True
            self._handle.call_at(self._handle.now() + PASS_AFTER, self._begin_pass)

    def _begin_pass(self) -> None:
        by_namespace = self._cache.tree.by_namespace
        waiting = {by_namespace[name].key for name in self._refused if name in by_namespace}
        keys = self._objects.keys() if self._all_due else self._due | self._waiting | waiting
        in_order = sorted(keys, key=lambda key: (key not in waiting, key))
        self._waiting, self._due, self._all_due, self._changed = waiting, set(), False, False
        self._go_on(iter(in_order))

    def _go_on(self, keys: Iterator[str]) -> None:
        for count, key in enumerate(keys if self._may_write else (), 1):
            record, quota = self._objects.get(key), self._cache.tree.quotas.get(key)
            if outdated := bool(record and quota and record.limits != self._limits_of(quota)):
                self._write(key)
            if outdated or count == _COMPARED_PER_SLICE:
                pause = BETWEEN_WRITES if outdated else _BETWEEN_SLICES
                self._handle.call_at(self._handle.now() + pause, lambda: self._go_on(keys))
                return
        self._in_a_pass = False
        if self._changed:
            self._request_pass()


def _entry(limit: str, quota: str, resource: str, allowed: int) -> StatusLimit:
    whose = {"quota": quota} if quota else {}
    return {"limit": limit, **whose, "resource": resource, "allowed": format_quantity(resource, allowed)}
