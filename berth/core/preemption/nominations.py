"""Sees a plan through: condemns its victims, keeps their room for the preemptor, and wakes it."""

from dataclasses import dataclass
from functools import partial

from berth.core.entry import Pool
from berth.core.metrics import Metrics
from berth.core.preemption.budgets import Budgets
from berth.core.queue import Queue
from common.accounting.holding import Holding, NodeInfo, State
from common.framework.decisions import Evict, RecordEvent
from common.framework.handle import Handle, Timer
from common.framework.preemption import Plan, Victim
from common.objects.pod import POD, Pod

GIVE_UP_MARGIN = 30.0  # seconds past a pod's grace period
_KEEP_AFTER_GIVING_UP = 600.0
_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 300.0


@dataclass(slots=True)
class Nomination:
    node: NodeInfo
    awaits: set[str]
    rounds: int  # of evictions that have been made for this pod
    paused_until: float | None = None
    gave_up_at: float | None = None


class Nominations:
    def __init__(self, handle: Handle, queue: Queue, metrics: Metrics) -> None:
        self._handle, self._ledger, self._queue, self._metrics = handle, handle.ledger, queue, metrics
        self.by_uid: dict[str, Nomination] = {}
        self._awaited_by: dict[str, set[str]] = {}
        self._deadlines: dict[str, Timer] = {}
        self._ledger.observe(self._holding_changed)

    def still_waiting(self, uid: str) -> bool:
        """Whether the pod's victims are going as planned, so that it has no cause to choose others."""
        awaits = self.by_uid[uid].awaits if uid in self.by_uid else set()
        return bool(awaits) and awaits <= self._ledger.departing.keys()

    def keep_until(self, uid: str) -> float | None:
        """For a pod whose victim is overdue and that found no other way.

        It keeps its nomination for a while, or the victim's replacement would take the room when it
        comes after all, only to be evicted in turn.
        """
        nomination, now = self.by_uid.get(uid), self._handle.now()
        if not nomination or not any(self._ledger.holdings[awaited].overdue for awaited in nomination.awaits):
            return None
        nomination.gave_up_at = nomination.gave_up_at or now
        until = nomination.gave_up_at + _KEEP_AFTER_GIVING_UP
        return until if until > now else None

    def pause(self, uid: str) -> float | None:
        """If the pod's victims went and it still has no room: the time before which it evicts no more."""
        nomination, now = self.by_uid.get(uid), self._handle.now()
        if nomination is None or nomination.awaits or not nomination.rounds:
            return None
        if nomination.paused_until is None:
            doublings = min(nomination.rounds - 1, 16)
            nomination.paused_until = now + min(_FIRST_PAUSE * 2**doublings, _LONGEST_PAUSE)
        return nomination.paused_until if nomination.paused_until > now else None

    def carry_out(self, pod: Pod, plan: Plan) -> None:
        plan.rules.commit(plan)
        for victim in plan.victims:
            if victim.holding.nominated:
                self._ledger.forget(victim.holding.pod.uid)
                # With backoff, so that nominees cannot displace one another at full speed.
                self._queue.retry(self._queue.entries[victim.holding.pod.uid])
            else:
                self._evict(victim, pod, plan.node)
        if plan.evictions:
            self._metrics.preemption_victims.observe(plan.evictions)
        earlier = self.by_uid.get(pod.uid)
        self._nominate(
            pod, plan.node, set(plan.awaits), (earlier.rounds if earlier else 0) + bool(plan.evictions)
        )

    def restore(self, pod: Pod) -> None:
        """After a restart. Which victims were this pod's is not recorded, so it awaits them all."""
        info = self._ledger.nodes.by_name.get(pod.nominated_node_name)
        if info and info.node is not None:
            departing = self._ledger.departing.items()
            awaits = {uid for uid, holding in departing if holding.pod.disruption or holding.node is info}
            self._nominate(pod, info.name, awaits, rounds=0)

    def revoke(self, uid: str) -> None:
        """Take the pod's nomination away, and have it think again."""
        self._ledger.forget(uid)
        self._activate(uid)

    def eviction_failed(self, uid: str) -> None:
        holding = self._ledger.holdings.get(uid)
        if holding and holding.state is State.CONDEMNED and not holding.pod.terminating:
            self._ledger.pardon(uid)
            for nominee in self._awaited_by.get(uid, ()):  # at once, it would only fail again
                self._queue.retry(self._queue.entries[nominee])

    def _evict(self, victim: Victim, preemptor: Pod, node: str) -> None:
        holding = victim.holding
        message = f"Preempted by pod {preemptor.key} on node {node}: {victim.grounds}"
        self._handle.shared(Budgets).spend(holding)
        self._ledger.condemn(holding.pod.uid)
        self._metrics.evictions.inc()
        self._handle.emit(Evict(holding.pod, holding.node.name, preemptor, message))
        self._handle.emit(RecordEvent(POD, holding.pod, "Normal", "Preempted", message))

    def _nominate(self, pod: Pod, node: str, awaits: set[str], rounds: int) -> None:
        self._ledger.nominate(pod, node)
        self._drop(pod.uid)
        self.by_uid[pod.uid] = Nomination(self._ledger.nodes.by_name[node], awaits, rounds)
        for uid in awaits:
            self._awaited_by.setdefault(uid, set()).add(pod.uid)

    def _drop(self, uid: str) -> None:
        if nomination := self.by_uid.pop(uid, None):
            for awaited in nomination.awaits:
                self._awaited_by[awaited].remove(uid)

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        if self._ledger.supposing:
            return
        if old and old.nominated and not (new and new.nominated):
            self._drop(old.pod.uid)
        if new and new.departing:
            self._set_deadline(new.pod)
        elif old and (deadline := self._deadlines.pop(old.pod.uid, None)):
            deadline.cancel()
            for nominee in self._awaited_by.get(old.pod.uid, ()) if new else ():
                self._activate(nominee)  # this one is staying, so choose again
        if old and not new:
            self._awaited_gone(old.pod.uid)

    def _set_deadline(self, pod: Pod) -> None:
        if pod.uid not in self._deadlines:
            stamp = pod.metadata.deletion_timestamp  # which is the end of the grace period
            due = stamp.timestamp() if stamp else self._handle.now() + pod.grace_period
            give_up = partial(self._ledger.give_up_on, pod.uid)
            self._deadlines[pod.uid] = self._handle.call_at(due + GIVE_UP_MARGIN, give_up)

    def _awaited_gone(self, uid: str) -> None:
        for nominee in self._awaited_by.pop(uid, ()):
            self.by_uid[nominee].awaits.remove(uid)
            if not self.by_uid[nominee].awaits:
                self._activate(nominee)

    def _activate(self, uid: str) -> None:
        if (entry := self._queue.entries.get(uid)) and entry.pool is not Pool.IN_FLIGHT:
            self._queue.activate(entry)
