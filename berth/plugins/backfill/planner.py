"""Chooses the nodes where a pod or gang could start soonest, if no other pod were placed there.

Amounts rank the nodes, and then the real filters check each one that is chosen, in a trial without the pods
that it would wait for. Nodes are checked one at a time, so the work can pause between any two.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from heapq import heapify, heappop, heappush
from itertools import islice
from math import inf
from typing import TypeVar

import numpy as np

from berth.plugins.backfill.hold import HeldNode, deadline_of
from common.accounting.columns import Mask
from common.accounting.holding import Holding, NodeInfo
from common.framework.groups import Counts, GroupDemand, GroupRoom, PodGroupPlugin, RoomPlugin
from common.framework.handle import Handle
from common.framework.holds import HoldPlugin, QuotaLimitsPlugin
from common.framework.plugin import FilterPlugin, VictimRulesPlugin
from common.framework.status import CycleState, Refusal
from common.objects.pod import Pod
from common.objects.resources import PODS, Resources, add, is_extended
from common.objects.shape import Shape

T = TypeVar("T")
Sliced = Generator[None, None, T]  # it yields wherever it may pause

# A pod without a deadline is expected to run this long, and as long again as it has run. So the node with the
# fewest such pods is chosen, and then that with the youngest, since most jobs are short.
_UNKNOWN_REMAINDER = 24 * 3600.0
_DOMAINS_COMPARED = 4
_CLEARLY_LESS = 0.9
_FEWEST_NODES_RANKED = 128  # at a time, those that lack the least first

HoldPlan = dict[str, HeldNode]  # by node name


def remainder_of(holding: Holding, now: float) -> float:
    if (deadline := deadline_of(holding, now)) < inf:
        return max(deadline - now, 1)
    return _UNKNOWN_REMAINDER + max(now - holding.pod.started, 0)


def wait_for(awaited: Iterable[Holding], now: float) -> float:
    """Pods with deadlines end side by side. Each one without makes a long wait likelier, so those add up."""
    known, unknown = 0.0, 0.0
    for holding in awaited:
        if deadline_of(holding, now) < inf:
            known = max(known, remainder_of(holding, now))
        else:
            unknown += remainder_of(holding, now)
    return max(known, unknown)


class EndingPods:
    """Each node's pods that will end some day, the soonest first. A list is kept until they change."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._by_node: dict[str, list[Holding]] = {}
        handle.ledger.listen(self._holding_changed)

    def on(self, info: NodeInfo) -> Sequence[Holding]:
        if info.holdings and info.name not in self._by_node:
            now = self._handle.now()
            ending = (holding for holding in info.holdings.values() if not _stays_with_its_node(holding.pod))
            self._by_node[info.name] = sorted(ending, key=lambda holding: remainder_of(holding, now))
        return self._by_node.get(info.name, ())

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        for holding in filter(None, (old, new)):
            self._by_node.pop(holding.node.name, None)


