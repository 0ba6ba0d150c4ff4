"""The core's metrics. Those named `scheduler_` mean what they mean in kube-scheduler."""

import logging

from prometheus_client import Counter, Gauge, Histogram

from common.framework.metrics import StepwiseRegistry

log = logging.getLogger(__name__)


def _doubling(first: float, count: int) -> list[float]:
    return [first * 2**power for power in range(count)]


class CoreMetrics:
    """The core's metrics, in the registry that plugins add theirs to."""

    def __init__(self) -> None:
        self.registry = registry = StepwiseRegistry()
        self.attempts = Counter(
            "scheduler_schedule_attempts", "Attempts, by result.", ["profile", "result"], registry=registry
        )
        self.algorithm_duration = Histogram(
            "scheduler_scheduling_algorithm_duration_seconds",
            "Time to choose a node, or to find that there is none.",
            buckets=_doubling(0.000125, 18),
            registry=registry,
        )
        self.attempts_per_pod = Histogram(
            "scheduler_pod_scheduling_attempts",
            "Attempts that a pod took until it was bound.",
            buckets=_doubling(1, 5),
            registry=registry,
        )
        self.pending = Gauge("scheduler_pending_pods", "Pods in the queue.", ["queue"], registry=registry)
        self.preemption_attempts = Counter(
            "scheduler_preemption_attempts", "Times that preemption was considered.", registry=registry
        )
        self.preemption_victims = Histogram(
            "scheduler_preemption_victims",
            "Victims of a preemption.",
            buckets=_doubling(1, 7),
            registry=registry,
        )
        self.evictions = Counter("berth_evictions", "Pods chosen for eviction.", registry=registry)
        self.wakeups = Counter(
            "berth_wakeups", "Refused pods that an event woke.", ["event", "plugin"], registry=registry
        )
        self.rescued = Counter(
            "berth_flush_rescued_pods",
            "Pods that could run, yet only the periodic flush retried. Should be zero.",
            registry=registry,
        )
        self.drift = Counter("berth_ledger_drift", "Differences that a resync mended.", registry=registry)
        self._errors = Counter("berth_plugin_errors", "Exceptions that plugins raised.", registry=registry)

    def plugin_raised(self, during: str) -> None:
        """Count and log the exception that is being handled."""
        self._errors.inc()
        log.exception("a plugin raised during %s", during)
