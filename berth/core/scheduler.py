"""The scheduling cycle. `berth run` wires it to a cluster, and `berth simulate` to a fake one.

The unit of work is a group of pods, and a lone pod is a group of one. A cycle has six steps:

    1. pop      the next tenant's next group
    2. trial    open a trial on the ledger, and take the group's own nominations off it
    3. place    for each member: PreFilter, Filter and Score, and add it to the trial
    4. preempt  if that failed: find victims for each member that fits nowhere, and remove them in the trial
    5. commit   assume every member, nominate every member, or put the group back with its diagnosis
    6. deliver  the events that the commit caused

Steps 2 to 4 change nothing, because the trial is undone. So a group is placed whole or not at all,
nobody is evicted for a group that then does not fit, and `berth explain` can run those steps alone.
`groups/search.py` has steps 3 and 4 for a gang.

The core does no I/O and has one thread. Objects come in through `put` and `delete`, between steps, and
decisions go out through `take_decisions`. Timers, events, resyncs, searches for victims and the attempts
of large gangs each stop after a fixed count of work and resume in a later step. Counting work, not time,
keeps simulations repeatable.
"""

from collections.abc import Callable, Container, Iterator
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any

from berth.config import Configuration
from berth.core.binding import BindingCycles
from berth.core.cluster_events import ClusterEvents
from berth.core.event_handlers import EventHandlers
from berth.core.groups.diagnosis import result_for
from berth.core.groups.placement import Suggestion
from berth.core.groups.search import GroupSearches
from berth.core.handle import PluginHandle
from berth.core.inspector import Inspector
from berth.core.pausing import Pausable, advance, finish, for_each, undo
from berth.core.placement import find_node, run_post_filters
from berth.core.preemption.budgets import Budgets
from berth.core.preemption.engine import PreemptionEngine
from berth.core.preemption.nominations import Nominations
from berth.core.preemption.search import SearchScope
from berth.core.profile import Profile
from berth.core.queue.group import MOST_CANDIDATES, QueuedGroup
from berth.core.queue.scheduling_queue import SchedulingQueue
from berth.core.reporter import AttemptReporter
from berth.core.result import FilterUnfinishedError, MemberResult, ScheduleResult
from berth.core.resync import resync
from berth.core.state import SchedulerState
from common.framework.decisions import Decision
from common.framework.status import CycleState
from common.objects.pod import Pod
from common.objects.record import Kind, R

_TIMERS_PER_STEP = 256  # keeps a step short when thousands fall due together
_RESYNC_OBJECTS_PER_STEP = 200
_REGROUPED_PER_STEP = 256


