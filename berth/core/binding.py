"""The binding cycle: a group's way from its chosen nodes to the API's confirmation.

Every member passes Reserve, then every member Permit, then PreBind, and only then are the Bindings
sent. Until that moment, whatever stops one member gives back the room of all. The cycle is a generator
that pauses wherever a plugin waits, so other groups are scheduled meanwhile.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from berth.core.pausing import WORK_OF_A_CHANGE, Pausable
from berth.core.queue.group import QueuedGroup
from berth.core.queue.scheduling_queue import SchedulingQueue
from berth.core.reporter import AttemptReporter
from berth.core.result import MemberResult, RejectingPlugin, ScheduleResult
from berth.core.state import SchedulerState
from berth.core.timers import ScheduledCall
from common.framework.plugin import Plugin
from common.framework.status import CycleState, QuietWait, Unschedulable, Wait
from common.objects.pod import Pod

# A plugin, and its Permit or PreBind method.
_Check = tuple[Plugin, Callable[[Pod, CycleState, str], Unschedulable | Wait | None]]


class _RefusedError(Exception):
    def __init__(self, member: MemberResult, plugin: Plugin, refusal: Unschedulable) -> None:
        self.member, self.plugin, self.refusal = member, plugin, refusal


class _PluginWait(NamedTuple):
    """A `Wait` that a plugin returned, and has not yet ended."""

    plugin: Plugin
    message: str
    time_out: ScheduledCall
    quiet: bool


@dataclass(eq=False)
class _BindingCycle:
    """One group's progress."""

    group: QueuedGroup
    members: dict[str, MemberResult]  # by UID: those that the API has not confirmed, and that have not failed
    steps: Iterator[None] = field(init=False)
    waits: dict[str, dict[str, _PluginWait]] = field(default_factory=dict)  # by UID, then by plugin name
    permitted: bool = False
    sent: bool = False  # the Bindings are on their way, so each member now succeeds or fails alone
    failed: bool = False  # one of them has


