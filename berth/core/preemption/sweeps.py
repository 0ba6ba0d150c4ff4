"""Lets a search that finds nothing go on over several attempts, so that each one stays short."""

from collections.abc import Callable, Container

from common.framework.preemption import FailedSearch
from common.objects.pod import Pod

NODES_PER_ATTEMPT = 100
_PAUSE_SECONDS = 0.25


class Sweeps:
    """Of pods that are alike, one sweeps. If it finds victims, their going wakes the others."""

    def __init__(self, queued: Container[str], now: Callable[[], float]) -> None:
        self._queued, self._now = queued, now
        self._open: dict[FailedSearch, tuple[str, set[str]]] = {}  # the sweeper's UID, and the nodes tried

    def take(self, pod: Pod) -> set[str]:
        """The nodes that the pod has tried in vain. Its sweep ends here, unless it calls `pause`."""
        if self._open and self._open.get(key := FailedSearch.of(pod), ("",))[0] == pod.uid:
            return self._open.pop(key)[1]
        return set()

    def pause(self, pod: Pod, tried: set[str]) -> float | None:
        """When the pod should go on, or None if another sweeps for it."""
        self._open = {key: sweep for key, sweep in self._open.items() if sweep[0] in self._queued}
        sweeper, _ = self._open.setdefault(FailedSearch.of(pod), (pod.uid, tried))
        return self._now() + _PAUSE_SECONDS if sweeper == pod.uid else None