class Scheduler:
    """Every profile of one configuration, with the queue and the ledger that they share."""

    def __init__(self, configuration: Configuration, clock: Callable[[], float]) -> None:
        self._state = state = SchedulerState(clock)
        self._ledger = state.ledger
        self._queue = queue = SchedulingQueue(state, configuration)
        self._events = events = ClusterEvents(state.ledger, queue)
        self._reporter = AttemptReporter(state, queue, events)
        self._bindings = bindings = BindingCycles(state, queue, self._reporter)
        self._profiles: dict[str, Profile] = {}
        budgets = Budgets(state, events)
        self._nominations = nominations = Nominations(state, queue, bindings, budgets)
        self._preemption = PreemptionEngine(state, self._profiles, queue, nominations, budgets)
        self._group_searches = GroupSearches(state, self._preemption)
        self._handlers = EventHandlers(state, self._profiles, queue, events, bindings, nominations)
        self.handle = PluginHandle(
            state,
            self._profiles,
            queue,
            events,
            bindings,
            nominations,
            self._preemption,
            self._handlers.regroup,
            configuration.volume_binder,
        )
        self.inspector = Inspector(self._profiles, state, queue, bindings, nominations, self._evaluate_alone)
        for resolved in configuration.profiles:
            profile = self._profiles[resolved.name] = Profile(resolved, self.handle)
            queue.register_events(profile)
        if any(profile.post_filter for profile in self._profiles.values()):
            budgets.watch()
        state.listers.freeze()
        self.kinds: list[Kind[Any]] = list(state.listers.stores)  # each needs an informer
        self.optional_kinds = state.listers.optional  # those that the scheduler can start without
        self.metrics = state.metrics.registry
        self.attempts = 0
        self._resync: Iterator[None] | None = None  # the one under way
        self._cycle: Pausable[None] | None = None  # the attempt that has paused

    # The cycle.

    def step(self, busy: Container[str] = ()) -> bool:
        """Do a slice of the timers and events that are due, and of at most one cycle. False if idle.

        The `busy` tenants get no attempt, and others only if they take no room that those need.
        """
        if self._cycle is None:
            if self._handlers.restore_nominations():
                return True  # until all are restored, their room would look free
            worked = self._catch_up()
            if (group := self._queue.pop(busy)) is None:  # 1. pop
                return worked or self._queue.is_choosing
            if group.key and not self._queue.still_belongs(group.first):
                self._regroup(group)
                return True
            self._cycle = self._attempt(group)
        if advance(self._cycle):
            self._cycle = None
        return True

    @property
    def is_paused(self) -> bool:
        """Whether an attempt is under way. The ledger may then show its trial, so nobody should read it."""
        return self._cycle is not None

    def _attempt(self, group: QueuedGroup) -> Pausable[None]:
        self.attempts += 1
        began = perf_counter()
        try:
            results = yield from self._evaluate(group, CycleState(), in_slices=True)
            self._state.metrics.algorithm_duration.observe(perf_counter() - began)
            yield from self._commit(group, results)  # 5. commit
        except FilterUnfinishedError:
            self._queue.add_searching(group)
        except Exception as error:
            self._state.metrics.plugin_raised(f"the attempt for {group.first.key}")
            self._reporter.failed(group, f"a plugin failed: {error!r}")
        self._events.publish()  # 6. deliver. The waiting pods hear them at the start of the next step.
        self._queue.done(group)

    def _evaluate(
        self, group: QueuedGroup, state: CycleState, *, in_slices: bool
    ) -> Pausable[list[MemberResult]]:
        """Steps 2 to 4. Every result has a node or a plan, or else there is one, with the diagnosis."""
        ledger = self._ledger
        ledger.rebuild_indexes()
        with ledger.trial() as trial:  # 2. trial
            # A nomination keeps the room from other pods, and not from the nominee itself.
            own = list(filter(None, map(ledger.holdings.get, islice(group.members, MOST_CANDIDATES))))
            if own:
                yield from for_each(trial.remove, own)
            if group.key:  # 3. place and 4. preempt, member by member
                draft = {holding.pod.uid: Suggestion(holding.node.name) for holding in own}
                results = yield from self._group_searches.run(group, group.key, draft, in_slices=in_slices)
                yield from undo(trial)
            else:
                pod = group.first
                nominated = own[0].node if own else None
                result = find_node(group.profile, pod, state, ledger.nodes, nominated)  # 3. place
                if result.eviction_may_help:
                    self._preempt(group.profile, pod, state, result, in_slices=in_slices)  # 4. preempt
                results = [MemberResult(pod, state, result)]
        if ledger.indexes_suspect:
            raise RuntimeError("an index failed to follow the trial, so its result may be wrong")
        if group.holds_room and not (result := results[0].result).has_node_or_plan:
            result.held = next(
                filter(None, (plugin.held_for(group) for plugin in group.profile.hold_plugins)), ""
            )
        return results

    def _preempt(
        self, profile: Profile, pod: Pod, state: CycleState, result: ScheduleResult, *, in_slices: bool
    ) -> None:
        if self._nominations.waits_for_victims(pod.uid):
            result.preemption = self._nominations.by_uid[pod.uid].cause
        else:
            self._preemption.scope = SearchScope(self._preemption.cursors if in_slices else None)
            run_post_filters(profile, pod, state, result)

    def _commit(self, group: QueuedGroup, results: list[MemberResult]) -> Pausable[None]:
        """Step 5: begin to bind the group, evict for it and nominate it, or have it wait."""
        last = results[-1].result
        if group.flushed and last.has_node_or_plan:
            self._state.metrics.rescued.inc()
        if last.has_node_or_plan and not any(member.result.plan for member in results):
            self._nominations.release_others(group, results)
            yield from self._bindings.begin(group, results)
            return
        if any(member.result.preemption for member in results):
            self._state.metrics.preemption_attempts.inc()
        if not last.has_node_or_plan:
            self._nominations.keep_or_release(group, last)
            self._wait(group, results[-1])
            return
        preemptor = next(member for member in results if member.result.plan)
        if delay := self._nominations.eviction_delay(group, results):
            preemptor.result.preemption, preemptor.result.retry_at = delay.message, delay.retry_at
        elif not (yield from self._nominations.nominate(group, results)).awaits:
            self._queue.activate(group)  # no running pod had to go, so the room is there now
            return
        self._wait(group, preemptor)

    def _wait(self, group: QueuedGroup, cause: MemberResult) -> None:
        for plugin in () if cause.result.search_unfinished else group.profile.refusal_listeners:
            rejected = any(rejection.plugin is plugin for rejection in cause.result.rejections)
            plugin.pods_refused(group.candidates, by_this_plugin=rejected)
        self._reporter.unschedulable(group, cause)

    def _regroup(self, group: QueuedGroup) -> None:
        """Its members belong elsewhere now, as those of a gang do that has started without them."""
        for uid in list(islice(group.members, _REGROUPED_PER_STEP)):
            self._handlers.regroup(uid)
        if group.members:
            self._queue.activate(group)
        self._queue.done(group)

    def _catch_up(self) -> bool:
        """Does a slice of what has fallen due since the last step. False if nothing had."""
        ran_timers = self._run_timers() | self._advance_a_job()
        resynced = self._resync is not None and bool(list(islice(self._resync, _RESYNC_OBJECTS_PER_STEP)))
        if not resynced:
            self._resync = None
        self._events.publish()
        return self._queue.offer_events() or ran_timers or resynced

    def _run_timers(self) -> bool:
        for count in range(_TIMERS_PER_STEP):
            if (callback := self._state.timers.pop_due()) is None:
                return count > 0
            try:
                callback()
            except Exception:
                self._state.metrics.plugin_raised("a timer")
        return True

    def _advance_a_job(self) -> bool:
        if not (jobs := self._state.jobs):
            return False
        job = jobs.popleft()
        try:
            for _ in islice(job, 1):
                jobs.append(job)
        except Exception:
            self._state.metrics.plugin_raised("a job")
        return True

    def _evaluate_alone(self, pod: Pod, state: CycleState) -> ScheduleResult:
        self._finish_attempt()
        while self._handlers.restore_nominations():
            pass
        profile, group = self._profiles[pod.scheduler_name], self._queue.groups.get(pod.uid)
        key = profile.group_key(pod)
        if group is None or group.key != key or group.members[pod.uid] is not pod:
            group = QueuedGroup({pod.uid: pod}, profile, key, arrival=0)
        while True:
            try:
                return result_for(pod, finish(self._evaluate(group, state, in_slices=False)))
            except FilterUnfinishedError:
                if not self._run_timers():  # a filter gets further only by its timers
                    raise

    # What comes in.

    def put(self, kind: Kind[R], record: R) -> None:
        """An object was added or changed. A paused attempt is finished first, however long that takes."""
        self._finish_attempt()
        self._handlers.put(kind, record)

    def delete(self, kind: Kind[R], record: R) -> None:
        self._finish_attempt()
        self._handlers.delete(kind, record)

    def set_available(self, kind: Kind[Any], problem: str | None) -> None:
        """Say why an optional kind cannot be read, or with None that it has now been listed."""
        self._finish_attempt()
        self._handlers.set_available(kind, problem)

    def resync(self) -> None:
        """Begin to replay the listers and to check the ledger against them. Later steps carry it out."""
        self._resync = resync(self._state, self._handlers.replay, self._queue.wake_all)

    def bind_failed(self, pod: Pod, message: str) -> None:
        """Call this only once it is certain that the Binding did not land."""
        self._between_attempts(partial(self._bindings.fail, pod.uid, message))

    def eviction_failed(self, victim: Pod) -> None:
        self._between_attempts(partial(self._nominations.eviction_failed, victim.uid))

    def _between_attempts(self, change: Callable[[], None]) -> None:
        if self._cycle is None:
            change()
            self._events.publish()
        else:
            self._state.timers.call_at(0, change)

    def _finish_attempt(self) -> None:
        if self._cycle is not None:
            finish(self._cycle)
            self._cycle = None

    def run_due_timers(self) -> None:
        """Apply what time has already decided, such as that a victim is overdue. No pod is tried."""
        while self._run_timers() or self._advance_a_job():
            pass

    # What goes out.

    def take_decisions(self) -> list[Decision]:
        """An attempt's decisions come together, so a leader that stops in a pause has made none of them."""
        if self._cycle is not None:
            return []
        decisions, self._state.decisions = self._state.decisions, []
        return decisions

    def skip_quota_reasons(self) -> None:
        """For a simulation that reads no condition: saves the work of telling which pods are over quota."""
        self._queue.over_quota.enabled = False

    def next_deadline(self) -> float | None:
        """When `step` will have work although no event has come."""
        return self._state.timers.next_deadline()
