"""The core's face. `berth run` wires it to a cluster, and `berth simulate` to files."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from berth.config import Configuration
from berth.core import cycle
from berth.core.entry import Entry
from berth.core.host import Host
from berth.core.intake import Intake
from berth.core.preemption.sweeps import Sweeps
from berth.core.verdict import Verdict
from common.framework.decisions import Decision
from common.framework.status import CycleState
from common.objects.pod import Pod
from common.objects.record import Kind, R

_TIMERS_PER_STEP = 256  # keeps a step short when thousands fall due together


class Scheduler:
    def __init__(self, configuration: Configuration, clock: Callable[[], float]) -> None:
        self.host = Host(configuration, clock)
        self._intake = Intake(self.host)
        self.kinds: list[Kind[Any]] = list(self.host.stores)  # each needs an informer
        self.metrics = self.host.metrics
        self._sweeps = Sweeps(self.host.queue.entries, clock)

    def put(self, kind: Kind[R], record: R) -> None:
        self._intake.put(kind, record)

    def delete(self, kind: Kind[R], record: R) -> None:
        self._intake.delete(kind, record)

    def resync(self) -> None:
        """Replay the listers, and check the ledger against them."""
        self._intake.resync()

    def bind_failed(self, pod: Pod, message: str) -> None:
        """Only once it is certain that the Binding did not land."""
        self.host.bindings.fail(pod.uid, message)
        self.host.changes.deliver()

    def eviction_failed(self, victim: Pod) -> None:
        self.host.nominations.eviction_failed(victim.uid)
        self.host.changes.deliver()

    def take_decisions(self) -> list[Decision]:
        decisions, self.host.outbox = self.host.outbox, []
        return decisions

    def next_deadline(self) -> float | None:
        """When `step` will have work although no event has come."""
        return self.host.timers.next_deadline()

    def step(self) -> bool:
        """Run the timers that are due and at most one attempt. False if there was nothing to do."""
        host = self.host
        self._intake.restore_nominations()
        ran_timers = self._run_timers()
        host.changes.deliver()
        if (entry := host.queue.pop()) is None:
            return ran_timers
        self._attempt(entry)
        host.changes.deliver()
        host.queue.unschedulable.had_its_turn(entry)
        return True

    def judge(self, pod: Pod, state: CycleState | None = None) -> Verdict:
        """What an attempt for this unbound pod would come to. It changes nothing."""
        host, state = self.host, state or CycleState()
        self._intake.restore_nominations()
        own = host.ledger.holdings.get(pod.uid)
        if own is None:
            return self._judge(pod, state, None)
        with host.ledger.what_if() as what_if:
            what_if.lift(own)  # its nomination keeps the room from others, not from itself
            return self._judge(pod, state, own.node.row)

    def _judge(self, pod: Pod, state: CycleState, nominated: int | None) -> Verdict:
        host = self.host
        profile = host.profiles[pod.scheduler_name]
        verdict = cycle.find_node(profile, pod, state, host.ledger.nodes, nominated)
        if verdict.preemptable and host.nominations.still_waiting(pod.uid):
            verdict.preemption = f"making room on {host.nominations.by_uid[pod.uid].node.name}"
        elif verdict.preemptable:
            cycle.post_filter(profile, pod, state, verdict)
        return verdict

    def _attempt(self, entry: Entry) -> None:
        host, metrics = self.host, self.host.core_metrics
        state, began = CycleState(), perf_counter()
        state.put(self._sweeps)
        try:
            verdict = self.judge(entry.pod, state)
        except Exception as error:
            metrics.plugin_raised(f"the attempt for {entry.pod.key}")
            host.outcomes.erred(entry, f"a plugin failed: {error!r}")
            return
        metrics.algorithm_duration.observe(perf_counter() - began)
        if entry.flushed and (verdict.node or verdict.plan):
            metrics.rescued.inc()
        if verdict.node:
            host.bindings.begin(entry, verdict.node, state)
        else:
            self._preempt_or_wait(entry, verdict)

    def _preempt_or_wait(self, entry: Entry, verdict: Verdict) -> None:
        host, pod, plan = self.host, entry.pod, verdict.plan
        if verdict.preemption:
            host.core_metrics.preemption_attempts.inc()
        if plan is None:
            if until := host.nominations.keep_until(pod.uid):
                verdict.retry_at = min(until, verdict.retry_at or until)
            elif not (verdict.preemptable and host.nominations.still_waiting(pod.uid)):
                host.ledger.forget(pod.uid)  # any nomination has come to nothing
        elif plan.evictions and (until := host.nominations.pause(pod.uid)):
            verdict.preemption = "the room of its last victims was taken, so it pauses before it evicts again"
            verdict.retry_at = until
        else:
            host.nominations.carry_out(pod, plan)
            if not plan.awaits:  # it only displaced nominees, so the room is there now
                host.queue.activate(entry)
                return
        host.outcomes.refused(entry, verdict)

    def _run_timers(self) -> bool:
        for count in range(_TIMERS_PER_STEP):
            if (callback := self.host.timers.pop_due()) is None:
                return count > 0
            try:
                callback()
            except Exception:
                self.host.core_metrics.plugin_raised("a timer")
        return True
