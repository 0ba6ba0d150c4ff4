"""The Handle that plugins get. Its protocol, in `common.framework.handle`, says what each member does."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry

from berth.core.binding import BindingCycles
from berth.core.cluster_events import ClusterEvents
from berth.core.preemption.engine import PreemptionEngine
from berth.core.preemption.nominations import Nominations
from berth.core.profile import Profile
from berth.core.queue.scheduling_queue import SchedulingQueue
from berth.core.state import SchedulerState
from berth.core.timers import ScheduledCall
from common.accounting.holding import Holding
from common.accounting.ledger import Ledger
from common.framework.decisions import Decision
from common.framework.events import ClusterEvent
from common.framework.handle import Handle, WaitingGroup
from common.framework.preemption import Plan, VictimRules
from common.framework.status import CycleState, Unschedulable
from common.framework.volumes import VolumeBinder
from common.objects.pod import Pod
from common.objects.record import Kind, R
from common.objects.resources import Resources

T = TypeVar("T")


@dataclass(eq=False)
class PluginHandle:
    """Passes each call on to the part of the core that serves it."""

    _state: SchedulerState
    _profiles: Mapping[str, Profile]
    _queue: SchedulingQueue
    _events: ClusterEvents
    _bindings: BindingCycles
    _nominations: Nominations
    _preemption: PreemptionEngine
    _regroup: Callable[[str], None]
    _volume_binder: Callable[[Handle], VolumeBinder]
    _shared: dict[object, Any] = field(default_factory=dict)

    @property
    def ledger(self) -> Ledger:
        return self._state.ledger

    @property
    def metrics(self) -> CollectorRegistry:
        return self._state.metrics.registry

    @property
    def volume_binder(self) -> VolumeBinder:
        return self.shared(self._volume_binder)

    def now(self) -> float:
        return self._state.timers.now()

    def lister(self, kind: Kind[R]) -> Mapping[str, R]:
        return self._state.listers.watch_required(kind)

    def optional_lister(self, kind: Kind[R]) -> Mapping[str, R]:
        return self._state.listers.watch_optional(kind)

    def unavailable(self, kind: Kind[Any]) -> str | None:
        return self._state.listers.unavailable.get(kind)

    def subscribe(self, kind: Kind[R], handler: Callable[[R | None, R | None], None]) -> None:
        self._state.listers.subscribe(kind, handler)

    def shared(self, factory: Callable[[Handle], T]) -> T:
        if factory not in self._shared:
            self._shared[factory] = factory(self)
        made: T = self._shared[factory]
        return made

    def emit(self, decision: Decision) -> None:
        self._state.decisions.append(decision)

    def notify(self, event: ClusterEvent[Any]) -> None:
        self._events.add(event)

    def call_at(self, when: float, callback: Callable[[], None]) -> ScheduledCall:
        return self._state.timers.call_at(when, callback)

    def run_in_slices(self, job: Iterator[None]) -> None:
        self._state.jobs.append(job)

    def allow(self, pod: Pod, plugin: str) -> None:
        self._bindings.allow(pod, plugin)

    def reject(self, pod: Pod, plugin: str, message: str) -> None:
        self._bindings.reject(pod, plugin, message)

    def preempt(self, pod: Pod, state: CycleState, rules: VictimRules) -> Plan | Unschedulable:
        return self._preemption.search(self._profiles[pod.scheduler_name], pod, state, rules)

    def group_request(self, pod: Pod) -> Resources:
        return self._state.group_requests.get(pod.uid, pod.request.exact)

    def regroup(self, pod: Pod) -> None:
        self._state.timers.call_at(0, partial(self._regroup, pod.uid))

    def evict(self, pod: Pod, message: str) -> None:
        self._nominations.evict_or_displace(self._state.ledger.holdings[pod.uid], pod, message)

    def on_eviction(self, listener: Callable[[Holding, Pod], None]) -> None:
        self._nominations.eviction_listeners.append(listener)

    def awaited(self, pod: Pod) -> frozenset[str] | None:
        return self._nominations.awaited(pod.uid)

    def waiting_group(self, uid: str) -> WaitingGroup | None:
        return self._queue.groups.get(uid)

    def waiting_pods(self) -> Iterable[Pod]:
        return self._queue.unschedulable_pods()

    def plugins(self, pod: Pod, point: str | None = None) -> list[Any]:
        if (profile := self._profiles.get(pod.scheduler_name)) is None:
            return []
        return profile.at[point] if point else profile.plugins
