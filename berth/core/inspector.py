"""A read-only view of the core, for `berth explain` and `berth simulate`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from berth.core.binding import BindingCycles
from berth.core.preemption.nominations import Nominations
from berth.core.profile import Profile
from berth.core.queue.group import QueuedGroup
from berth.core.queue.scheduling_queue import SchedulingQueue
from berth.core.result import ScheduleResult
from berth.core.state import SchedulerState
from common.accounting.ledger import Ledger
from common.framework.status import CycleState
from common.objects.pod import Pod
from common.objects.record import Kind, R


@dataclass(frozen=True, eq=False)
class Inspector:
    """Answers questions about the scheduler. It may finish work that is due, but no question places a pod."""

    profiles: Mapping[str, Profile]  # by schedulerName
    _state: SchedulerState
    _queue: SchedulingQueue
    _bindings: BindingCycles
    _nominations: Nominations
    _evaluate: Callable[[Pod, CycleState], ScheduleResult]

    @property
    def ledger(self) -> Ledger:
        return self._state.ledger

    def lister(self, kind: Kind[R]) -> Mapping[str, R]:
        """A live view of a kind's objects, by `Record.key`. It is empty if no plugin reads the kind."""
        return self._state.listers.stores.get(kind, {})

    def evaluate(self, pod: Pod, state: CycleState | None = None) -> ScheduleResult:
        """What an attempt for this unbound pod, and its group, would come to. A search runs to its end."""
        return self._evaluate(pod, state or CycleState())

    def waiting_groups(self) -> list[QueuedGroup]:
        """Every group that is not being bound, in the order of their attempts if there were room for all.

        Each is supposed to start in its turn, which raises its tenant's share. Gated groups come last.
        """
        return self._queue.in_order()

    def is_entitled(self, group: QueuedGroup) -> bool:
        """Whether its quota, or one above that, would stay within its min with what the group needs."""
        return self._queue.is_entitled(group)

    def permit_message(self, pod: Pod) -> str | None:
        """Which plugins hold the pod in Permit or PreBind, and why. None if it does not wait there."""
        return self._bindings.wait_message(pod.uid)

    def awaited(self, pod: Pod) -> frozenset[str] | None:
        """The UIDs of the pods that a nominated pod still waits for. None if it is not nominated."""
        return self._nominations.awaited(pod.uid)

    def waits_for_victims(self, pod: Pod) -> bool:
        """Whether the pod is nominated, and its victims are terminating as planned."""
        return self._nominations.waits_for_victims(pod.uid)
