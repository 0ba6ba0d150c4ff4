"""Takes an API object's change into the core: the lister, the ledger, the plugins, and last the queue."""

from collections.abc import Mapping
from typing import Any

from berth.core.binding import BindingCycles
from berth.core.cluster_events import ClusterEvents, node_update
from berth.core.preemption.nominations import Nominations
from berth.core.profile import Profile
from berth.core.queue.scheduling_queue import SchedulingQueue
from berth.core.state import SchedulerState
from common.framework.events import Action
from common.objects.node import Node
from common.objects.pod import Pod
from common.objects.record import Kind, R

_RESTORE_WORK_PER_SLICE = 50_000  # counted in departing pods that are looked at


class EventHandlers:
    """What the informers call. State changes before any pod is woken, so none meets the old limits."""

    def __init__(
        self,
        state: SchedulerState,
        profiles: Mapping[str, Profile],
        queue: SchedulingQueue,
        events: ClusterEvents,
        bindings: BindingCycles,
        nominations: Nominations,
    ) -> None:
        self._ledger, self._listers, self._metrics = state.ledger, state.listers, state.metrics
        self._state, self._profiles, self._queue, self._events = state, profiles, queue, events
        self._bindings, self._nominations = bindings, nominations
        self._nominations_to_restore: list[str] = []  # UIDs of pods first seen with a nominated node

    def put(self, kind: Kind[R], new: R) -> None:
        store, key = self._listers.stores[kind], new.key
        old = store.get(key)
        if old is not None and old.uid != new.uid:
            self.delete(kind, old)
            old = None
        store[key] = new
        self._apply(kind, old, new)

    def delete(self, kind: Kind[R], record: R) -> None:
        store = self._listers.stores[kind]
        if (old := store.get(record.key)) is not None and old.uid == record.uid:
            del store[record.key]
            self._apply(kind, old, None)

    def set_available(self, kind: Kind[Any], problem: str | None) -> None:
        unavailable = self._listers.unavailable
        if unavailable.get(kind) == problem:
            return
        if problem is None:
            del unavailable[kind]
        else:
            unavailable[kind] = problem
        self._queue.wake_all_watching(kind)  # they can run now, or else have a new reason to be told

    def restore_nominations(self) -> bool:
        """Restores a slice of the nominations that were made before this start. True if more are left.

        Call it before the first attempt, and no sooner: nodes and victims may be listed after a nominee.
        """
        work = 0
        while self._nominations_to_restore and work < _RESTORE_WORK_PER_SLICE:
            uid = self._nominations_to_restore.pop()
            group = self._queue.groups.get(uid)
            if group and group.is_ready and uid not in self._ledger.holdings:
                self._nominations.restore(group)
                work += 50 * len(group.members) + len(self._ledger.departing)
        return bool(self._nominations_to_restore)

    def regroup(self, uid: str) -> None:
        """Moves a pending pod to the group that it belongs to now, or gives its group a new place."""
        if (group := self._queue.groups.get(uid)) is None or self._bindings.is_sent(uid):
            return
        if self._queue.still_belongs(pod := group.members[uid]):
            self._queue.reorder(group)
        else:
            self._move_to_its_group(pod)

    def replay(self, kind: Kind[R], record: R) -> None:
        """Take in an object again, although it has not changed."""
        self._apply(kind, record, record)

    def _apply(self, kind: Kind[R], old: R | None, new: R | None) -> None:
        record = old if new is None else new
        self._state.changes += 1
        pending = isinstance(record, Pod) and new is not None and record.awaits_binding
        if isinstance(record, Pod) and not pending:
            self._pod_bound_or_ended(record, gone=new is None)
        elif isinstance(record, Node):
            self._node_changed(record, old if isinstance(old, Node) else None, gone=new is None)
        for handler in self._listers.subscribers.get(kind, ()):
            try:
                handler(old, new)
            except Exception:
                self._metrics.plugin_raised(f"a change to {kind.resource}")
        if pending and isinstance(record, Pod):
            self._pending_pod_changed(record)
        # A pod's events come from the ledger, which also knows of reservations and nominations.
        if old is not new and not isinstance(record, Pod):
            self._events.object_changed(kind, old, new)
        self._events.publish()

    def _pod_bound_or_ended(self, pod: Pod, *, gone: bool) -> None:
        self._queue.remove(pod.uid)
        if pod.node_name:
            self._bindings.confirm(pod)
        else:
            self._bindings.abandon(pod)
        if pod.node_name and not (gone or pod.finished):
            self._ledger.confirm(pod)
        else:
            self._ledger.forget(pod.uid)

    def _pending_pod_changed(self, pod: Pod) -> None:
        uid = pod.uid
        if uid not in self._queue.groups:
            if profile := self._profiles.get(pod.scheduler_name):
                self._queue.add(pod, profile)
                if pod.nominated_node_name:
                    self._nominations_to_restore.append(uid)
        elif self._queue.still_belongs(pod) or self._bindings.is_sent(uid):
            if uid in self._ledger.holdings:
                self._ledger.refresh(pod)
            self._queue.update(pod)
        else:
            self._move_to_its_group(pod)

    def _move_to_its_group(self, pod: Pod) -> None:
        uid = pod.uid
        profile = self._queue.groups[uid].profile
        self._queue.remove(uid)
        self._bindings.abandon(pod)
        self._ledger.forget(uid)
        self._queue.add(pod, profile)

    def _node_changed(self, node: Node, old: Node | None, *, gone: bool) -> None:
        if not gone:
            self._ledger.set_node(node)
            if old and node_update(old, node) != Action.UPDATE:
                for uid in list(self._ledger.nodes.by_name[node.name].holdings):
                    self._nominations.node_changed(uid)
            return
        holdings = list(self._ledger.nodes.by_name[node.name].holdings.items())
        self._ledger.remove_node(node.name)
        for uid, holding in holdings:
            if holding.nominated:
                self._nominations.revoke(uid)
            elif self._bindings.is_unsent(uid):
                self._bindings.fail(uid, f"node {node.name} was deleted")
