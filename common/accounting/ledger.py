"""The ledger: the one record of which pod holds what, shared by every plugin and profile.

Every transition is `_replace(old, new)` of one pod's Holding:

    nothing -> nominated -> assumed -> bound -> condemned -> nothing

Any step may be skipped, and `forget` leads back to nothing from any state. A nominated pod is
charged to its node like any other, which is what keeps its room from everyone else. Sums change
with each transition, and observers keep their own sums from the same calls.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from common.accounting.holding import Holding, State
from common.accounting.nodes import NodeTable
from common.objects.node import Node
from common.objects.pod import Pod
from common.objects.resources import add

log = logging.getLogger(__name__)

# Called with (old, new) after the ledger has changed. One side is None when a pod comes or goes.
Observer = Callable[[Holding | None, Holding | None], None]


@dataclass(slots=True)
class Usage:
    """Exact sums of effective requests."""

    used: dict[str, int] = field(default_factory=dict)  # assumed, bound or condemned
    nominated: dict[str, int] = field(default_factory=dict)
    terminating: dict[str, int] = field(default_factory=dict)  # the part of `used` that is on its way out
    departing: dict[str, int] = field(default_factory=dict)  # the part of that which is not overdue

    def charge(self, holding: Holding, sign: int) -> None:
        request = holding.pod.request.exact
        add(self.nominated if holding.nominated else self.used, request, sign)
        if holding.terminating:
            add(self.terminating, request, sign)
            if not holding.overdue:
                add(self.departing, request, sign)

    def merge(self, other: "Usage") -> None:
        add(self.used, other.used)
        add(self.nominated, other.nominated)
        add(self.terminating, other.terminating)
        add(self.departing, other.departing)


@dataclass(slots=True)
class NamespaceInfo:
    usage: Usage = field(default_factory=Usage)
    by_priority: dict[int, dict[str, Holding]] = field(default_factory=dict)  # then by UID


def same_charge(old: Holding | None, new: Holding | None) -> bool:
    """Whether a transition leaves every sum as it was, as most status updates do."""
    return (
        old is not None
        and new is not None
        and old.node is new.node
        and (old.pod.request is new.pod.request or old.pod.request == new.pod.request)
        and (old.nominated, old.terminating, old.overdue) == (new.nominated, new.terminating, new.overdue)
    )


class Ledger:
    def __init__(self) -> None:
        self.nodes = NodeTable()
        self.holdings: dict[str, Holding] = {}  # by UID
        self.namespaces: dict[str, NamespaceInfo] = {}
        self.departing: dict[str, Holding] = {}
        self.priorities: Counter[int] = Counter()
        self._observers: list[Observer] = []
        self._what_ifs = 0

    def observe(self, observer: Observer) -> None:
        self._observers.append(observer)

    @property
    def supposing(self) -> bool:
        """True inside a what-if, where a pod that goes has not really gone and will be back."""
        return self._what_ifs > 0

    def what_if(self) -> "WhatIf":
        return WhatIf(self)

    def has_priority_below(self, priority: float) -> bool:
        return any(other < priority for other in self.priorities)

    def set_node(self, node: Node) -> None:
        self.nodes.set_node(self.nodes.ensure(node.name), node)

    def remove_node(self, name: str) -> None:
        if info := self.nodes.by_name.get(name):
            self.nodes.set_node(info, None)
            self.nodes.drop_if_unused(info)

    def nominate(self, pod: Pod, node: str) -> None:
        self._put(Holding(pod, self.nodes.ensure(node), State.NOMINATED))

    def assume(self, pod: Pod, node: str) -> None:
        self._put(Holding(pod, self.nodes.ensure(node), State.ASSUMED))

    def confirm(self, pod: Pod) -> None:
        """The API shows the pod on a node, whoever bound it."""
        old = self.holdings.get(pod.uid)
        state = State.CONDEMNED if old and old.state is State.CONDEMNED else State.BOUND
        self._put(Holding(pod, self.nodes.ensure(pod.node_name), state, bool(old and old.overdue)))

    def refresh(self, pod: Pod) -> None:
        """A nominated or assumed pod has changed, and the API still shows it unbound."""
        self._put(replace(self.holdings[pod.uid], pod=pod))

    def condemn(self, uid: str) -> None:
        self._put(replace(self.holdings[uid], state=State.CONDEMNED))

    def pardon(self, uid: str) -> None:
        old = self.holdings[uid]
        self._put(Holding(old.pod, old.node, State.BOUND if old.pod.node_name else State.ASSUMED))

    def give_up_on(self, uid: str) -> None:
        self._put(replace(self.holdings[uid], overdue=True))

    def forget(self, uid: str) -> Holding | None:
        if old := self.holdings.get(uid):
            self._replace(old, None)
            self.nodes.drop_if_unused(old.node)
        return old

    def recount(self) -> list[str]:
        """Make every sum again from the holdings, and name the nodes and namespaces that had drifted."""

        def sums() -> dict[str, object]:
            nodes = {f"node {i.name}": (i.requested, i.scored) for i in self.nodes.by_name.values()}
            return {**nodes, **{f"namespace {name}": info.usage for name, info in self.namespaces.items()}}

        before, holdings = sums(), list(self.holdings.values())
        self.nodes.clear_charges()
        for index in (self.holdings, self.namespaces, self.departing, self.priorities):
            index.clear()
        for holding in holdings:
            self._enter(holding)
            self._charge(holding, 1)
        after = sums()
        return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))

    def _put(self, new: Holding) -> None:
        old = self.holdings.get(new.pod.uid)
        self._replace(old, new)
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
        for observer in self._observers:
            try:
                observer(old, new)
            except Exception:  # the other observers must still hear of it
                log.exception("a plugin raised while it followed the ledger")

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


class WhatIf:
    """Lifts pods off the ledger, and puts them all back when its `with` block ends."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lifted: dict[Holding, None] = {}

    def __enter__(self) -> Self:
        self._ledger._what_ifs += 1
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for holding in reversed(list(self._lifted)):
                self.put_back(holding)
        finally:
            self._ledger._what_ifs -= 1

    def lift(self, holding: Holding) -> None:
        self._lifted[holding] = None
        self._ledger._replace(holding, None)

    def lift_all(self, holdings: Iterable[Holding]) -> None:
        for holding in list(holdings):
            self.lift(holding)

    def put_back(self, holding: Holding) -> None:
        del self._lifted[holding]
        self._ledger._replace(None, holding)
