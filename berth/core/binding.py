"""A pod's way from its chosen node to the API's confirmation: Reserve, Permit, PreBind, Bind, PostBind.

The way is a generator that pauses wherever a plugin waits, so other pods are scheduled meanwhile.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from berth.core.entry import Entry
from berth.core.metrics import Metrics
from berth.core.outcomes import Outcomes
from berth.core.queue import Queue
from berth.core.timers import Timer, Timers
from berth.core.verdict import Verdict
from common.accounting.ledger import Ledger
from common.framework.plugin import Plugin
from common.framework.status import CycleState, Unschedulable, Wait
from common.objects.pod import Pod


class _RefusedError(Exception):
    def __init__(self, plugin: Plugin, refusal: Unschedulable) -> None:
        self.plugin, self.refusal = plugin, refusal


@dataclass(eq=False)
class _Flight:
    entry: Entry
    node: str
    state: CycleState
    steps: Iterator[None] = field(init=False)
    waits: dict[str, tuple[Plugin, Timer]] = field(default_factory=dict)  # by plugin name
    permitted: bool = False


class Bindings:
    def __init__(
        self, ledger: Ledger, queue: Queue, timers: Timers, metrics: Metrics, outcomes: Outcomes
    ) -> None:
        self._ledger, self._queue, self._timers, self._metrics = ledger, queue, timers, metrics
        self._outcomes = outcomes
        self._flights: dict[str, _Flight] = {}

    def __contains__(self, uid: str) -> bool:
        return uid in self._flights

    def begin(self, entry: Entry, node: str, state: CycleState) -> None:
        self._ledger.assume(entry.pod, node)
        flight = self._flights[entry.pod.uid] = _Flight(entry, node, state)
        flight.steps = self._steps(flight)
        self._advance(flight)

    def confirm(self, pod: Pod) -> None:
        """The API shows the pod bound, perhaps by someone else."""
        flight = self._flights.get(pod.uid)
        if flight is None or flight.node != pod.node_name or flight.waits:
            self.abandon(pod.uid)
            return
        del self._flights[pod.uid]
        for plugin in flight.entry.profile.post_bind:
            try:
                plugin.post_bind(pod, flight.state, flight.node)
            except Exception:
                self._metrics.plugin_raised("PostBind")
        self._outcomes.bound(flight.entry, pod)

    def abandon(self, uid: str) -> None:
        """Undo what the plugins reserved. The ledger is the caller's to settle."""
        if flight := self._flights.pop(uid, None):
            for _, timer in flight.waits.values():
                timer.cancel()
            for plugin in reversed(flight.entry.profile.reserve):
                try:
                    plugin.unreserve(flight.entry.pod, flight.state, flight.node)
                except Exception:
                    self._metrics.plugin_raised("Unreserve")

    def fail(self, uid: str, message: str) -> None:
        if flight := self._flights.get(uid):
            self._give_back(uid)
            self._outcomes.erred(flight.entry, message)

    def waiting_on(self, node: str) -> list[str]:
        """The pods that are assumed on the node and whose Binding has not been sent."""
        return [uid for uid, flight in self._flights.items() if flight.waits and flight.node == node]

    # Plugins answer from within their event handlers, so the answer takes effect at the next step.

    def allow(self, pod: Pod, plugin: str) -> None:
        if flight := self._flights.get(pod.uid):
            self._timers.call_at(0, partial(self._end_wait, flight, plugin, None))

    def reject(self, pod: Pod, plugin: str, message: str) -> None:
        if flight := self._flights.get(pod.uid):
            self._timers.call_at(0, partial(self._end_wait, flight, plugin, message))

    def _steps(self, flight: _Flight) -> Iterator[None]:
        entry, profile, state, node = flight.entry, flight.entry.profile, flight.state, flight.node
        for reserver in profile.reserve:
            if refusal := reserver.reserve(entry.pod, state, node):
                raise _RefusedError(reserver, refusal)
        yield from self._gate(flight, [(plugin, plugin.permit) for plugin in profile.permit])
        flight.permitted = True
        yield from self._gate(flight, [(plugin, plugin.pre_bind) for plugin in profile.pre_bind])
        annotations: dict[str, str] = {}
        for annotator in profile.annotators:
            annotations |= annotator.binding_annotations(entry.pod, node)
        if not any(binder.bind(entry.pod, state, node, annotations) for binder in profile.bind):
            raise RuntimeError("no bind plugin took the pod")

    def _gate(
        self,
        flight: _Flight,
        checks: Sequence[tuple[Plugin, Callable[[Pod, CycleState, str], Unschedulable | Wait | None]]],
    ) -> Iterator[None]:
        for plugin, check in checks:
            answer = check(flight.entry.pod, flight.state, flight.node)
            if isinstance(answer, Wait):
                time_out = partial(self._end_wait, flight, plugin.name, f"timed out: {answer.message}")
                timer = self._timers.call_at(self._timers.now() + answer.seconds, time_out)
                flight.waits[plugin.name] = plugin, timer
            elif answer:
                raise _RefusedError(plugin, answer)
        if flight.waits:
            if not flight.permitted:
                self._queue.record_events_for(flight.entry)
            yield

    def _end_wait(self, flight: _Flight, name: str, rejection: str | None) -> None:
        if self._flights.get(flight.entry.pod.uid) is not flight or name not in flight.waits:
            return
        plugin, timer = flight.waits.pop(name)
        timer.cancel()
        if rejection is not None:
            self._refuse(flight, plugin, Unschedulable(rejection))
        elif not flight.waits:
            self._advance(flight)

    def _advance(self, flight: _Flight) -> None:
        try:
            next(flight.steps, None)
        except _RefusedError as refused:
            self._refuse(flight, refused.plugin, refused.refusal)
        except Exception as error:
            self._metrics.plugin_raised(f"the binding of {flight.entry.pod.key}")
            self.fail(flight.entry.pod.uid, f"a plugin failed: {error!r}")

    def _refuse(self, flight: _Flight, plugin: Plugin, refusal: Unschedulable) -> None:
        message = f"{plugin.name} refused the pod on {flight.node}: {refusal.message}"
        if flight.permitted:  # PreBind fails on writes, and no event follows a write that failed
            self.fail(flight.entry.pod.uid, message)
        else:
            self._give_back(flight.entry.pod.uid)
            verdict = Verdict(summary=message, blockers=[(plugin, refusal.need)], retry_at=refusal.retry_at)
            self._outcomes.refused(flight.entry, verdict)

    def _give_back(self, uid: str) -> None:
        self.abandon(uid)
        self._ledger.forget(uid)
