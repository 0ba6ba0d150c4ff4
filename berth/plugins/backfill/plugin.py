"""The Backfill plugin: keeps other pods out of held room, unless it is open to them."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from math import inf
from typing import Any

import numpy as np

from berth.plugins.backfill.args import BackfillArgs
from berth.plugins.backfill.backlog import HELD
from berth.plugins.backfill.events import ANY_HOLD, HELD_LIMITS, HoldEvent, level_topic
from berth.plugins.backfill.hold import Hold
from berth.plugins.backfill.holds import Holds
from berth.plugins.backfill.limits import draws_of
from berth.plugins.node_constraint import NodeConstraint
from berth.plugins.resource_need import ResourceNeed, resource_need, size_classes
from common.accounting.columns import Mask
from common.framework.events import Action, ClusterEvent, Need, Registration
from common.framework.handle import Handle, WaitingGroup
from common.framework.holds import HOLD, HoldPlugin
from common.framework.plugin import FilterPlugin, PreFilterPlugin
from common.framework.preferences import PreferenceScorePlugin
from common.framework.status import MAX_SCORE, CycleState, Refusal, Scores, Unschedulable, some_nodes
from common.framework.tenants import TenantAccounts, TenantAccountsPlugin
from common.objects.node import NODE, Node
from common.objects.pod import POD, Pod
from common.objects.resources import PODS, Resources, is_extended


@cache
def _holds_with(args: BackfillArgs) -> Callable[[Handle], Holds]:
    """One factory for equal args, so that all profiles share one result."""
    return partial(Holds, args=args)


class Backfill(HoldPlugin, PreFilterPlugin, FilterPlugin, PreferenceScorePlugin, NodeConstraint):
    """Holds room for a pod or gang that has waited too long. Nobody is evicted for a hold."""

    name = "Backfill"
    args_type = BackfillArgs
    filters_with_pre_filter = True
    default_weight = 10  # above the default spreading's, which would choose a held node for its free room

    def __init__(self, args: BackfillArgs, handle: Handle) -> None:
        super().__init__(args, handle)
        shared = handle.shared(_holds_with(args))
        self._holds, self._events, self._nodes = shared.by_group, shared.events, handle.ledger.nodes
        self._accounts: list[TenantAccounts] | None = None
        self._kept_out: set[str] = set()  # the UIDs of the pods that its last full run refused a node
        # For the group whose attempt is under way: whether each holder is entitled against it.
        self._holders_entitled: tuple[WaitingGroup | None, dict[Hold, bool]] = None, {}
        handle.subscribe(POD, self._pod_changed)

    def events_to_register(self) -> Sequence[Registration[Any]]:
        room = partial(size_classes, self.handle)
        node_changes = Action.UPDATE_NODE_ALLOCATABLE | Action.UPDATE_NODE_LABEL | Action.UPDATE_NODE_TAINT
        return (
            Registration(HOLD, Action.UPDATE, topics=_own_topics),
            Registration(POD, Action.DELETE | Action.UPDATE_POD_SCALE_DOWN, topics=room),
            Registration(NODE, Action.ADD | node_changes, topics=room),
        )

    def metadata_read(self, pod: Pod) -> Collection[str]:
        return ()

    def held_for(self, group: WaitingGroup) -> str | None:
        if (hold := self._holds.get(group)) is None:
            return None
        if hold.room.nodes:
            return f"{HELD} on {some_nodes(hold.room.nodes)}"
        return f"{HELD} under {', '.join(dict.fromkeys(name for name, _ in hold.limits))}"

    def held_requests(self) -> Iterable[tuple[str, Resources]]:
        return [(hold.holder.namespace, hold.request) for hold in self._holds.values()]

    def pre_filter(self, pod: Pod, state: CycleState) -> Unschedulable | None:
        if not self._holds:
            return None
        request = self.handle.group_request(pod)
        if message := self.limit_refusal(pod, request, state):
            key = self._equivalence_key(pod), frozenset(request.items())
            return Unschedulable(message, _RoomUnderHold(self, request, key, self._topics(pod)))
        return None

    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        if not self._holds:
            self._kept_out.discard(pod.uid)
            return ()
        request, refused = self._request_of(pod, rows), list[tuple[Hold, Mask]]()
        if rows == self._nodes.rows:
            self._kept_out.discard(pod.uid)
            for hold in self._closed_to(pod, self.handle.group_request(pod), state):
                if len(found := hold.room.refused_rows(request, self._nodes)):
                    refused.append((hold, mask := np.zeros(rows.stop - rows.start, np.bool_)))
                    mask[found] = True
        elif info := self._nodes.by_row[rows.start]:
            # A search for victims asks about many nodes, and few are held, so that is checked first.
            holds = [hold for hold in self._holds.values() if hold.room.refuses(request, info)]
            for hold in self._closed_to(pod, self.handle.group_request(pod), state, holds) if holds else ():
                refused.append((hold, np.ones(1, np.bool_)))
        if not refused:
            return ()
        self._kept_out.add(pod.uid)
        if (need := state.get(_RoomOnNode)) is None:
            state.put(need := self._node_need(pod))
        # A preemptor would have to evict for the holder too, so it looks elsewhere.
        return [Refusal(m, f"node(s) were held for {_name(h, pod)}", True, need=need) for h, m in refused]

    def score(self, pod: Pod, state: CycleState, feasible: Mask) -> Scores | None:
        """A pod that outranks a hold takes its room last. One that ends in time does no harm there."""
        harmed = [
            h for h in self._holds.values() if not self._is_own(h, pod) and not self._ends_in_time(pod, h)
        ]
        if not harmed:
            return None
        scores = np.full(len(feasible), float(MAX_SCORE))
        for hold in harmed:
            scores[hold.room.refused_rows(pod.request.on_node, self._nodes)] = 0
        return scores

    def admits(self, pod: Pod, node: Node) -> bool:
        """Room that frees on a held node wakes a pod once, to be told so, and then no more."""
        if pod.uid not in self._kept_out:
            return True
        info, holds = self._nodes.by_name[node.name], self._holds.values()
        return not any(
            hold.room.refuses(pod.request.on_node, info) and not self._is_open(hold, pod, pod.request.exact)
            for hold in holds
        )

    def constraint_of(self, pod: Pod) -> Hashable:
        return self._equivalence_key(pod) if pod.uid in self._kept_out else None

    def limit_refusal(self, pod: Pod, request: Resources, state: CycleState) -> str | None:
        """Why the request must leave what is left under a limit, if that limit would otherwise admit it."""
        if not any(hold.limits for hold in self._holds.values()):
            return None
        draws = draws_of(self.handle, pod, pod, request)
        short = [draw for draw in draws.values() if draw.binds and draw.amount > draw.left]
        if not draws or not all(draw.is_pool for draw in short):
            return None
        if short:  # it may evict for room in the pool, which gives it no right to what is held under a max
            draws = {key: draw for key, draw in draws.items() if not draw.is_pool}
        held = dict.fromkeys(draws, 0)
        for hold in self._closed_to(pod, request, state):
            for key in hold.limits.keys() & draws.keys():
                held[key] += hold.limits[key]
                # The pool owes an entitled pod its min, whoever else waits.
                owed = draws[key].is_pool and self._is_entitled(pod, request, hold.holder)
                if draws[key].amount > max(draws[key].left - held[key], 0) and not owed:
                    return f"the {key[1]} that is left under {key[0]} is held for {_name(hold, pod)}"
        return None

    def has_held_room_for(self, pod: Pod, need: ResourceNeed) -> bool:
        nodes = (node.info for hold in self._holds.values() for node in hold.room.nodes.values())
        return any(need.is_met_on(pod, info) for info in nodes)

    def _request_of(self, pod: Pod, rows: slice) -> Resources:
        """In the kubelet's units, with the devices that its claims would take on any of these nodes."""
        by_nodes = self.handle.ledger.device_charges(pod, rows)
        devices = {name: 1 for _, charge in by_nodes for name in charge}
        return {**devices, **pod.request.on_node} if devices else pod.request.on_node

    def _closed_to(
        self, pod: Pod, request: Resources, state: CycleState, among: Iterable[Hold] | None = None
    ) -> Iterator[Hold]:
        if (is_open := state.get(_OpenHolds)) is None:
            state.put(is_open := _OpenHolds())
        for hold in self._holds.values() if among is None else among:
            if hold not in is_open:
                is_open[hold] = self._is_open(hold, pod, request)
            if not is_open[hold]:
                yield hold

    def _is_open(self, hold: Hold, pod: Pod, request: Resources) -> bool:
        if pod.priority > hold.holder.priority or self._is_own(hold, pod) or self._ends_in_time(pod, hold):
            return True
        if self.handle.awaited(pod) is not None:  # pods have been evicted for it
            return True
        if (own := self._hold_of(pod)) and own.rank < hold.rank:  # or two holders could keep each other out
            return True
        return self._is_entitled(pod, request, hold.holder) and not self._holder_is_entitled(hold, pod)

    def _holder_is_entitled(self, hold: Hold, against: Pod) -> bool:
        """As it was before the attempt's trial. Or a victim of the holder's quota could close the hold."""
        group, in_trial = self.handle.waiting_group(against.uid), self.handle.ledger.in_trial
        if not in_trial and group is not self._holders_entitled[0]:
            self._holders_entitled = group, {}
        known = self._holders_entitled[1] if group and group is self._holders_entitled[0] else {}
        if not (in_trial and hold in known):
            known[hold] = self._is_entitled(hold.holder, hold.request, against, len(hold.members))
        return known[hold]

    def _is_own(self, hold: Hold, pod: Pod) -> bool:
        return pod.uid in hold.group.members or pod.uid in hold.uids

    def _hold_of(self, pod: Pod) -> Hold | None:
        group = self.handle.waiting_group(pod.uid)
        return self._holds.get(group) if group else None

    def _ends_in_time(self, pod: Pod, hold: Hold) -> bool:
        seconds = pod.shape.active_deadline_seconds
        return seconds is not None and self.handle.now() + seconds <= hold.room.horizon < inf

    def _is_entitled(self, pod: Pod, request: Resources, against: Pod, pods: int = 1) -> bool:
        """`against` leaves out the quotas over both pods, since a min gives no right inside its quota."""
        for accounts in self._accounts_for(pod):
            charge = accounts.charge(pod, request, pods)
            if resource := accounts.deciding_resource(pod, charge):
                shared = accounts.levels(against)
                levels = (level for level in accounts.levels(pod) if level not in shared)
                return any(charge[resource] <= accounts.unused_min(level, resource) for level in levels)
        return False

    def _accounts_for(self, pod: Pod) -> list[TenantAccounts]:
        """None or one. The profile's other plugins are made after this one, so they are looked up late."""
        if self._accounts is None and self in (plugins := self.handle.plugins(pod)):
            self._accounts = [p.tenant_accounts() for p in plugins if isinstance(p, TenantAccountsPlugin)][:1]
            for accounts in self._accounts:
                accounts.listen(self._events)
        return self._accounts or []

    def _equivalence_key(self, pod: Pod) -> Hashable:
        """Equal for pods of one request to which the same holds are open."""
        is_special = self._hold_of(pod) or self.handle.awaited(pod) is not None
        return pod.namespace, pod.priority, pod.shape.active_deadline_seconds, pod.uid if is_special else None

    def _topics(self, pod: Pod) -> tuple[Hashable, ...]:
        levels = (level for accounts in self._accounts_for(pod) for level in accounts.levels(pod))
        return ANY_HOLD, *map(level_topic, levels)

    def _node_need(self, pod: Pod) -> "_RoomOnNode":
        offered = self._nodes
        request = {r: n for r, n in pod.request.on_node.items() if r == PODS or offered.is_offered(r)}
        scarce = max(request, key=lambda name: (is_extended(name), name != PODS))
        constraints = [p for p in self.handle.plugins(pod, "filter") if isinstance(p, NodeConstraint)]
        return _RoomOnNode(
            self, resource_need(self.handle, pod, request, scarce, constraints), self._topics(pod)
        )

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self._kept_out and old and (new is None or new.node_name):
            self._kept_out.discard(old.uid)


