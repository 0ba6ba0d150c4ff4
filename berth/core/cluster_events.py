"""Turns changes of objects, and of the ledger, into the cluster events that the queue hears.

Events are held here until the ledger and the plugins have all taken the change in.
"""

from typing import Any

from msgspec.structs import replace

from berth.core.queue.scheduling_queue import SchedulingQueue
from common.accounting.holding import Holding
from common.accounting.ledger import Ledger
from common.framework.events import Action, ClusterEvent
from common.objects.node import Node
from common.objects.pod import POD, Pod
from common.objects.record import Kind, R
from common.objects.resources import exceeds


class ClusterEvents:
    """Collects the events of one change, until `publish` passes them to the queue."""

    def __init__(self, ledger: Ledger, queue: SchedulingQueue) -> None:
        self._queue = queue
        self._unpublished: list[ClusterEvent[Any]] = []
        # Pods that came to a node since the last `publish`, so that no waiting pod has heard of them.
        self._arrivals: set[Holding] = set()
        ledger.listen(self._holding_changed)

    def add(self, event: ClusterEvent[Any]) -> None:
        if self._queue.wants_events:
            self._unpublished.append(event)

    def object_changed(self, kind: Kind[R], old: R | None, new: R | None) -> None:
        if old is None:
            action = Action.ADD
        elif new is None:
            action = Action.UPDATE if kind.delete_is_update else Action.DELETE
        elif isinstance(old, Node) and isinstance(new, Node):
            action = node_update(old, new)
        else:
            action = Action.UPDATE
        self.add(ClusterEvent(kind, action, old, new))

    def publish(self) -> None:
        if self._unpublished:
            events, self._unpublished, self._arrivals = self._unpublished, [], set()
            for event in events:
                self._queue.add_event(event)

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        if not self._queue.wants_events:
            return
        stays = old is not None and new is not None and old.node is new.node
        if old and not stays:
            self._room_given_back(old)
        if new is None or new.nominated:
            return
        if old and stays and not old.nominated:
            self.add(ClusterEvent(POD, _pod_update(old, new), _placed(old), _placed(new)))
        else:
            self.add(ClusterEvent(POD, Action.ADD, None, _placed(new)))
            if old is None:
                self._arrivals.add(new)

    def _room_given_back(self, old: Holding) -> None:
        if old in self._arrivals:
            # It was assumed, and then refused at Reserve or Permit before any waiting pod heard of it.
            # Its events are dropped, or two such pods would requeue each other for ever.
            self._unpublished = [event for event in self._unpublished if event.object.uid != old.pod.uid]
        else:
            self.add(ClusterEvent(POD, Action.DELETE, _placed(old), None))


def _placed(holding: Holding) -> Pod:
    """The pod with its node's name set, which it lacks until the API confirms the Binding."""
    pod = holding.pod
    return pod if pod.node_name else replace(pod, node_name=holding.node.name)


def _flags(changed: dict[Action, bool]) -> Action:
    action = Action.UPDATE
    for flag, happened in changed.items():
        if happened:
            action |= flag
    return action


def node_update(old: Node, new: Node) -> Action:
    return _flags(
        {
            Action.UPDATE_NODE_ALLOCATABLE: old.allocatable != new.allocatable,
            Action.UPDATE_NODE_LABEL: old.labels != new.labels,
            Action.UPDATE_NODE_TAINT: (old.taints, old.unschedulable) != (new.taints, new.unschedulable),
        }
    )


def _pod_update(old: Holding, new: Holding) -> Action:
    before, after = old.pod.request.exact, new.pod.request.exact
    return _flags(
        {
            Action.UPDATE_POD_LABEL: old.pod.labels != new.pod.labels,
            Action.UPDATE_POD_SCALE_DOWN: before is not after and exceeds(before, after),
            Action.UPDATE_POD_SCALE_UP: before is not after and exceeds(after, before),
            Action.UPDATE_POD_TERMINATING: old.terminating != new.terminating or old.overdue != new.overdue,
        }
    )