class BindingCycles:
    """The binding cycles that are under way."""

    def __init__(self, state: SchedulerState, queue: SchedulingQueue, reporter: AttemptReporter) -> None:
        self._ledger, self._timers, self._metrics = state.ledger, state.timers, state.metrics
        self._queue, self._reporter = queue, reporter
        self._cycles: dict[str, _BindingCycle] = {}  # by each member's UID

    def begin(self, group: QueuedGroup, members: Sequence[MemberResult]) -> Pausable[None]:
        cycle = _BindingCycle(group, {member.pod.uid: member for member in members})
        for uid, member in cycle.members.items():
            self._ledger.assume(member.pod, member.node)
            self._cycles[uid] = cycle
            yield 2 * WORK_OF_A_CHANGE  # listeners hear of it too
        cycle.steps = self._steps(cycle)
        self._advance(cycle)

    def _steps(self, cycle: _BindingCycle) -> Iterator[None]:
        profile, pods = cycle.group.profile, cycle.group.members  # a pod may change while it waits
        for member in cycle.members.values():
            for reserver in profile.reserve:
                if refusal := reserver.reserve(member.pod, member.state, member.node):
                    raise _RefusedError(member, reserver, refusal)
        if profile.permit and self._must_wait(cycle, [(plugin, plugin.permit) for plugin in profile.permit]):
            self._queue.keep_events_for(cycle.group)
            yield
        cycle.permitted = True
        if self._must_wait(cycle, [(plugin, plugin.pre_bind) for plugin in profile.pre_bind]):
            yield
        cycle.sent = True
        for uid, member in list(cycle.members.items()):
            try:
                profile.run_bind(pods[uid], member.state, member.node)
            except Exception as error:
                self._metrics.plugin_raised(f"the binding of {member.pod.key}")
                self.fail(uid, f"a plugin failed: {error!r}")

    def _must_wait(self, cycle: _BindingCycle, checks: Sequence[_Check]) -> bool:
        """Runs the checks for every member. True if any plugin asked to wait."""
        for uid, member in cycle.members.items():
            for plugin, check in checks:
                answer = check(cycle.group.members[uid], member.state, member.node)
                if isinstance(answer, Wait):
                    expire = partial(self._end_wait, cycle, uid, plugin.name, f"timed out: {answer.message}")
                    timer = self._timers.call_at(self._timers.now() + answer.seconds, expire)
                    wait = _PluginWait(plugin, answer.message, timer, isinstance(answer, QuietWait))
                    cycle.waits.setdefault(uid, {})[plugin.name] = wait
                elif answer:
                    raise _RefusedError(member, plugin, answer)
        for uid, waits in cycle.waits.items():
            if not all(wait.quiet for wait in waits.values()):
                message = self.wait_message(uid) or ""
                self._reporter.waiting(cycle.group.members[uid], message, in_permit=not cycle.permitted)
        return bool(cycle.waits)

    def _advance(self, cycle: _BindingCycle) -> None:
        try:
            next(cycle.steps, None)
        except _RefusedError as refused:
            self._refuse(cycle, refused.member, refused.plugin, refused.refusal)
        except Exception as error:
            self._metrics.plugin_raised(f"the binding of {cycle.group.first.key}")
            self._abort(cycle, f"a plugin failed: {error!r}")

    # Plugins answer from within their event handlers, so an answer takes effect at the next step.

    def allow(self, pod: Pod, plugin: str) -> None:
        if cycle := self._cycles.get(pod.uid):
            self._timers.call_at(0, partial(self._end_wait, cycle, pod.uid, plugin, None))

    def reject(self, pod: Pod, plugin: str, message: str) -> None:
        if cycle := self._cycles.get(pod.uid):
            self._timers.call_at(0, partial(self._end_wait, cycle, pod.uid, plugin, message))

    def _end_wait(self, cycle: _BindingCycle, uid: str, plugin: str, rejection: str | None) -> None:
        if (wait := cycle.waits.get(uid, {}).pop(plugin, None)) is None:
            return
        wait.time_out.cancel()
        if not cycle.waits[uid]:
            del cycle.waits[uid]
        if rejection is not None:
            self._refuse(cycle, cycle.members[uid], wait.plugin, Unschedulable(rejection))
        elif not cycle.waits:
            self._advance(cycle)

    def wait_message(self, uid: str) -> str | None:
        """Which plugins hold the pod, and why. None if none does."""
        if (cycle := self._cycles.get(uid)) is None or uid not in cycle.waits:
            return None
        where = f"on {cycle.members[uid].node}, in {'PreBind' if cycle.permitted else 'Permit'}"
        return "; ".join(f"{name} holds the pod {where}: {w.message}" for name, w in cycle.waits[uid].items())

    # The ways in which a member's cycle ends.

    def is_sent(self, uid: str) -> bool:
        """Whether the pod's Binding is on its way."""
        return uid in self._cycles and self._cycles[uid].sent

    def is_unsent(self, uid: str) -> bool:
        """Whether the pod is assumed, and its Binding has not been sent."""
        return uid in self._cycles and not self._cycles[uid].sent

    def confirm(self, pod: Pod) -> None:
        """The API shows the pod bound, perhaps by someone else. It has left the queue."""
        cycle = self._cycles.get(pod.uid)
        if cycle is None or not cycle.sent or cycle.members[pod.uid].node != pod.node_name:
            self.abandon(pod)
            return
        member = cycle.members.pop(pod.uid)
        del self._cycles[pod.uid]
        for plugin in cycle.group.profile.post_bind:
            try:
                plugin.post_bind(pod, member.state, member.node)
            except Exception:
                self._metrics.plugin_raised("PostBind")
        self._reporter.bound(cycle.group, pod)
        self._requeue_remainder(cycle)

    def abandon(self, pod: Pod) -> None:
        """The pod has left the queue without this cycle binding it. Its holding is the caller's to change."""
        if cycle := self._cycles.get(pod.uid):
            self._unreserve(cycle, pod.uid)
            if cycle.sent:
                self._requeue_remainder(cycle)
            else:
                self._abort(cycle, f"{pod.key} has left the group")

    def fail(self, uid: str, message: str) -> None:
        """The pod will not be bound in this cycle. It gives its room back, and is retried after a backoff."""
        if (cycle := self._cycles.get(uid)) is None:
            return
        if not cycle.sent:
            self._abort(cycle, message)
            return
        self._unreserve(cycle, uid)
        self._ledger.forget(uid)
        cycle.failed = True
        self._reporter.binding_failed(cycle.group, uid, message)
        self._requeue_remainder(cycle)

    def _refuse(
        self, cycle: _BindingCycle, member: MemberResult, plugin: Plugin, refusal: Unschedulable
    ) -> None:
        message = f"{plugin.name} refused the pod on {member.node}: {refusal.message}"
        if cycle.permitted:  # PreBind fails on writes, and no event follows a write that failed
            self._abort(cycle, message)
            return
        self._release(cycle)
        rejections = [RejectingPlugin(plugin, refusal.need)]
        result = ScheduleResult(summary=message, rejections=rejections, retry_at=refusal.retry_at)
        self._reporter.unschedulable(cycle.group, MemberResult(member.pod, member.state, result))

    def _abort(self, cycle: _BindingCycle, message: str) -> None:
        self._release(cycle)
        if cycle.group.members:
            self._reporter.failed(cycle.group, message)

    def _release(self, cycle: _BindingCycle) -> None:
        """Ends the waits, and gives back the room of every member."""
        for waits in cycle.waits.values():
            for wait in waits.values():
                wait.time_out.cancel()
        cycle.waits.clear()
        for uid in reversed(list(cycle.members)):
            self._unreserve(cycle, uid)
            self._ledger.forget(uid)

    def _unreserve(self, cycle: _BindingCycle, uid: str) -> None:
        member = cycle.members.pop(uid)
        del self._cycles[uid]
        for plugin in reversed(cycle.group.profile.reserve):
            try:
                plugin.unreserve(cycle.group.members.get(uid, member.pod), member.state, member.node)
            except Exception:
                self._metrics.plugin_raised("Unreserve")

    def _requeue_remainder(self, cycle: _BindingCycle) -> None:
        """Once every Binding is settled, the members that failed or were not in the cycle are tried."""
        if not cycle.members and cycle.group.members:
            (self._queue.retry_after_backoff if cycle.failed else self._queue.activate)(cycle.group)