class Planner:
    """Plans a hold for the members that must start together. It changes nothing."""

    def __init__(
        self, handle: Handle, members: Sequence[Pod], taken: Container[str], checked: Mapping[str, HeldNode]
    ) -> None:
        """`taken` names the nodes that are held for others. `checked` are its own that have not changed."""
        self._handle, self._ledger, self._nodes = handle, handle.ledger, handle.ledger.nodes
        self._taken = taken
        self._first, self._checked, self._ending = members[0], checked, handle.shared(EndingPods)
        grouping = (p for p in handle.plugins(self._first) if isinstance(p, PodGroupPlugin))
        self._grouping = [plugin for plugin in grouping if plugin.group_of(self._first) is not None]
        # Quotas and other holds are no reason to prefer one node to another.
        self._filters = [
            plugin
            for plugin in handle.plugins(self._first, "filter")
            if not isinstance(plugin, (HoldPlugin, VictimRulesPlugin))
        ]
        self._quotas = [
            plugin
            for plugin in handle.plugins(self._first, "filter")
            if isinstance(plugin, VictimRulesPlugin) and isinstance(plugin, FilterPlugin)
        ]
        self._limits = [p for p in handle.plugins(self._first) if isinstance(p, QuotaLimitsPlugin)]
        by_shape: dict[Shape, list[Pod]] = {}
        for member in members:
            by_shape.setdefault(member.shape, []).append(member)
        self._classes = sorted(by_shape.values(), key=lambda alike: -len(alike))
        self.met_other_holds = False  # a node that it would have ranked is held already

    def plan(self, demand: GroupDemand) -> Sliced[tuple[HoldPlan, Mask | None] | None]:
        """The plan that ends soonest, and its domain. None if not even empty nodes would do."""
        commonest = self._classes[0]
        emptied = self._room(commonest[0], emptied=True)
        room = GroupRoom(self._room(commonest[0], emptied=False), len(commonest), len(commonest))
        best: tuple[tuple[float, float], HoldPlan, Mask | None] | None = None
        compared = 0
        for nodes in demand.node_sets_to_clear(room, emptied):
            if plan := (yield from self.plan_within(nodes.mask)):
                # To leave a preferred domain for the whole cluster must halve the wait.
                waits, factor = [node.wait for node in plan.values()], 2 if nodes.mask is None else 1
                wait = factor * max(waits), factor * sum(waits)
                best = (wait, plan, nodes.mask) if best is None or wait < best[0] else best
                if (compared := compared + 1) == _DOMAINS_COMPARED:
                    break
            if len(emptied) != len(self._nodes.by_row):
                break  # nodes have come meanwhile, and the masks are too short
        return (best[1], best[2]) if best else None

    def plan_within(self, domain: Mask | None, only: Iterable[str] | None = None) -> Sliced[HoldPlan | None]:
        """`only` names the nodes to choose from, which saves ranking the whole domain."""
        plan: HoldPlan = {}
        charge: dict[str, int] = {}  # of the members in the plan, each on its node
        for members in sorted(self._classes, key=lambda alike: _size(alike[0]), reverse=True):
            left = list(members)
            candidates = self._candidates(members[0], domain, only)
            while left and (chunk := list(islice(candidates, _FEWEST_NODES_RANKED + 2 * len(left)))):
                yield from self._place(left, chunk, plan, charge)
            if left:
                return None
        return plan

    def might_be_sooner(self, info: NodeInfo, than: Iterable[HeldNode]) -> bool:
        """Whether a member would wait clearly less on this node than on the worst of those."""
        now = self._handle.now()
        worst = max((wait_for(node.awaited, now) for node in than), default=0)
        return any(wait < _CLEARLY_LESS * worst for wait in self._waits_on(info, self._classes[0][0], {}, 1))

    def _waits_on(self, info: NodeInfo, pod: Pod, beside: Resources, most: int) -> list[float]:
        """By amounts alone: how long until the node has room for one such pod, for two, and so on."""
        now, request = self._handle.now(), pod.request.on_node
        free = {name: info.free(name) - beside.get(name, 0) for name in request if name in info.allocatable}
        for name, (wanted, devices) in self._ledger.device_counts(pod, info).items():
            request, free[name] = {**request, name: wanted}, devices
        running, awaited, waits = self._removable(info), list[Holding](), list[float]()
        while len(waits) < most:
            if not (short := [name for name in free if free[name] < request[name]]):
                waits.append(wait_for(awaited, now))
                free = {name: amount - request[name] for name, amount in free.items()}
            elif holding := _take_first(running, short):
                awaited.append(holding)
                free = {name: n + holding.on_node.get(name, 0) for name, n in free.items()}
            else:
                break
        return waits

    def _place(
        self, left: list[Pod], candidates: Sequence[NodeInfo], plan: HoldPlan, charge: dict[str, int]
    ) -> Sliced[None]:
        """Moves members from `left` into the plan, each to the node that would have room for it first."""
        waits: dict[str, list[float]] = {}
        for info in candidates:
            beside = plan[info.name].amounts if info.name in plan else {}
            waits[info.name] = self._waits_on(info, left[0], beside, len(left))
            yield
        # Among equals, a node that is in the plan already is filled first.
        heap = [(own[0], 0, name) for name, own in waits.items() if own]
        heapify(heap)
        while left and heap:
            counts = Counter[str]()
            while heap and counts.total() < len(left):
                _, minus_index, name = heappop(heap)
                counts[name] += 1
                if (index := 1 - minus_index) < len(waits[name]):
                    heappush(heap, (waits[name][index], -index, name))
            for name, count in counts.items():
                before = plan[name].members if name in plan else ()
                each, first = self._charge_on(name, left[0]), len(left) - count
                # The members' plain sum was put to the limits before the plan was begun.
                most = count if each == left[0].request.exact else self._most_admitted(charge, each, count)
                admitted = left[first : first + most]
                node = self._check(name, (*before, *admitted)) if admitted else None
                added = len(node.members) - len(before) if node else 0
                if node and added > 0:
                    plan[name] = node
                    add(charge, each, added)
                    del left[first : first + added]
                if added < count:
                    heap = sorted(item for item in heap if item[2] != name)
                yield

    def _charge_on(self, name: str, pod: Pod) -> Resources:
        info = self._nodes.by_name.get(name)
        return self._ledger.charge_on(pod, info.node) if info and info.node else pod.request.exact

    def _most_admitted(self, charge: Resources, each: Resources, most: int) -> int:
        """How many more members, charged `each`, a flavor's limits would admit if no other pod ran."""

        def is_too_many(count: int) -> bool:
            add(total := dict(charge), each, count)
            return not all(plugin.could_ever_admit(self._first, total) for plugin in self._limits)

        return bisect_left(range(1, most + 1), True, key=is_too_many)

    def _check(self, name: str, members: Sequence[Pod]) -> HeldNode | None:
        """As many of the members as the filters accept on the node, and the pods that must end for that."""
        if (info := self._nodes.by_name.get(name)) is None or info.node is None:
            return None
        known = self._checked.get(name)
        if known and [p.shape for p in known.members] == [p.shape for p in members]:
            return replace(known, members=tuple(members))
        if any(closed[0] for closed in self._closed_by_quota(members[-1], info.rows)):
            return None
        running, awaited, placed, closed = self._removable(info), list[Holding](), list[Pod](), set[str]()
        with self._ledger.trial() as trial:
            for member in members:
                if member.uid in self._ledger.holdings:
                    return None  # it has been nominated or assumed meanwhile
                ended, obstacles = list[Holding](), set[str]()
                while refusals := self._refusals_on(info, member):
                    obstacles.update(
                        r for counts, one in refusals if not counts for r in one.resources or [PODS]
                    )
                    short = [r for _, refusal in refusals for r in refusal.resources or [PODS]]
                    if (holding := _take_first(running, short)) is None:
                        break
                    trial.remove(holding)
                    ended.append(holding)
                if refusals:
                    break
                # With obstacles, the amounts did not say which pod is in the way.
                for holding in reversed(ended[:-1]) if obstacles else ():
                    trial.restore(holding)
                    if self._refusals_on(info, member):
                        trial.remove(holding)
                    else:
                        ended.remove(holding)
                        running.insert(0, holding)
                # Which devices will be free first is not known, so no other pod may take any of their class.
                obstacles.update(trial.add(member, name).on_node.keys() - member.request.on_node.keys())
                placed.append(member)
                awaited += ended
                closed |= obstacles
        wait = wait_for(awaited, self._handle.now())
        return HeldNode(info, tuple(placed), tuple(awaited), wait, frozenset(closed)) if placed else None

    def _refusals_on(self, info: NodeInfo, pod: Pod) -> list[tuple[bool, Refusal]]:
        """Each with whether its plugin goes by amounts."""
        state = CycleState()
        return [
            (isinstance(plugin, RoomPlugin), refusal)
            for plugin in self._filters
            for refusal in plugin.filter(pod, state, info.rows)
            if refusal.mask[0]
        ]

    def _closed_by_quota(self, pod: Pod, rows: slice) -> list[Mask]:
        """The nodes where the pod alone is past the limit of a flavor, whichever other pods end."""
        refusals = (refusal for plugin in self._quotas for refusal in plugin.filter(pod, CycleState(), rows))
        return [refusal.mask for refusal in refusals if refusal.unresolvable]

    def _removable(self, info: NodeInfo) -> list[Holding]:
        """The node's pods that will end some day, the soonest first. The gang's own members will not."""
        ending = [*self._ledger.claims_leaving(info), *self._ending.on(info)]
        for plugin in self._grouping:
            ending = [holding for holding in ending if not plugin.together(self._first, holding.pod)]
        return ending

    def _room(self, pod: Pod, *, emptied: bool) -> Counts:
        nodes = self._nodes
        room: Counts = nodes.exists.values[nodes.rows] * np.int64(2**20)
        for closed in self._closed_by_quota(pod, nodes.rows):
            room[closed] = 0
        for plugin in self._filters:
            if isinstance(plugin, RoomPlugin):
                room = np.minimum(room, plugin.room_for(pod, emptied=emptied))
            for refusal in plugin.filter(pod, CycleState(), nodes.rows):
                if refusal.unresolvable or not emptied:
                    room[refusal.mask] = 0
        return room

    def _candidates(self, pod: Pod, domain: Mask | None, only: Iterable[str] | None) -> Iterator[NodeInfo]:
        """The nodes that could take the pod if they were empty, those that lack the least first."""
        nodes = self._nodes
        if only is None:
            missing = np.zeros(len(nodes.by_row))
            for name, amount in pod.request.on_node.items():
                free = nodes.free(name, nodes.rows)
                missing += np.maximum(1 - free / float(amount), 0)
            rows = np.flatnonzero(self._room(pod, emptied=True))
            infos = [nodes.by_row[row] for row in rows[np.argsort(missing[rows], kind="stable")].tolist()]
        else:
            infos = [nodes.by_name.get(name) for name in only]
        for info in filter(None, infos):
            if domain is None or (info.row < len(domain) and domain[info.row]):
                if info.name in self._taken:
                    self.met_other_holds = True
                else:
                    yield info


def _stays_with_its_node(pod: Pod) -> bool:
    return pod.mirror or ((owner := pod.controller) is not None and owner.kind == "DaemonSet")


def _take_first(running: list[Holding], resources: Sequence[str]) -> Holding | None:
    """Removes from the list the first pod that holds any of the resources."""
    for index, holding in enumerate(running):
        if not holding.on_node.keys().isdisjoint(resources):
            return running.pop(index)
    return None


def _size(pod: Pod) -> tuple[int, ...]:
    """Members with devices are placed first, so that a launcher does not take a worker's node."""
    request = pod.request.on_node
    return sum(amount for name, amount in request.items() if is_extended(name)), request.get("cpu", 0)
