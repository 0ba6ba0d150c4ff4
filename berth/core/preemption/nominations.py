"""Carries plans out: evicts their victims, keeps the room for the preemptors, and wakes those in the end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from berth.core.binding import BindingCycles
from berth.core.pausing import WORK_OF_A_CHANGE, Pausable, finish
from berth.core.preemption.budgets import Budgets
from berth.core.queue.group import MOST_CANDIDATES, QueuedGroup, SubQueue
from berth.core.queue.scheduling_queue import SchedulingQueue
from berth.core.result import MemberResult, ScheduleResult, earliest, making_room_on, name_for
from berth.core.state import SchedulerState
from berth.core.timers import ScheduledCall
from common.accounting.holding import Holding, State
from common.framework.decisions import Evict, RecordEvent
from common.framework.status import Unschedulable
from common.objects.pod import GOES_ALONE, POD, Pod

OVERDUE_AFTER = 30.0  # seconds past its grace period, after which nobody waits for a pod to go
LONGEST_WAIT_FOR_OTHERS = 600.0  # for a pod that is no victim, and whose owner chose its grace period
_KEEP_WHILE_OVERDUE = 600.0
_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 300.0


@dataclass(eq=False, slots=True)
class Nomination:
    """Room that is kept for a group while other pods leave it."""

    group: QueuedGroup
    holdings: dict[str, Holding]  # by member's UID
    cause: str  # as the members' owners are told
    awaits: set[str]  # the UIDs of the pods that have yet to go
    rounds: int  # of evictions that have been made for this group
    deadline: float | None = None  # when it lapses. Set once a victim is overdue.
    paused_until: float | None = None  # before which the group evicts no more
    node_changed: bool = False  # one of its nodes may no longer take its member
    restored: bool = False  # after a restart, so `awaits` is only a guess
    copy_of_awaits: frozenset[str] | None = None  # each member of a gang asks for it


class Nominations:
    """The nominations in force. The ledger has their room, and this has what each one waits for."""

    def __init__(
        self, state: SchedulerState, queue: SchedulingQueue, bindings: BindingCycles, budgets: Budgets
    ) -> None:
        self._state, self._ledger, self._timers = state, state.ledger, state.timers
        self._queue, self._bindings, self._budgets = queue, bindings, budgets
        self.by_uid: dict[str, Nomination] = {}  # by each member's UID
        self.eviction_listeners: list[Callable[[Holding, Pod], None]] = []
        self._by_group: dict[QueuedGroup, Nomination] = {}
        self._awaited_by: dict[str, dict[Nomination, None]] = {}  # by the departing pod's UID
        self._overdue_timers: dict[str, tuple[float, ScheduledCall]] = {}  # by UID, with the time
        self._ledger.listen(self._holding_changed)

    def awaited(self, uid: str) -> frozenset[str] | None:
        nomination = self.by_uid.get(uid)
        if nomination and nomination.copy_of_awaits is None:
            nomination.copy_of_awaits = frozenset(nomination.awaits)
        return nomination.copy_of_awaits if nomination else None

    def waits_for_victims(self, uid: str) -> bool:
        """Whether the pod's victims are going as planned, so that it has no cause to choose others."""
        nomination = self.by_uid.get(uid)
        if nomination is None or nomination.node_changed or nomination.restored:
            return False
        return bool(nomination.awaits) and nomination.awaits <= self._ledger.departing.keys()

    def nominate(self, group: QueuedGroup, members: Sequence[MemberResult]) -> Pausable[Nomination]:
        """Carry out the members' plans, and keep each member's node for it."""
        awaits: set[str] = set()
        evictions = 0
        for member in members:
            if plan := member.result.plan:
                plan.rules.commit(plan)
                awaits |= plan.awaits
                together = {victim.along_with for victim in plan.victims}
                for victim in plan.victims:
                    pod = victim.holding.pod
                    by = f"Preempted by pod {name_for(member.pod, pod)} on node {plan.node}"
                    message = f"{by}: {victim.grounds}"
                    if not victim.along_with and pod.uid not in together and group.profile.group_key(pod):
                        message += GOES_ALONE
                    evictions += self.evict_or_displace(victim.holding, member.pod, message)
                    yield 2 * WORK_OF_A_CHANGE  # listeners hear of it too
        if evictions:
            self._state.metrics.preemption_victims.observe(evictions)
        earlier = self._by_group.get(group)
        rounds = (earlier.rounds if earlier else 0) + bool(evictions)
        self.release_others(group, members)
        nodes = {member.pod.uid: member.node for member in members}
        # A victim that was only waiting in Permit has gone already.
        awaits = {uid for uid in awaits if uid in self._ledger.holdings}
        return (yield from self._record(group, nodes, awaits, rounds))

    def eviction_delay(self, group: QueuedGroup, members: Sequence[MemberResult]) -> Unschedulable | None:
        """A reason not to make the evictions of these plans now."""
        plans = [plan for member in members if (plan := member.result.plan) and plan.evictions]
        if len(plans) > 1 and (limited := plans[0].rules.rate_limit(sum(plan.evictions for plan in plans))):
            return limited  # each search counted only its own victims
        nomination, now = self._by_group.get(group), self._timers.now()
        if (
            not plans
            or nomination is None
            or nomination.awaits
            or nomination.node_changed
            or not nomination.rounds
        ):
            return None
        if nomination.paused_until is None:
            doublings = min(nomination.rounds - 1, 16)
            nomination.paused_until = now + min(_FIRST_PAUSE * 2**doublings, _LONGEST_PAUSE)
        if nomination.paused_until <= now:
            return None
        message = "the room of its last victims was taken, so it pauses before it evicts again"
        return Unschedulable(message, retry_at=nomination.paused_until)

    def keep_or_release(self, group: QueuedGroup, result: ScheduleResult) -> None:
        """The group was refused and has no plan. Its nomination ends, unless its room may still come.

        With an overdue victim it is kept until a deadline. Otherwise the victim's replacement would take
        the room when it comes after all, only to be evicted in turn.
        """
        nomination, now = self._by_group.get(group), self._timers.now()
        group.awaits_victims = self.waits_for_victims(group.first.uid)
        if group.key and result.search_unfinished:
            return
        if (
            nomination
            and not nomination.node_changed
            and any(self._ledger.holdings[awaited].overdue for awaited in nomination.awaits)
        ):
            nomination.deadline = nomination.deadline or now + _KEEP_WHILE_OVERDUE
            if nomination.deadline > now:
                result.retry_at = earliest(result.retry_at, nomination.deadline)
                return
        if not (result.eviction_may_help and group.awaits_victims):
            self._release(group)

    def release_others(self, group: QueuedGroup, placed: Sequence[MemberResult]) -> None:
        """End the nominations of the group's members that are not among these."""
        if len(group.members) > len(placed):
            for uid in sorted({pod.uid for pod in group.candidates} - {member.pod.uid for member in placed}):
                self._ledger.forget(uid)

    def restore(self, group: QueuedGroup) -> None:
        """After a restart. Its victims are not recorded, so until its next attempt it awaits anybody's."""
        nodes = {pod.uid: pod.nominated_node_name for pod in group.candidates if pod.nominated_node_name}
        infos = {self._ledger.nodes.by_name.get(name) for name in nodes.values()}
        if nodes and all(info and info.node is not None for info in infos):
            departing = self._ledger.departing.items()
            awaits = {uid for uid, holding in departing if holding.pod.disruption or holding.node in infos}
            finish(self._record(group, nodes, awaits, rounds=0)).restored = True

    def revoke(self, uid: str) -> None:
        """End the nomination of the pod's group, and have the group choose again."""
        self._release(group := self._queue.groups[uid])
        self._activate(group)

    def node_changed(self, uid: str) -> None:
        """The node that the pod is nominated for may no longer take it, so its group chooses again."""
        if nomination := self.by_uid.get(uid):
            nomination.node_changed = True
            self._activate(nomination.group)

    def eviction_failed(self, uid: str) -> None:
        holding = self._ledger.holdings.get(uid)
        if holding and holding.state is State.EVICTING and not holding.pod.terminating:
            self._budgets.refund(holding)
            self._ledger.cancel_eviction(uid)
            for nomination in self._awaited_by.get(uid, ()):  # an immediate retry would fail in the same way
                self._queue.retry_after_backoff(nomination.group)

    def evict_or_displace(self, victim: Holding, preemptor: Pod, message: str) -> bool:
        """Frees the victim's room. True if that takes an eviction."""
        pod = victim.pod
        if pod.uid not in self._ledger.holdings:
            return False  # it gave its room back with another member of its group
        if victim.nominated:
            self._release(group := self._queue.groups[pod.uid])
            # With backoff, so that nominees cannot displace one another at full speed.
            self._queue.retry_after_backoff(group)
            return False
        if self._bindings.is_unsent(pod.uid):  # it waits in Permit or PreBind, so it need not be deleted
            self._bindings.fail(pod.uid, message)
            return False
        self._budgets.spend(victim)
        self._ledger.mark_evicting(pod.uid)
        self._state.metrics.evictions.inc()
        self._state.decisions += (
            Evict(pod, victim.node.name, preemptor, message),
            RecordEvent(POD, pod, "Normal", "Preempted", message),
        )
        for listener in self.eviction_listeners:
            listener(victim, preemptor)
        return True

    def _record(
        self, group: QueuedGroup, nodes: dict[str, str], awaits: set[str], rounds: int
    ) -> Pausable[Nomination]:
        for uid, node in nodes.items():
            self._ledger.nominate(group.members[uid], node)
            self._drop(uid)
            yield 2 * WORK_OF_A_CHANGE
        holdings = {uid: self._ledger.holdings[uid] for uid in nodes}
        nomination = Nomination(group, holdings, making_room_on(nodes.values()), awaits, rounds)
        group.awaits_victims = bool(awaits)
        self.by_uid |= dict.fromkeys(nodes, nomination)
        self._by_group[group] = nomination
        for uid in awaits:
            self._awaited_by.setdefault(uid, {})[nomination] = None
        return nomination

    def _release(self, group: QueuedGroup) -> None:
        for uid in list(filter(self._ledger.holdings.__contains__, islice(group.members, MOST_CANDIDATES))):
            self._ledger.forget(uid)

    def _drop(self, uid: str) -> None:
        """Forgets the nomination that the pod is part of. The ledger is not touched."""
        if nomination := self.by_uid.get(uid):
            del self._by_group[nomination.group]
            nomination.group.awaits_victims = False
            for member in nomination.holdings:
                del self.by_uid[member]
            for awaited in nomination.awaits:
                del self._awaited_by[awaited][nomination]

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        if old and old.nominated and not (new and new.nominated):
            self._drop(old.pod.uid)
        elif new and (own := self.by_uid.get(new.pod.uid)):
            own.holdings[new.pod.uid] = new
        if new and new.departing:
            self._set_overdue_timer(new)
        elif old and old.pod.uid in self._overdue_timers:
            self._overdue_timers.pop(old.pod.uid)[1].cancel()
            for nomination in self._awaited_by.get(old.pod.uid, ()) if new else ():
                self._activate(nomination.group)  # this pod is staying, so choose again
        if old and not new:
            for nomination in self._awaited_by.pop(old.pod.uid, ()):
                nomination.awaits.remove(old.pod.uid)
                nomination.copy_of_awaits = None
                if not nomination.awaits:
                    nomination.group.awaits_victims = False
                    self._activate(nomination.group)

    def _set_overdue_timer(self, holding: Holding) -> None:
        """A second deletion can shorten the grace period, so the time may move forward."""
        pod, now = holding.pod, self._timers.now()
        stamp = pod.metadata.deletion_timestamp  # which is the end of the grace period
        due = (stamp.timestamp() if stamp else now + pod.grace_period) + OVERDUE_AFTER
        if not (holding.state is State.EVICTING or pod.preempted):
            due = min(due, now + LONGEST_WAIT_FOR_OTHERS)
        if pod.uid in self._overdue_timers:
            earlier_due, timer = self._overdue_timers[pod.uid]
            if earlier_due <= due:
                return
            timer.cancel()
        mark_overdue = partial(self._ledger.mark_overdue, pod.uid)
        self._overdue_timers[pod.uid] = due, self._timers.call_at(due, mark_overdue)

    def _activate(self, group: QueuedGroup) -> None:
        if group.members and group.sub_queue is not SubQueue.IN_FLIGHT:
            self._queue.activate(group)