def _name(hold: Hold, told: Pod) -> str:
    """A tenant is not told the names of another's pods."""
    if hold.holder.namespace != told.namespace:
        return "a job that has waited long"
    return hold.holder.key if len(hold.members) == 1 else f"the gang of {hold.holder.key}"


def _own_topics(event: ClusterEvent[Any]) -> Iterable[Hashable]:
    return event.topics if isinstance(event, HoldEvent) else ()


class _OpenHolds(dict[Hold, bool]):
    """Whether each hold is open to the pod. A search for victims asks again and again."""


@dataclass(frozen=True)
class _RoomOnNode(Need):
    """The pod needs room on a node that is not held, or for a hold to become open to it."""

    plugin: Backfill
    room: ResourceNeed
    own_topics: tuple[Hashable, ...]

    @property
    def topics(self) -> Iterable[Hashable]:
        return *self.room.topics, *self.own_topics

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        return (
            self.plugin.has_held_room_for(pod, self.room) if event.kind is HOLD else self.room.met(pod, event)
        )


@dataclass(frozen=True)
class _RoomUnderHold(Need):
    """The pod needs more to be left under a limit than is held there."""

    plugin: Backfill
    request: Resources = field(compare=False)
    equivalence_key: Hashable
    own_topics: tuple[Hashable, ...]

    @property
    def topics(self) -> Iterable[Hashable]:
        return HELD_LIMITS, *self.own_topics

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        return self.plugin.limit_refusal(pod, self.request, CycleState()) is None
