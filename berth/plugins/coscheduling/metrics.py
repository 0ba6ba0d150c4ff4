"""The metrics of gangs."""

from prometheus_client import Counter, Gauge, Histogram

from berth.plugins.coscheduling.gangs import Gang, Gangs, Progress
from common.framework.handle import Handle

_WAIT_BUCKETS = (1, 10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class GangMetrics:
    """Counts the gangs by their progress, and times those that this scheduler starts."""

    def __init__(self, handle: Handle) -> None:
        self._now, registry, gangs = handle.now, handle.metrics, handle.shared(Gangs)
        gauge = Gauge("berth_gangs", "Gangs with pending or running pods.", ["state"], registry=registry)
        self._gauges = {progress: gauge.labels(progress.value) for progress in Progress}
        self._wait = Histogram(
            "berth_gang_wait_seconds",
            "Time from the creation of a gang's first member until its minimum was bound.",
            buckets=_WAIT_BUCKETS,
            registry=registry,
        )
        self.timeouts = Counter(
            "berth_gang_timeouts",
            "Gangs that were bound in part, and gave their room back.",
            registry=registry,
        )
        self._counted: dict[Gang, Progress] = {}
        gangs.listeners.append(self._gang_changed)

    def _gang_changed(self, gang: Gang, before: Progress) -> None:
        active = gang.progress if gang.pending or gang.holdings else None
        if (counted := self._counted.get(gang)) is not active:
            if counted:
                self._gauges[self._counted.pop(gang)].dec()
            if active:
                self._counted[gang] = active
                self._gauges[active].inc()
        if gang.seen_starting and gang.progress is Progress.WHOLE:
            created = min((holding.pod.created for holding in gang.holdings.values()), default=self._now())
            self._wait.observe(max(self._now() - created, 0))
