"""The ledger: the one record of which pod holds what, shared by every plugin and profile.

Every change replaces one pod's Holding with another, or with nothing:

    nothing -> nominated -> assumed -> bound -> evicting -> nothing

Any step may be skipped, and `forget` leads back to nothing from any state. A nominated pod is
charged to its node like any other, which is what keeps its room from everyone else. A failed
eviction returns the pod to the state that it had.

A change is either committed, or made in a `Trial` and undone when the trial ends. Observers keep
indexes, such as quota sums, so they hear both sorts. Listeners act on changes, as the queue does, so
they hear only commits.

A claim's devices are taken, and charged, until the claim is freed. While no pod on the ledger has them,
the claim has a terminating holding of its own, with an empty request, on the node `NO_NODE`.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from itertools import chain, count
from operator import attrgetter
from typing import Self

from common.accounting.devices import NO_NODE, ChargesByNode, DeviceAllocator, DeviceCount, HeldDevices
from common.accounting.holding import Holding, NodeInfo, State
from common.accounting.nodes import NodeTable
from common.accounting.usage import NamespaceInfo, Usage, same_charge
from common.objects.node import Node
from common.objects.pod import Pod
from common.objects.resources import Resources, add

log = logging.getLogger(__name__)

# Called with (old, new) after the ledger has changed. One side is None when a pod comes or goes.
Observer = Callable[[Holding | None, Holding | None], None]
# What a pod is charged on this node beyond its request, such as its GPUs under the name of their model.
ChargeRule = Callable[[Pod, Node], Resources]

by_sequence = attrgetter("sequence")
_HOLDINGS_PER_ANSWER = 50


def _log_error(during: str) -> None:
    log.exception("a plugin raised during %s", during)


class Ledger:
    """The holdings, indexed by node and by namespace.

    Only `NodeInfo.holdings` has a meaningful order. To put a pod back in its place in the larger
    mappings after each trial would cost as much as they are long, so sort them `by_sequence`.
    """

    def __init__(self, report_error: Callable[[str], None] = _log_error) -> None:
        """`report_error` is called from the `except` block when an observer or a listener raises."""
        self.nodes = NodeTable()
        self.holdings: dict[str, Holding] = {}  # by UID
        self.namespaces: dict[str, NamespaceInfo] = {}
        self.departing: dict[str, Holding] = {}
        self.priorities: Counter[int] = Counter()
        self.device_allocator: DeviceAllocator | None = None
        # The UIDs of the claims' own holdings, by the name of the node that reaches their devices.
        self._unused_claims: dict[str, dict[str, None]] = {}
        self._claim_nodes: dict[str, str] = {}  # the reverse
        self._report_error = report_error
        self._observers: list[tuple[Observer, Callable[[], None] | None]] = []
        self._listeners: list[Observer] = []
        self._pending_rebuilds: dict[Callable[[], None], None] = {}
        self._charge_rules: list[ChargeRule] = []
        self._sequence = count()
        self._trials: list[Trial] = []  # the open ones that have changed something, outermost first

    # For plugins.

    def observe(self, observer: Observer, rebuild: Callable[[], None] | None = None) -> None:
        """Call `observer(old, new)` for every change, those in trials included.

        If it raises, its index may be wrong. `rebuild` is then called before the next decision, and
        must make the index again from `holdings`.
        """
        self._observers.append((observer, rebuild))

    def listen(self, listener: Observer) -> None:
        """Call `listener(old, new)` for every committed change, after all observers have heard of it."""
        self._listeners.append(listener)

    def add_charge_rule(self, rule: ChargeRule) -> None:
        """The rule is asked when a pod is placed or resized, and when its node is first seen.

        A later change to the node leaves the charges of its pods as they are.
        """
        self._charge_rules.append(rule)

    def charge_on(self, pod: Pod, node: Node) -> Resources:
        """What the pod would be charged on this node, apart from its `device_charges`."""
        if not self._charge_rules:
            return pod.request.exact
        charge = dict(pod.request.exact)
        for rule in self._charge_rules:
            add(charge, rule(pod, node))
        return charge

    def allocator_for(self, pod: Pod) -> DeviceAllocator | None:
        """None if the pod is certain to claim no devices."""
        allocator = self.device_allocator
        return allocator if allocator and (pod.claim_names or allocator.backed_resources) else None

    def device_charges(self, pod: Pod, rows: slice) -> ChargesByNode:
        """What the pod's claims would add to its charge on these nodes. Empty for a pod without claims.

        Where too few devices are free, it is what they would add if enough were. A node in no mask adds
        nothing, or is refused for its devices. The answer follows trials.
        """
        allocator = self.allocator_for(pod)
        return allocator.charges(pod, rows) if allocator else ()

    def device_counts(self, pod: Pod, info: NodeInfo) -> Mapping[str, DeviceCount]:
        """By the name that a class is charged as. It is a guess that ignores constraints."""
        return self.device_allocator.counts(pod, info) if self.device_allocator else {}

    def sharing_with(self, holding: Holding, resources: Set[str]) -> list[Holding]:
        """The other pods that must go too, before the devices that it is charged these for are free."""
        if holding.devices is None or self.device_allocator is None:
            return []
        keys = (key for key, charge in holding.devices.charges.items() if not resources.isdisjoint(charge))
        holders = (h for key in keys for h in self.device_allocator.holders(holding.devices.allocations[key]))
        return [other for other in holders if other is not holding]

    def claims_leaving(self, info: NodeInfo) -> list[Holding]:
        """The holdings of the claims on the node that have lost their pods, and are about to be freed."""
        return [self.departing[u] for u in self._unused_claims.get(info.name, ()) if u in self.departing]

    def nodes_with_unused_claims(self) -> list[NodeInfo]:
        return [self.nodes.by_name[name] for name in self._unused_claims if name in self.nodes.by_name]

    def trial(self) -> "Trial":
        return Trial(self)

    @property
    def in_trial(self) -> bool:
        """Whether the ledger now shows changes that will be undone."""
        return bool(self._trials)

    # Their names in the first release, which plugins may use.
    what_if = trial
    supposing = in_trial

    def has_priority_below(self, priority: float) -> bool:
        return any(other < priority for other in self.priorities)

    # For the scheduler.

    def set_node(self, node: Node) -> None:
        info = self.nodes.ensure(node.name)
        first_seen = info.node is None
        self.nodes.set_node(info, node)
        if first_seen and self._charge_rules:  # pods may be listed before their node
            for holding in list(info.holdings.values()):
                self._commit(replace(holding, charge=self._charge_of(holding.pod, info, holding.devices)))

    def remove_node(self, name: str) -> None:
        if info := self.nodes.by_name.get(name):
            self.nodes.set_node(info, None)
            self.nodes.drop_if_unused(info)

    def nominate(self, pod: Pod, node: str) -> None:
        self._commit(self._place(pod, node, State.NOMINATED))

    def assume(self, pod: Pod, node: str) -> None:
        self._commit(self._place(pod, node, State.ASSUMED))

    def confirm(self, pod: Pod) -> None:
        """The API shows the pod on a node, whoever bound it."""
        old = self.holdings.get(pod.uid)
        state = State.EVICTING if old and old.state is State.EVICTING else State.BOUND
        self._commit(self._holding(pod, pod.node_name, state, overdue=bool(old and old.overdue)))

    def refresh(self, pod: Pod) -> None:
        """A nominated or assumed pod has changed, and the API still shows it unbound."""
        old = self.holdings[pod.uid]
        self._commit(self._holding(pod, old.node.name, old.state, overdue=old.overdue))

    def mark_evicting(self, uid: str) -> None:
        self._commit(replace(self.holdings[uid], state=State.EVICTING))

    def cancel_eviction(self, uid: str) -> None:
        old = self.holdings[uid]
        self._commit(replace(old, state=State.BOUND if old.pod.node_name else State.ASSUMED, overdue=False))

    def mark_overdue(self, uid: str) -> None:
        self._commit(replace(self.holdings[uid], overdue=True))

    def forget(self, uid: str) -> Holding | None:
        if old := self.holdings.get(uid):
            self._replace(old, None)
            self._tell_listeners(old, None)
            self.nodes.drop_if_unused(old.node)
        return old

    def set_devices(self, uid: str, devices: HeldDevices | None) -> None:
        """The pod's claims have changed, or which of their pods is charged for them."""
        old = self.holdings[uid]
        self._commit(replace(old, devices=devices, charge=self._charge_of(old.pod, old.node, devices)))

    def hold_claim(self, placeholder: Pod, devices: HeldDevices, node: str, *, overdue: bool) -> None:
        """Give a claim a holding of its own, under the placeholder's UID. `node` reaches its devices."""
        uid, old = placeholder.uid, self.holdings.get(placeholder.uid)
        self._unused_claims.setdefault(self._claim_nodes.setdefault(uid, node), {})[uid] = None
        info, sequence = self.nodes.ensure(NO_NODE), old.sequence if old else next(self._sequence)
        self._commit(Holding(placeholder, info, State.EVICTING, devices.charge, sequence, overdue, devices))

    def release_claim(self, uid: str) -> None:
        if (node := self._claim_nodes.pop(uid, None)) is not None:
            del self._unused_claims[node][uid]
            if not self._unused_claims[node]:
                del self._unused_claims[node]
            self.forget(uid)

    def is_removed_in_trial(self, holding: Holding) -> bool:
        """Whether an open trial has taken the holding off the ledger."""
        return any(trial.changes.get(holding) is False for trial in self._trials)

    @property
    def indexes_suspect(self) -> bool:
        """Whether an observer has raised, and its index has not been rebuilt since."""
        return bool(self._pending_rebuilds)

    def rebuild_indexes(self) -> None:
        """Rebuild the indexes whose observers have raised. A rebuild that raises too stays due."""
        while self._pending_rebuilds:
            rebuild = next(iter(self._pending_rebuilds))
            rebuild()
            del self._pending_rebuilds[rebuild]

    def check_sums(self) -> Iterator[bool]:
        """For each node and each namespace in turn, whether its sums are those of its holdings.

        A large namespace gives True several times before its answer, so that the caller can pause.
        """
        for info in list(self.nodes.by_name.values()):
            requested: dict[str, int] = {}
            scored: dict[str, int] = {}
            for holding in info.holdings.values():
                add(requested, holding.pod.request.on_node)
                add(scored, holding.pod.request.scored)
            yield (requested, scored) == (info.requested, info.scored)
        for namespace in list(self.namespaces.values()):
            # Both are copied at once, because the ledger may change between two answers.
            holdings = list(chain.from_iterable(same.values() for same in namespace.by_priority.values()))
            expected, found = Usage(), Usage()
            expected.merge(namespace.usage)
            for start in range(0, len(holdings), _HOLDINGS_PER_ANSWER):
                found.merge(Usage.of(holdings[start : start + _HOLDINGS_PER_ANSWER]))
                yield True
            yield found == expected

    def recount(self) -> list[str]:
        """Make every sum again from the holdings, and name the nodes and namespaces that had drifted."""

        def sums() -> dict[str, object]:
            nodes = {f"node {i.name}": (i.requested, i.scored) for i in self.nodes.by_name.values()}
            return {**nodes, **{f"namespace {name}": info.usage for name, info in self.namespaces.items()}}

        before, holdings = sums(), sorted(self.holdings.values(), key=by_sequence)
        self.nodes.clear_charges()
        for index in (self.holdings, self.namespaces, self.departing, self.priorities):
            index.clear()
        for holding in holdings:
            self._enter(holding)
            self._charge(holding, 1)
        after = sums()
        return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))

    def _place(self, pod: Pod, node: str, state: State) -> Holding:
        """The holding of a pod that the scheduler has chosen this node for, with its choice of devices."""
        holding = self._holding(pod, node, state)
        if (allocator := self.allocator_for(pod)) is None:
            return holding
        devices = allocator.choose(pod, holding.node, nominated=holding.nominated)
        if devices is holding.devices:
            return holding
        return replace(holding, devices=devices, charge=self._charge_of(pod, holding.node, devices))

    def _holding(self, pod: Pod, node: str, state: State, *, overdue: bool = False) -> Holding:
        """A pod that stays on its node keeps its sequence and devices, and its charge unless resized."""
        info, old = self.nodes.ensure(node), self.holdings.get(pod.uid)
        if old is None or old.node is not info:
            return Holding(pod, info, state, self._charge_of(pod, info, None), next(self._sequence), overdue)
        same_request = old.pod.request is pod.request or old.pod.request == pod.request
        # The node may have got another flavor since the nomination.
        same_charge = same_request and old.nominated == (state is State.NOMINATED)
        charge = old.charge if same_charge else self._charge_of(pod, info, old.devices)
        return Holding(pod, info, state, charge, old.sequence, overdue, old.devices)

    def _charge_of(self, pod: Pod, info: NodeInfo, devices: HeldDevices | None) -> Resources:
        """A pod that is on the node has to be recorded, so if a rule raises it is charged its request."""
        try:
            charge = pod.request.exact if info.node is None else self.charge_on(pod, info.node)
        except Exception:
            self._report_error(f"the charge of {pod.key}")
            charge = pod.request.exact
        if devices and devices.charges:
            add(charge := dict(charge), devices.charge)
        return charge

    def _commit(self, new: Holding) -> None:
        old = self.holdings.get(new.pod.uid)
        self._replace(old, new)
        self._tell_listeners(old, new)
        if old:
            self.nodes.drop_if_unused(old.node)

    def _replace(self, old: Holding | None, new: Holding | None) -> None:
        changes_sums = not same_charge(old, new)
        if old:
            if changes_sums:
                self._charge(old, -1)
            if not new or new.node is not old.node or new.pod.priority != old.pod.priority:
                self._leave(old)
        if new:
            self._enter(new)
            if changes_sums:
                self._charge(new, 1)
        for observer, rebuild in self._observers:
            try:
                observer(old, new)
            except Exception:  # the other observers must still hear of it
                self._report_error("a change to the ledger")
                if rebuild:
                    self._pending_rebuilds[rebuild] = None

    def _tell_listeners(self, old: Holding | None, new: Holding | None) -> None:
        for listener in self._listeners:
            try:
                listener(old, new)
            except Exception:
                self._report_error("a change to the ledger")

    def _charge(self, holding: Holding, sign: int) -> None:
        self.nodes.charge(holding, sign)
        self.namespaces[holding.pod.namespace].usage.charge(holding, sign)

    def _enter(self, holding: Holding) -> None:
        pod, uid = holding.pod, holding.pod.uid
        if (namespace := self.namespaces.get(pod.namespace)) is None:
            namespace = self.namespaces[pod.namespace] = NamespaceInfo()
        if uid not in self.holdings:
            self.priorities[pod.priority] += 1
        self.holdings[uid] = holding.node.holdings[uid] = holding
        namespace.by_priority.setdefault(pod.priority, {})[uid] = holding
        if holding.departing:
            self.departing[uid] = holding
        else:
            self.departing.pop(uid, None)

    def _leave(self, holding: Holding) -> None:
        pod, uid = holding.pod, holding.pod.uid
        by_priority = self.namespaces[pod.namespace].by_priority
        del self.holdings[uid], holding.node.holdings[uid], by_priority[pod.priority][uid]
        self.departing.pop(uid, None)
        self.priorities[pod.priority] -= 1
        if not self.priorities[pod.priority]:
            del self.priorities[pod.priority]
        if not by_priority[pod.priority]:
            del by_priority[pod.priority]
            if not by_priority:
                del self.namespaces[pod.namespace]


