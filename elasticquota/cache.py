"""The quota state that all profiles share: the tree, kept in step with the API and the ledger."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

from common.accounting.holding import Holding, State
from common.accounting.ledger import by_sequence
from common.accounting.usage import same_charge
from common.framework.handle import Handle
from common.objects.record import NAMESPACE, Kind, Record
from common.objects.resources import Resources, add
from crds.elasticquota import ELASTIC_QUOTA, QUOTA, ElasticQuota
from elasticquota.args import CapacitySchedulingArgs
from elasticquota.capacity import ClusterCapacity
from elasticquota.charges import NodeCharges
from elasticquota.preemption.earlier_members import TrialSums
from elasticquota.preemption.loop_guard import PreemptionLoopGuard
from elasticquota.topics import RefusedPriority
from elasticquota.tree.arithmetic import preemptible
from elasticquota.tree.quotas import Changes, Quota, Tree
from elasticquota.tree.versions import Resolution, resolve

# Called with the kind of the object that was edited, its old and new versions, and the effect on the tree.
EditListener = Callable[[Kind[Any], Record | None, Record | None, Changes], None]

_key_of = attrgetter("key")


def spec_changed(old: ElasticQuota | None, new: ElasticQuota | None) -> bool:
    """False for an update that leaves the limits and annotations alone, such as a status write."""
    return old is None or new is None or (old.spec, old.fault) != (new.spec, new.fault)


def assignment(namespace: Record | None) -> str | None:
    """The quota that the namespace's annotation names."""
    return namespace.annotations.get(QUOTA) if namespace else None


