"""Takes an API object's change into the core: the lister, the ledger, the plugins, and last the queue."""

import logging

from berth.core.host import Host
from common.objects.node import Node
from common.objects.pod import POD, Pod
from common.objects.record import Kind, R

log = logging.getLogger(__name__)


class Intake:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._nominated_earlier: list[str] = []

    def put(self, kind: Kind[R], new: R) -> None:
        store, key = self._host.stores[kind], new.key
        old = store.get(key)
        if old is not None and old.uid != new.uid:
            self.delete(kind, old)
            old = None
        store[key] = new
        self._apply(kind, old, new)

    def delete(self, kind: Kind[R], record: R) -> None:
        store = self._host.stores[kind]
        if (old := store.get(record.key)) is not None and old.uid == record.uid:
            del store[record.key]
            self._apply(kind, old, None)

    def restore_nominations(self) -> None:
        """Waits for the first attempt, since nodes and victims may be listed after the nominee."""
        while self._nominated_earlier:
            uid = self._nominated_earlier.pop()
            if (entry := self._host.queue.entries.get(uid)) and uid not in self._host.ledger.holdings:
                self._host.nominations.restore(entry.pod)

    def resync(self) -> None:
        host, ledger = self._host, self._host.ledger
        drifted = ledger.recount()
        live = {pod.uid: pod for pod in host.stores[POD].values() if not pod.finished}
        for uid in ledger.holdings.keys() - live.keys():
            drifted.append(f"pod {ledger.holdings[uid].pod.key}")
            ledger.forget(uid)
        for uid, pod in live.items():
            if pod.node_name and (uid not in ledger.holdings or ledger.holdings[uid].pod is not pod):
                drifted.append(f"pod {pod.key}")
        for what in drifted:
            log.warning("the ledger had drifted for %s, and is mended", what)
        host.core_metrics.drift.inc(len(drifted))
        for kind, store in host.stores.items():
            for record in list(store.values()):
                self._apply(kind, record, record)
        if drifted:
            for entry in list(host.queue.entries.values()):
                host.queue.wake(entry)

    def _apply(self, kind: Kind[R], old: R | None, new: R | None) -> None:
        host = self._host
        record = old if new is None else new
        if isinstance(record, Pod):
            self._pod_changed(record, gone=new is None)
        elif isinstance(record, Node):
            self._node_changed(record, gone=new is None)
        for handler in host.subscribers.get(kind, ()):
            try:
                handler(old, new)
            except Exception:
                host.core_metrics.plugin_raised(f"a change to {kind.resource}")
        # A pod's events come from the ledger, which also knows of reservations and nominations.
        if old is not new and not isinstance(record, Pod):
            host.changes.object_changed(kind, old, new)
        host.changes.deliver()

    def _pod_changed(self, pod: Pod, *, gone: bool) -> None:
        host, uid = self._host, pod.uid
        if pod.node_name:
            host.queue.remove(uid)
            host.bindings.confirm(pod)
        if gone or pod.finished or (pod.terminating and not pod.node_name):
            # The API server refuses to bind a terminating pod, so a Binding in flight cannot land.
            host.bindings.abandon(uid)
            host.ledger.forget(uid)
            host.queue.remove(uid)
        elif pod.node_name:
            host.ledger.confirm(pod)
        elif entry := host.queue.entries.get(uid):
            if uid in host.ledger.holdings:
                host.ledger.refresh(pod)
            host.queue.update(entry, pod)
        elif profile := host.profiles.get(pod.scheduler_name):
            host.queue.add(pod, profile)
            if pod.nominated_node_name:
                self._nominated_earlier.append(uid)

    def _node_changed(self, node: Node, *, gone: bool) -> None:
        host = self._host
        if not gone:
            host.ledger.set_node(node)
            return
        holdings = list(host.ledger.nodes.by_name[node.name].holdings.values())
        host.ledger.remove_node(node.name)
        for holding in holdings:
            if holding.nominated:
                host.nominations.revoke(holding.pod.uid)
        for uid in host.bindings.waiting_on(node.name):
            host.bindings.fail(uid, f"node {node.name} was deleted")