class Trial:
    """Adds and removes holdings, and undoes all of it when its `with` block ends. Trials may nest.

    A trial that changes nothing costs nothing, so every scheduling cycle can open one.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.changes: dict[Holding, bool] = {}  # in order; True for an addition
        self._reordered: set[NodeInfo] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        ledger = self._ledger
        if self not in ledger._trials:
            return
        while self.changes:
            self.undo_last()
        for info in self._reordered:
            info.holdings = {h.pod.uid: h for h in sorted(info.holdings.values(), key=by_sequence)}
        ledger._trials.remove(self)

    def add(self, pod: Pod, node: str) -> Holding:
        """Assume a pod that holds nothing on a node that exists."""
        holding = self._ledger._place(pod, node, State.ASSUMED)
        self._note(holding, added=True)
        self._ledger._replace(None, holding)
        return holding

    def remove(self, holding: Holding) -> None:
        """Take off a holding that was there when the trial began."""
        self._note(holding, added=False)
        self._reordered.add(holding.node)
        self._ledger._replace(holding, None)

    def remove_all(self, holdings: Iterable[Holding]) -> None:
        for holding in list(holdings):
            self.remove(holding)

    def restore(self, holding: Holding) -> None:
        """Undo one `remove` before the trial ends."""
        del self.changes[holding]
        self._ledger._replace(None, holding)

    def undo_last(self) -> None:
        holding, added = self.changes.popitem()
        self._ledger._replace(*((holding, None) if added else (None, holding)))

    # Their names in the first release, which plugins may use.
    lift, lift_all, put_back = remove, remove_all, restore

    def _note(self, holding: Holding, *, added: bool) -> None:
        if self not in self._ledger._trials:
            self._ledger._trials.append(self)
        self.changes[holding] = added
