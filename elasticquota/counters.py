"""Counters for each quota: resource seconds used and borrowed, waits, and evictions with the work lost.

A parent's counters include its children's. They start at zero with each leader, as Prometheus expects of
counters, and are dropped with their quota.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from prometheus_client.core import CounterMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.samples import Sample

from common.accounting.holding import Holding, State
from common.framework.handle import Handle
from common.framework.metrics import StepwiseCollector
from common.objects.pod import Pod
from common.objects.quantity import UNIT
from elasticquota.cache import QuotaCache
from elasticquota.tree.quotas import Changes, Quota

_BY_RESOURCE = {
    "used_seconds": "Cores, bytes or devices that the quota's pods requested, times seconds.",
    "borrowed_seconds": "The part of that which was above its min.",
    "work_lost_seconds": "What its evicted pods requested, times the seconds that they had run.",
    "work_preempted_seconds": "The same of the pods that were evicted for its own.",
}


@dataclass(slots=True)
class _Totals:
    """One quota's counters."""

    since: float  # when the rates were last taken
    used: dict[str, int] = field(default_factory=dict)  # the rates
    min: dict[str, int] = field(default_factory=dict)
    totals: dict[tuple[str, str], float] = field(default_factory=dict)  # by counter and resource
    waits: int = 0
    wait_seconds: float = 0
    evictions_suffered: int = 0
    evictions_caused: int = 0

    def add(self, counter: str, resource: str, amount: float) -> None:
        self.totals[counter, resource] = self.totals.get((counter, resource), 0) + amount


class QuotaCounters(StepwiseCollector):
    """Integrates each quota's usage over time. A change costs work only for the quotas that it concerns."""

    def __init__(self, handle: Handle) -> None:
        self._now, self._cache = handle.now, handle.shared(QuotaCache)
        self._accounts: dict[str, _Totals] = {}
        self._started = False  # until the first attempt or scrape, the lists may be incomplete
        handle.ledger.listen(self._holding_changed)
        handle.on_eviction(self._evicted)
        self._cache.edit_listeners.append(self._tree_edited)
        handle.metrics.register(self)

    def collect_in_steps(self) -> Iterator[Metric | None]:
        self._start()
        families = {
            name: CounterMetricFamily(f"berth_quota_{name}", text) for name, text in _BY_RESOURCE.items()
        }
        names = ["namespace", "quota"]
        waits = SummaryMetricFamily(
            "berth_quota_wait_seconds", "Time from a pod's creation to its Binding.", labels=names
        )
        suffered = CounterMetricFamily(
            "berth_quota_evictions_suffered", "Its pods that were evicted.", labels=names
        )
        caused = CounterMetricFamily(
            "berth_quota_evictions_caused", "Pods evicted for its pods.", labels=names
        )
        for key in list(self._cache.tree.quotas):
            yield None
            if (quota := self._cache.tree.quotas.get(key)) is None:
                continue
            self._accrue([quota])
            account = self._accounts[key]
            namespace, name = values = key.split("/", 1)
            waits.add_metric(values, account.waits, account.wait_seconds)
            suffered.add_metric(values, account.evictions_suffered)
            caused.add_metric(values, account.evictions_caused)
            for (counter, resource), total in account.totals.items():
                labels = {"namespace": namespace, "quota": name, "resource": resource}
                families[counter].samples.append(Sample(f"berth_quota_{counter}_total", labels, total / UNIT))
        yield from (*families.values(), waits, suffered, caused)

    def _start(self) -> None:
        if not self._started:
            self._started = True
            self._accrue(self._cache.tree.quotas.values())

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        if new and new.state is State.ASSUMED:
            self._start()
        if not self._started or not (holding := new or old):
            return
        levels = self._levels(holding.pod)
        if not (old and new and old.charge is new.charge and old.nominated == new.nominated):
            self._accrue(levels)
        elif old.state is State.ASSUMED and new.state is State.BOUND:
            for account in filter(None, (self._accounts.get(level.key) for level in levels)):
                account.waits += 1
                account.wait_seconds += max(self._now() - new.pod.created, 0)

    def _evicted(self, victim: Holding, preemptor: Pod) -> None:
        ran = max(self._now() - victim.pod.started, 0)
        sides = [(victim.pod, "work_lost_seconds")]
        if preemptor.uid != victim.pod.uid:  # or it gives its room back of its own accord
            sides.append((preemptor, "work_preempted_seconds"))
        for pod, counter in sides:
            self._accrue(levels := self._levels(pod))
            for level in levels:
                account = self._accounts[level.key]
                account.evictions_suffered += pod is victim.pod
                account.evictions_caused += pod is not victim.pod
                for resource, amount in victim.charge.items():
                    if self._is_counted(level, resource):
                        account.add(counter, resource, amount * ran)

    def _tree_edited(self, changes: Changes) -> None:
        if not self._started:
            return
        quotas = self._cache.tree.quotas
        keys = {*changes.keys, *(quota.key for quota in changes.limits)}
        self._accrue(quotas[key] for key in keys if key in quotas)
        for key in keys - quotas.keys():
            self._accounts.pop(key, None)

    def _levels(self, pod: Pod) -> tuple[Quota, ...]:
        quota = self._cache.tree.by_namespace.get(pod.namespace)
        return quota.path if quota else ()

    def _is_counted(self, quota: Quota, resource: str) -> bool:
        """Tenants choose the names of what they request, so only those count that a quota names."""
        return resource in self._cache.tree.pool or resource in quota.max or resource in quota.min

    def _accrue(self, quotas: Iterable[Quota]) -> None:
        """Adds the time since the last change at the old rates, and takes the new ones."""
        now, pool = self._now(), self._cache.tree.pool
        for quota in quotas:
            if (account := self._accounts.get(quota.key)) is None:
                account = self._accounts[quota.key] = _Totals(now)
            if (seconds := now - account.since) > 0:
                for resource, used in account.used.items():
                    if self._is_counted(quota, resource):
                        account.add("used_seconds", resource, used * seconds)
                        if resource in pool and (borrowed := used - account.min.get(resource, 0)) > 0:
                            account.add("borrowed_seconds", resource, borrowed * seconds)
            account.since, account.used, account.min = now, quota.usage.used.copy(), dict(quota.min)
