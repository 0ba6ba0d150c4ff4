"""What users see of their quotas: their status, warning events and metrics."""

import logging
from collections.abc import Generator, Iterable, Iterator, Mapping
from itertools import islice

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.samples import Sample

from common.framework.decisions import RecordEvent, WriteStatus
from common.framework.handle import Handle, Timer
from common.framework.metrics import StepwiseCollector
from common.objects.quantity import UNIT, QuantityError
from common.objects.resources import PODS, add, format_resources, parse_resources
from crds.elasticquota import ELASTIC_QUOTA
from elasticquota.cache import QuotaCache
from elasticquota.pool_warnings import pool_warnings
from elasticquota.status_limits import StatusLimits
from elasticquota.tree.quotas import Changes, Quota

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())  # `simulate` sets up no logging, and gives these warnings itself

_GATHER_SECONDS = 0.25
QUOTAS_PER_SLICE = 200
_BETWEEN_SLICES = 0.01  # seconds. A timer that was due at once would run in the same step.


def reported_usage(quota: Quota) -> dict[str, int]:
    """Zeros for what the quota names, and a count of pods only if it names that."""
    named = dict.fromkeys((*quota.min, *quota.max), 0)
    return named | {
        name: amount for name, amount in quota.usage.used.items() if name != PODS or name in named
    }


class StatusReporter(StepwiseCollector):
    """Writes the status and the events of the quotas that changed, and serves the quota metrics."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self._cache = handle, handle.shared(QuotaCache)
        self._objects = handle.lister(ELASTIC_QUOTA)
        self._changed: dict[str, None] = {}  # keys, the longest waiting first
        self._all_changed = False
        self._timer: Timer | None = None
        self._warned: dict[str, set[tuple[str, str]]] = {}  # by key: each UID and message that still holds
        self._written: dict[str, Mapping[str, int]] = {}  # by key: the usage in a write that may be queued
        self.limits = StatusLimits(handle, self._write_status)
        self._pool_edited = False
        self._pool_warnings: list[str] = []  # those that were logged and still hold
        self._cache.on_change = self._note
        self._cache.edit_listeners.append(self._note_edit)
        handle.metrics.register(self)

    def collect_in_steps(self) -> Iterator[Metric | None]:
        """A quota has series for the resources that it names, and for the pooled ones that it uses."""
        tree = self._cache.tree
        families = [
            GaugeMetricFamily(f"berth_quota_{name}", meaning, labels=["namespace", "quota", "resource"])
            for name, meaning in (
                ("min", "What the quota is guaranteed, in cores, bytes or devices."),
                ("max", "The most that the quota may use."),
                ("used", "What the pods of the quota's subtree request."),
                ("borrowed", "What the quota uses above its min."),
                ("unmet_min", "The part of its min that the quota's waiting pods ask for and do not have."),
            )
        ]
        waiting = yield from self._waiting()
        for quota in list(tree.quotas.values()):
            yield None
            namespace, name = quota.key.split("/", 1)
            asked = waiting.get(quota, {})
            for resource in {*quota.min, *quota.max, *(r for r in quota.usage.used if r in tree.pool)}:
                least, used = quota.min.get(resource, 0), quota.usage.used.get(resource, 0)
                unmet = min(max(least - used, 0), asked.get(resource, 0))
                amounts = (least, quota.max.get(resource), used, max(used - least, 0), unmet)
                # `add_metric` would make the labels anew for each of the five series.
                labels = {"namespace": namespace, "quota": name, "resource": resource}
                for family, amount in zip(families, amounts, strict=True):
                    if amount is not None:
                        family.samples.append(Sample(family.name, labels, amount / UNIT))
        yield from families

    def _waiting(self) -> Generator[None, None, Mapping[Quota, Mapping[str, int]]]:
        """What the waiting pods under each quota request. It is complete only for quotas below their min."""
        below_min: set[Quota] = set()
        for quota in list(self._cache.tree.quotas.values()):
            if any(quota.usage.used.get(resource, 0) < least for resource, least in quota.min.items()):
                below_min.add(quota)
            yield
        total: dict[Quota, dict[str, int]] = {}
        for pod in list(self._handle.waiting_pods()) if below_min else ():
            if own := self._cache.tree.by_namespace.get(pod.namespace):
                for level in below_min.intersection(own.path):
                    add(total.setdefault(level, {}), pod.request.exact)
            yield
        return total

    def _note(self, keys: Iterable[str] | None) -> None:
        if keys is None:
            self._all_changed = True
        else:
            self._changed.update(dict.fromkeys(keys))
        self._timer = self._timer or self._handle.call_at(self._handle.now() + _GATHER_SECONDS, self._report)

    def _note_edit(self, changes: Changes) -> None:
        self._pool_edited = True

    def _report(self) -> None:
        """Reports on a slice of the quotas that changed."""
        if self.limits.pool_enforced and (self._all_changed or self._pool_edited):
            self._warn_of_pool()
        if self._all_changed:
            self._changed.update(dict.fromkeys(sorted(self._objects)))
        keys = list(islice(self._changed, QUOTAS_PER_SLICE))
        for key in keys:
            del self._changed[key]
        self._all_changed, self._timer = False, None
        if self._changed:
            self._timer = self._handle.call_at(self._handle.now() + _BETWEEN_SLICES, self._report)
        for key in sorted(keys):
            self._warn(key)
            written = self._written.pop(key, None)
            if key in self._objects and (quota := self._cache.tree.quotas.get(key)):
                used = reported_usage(quota)
                if written not in (None, used) or not self._has_usage(key, used):
                    self._write_status(key)
                self.limits.quota_changed(key)

    def _has_usage(self, key: str, used: Mapping[str, int]) -> bool:
        try:
            return parse_resources(self._objects[key].used) == used
        except QuantityError:
            return False  # so it is replaced

    def _write_status(self, key: str) -> None:
        """Replaces any write that has not been sent: with the whole status, or with none if it is stored."""
        record, quota = self._objects[key], self._cache.tree.quotas[key]
        usage, limits = reported_usage(quota), self.limits.to_write(quota)
        if record.limits == limits and self._has_usage(key, usage):
            self._handle.emit(WriteStatus(ELASTIC_QUOTA, record, {}))
            return
        self._written[key] = usage
        used = dict.fromkeys(record.used) | format_resources(usage)  # null removes a key
        self._handle.emit(WriteStatus(ELASTIC_QUOTA, record, {"used": used, "limits": limits or None}))

    def _warn_of_pool(self) -> None:
        logged, self._pool_warnings = self._pool_warnings, pool_warnings(self._cache.tree)
        self._pool_edited = False
        for warning in self._pool_warnings:
            if warning not in logged:
                log.warning("ElasticQuotas: %s", warning)

    def _warn(self, key: str) -> None:
        """Records an event for each of the quota's problems that is new."""
        warned, record = self._warned.pop(key, set()), self._objects.get(key)
        for reason, messages in (
            ("InvalidQuota", self._cache.resolution.faults),
            ("MinScaledDown", self._cache.tree.warnings),
        ):
            if record and (message := messages.get(key)):
                self._warned.setdefault(key, set()).add((record.uid, message))
                if (record.uid, message) not in warned:
                    self._handle.emit(RecordEvent(ELASTIC_QUOTA, record, "Warning", reason, message))
