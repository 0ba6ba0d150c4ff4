"""Makes, moves and ends the holds. All profiles share this.

A review goes through the tenants' first long-waiting groups in queue order, and plans a hold for each until
the holds' share of the cluster is reached. A hold is planned again whenever a pod ends on one of its nodes,
or leaves another node nearer to having room. It ends when its group is placed or nominated, and lapses when
it makes no progress. All of this is one job that runs in slices, so no two plans are made at once.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import count, islice
from math import inf
from weakref import WeakKeyDictionary

from berth.plugins.backfill.args import BackfillArgs
from berth.plugins.backfill.backlog import Backlog, was_holder
from berth.plugins.backfill.eligibility import (
    asks_for_one_device,
    members_to_hold_for,
    share_of_cluster,
)
from berth.plugins.backfill.events import HoldEvents
from berth.plugins.backfill.hold import HeldRoom, Hold
from berth.plugins.backfill.limits import limits_to_hold
from berth.plugins.backfill.metrics import HoldMetrics
from berth.plugins.backfill.planner import EndingPods, HoldPlan, Planner, Sliced
from common.accounting.columns import Mask
from common.accounting.holding import Holding
from common.framework.handle import Handle, WaitingGroup
from common.objects.node import NODE, Node
from common.objects.pod import POD, Pod, total_request
from common.objects.resources import raise_to

MOST_HOLDS = 16  # every attempt looks at each
_PASSED_OVER_FOR = 300.0  # seconds, when nothing could be held for a group
_READY_FOR = 5.0  # seconds in which a holder with nothing left to wait for must start
_LOOKS_PER_TIMEOUT = 4  # how often a hold without progress looks over the whole cluster before it lapses
_NODES_PER_SLICE = 32


@dataclass(slots=True)
class _GroupHistory:
    """What is remembered of a group between its holds."""

    not_before: float = 0
    lapses: int = 0  # each doubles its time-out, so that it comes to run however long the other pods last


class Holds:
    """The holds in force, and the work that keeps them right."""

    def __init__(self, handle: Handle, args: BackfillArgs) -> None:
        self._handle, self._args, self._nodes = handle, args, handle.ledger.nodes
        self.by_group: dict[WaitingGroup, Hold] = {}
        self.events = HoldEvents(handle, self.by_group)
        self._metrics = HoldMetrics(handle, self.by_group)
        self._backlog = Backlog(handle, args.hold_after_seconds, self._request_review)
        self._histories: WeakKeyDictionary[WaitingGroup, _GroupHistory] = WeakKeyDictionary()
        self._serial = count()
        # When each tenant's last hold timed out. Such a tenant is considered last, until `_forget_lapse`.
        self._lapsed: dict[str, float] = {}
        self._last_lapse = -inf
        # When each tenant may next get a hold for a pod of one device. No smaller pod can starve such a pod,
        # so its hold only puts it first in the queue, and many would undo the order between tenants.
        self._next_small_hold: dict[str, float] = {}
        # The work that is due. A hold maps to the nodes that have changed, or to None to look at all nodes.
        self._to_replan: dict[Hold, dict[str, None] | None] = {}
        self._review_due = self._working = False
        handle.shared(EndingPods)
        handle.ledger.listen(self._holding_changed)
        handle.subscribe(NODE, self._node_changed)
        handle.subscribe(POD, self._pod_changed)

    # What makes work due.

    def _holding_changed(self, old: Holding | None, new: Holding | None) -> None:
        for hold in list(self.by_group.values()):
            if new and (new.pod.uid in hold.uids or new.pod.uid in hold.group.members):
                self._end(hold, "started")
            elif old and (new is None or new.pod.request != old.pod.request):
                self._request_replan(hold, old.node.name)
            elif new and not old and hold.room.refuses(dict.fromkeys(new.pod.request.on_node, 0), new.node):
                self._request_replan(hold)  # a pod to which it is open has taken some of it

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and _placement(old) != _placement(new):
            for hold in self.by_group.values():
                # A domain is a mask of the nodes as they were, so it has to be made again.
                everywhere = node.name in hold.room.nodes or hold.domain is not None
                self._request_replan(hold, None if everywhere else node.name)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.terminating or new.finished or new.shape is not old.shape):
            for hold in self.by_group.values():
                if old.uid in hold.uids:
                    self._request_replan(hold)

    def _request_replan(self, hold: Hold, node: str | None = None) -> None:
        if node is None:
            self._to_replan[hold] = None
        elif (changed := self._to_replan.setdefault(hold, {})) is not None:
            changed[node] = None
        self._start_working()

    def _request_review(self) -> None:
        self._review_due = True
        self._start_working()

    def _start_working(self) -> None:
        if not self._working:
            self._working = True
            self._handle.run_in_slices(islice(self._work(), _NODES_PER_SLICE, None, _NODES_PER_SLICE))

    def _work(self) -> Iterator[None]:
        try:
            while self._to_replan or self._review_due:
                for hold in list(self._to_replan):
                    if hold in self._to_replan:
                        yield from self._replan(hold, self._to_replan.pop(hold))
                if self._review_due:
                    self._review_due = False
                    yield from self._review()
        finally:
            self._working = False

    # Holds begin.

    def _review(self) -> Iterator[None]:
        """Stops at the first group that waits for other holds to end, or smaller ones could starve it."""
        first_pods = self._backlog.heads() if len(self.by_group) < MOST_HOLDS else []
        heapify(heads := [(self._lapsed.get(tenant, -inf), place, tenant) for place, tenant in first_pods])
        while heads and len(self.by_group) < MOST_HOLDS:
            lapsed, (*_, uid), tenant = heappop(heads)
            group = self._handle.waiting_group(uid)
            if group and group.tenant != tenant:  # its namespace has moved to another quota
                self._backlog.set_aside(uid, self._handle.now())
                continue
            own = next((hold for hold in self.by_group.values() if hold.group.tenant == tenant), None)
            if group is None or group in self.by_group:
                continue
            if own and (asks_for_one_device(group) or not asks_for_one_device(own.group)):
                continue
            if own:  # it had the turn while this larger group was passed over
                self._end(own, "dropped")
            history = self._histories.setdefault(group, _GroupHistory())
            if history.not_before <= self._handle.now():
                if (not_before := (yield from self._try_to_hold(group))) == inf:
                    return
                history.not_before = not_before
            if group not in self.by_group:
                self._backlog.set_aside(uid, history.not_before)
                if (place := self._backlog.head_of(tenant)) and place[-1] != uid:
                    heappush(heads, (lapsed, place, tenant))
            yield

    def _try_to_hold(self, group: WaitingGroup) -> Sliced[float]:
        """Returns when the group is next worth a look. Infinite if it must wait for other holds to end."""
        now, restored = self._handle.now(), not group.attempts and was_holder(group.first)
        if not (group.attempts or group.first.unscheduled or group.first.scheduling_gates):
            return now + 1  # it has not been tried yet
        one_device = asks_for_one_device(group)
        if one_device and group.tenant in self._next_small_hold:
            return self._next_small_hold[group.tenant]
        if (needed := members_to_hold_for(self._handle, group)) is None:
            return now + _PASSED_OVER_FOR
        members, demand = needed
        raise_to(request := total_request(members), demand.min_resources)
        requests = [request, *(hold.request for hold in self.by_group.values())]
        most = self._args.max_held_percent / 100
        too_much = self.by_group and share_of_cluster(requests, self._nodes) > most
        planner = self._planner(members, None)
        if too_much or (planned := (yield from planner.plan(demand))) is None:
            # Other tenants wait behind it, so it must fit once the other holds have ended.
            alone = Planner(self._handle, members, (), {}).plan(demand)
            has_turn = (too_much or planner.met_other_holds) and (yield from alone)
            return inf if has_turn else now + _PASSED_OVER_FOR
        hold = Hold(group, members, request, (-members[0].priority, next(self._serial)), HeldRoom({}, now))
        # If it fits in room that a lapse has just freed, the next hold could take that before it is tried.
        even_if_ready = restored or now < self._last_lapse + _READY_FOR
        if not self._is_waiting(hold) or not (self._adopt(hold, *planned) or even_if_ready):
            return now + _PASSED_OVER_FOR  # it fits now, as far as a hold can tell
        self.by_group[group], group.holds_room = hold, True
        self._set_timer(hold)
        self._handle.regroup(hold.holder)
        if one_device and self._args.hold_after_seconds:
            self._next_small_hold[group.tenant] = due = now + self._args.hold_after_seconds
            self._handle.call_at(due, partial(self._next_small_hold.__delitem__, group.tenant))
        return now

    # Holds move.

    def _replan(self, hold: Hold, changed: dict[str, None] | None) -> Iterator[None]:
        needed = members_to_hold_for(self._handle, hold.group) if self._is_waiting(hold) else None
        if needed is None or _identities(needed[0]) != _identities(hold.members):
            self._end(hold, "dropped")  # the review that follows may make a new one
            return
        nodes, planned = hold.room.nodes, None
        unchanged = {
            name: node for name, node in nodes.items() if changed is not None and name not in changed
        }
        planner = self._planner(hold.members, hold, unchanged)
        if changed is not None and nodes:
            offered = yield from self._sooner_nodes(planner, hold, changed)
            if not offered and len(unchanged) == len(nodes) and not hold.lacks_quota:
                return
            if plan := (yield from planner.plan_within(hold.domain, [*nodes, *offered])):
                planned = plan, hold.domain
        elif changed is not None and limits_to_hold(self._handle, hold, ()).is_over_quota:
            planned = {}, None
        planned = planned or (yield from planner.plan(needed[1]))
        if self.by_group.get(hold.group) is not hold:
            return
        if planned is None:
            self._end(hold, "dropped")
            return
        self._adopt(hold, *planned)
        self.events.hold_changed(hold, nodes.keys() - hold.room.nodes.keys())
        if bool(nodes) != bool(hold.room.nodes):
            self._handle.regroup(hold.holder)  # so that it is told
        self._set_timer(hold)

    def _sooner_nodes(self, planner: Planner, hold: Hold, changed: Iterable[str]) -> Sliced[list[str]]:
        """Without this exchange, small pods would take each node that frees sooner than the held ones."""
        sooner = []
        for name in changed:
            info = self._nodes.by_name.get(name)
            if (
                info
                and name not in hold.room.nodes
                and planner.might_be_sooner(info, hold.room.nodes.values())
            ):
                sooner.append(name)
            yield
        return sooner

    def _planner(
        self, members: Sequence[Pod], own: Hold | None, unchanged: HoldPlan | None = None
    ) -> Planner:
        taken = {name for hold in self.by_group.values() if hold is not own for name in hold.room.nodes}
        return Planner(self._handle, members, taken, unchanged or {})

    def _adopt(self, hold: Hold, plan: HoldPlan, domain: Mask | None) -> bool:
        """Makes the plan the hold's. False if it has nothing left to wait for."""
        now = self._handle.now()
        room = HeldRoom(plan, now)
        limits = limits_to_hold(self._handle, hold, room.awaited.values())
        # Nodes would stand idle for as long as its own quota keeps it waiting.
        hold.room = HeldRoom({}, now) if limits.is_over_quota else room
        hold.limits, hold.lacks_quota, hold.domain = limits.amounts, limits.missing > 0, domain
        if (missing := len(hold.room.awaited) + limits.missing) < hold.least_missing:
            hold.least_missing, hold.progressed = missing, now
        hold.ready_since = None if missing else hold.ready_since or now
        return bool(missing)

    # Holds end.

    def _set_timer(self, hold: Hold) -> None:
        if hold.timer:
            hold.timer.cancel()
        between_looks = self._timeout_of(hold) / _LOOKS_PER_TIMEOUT
        looks = (self._handle.now() - hold.progressed) // between_looks + 1
        due = (
            hold.progressed + looks * between_looks
            if hold.ready_since is None
            else hold.ready_since + _READY_FOR
        )
        hold.timer = self._handle.call_at(
            max(due, self._handle.now() + 1), partial(self._check_progress, hold)
        )

    def _timeout_of(self, hold: Hold) -> float:
        return float(self._args.hold_timeout_seconds << min(self._histories[hold.group].lapses, 20))

    def _check_progress(self, hold: Hold) -> None:
        now, history, timeout = self._handle.now(), self._histories[hold.group], self._timeout_of(hold)
        if hold.ready_since is not None:  # something stands in its way that a hold does not see
            history.not_before = now + _PASSED_OVER_FOR
            self._end(hold, "dropped")
        elif now >= hold.progressed + timeout:
            history.not_before, history.lapses = now + timeout, history.lapses + 1
            self._end(hold, "lapsed")
        else:
            self._set_timer(hold)
            self._request_replan(hold)

    def _end(self, hold: Hold, outcome: str) -> None:
        del self.by_group[hold.group]
        self._lapsed.pop(hold.group.tenant, None)
        if outcome == "lapsed":
            self._lapsed[hold.group.tenant] = self._last_lapse = self._handle.now()
            self._forget_lapse_later(hold.group.tenant)
        self._to_replan.pop(hold, None)
        if hold.timer:
            hold.timer.cancel()
        hold.group.holds_room = False
        if outcome != "started" and hold.group.members:
            self._handle.regroup(hold.group.first)
        self._metrics.ended.labels(outcome).inc()
        self.events.hold_changed(hold, hold.room.nodes.keys())
        self._request_review()

    def _forget_lapse(self, tenant: str, lapsed: float) -> None:
        """Not while a tenant that waited then still has had no turn, or two that lapse could alternate."""
        if self._lapsed.get(tenant) != lapsed:
            return
        had_turn = {*self._lapsed, *(hold.group.tenant for hold in self.by_group.values())}
        if all(other in had_turn or created > lapsed for (_, created, *_), other in self._backlog.heads()):
            del self._lapsed[tenant]
        else:
            self._forget_lapse_later(tenant)

    def _forget_lapse_later(self, tenant: str) -> None:
        due = self._handle.now() + self._args.hold_timeout_seconds
        self._handle.call_at(due, partial(self._forget_lapse, tenant, self._lapsed[tenant]))

    def _is_waiting(self, hold: Hold) -> bool:
        uid = hold.holder.uid
        return self._handle.waiting_group(uid) is hold.group and uid not in self._handle.ledger.holdings


def _identities(members: Iterable[Pod]) -> object:
    return [(pod.uid, pod.shape) for pod in members]


def _placement(node: Node | None) -> object:
    return node and (node.labels, node.taints, node.unschedulable, node.allocatable)
