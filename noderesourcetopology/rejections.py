"""The guard against rejection loops.

When a kubelet rejects a pod, its controller makes another just like it, and the same figures would
send that one to the same node. So the node is closed to such pods for a while.
"""

from collections.abc import Callable, Collection

from prometheus_client import Counter

from common.framework.handle import Handle, Timer
from common.objects.pod import Pod
from noderesourcetopology.needs import Needs, needs_of

_REASONS = ("TopologyAffinityError", "UnexpectedAdmissionError", "SMTAlignmentError")


def was_rejected(pod: Pod) -> bool:
    return pod.phase == "Failed" and pod.reason in _REASONS


class RejectionGuard:
    def __init__(self, handle: Handle, reopened: Callable[[str], None]) -> None:
        self.seconds = 0.0
        self._handle = handle
        self._reopened = reopened
        self._timers: dict[str, dict[Needs, tuple[Timer, bool]]] = {}  # by node; with `witnessed`
        self._nodes: dict[Needs, set[str]] = {}
        self._count = Counter(
            "berth_numa_kubelet_rejections",
            "Pods with resources to align that a kubelet rejected.",
            ["reason"],
            registry=handle.metrics,
        )
        for reason in _REASONS:
            self._count.labels(reason)

    def closed_to(self, needs: Needs) -> Collection[str]:
        return self._nodes.get(needs, ())

    def note(self, pod: Pod, *, witnessed: bool) -> None:
        """A rejection that was not witnessed is from before a restart, and has been counted."""
        needs, node, now = needs_of(pod.shape), pod.node_name, self._handle.now()
        if needs is None:
            return
        if witnessed:
            self._count.labels(pod.reason).inc()
        until = (now if witnessed else min(pod.started, now)) + self.seconds
        if until > now and needs not in self._timers.get(node, ()):
            timer = self._handle.call_at(until, lambda: self._expire(node, needs))
            self._timers.setdefault(node, {})[needs] = timer, witnessed
            self._nodes.setdefault(needs, set()).add(node)

    def reopen(self, node: str, *, first_report: bool) -> None:
        """The node's report has changed. At start-up, though, the first may be older than the rejection."""
        for needs, (timer, witnessed) in list(self._timers.get(node, {}).items()):
            if witnessed or not first_report:
                timer.cancel()
                self._lift(node, needs)

    def _expire(self, node: str, needs: Needs) -> None:
        self._lift(node, needs)
        self._reopened(node)

    def _lift(self, node: str, needs: Needs) -> None:
        del self._timers[node][needs]
        self._nodes[needs].remove(node)
        if not self._timers[node]:
            del self._timers[node]
        if not self._nodes[needs]:
            del self._nodes[needs]
