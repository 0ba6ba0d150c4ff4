"""The parts of the core that all profiles share, which is also the Handle that plugins get."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry

from berth.config import Configuration
from berth.core.binding import Bindings
from berth.core.changes import Changes
from berth.core.entry import Pool
from berth.core.metrics import Metrics
from berth.core.outcomes import Outcomes
from berth.core.preemption.budgets import Budgets
from berth.core.preemption.nominations import Nominations
from berth.core.preemption.search import Search
from berth.core.profile import Profile
from berth.core.queue import Queue
from berth.core.timers import Timer, Timers
from berth.plugins.volumes.binder import Binder
from common.accounting.ledger import Ledger
from common.framework.decisions import Decision
from common.framework.events import ClusterEvent
from common.framework.handle import Handle
from common.framework.preemption import Plan, VictimRules
from common.framework.status import CycleState, Unschedulable
from common.framework.volumes import VolumeBinder
from common.objects.node import NODE
from common.objects.pod import POD, Pod
from common.objects.record import Kind, R

T = TypeVar("T")


class Host:
    def __init__(self, configuration: Configuration, clock: Callable[[], float]) -> None:
        self.ledger = Ledger()
        self.timers = Timers(clock)
        self.core_metrics = metrics = Metrics()
        self.stores: dict[Kind[Any], dict[str, Any]] = {NODE: {}, POD: {}}
        self.subscribers: dict[Kind[Any], list[Callable[[Any, Any], None]]] = {}
        self.outbox: list[Decision] = []
        self._shared: dict[object, Any] = {}
        self._kinds_are_fixed = False
        backoff = configuration.initial_backoff, configuration.max_backoff
        self.queue = Queue(self.ledger, self.timers, metrics, backoff)
        self.changes = Changes(self.ledger, self.queue)
        self.nominations = Nominations(self, self.queue, metrics)
        self.outcomes = Outcomes(self, self.queue, self.changes, metrics)
        self.bindings = Bindings(self.ledger, self.queue, self.timers, metrics, self.outcomes)
        self.profiles = {resolved.name: Profile(resolved, self) for resolved in configuration.profiles}
        for profile in self.profiles.values():
            if profile.post_filter:
                self.shared(Budgets)
            for plugin, registrations in profile.registrations.items():
                self.queue.unschedulable.register(plugin, registrations)
                for registration in registrations:
                    self.lister(registration.kind)
        self._kinds_are_fixed = True

    # The Handle, whose protocol says what each of these does.

    @property
    def metrics(self) -> CollectorRegistry:
        return self.core_metrics.registry

    @property
    def volume_binder(self) -> VolumeBinder:
        return self.shared(Binder)

    def now(self) -> float:
        return self.timers.now()

    def lister(self, kind: Kind[R]) -> Mapping[str, R]:
        if self._kinds_are_fixed and kind not in self.stores:
            raise LookupError(f"no informer watches {kind.resource}: ask for it in the plugin's __init__")
        return self.stores.setdefault(kind, {})

    def subscribe(self, kind: Kind[R], handler: Callable[[R | None, R | None], None]) -> None:
        self.lister(kind)
        self.subscribers.setdefault(kind, []).append(handler)

    def shared(self, factory: Callable[[Handle], T]) -> T:
        if factory not in self._shared:
            self._shared[factory] = factory(self)
        made: T = self._shared[factory]
        return made

    def emit(self, decision: Decision) -> None:
        self.outbox.append(decision)

    def notify(self, event: ClusterEvent[Any]) -> None:
        self.changes.add(event)

    def call_at(self, when: float, callback: Callable[[], None]) -> Timer:
        return self.timers.call_at(when, callback)

    def allow(self, pod: Pod, plugin: str) -> None:
        self.bindings.allow(pod, plugin)

    def reject(self, pod: Pod, plugin: str, message: str) -> None:
        self.bindings.reject(pod, plugin, message)

    def preempt(self, pod: Pod, state: CycleState, rules: VictimRules) -> Plan | Unschedulable:
        nomination = self.nominations.by_uid.get(pod.uid)
        search = Search(self.ledger, self.profiles[pod.scheduler_name], pod, state)
        return search.run(rules, self.shared(Budgets), nomination.node if nomination else None)

    def awaited(self, pod: Pod) -> frozenset[str] | None:
        nomination = self.nominations.by_uid.get(pod.uid)
        return frozenset(nomination.awaits) if nomination else None

    def waiting_pods(self) -> Iterable[Pod]:
        return (entry.pod for entry in self.queue.entries.values() if entry.pool is Pool.UNSCHEDULABLE)

    def plugins(self, pod: Pod, point: str | None = None) -> list[Any]:
        profile = self.profiles[pod.scheduler_name]
        return profile.at[point] if point else profile.plugins