class QuotaCache:
    """The quota tree with its usage, and what preemption remembers from one attempt to the next."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self.ledger = handle, handle.ledger
        self.charges = NodeCharges(self.ledger)
        self._cluster: ClusterCapacity | None = None
        self._capacity: Resources = {}
        self.version = 0  # goes up with every change to a sum or a limit
        self.without_quota: set[str] = set()  # the namespaces that have pods on nodes and no quota
        # For each pod that was nominated with a plan, the resources that it is charged on that node.
        self.nominated_resources: dict[str, frozenset[str]] = {}
        # Of the pods that have looked for victims in vain. Each lasts while some wait list has it as a topic.
        self.refused_priorities: WeakValueDictionary[int, RefusedPriority] = WeakValueDictionary()
        self.sharing_wait_lists: set[str] = set()  # the namespaces whose pods may wait among other quotas'
        # The resources that waiting pods would be charged on some nodes. No pod's request names them.
        self.charged_by_node: set[str] = set()
        self.loop_guard = PreemptionLoopGuard()
        # Called with the keys of the quotas whose status may have changed. None is all of them.
        self.on_change: Callable[[Iterable[str] | None], None] = lambda keys: None
        self.on_edit: EditListener = lambda kind, old, new, changes: None
        self.edit_listeners: list[Callable[[Changes], None]] = []
        # By namespace, then by resource: how many nominees that are not preemptible request it.
        self._promised: dict[str, dict[str, int]] = {}
        self._departing: dict[str, dict[str, list[Holding]]] = {}  # by resource and namespace, in sequence
        self.in_trials = TrialSums(handle.waiting_group)
        self._objects: dict[str, ElasticQuota] = {}
        self._assigned: dict[str, str] = {}
        self._resolution: Resolution | None = None
        self._tree: Tree | None = None
        handle.subscribe(ELASTIC_QUOTA, self._quota_changed)
        handle.subscribe(NAMESPACE, self._namespace_changed)
        self.ledger.observe(self._update_sums, self._invalidate)
        self.ledger.listen(self._holding_committed)

    def configure(self, args: CapacitySchedulingArgs) -> None:
        """Takes the args that are the same in all profiles. Each profile calls it at the start."""
        if args.resource_flavors and not self.charges.flavors:
            self.charges.set_flavors(args.resource_flavors)
        if args.scale_mins_to_cluster and self._cluster is None:
            self._cluster = ClusterCapacity(self._handle, self.charges, self._capacity_changed)

    @property
    def resolution(self) -> Resolution:
        """First made on demand, so that it does not depend on the order in which quotas are listed."""
        if self._resolution is None:
            self._resolution = resolve(self._objects.values(), {})
        return self._resolution

    @property
    def tree(self) -> Tree:
        """Built on first use and after a resync. Edits change it in place."""
        return self._tree or self._build()

    def promised(self, quota: Quota) -> set[str]:
        """The resources that the quota's nominees request, of those nominees that are not preemptible."""
        by_namespace = self.tree.by_namespace
        if not self._promised:
            return set()
        fewer = self._promised if len(self._promised) < len(quota.namespaces) else quota.namespaces
        return {r for name in fewer if by_namespace.get(name) is quota for r in self._promised.get(name, ())}

    def departing(self, resource: str, counts: Callable[[str], bool]) -> Iterator[Holding]:
        """The departing pods with the resource, of each namespace that counts in turn, newest first."""
        by_namespace = self._departing.get(resource, {})
        for namespace in filter(counts, sorted(by_namespace)):
            yield from reversed(by_namespace[namespace])

    def _build(self) -> Tree:
        self._tree = tree = Tree(self.resolution, self._assigned, self.ledger.namespaces)
        tree.flavors = {flavor.name: flavor.resource for flavor in self.charges.flavors}
        tree.set_capacity(self._capacity)
        self.without_quota = self.ledger.namespaces.keys() - tree.by_namespace.keys()
        self._promised, self._departing = {}, {}
        for holding in self.ledger.holdings.values():
            self._index(holding, 1)
        self.version += 1
        return tree

    def _invalidate(self) -> None:
        self._tree = None
        self.on_change(None)

    # Edits of quotas and namespaces.

    def _quota_changed(self, old: ElasticQuota | None, new: ElasticQuota | None) -> None:
        if not (record := old if new is None else new):
            return
        if old is new:  # a resync counts again
            self._invalidate()
        elif old is None and self._resolution is None:
            self._objects[record.key] = record  # the first listing
            self._invalidate()
        elif not spec_changed(old, new):
            self._objects[record.key] = record
            self.on_change([record.key])  # its status may be wrong now
        else:
            tree = self.tree  # before the edit: the version that it replaces may be the last good one
            self._objects[record.key] = record
            if new is None:
                del self._objects[record.key]
            self._edited(ELASTIC_QUOTA, old, new, tree.update(self.resolution.replace(old, new)))
            self.loop_guard = PreemptionLoopGuard()

    def _namespace_changed(self, old: Record | None, new: Record | None) -> None:
        if not (record := old if new is None else new):
            return
        if new is None:
            self.loop_guard.forget(record.name)
        if assignment(old) == (key := assignment(new)):
            return
        tree = self.tree if self._resolution else None
        if key is None:
            self._assigned.pop(record.name, None)
        else:
            self._assigned[record.name] = key.strip()
        if tree:
            self._edited(NAMESPACE, old, new, tree.annotate(record.name, self._assigned.get(record.name)))

    def _capacity_changed(self, capacity: Resources) -> None:
        if capacity == self._capacity:
            return
        tree, self._capacity = self.tree, capacity
        changes = tree.set_capacity(capacity)
        if scaled := changes.keys & self._objects.keys():
            record = self._objects[min(scaled)]  # the queue hears of it as of an edit of a min
            self._edited(ELASTIC_QUOTA, record, record, changes)

    def _edited(self, kind: Kind[Any], old: Record | None, new: Record | None, changes: Changes) -> None:
        self.version += 1
        self.on_change(sorted(changes.keys))
        self.on_edit(kind, old, new, changes)
        for listener in self.edit_listeners:
            listener(changes)
        for namespace in changes.namespaces:
            self.without_quota.discard(namespace)
            if namespace not in self.tree.by_namespace:
                self.sharing_wait_lists.discard(namespace)
                if namespace in self.ledger.namespaces:
                    self.without_quota.add(namespace)

    # Changes to the ledger.

    def _update_sums(self, old: Holding | None, new: Holding | None) -> None:
        for changed, sign in ((old, -1), (new, 1)) if self.ledger.in_trial else ():
            if changed:
                self.in_trials.note(changed, sign)
        if (tree := self._tree) is None or not (holding := new or old):
            return
        if old:
            self._index(old, -1)
        if new:
            self._index(new, 1)
        if same_charge(old, new):
            return
        namespace = holding.pod.namespace
        if (quota := tree.by_namespace.get(namespace)) is None:
            if namespace in self.ledger.namespaces:
                self.without_quota.add(namespace)
            else:
                self.without_quota.discard(namespace)
            return
        for changed, sign in ((old, -1), (new, 1)):
            if changed:
                for level in (*quota.path, tree.root):
                    level.usage.charge(changed, sign)
                tree.occupy(quota, changed.charge, sign, later=False)
                if not changed.departing:
                    tree.occupy(quota, changed.charge, sign, later=True)
        tree.index_borrowers(quota.path, {*old.charge, *new.charge} if old and new else holding.charge)
        self.version += 1

    def _index(self, holding: Holding, sign: int) -> None:
        """Adds the holding to the indexes of nominees and departing pods, or removes it if `sign` is -1."""
        if holding.nominated and not preemptible(holding.pod):
            counts = self._promised.setdefault(holding.pod.namespace, {})
            add(counts, dict.fromkeys(holding.charge, 1), sign)
            if not counts:
                del self._promised[holding.pod.namespace]
        for resource in holding.charge if holding.departing else ():
            by_namespace = self._departing.setdefault(resource, {})
            holdings = by_namespace.setdefault(holding.pod.namespace, [])
            if sign > 0:
                insort(holdings, holding, key=by_sequence)
            else:
                del holdings[bisect_left(holdings, holding.sequence, key=by_sequence)]
            if not holdings:
                del by_namespace[holding.pod.namespace]
            if not by_namespace:
                del self._departing[resource]

    def _holding_committed(self, old: Holding | None, new: Holding | None) -> None:
        if not (holding := new or old) or same_charge(old, new):
            return
        if not (new and new.nominated):
            self.nominated_resources.pop(holding.pod.uid, None)
        if new is None and holding.state is State.BOUND:  # it ended by itself
            self.loop_guard.forget(holding.pod.namespace)
        if self._tree and (quota := self._tree.by_namespace.get(holding.pod.namespace)):
            self.on_change(map(_key_of, quota.path))
