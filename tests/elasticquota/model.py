"""The quota rules, written plainly. It shares no code with the plugin and keeps no sums."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from typing import NamedTuple

RANKED = ("h100", "gpu", "cpu")  # h100 is the flavor of the GPUs of one node
FLAVORED_NODE = "n1"


@dataclass
class Quota:
    min: dict
    max: dict
    parent: str | None = None
    weight: int = 1
    lending_limit: dict = field(default_factory=dict)


class Pod(NamedTuple):
    namespace: str
    request: dict  # "port" is a host port, of which each node has one
    priority: int
    preemptible: bool = True
    grace: int = 0
    gang: tuple | None = None  # its name and its minimum
    key: str = ""
    node: str | None = None
    nominated: bool = False
    terminating: bool = False
    overdue: bool = False

    def unflavored(self):
        return self._replace(request={r: amount for r, amount in self.request.items() if r != "h100"})

    def __repr__(self):
        fields = self._asdict().items()
        return f"Pod({', '.join(f'{k}={v!r}' for k, v in fields if v != self._field_defaults.get(k))})"


def total(pods, resource):
    return sum([pod.request.get(resource, 0) for pod in pods])


def without(pods, others):
    keys = {other.key for other in others}
    return [pod for pod in pods if pod.key not in keys]


def after_departures(pods):
    return [pod for pod in pods if not pod.terminating or pod.overdue]


class Model:
    """The rules under one set of quotas and nodes.

    A `job` is the pods that are placed together, each on its node. `pods` are all the others that hold room.
    """

    def __init__(self, args, quotas, nodes, capacity):
        self.args, self.quotas, self.nodes, self.capacity = args, dict(quotas), dict(nodes), capacity
        self.path, self.children, self.min, self.pool = map(
            cache, (self._path, self._children, self._min, self._pool)
        )
        self.pooled = [r for r in RANKED if any(r in quotas[top].min for top in self.children(None))]

    def _path(self, name):
        return [name, *self.path(self.quotas[name].parent)] if name in self.quotas else []

    def _children(self, parent):
        return [name for name, quota in self.quotas.items() if quota.parent == parent]

    def _pool(self, resource):
        return sum(self.quotas[top].min.get(resource, 0) for top in self.children(None))

    def _min(self, name, resource):
        quota = self.quotas[name]
        own = quota.min.get(resource, 0)
        asked = sum(self.quotas[sibling].min.get(resource, 0) for sibling in self.children(quota.parent))
        given = self.min(quota.parent, resource) if quota.parent else self.capacity.get(resource, asked)
        return own if asked <= given else Fraction(1000 * own * given // asked, 1000)

    def on(self, pod, node, **more):
        """The pod on that node, with what it is charged there."""
        if node == FLAVORED_NODE and "gpu" in pod.request and self.args.get("resourceFlavors"):
            more["request"] = pod.request | {"h100": pod.request["gpu"]}
        return pod._replace(node=node, **more)

    def used(self, name, resource, pods):
        return sum([pod.request.get(resource, 0) for pod in pods if name in self.path(pod.namespace)])

    def occupied(self, name, resource, pods):
        """Usage, with each child counting as at least the part of its min that it does not lend."""
        occupied = sum([pod.request.get(resource, 0) for pod in pods if pod.namespace == name])
        for child in self.children(name):
            limit = self.quotas[child].lending_limit.get(resource)
            unlent = 0 if limit is None else self.min(child, resource) - limit
            occupied += max(self.occupied(child, resource, pods), unlent)
        return occupied

    # What a job is short of.

    def short_on_nodes(self, job, pods):
        short = set()
        for pod in job:
            there = [other for other in (*job, *pods) if other.node == pod.node]
            short.update(r for r in pod.request if r != "h100" and total(there, r) > self.nodes[pod.node][r])
        return short

    def excess_under_limits(self, job, pods):
        """By how much it would pass each max, and the min where a pod that is not preemptible needs that."""
        excess, with_it, leaf = {}, [*pods, *job], job[0].namespace
        needing_min = [p for p in pods if p.nominated and not p.preemptible and p.namespace == leaf]
        needing_min += (pod for pod in job if not pod.preemptible)
        for name in self.path(leaf):
            for r, most in self.quotas[name].max.items():
                if total(job, r):
                    occupied = self.occupied(name, r, with_it)
                    rises = occupied > self.occupied(name, r, pods)
                    excess[name, r] = (occupied if rises else self.used(name, r, with_it)) - most
        for r in self.pooled if needing_min and leaf in self.quotas else ():
            if total(job, r) and total(needing_min, r):
                excess[None, r] = self.used(leaf, r, with_it) - self.min(leaf, r)
        return {limit: amount for limit, amount in excess.items() if amount > 0}

    def short_under_limits(self, job, pods):
        return {r for _, r in self.excess_under_limits(job, pods)}

    def short_in_pool(self, job, pods):
        if self.args["borrowFrom"] == "Cluster" or job[0].namespace not in self.quotas:
            return set()
        return {
            r
            for r in self.pooled
            if total(job, r)
            and (with_it := self.occupied(None, r, [*pods, *job])) > self.pool(r)
            and with_it > self.occupied(None, r, pods)
        }

    def fits(self, job, pods):
        return not (
            self.short_on_nodes(job, pods)
            or self.short_under_limits(job, pods)
            or self.short_in_pool(job, pods)
        )

    def meets_overdraft(self, job, pods):
        """Whether it would pass a max, or a min that caps it, which is passed already."""
        excess = self.excess_under_limits(job, after_departures(pods))
        return any(amount > total(job, r) for (_, r), amount in excess.items())

    # Preemption.

    def entitled_in(self, job, level, pods):
        found = []
        for r in self.pooled:
            if amount := total(job, r):
                if self.used(level, r, pods) + amount > self.min(level, r):
                    break
                found.append(r)
        return found

    def entitled(self, job, pods):
        return any(self.entitled_in(job, level, pods) for level in self.path(job[0].namespace))

    def share(self, name, pods):
        borrowed = (
            Fraction(self.used(name, r, pods) - self.min(name, r), max(self.pool(r), 1)) for r in self.pooled
        )
        return max([0, *borrowed]) / Fraction(self.quotas[name].weight)

    def levels(self, job, victim):
        """Those of each, below the ancestor that they share."""
        mine, theirs = self.path(job[0].namespace), self.path(victim.namespace)
        return [q for q in mine if q not in theirs], [q for q in theirs if q not in mine]

    def loans(self, job, victim, pods):
        """The pooled resources in which the victim's quota is above its min, net of terminating pods."""
        staying = [p for p in pods if not p.terminating and (victim.nominated or not p.nominated)]
        theirs = self.levels(job, victim)[1]
        return {r for r in self.pooled if all(self.used(q, r, staying) > self.min(q, r) for q in theirs)}

    def may_reclaim(self, job, victim, pods, taken):
        """The rule of entitlement. `taken` are the victims that were chosen before this one."""
        mine, theirs = self.levels(job, victim)
        if not (mine and theirs and victim.preemptible):
            return False
        entitled_in = victim.request.keys() & self.entitled_in(job, mine[-1], pods)
        return bool(entitled_in and entitled_in & self.loans(job, victim, without(pods, taken)))

    def invites_reclaim(self, job, victim, pods, taken):
        """Whether the job would borrow, and the victim's going would leave its quota below a min."""
        mine, theirs = self.levels(job, victim)
        left = without(pods, [*taken, *self.goes_with(victim, without(pods, taken))])
        borrows = any(
            total(job, r) and self.used(mine[-1], r, [*pods, *job]) > self.min(mine[-1], r)
            for r in self.pooled
        )
        return borrows and any(
            self.used(q, r, left) < self.min(q, r) for q in theirs for r in self.pooled if total(job, r)
        )

    def may_take(self, job, victim, contested, pods, taken):
        """On any grounds but consolidation. It allows some that Berth forgoes, as they would loop."""
        priority, (mine, theirs) = max(pod.priority for pod in job), self.levels(job, victim)
        outranked = victim.priority < priority
        if not mine and not theirs:
            return outranked
        if not theirs:
            reclaims = outranked or self.args["podsWithoutQuota"] == "Reclaim"
            return reclaims and bool(self.entitled_in(job, mine[-1], pods))
        if self.may_reclaim(job, victim, pods, taken):
            return True
        held, left = contested & victim.request.keys() - {"port"}, without(pods, taken)
        if not victim.preemptible or not held:
            return False
        if len(job) > 1 and held - set(self.pooled):  # each member is short of different things
            held -= set(self.pooled) - self.loans(job, victim, left)
        if held.isdisjoint(self.pooled):
            borrows = any(self.used(theirs[0], r, pods) > self.min(theirs[0], r) for r in self.pooled)
            if mine and borrows and contested.intersection(self.entitled_in(job, mine[-1], pods)):
                return True
            if self.entitled_in([victim], theirs[0], self._staying(victim, without(left, [victim]))):
                return False
        elif held.isdisjoint(self.loans(job, victim, left)):
            return False
        if not mine or (self.args["borrowerPriority"] and victim.priority != priority):
            return outranked
        if not self.args["fairSharing"]:
            return False
        my_share = self.share(mine[-1], [*job, *(pod for pod in pods if not pod.terminating)])
        staying = self._staying(victim, left)
        after = self.share(theirs[-1], without(staying, [victim]))
        return my_share <= after and my_share < self.share(theirs[-1], staying)

    def _staying(self, victim, pods):
        return [pod for pod in pods if not pod.terminating and (victim.nominated or not pod.nominated)]

    def goes_with(self, victim, pods):
        """The victim alone, if its gang can spare it, and otherwise the whole gang.

        A member that is only nominated cannot stand in for one that runs, and takes only nominees with it.
        """
        gang = [pod for pod in self._staying(victim, pods) if victim.gang and pod.gang == victim.gang]
        if gang and victim.nominated:
            return [pod for pod in gang if pod.nominated]
        return gang if gang and len(gang) <= victim.gang[1] else [victim]

    def sets_of_victims(self, candidates, may_take, pods):
        """Each set of the candidates that can be taken one after another, with its gangs."""
        unvisited, seen = [[]], set()
        while unvisited:
            yield (taken := unvisited.pop())
            left = without(pods, taken)
            for victim in without(candidates, taken):
                more = [*taken, *self.goes_with(victim, left)]
                if (keys := frozenset(pod.key for pod in more)) not in seen and may_take(victim, taken):
                    seen.add(keys)
                    unvisited.append(more)

    def may_move(self, job, moved, victims, pods):
        """Consolidation: whether pods like the moved ones have room beside the job, once the victims go."""
        if not self.args["consolidate"]:
            return False
        if any(pod.gang or not pod.preemptible or pod.namespace not in self.quotas for pod in moved):
            return False
        bound = (pod._replace(nominated=False) for pod in job)
        return self.can_place(moved, [*bound, *without(after_departures(pods), victims)])

    def can_place(self, waiting, pods):
        if not waiting:
            return True
        first = waiting[0].unflavored()
        placed = (self.on(first, node) for node, room in self.nodes.items() if not room["cordoned"])
        return any(self.fits([pod], pods) and self.can_place(waiting[1:], [*pods, pod]) for pod in placed)

    def paid(self, job, pods, freed):
        """The pool rule is waived for what its earlier victims freed, for as long as it is entitled."""
        nodes = {pod.node for pod in job}
        staying = [pod for pod in pods if pod.node not in nodes or not pod.terminating or pod.overdue]
        return freed if freed and self.entitled(job, staying) else set()

    def fits_without(self, job, victims, pods, freed=frozenset()):
        """Once these victims and all departing pods have gone."""
        before = after_departures(pods)
        after = without(before, victims)
        if self.short_on_nodes(job, after) or self.short_under_limits(job, after):
            return False
        for r in self.short_in_pool(job, after) - self.paid(job, without(pods, victims), freed):
            counted = [pod for pod in pods if pod.namespace in self.quotas]
            departing = self.occupied(None, r, pods) - self.occupied(None, r, before)
            spare = max(departing - total([pod for pod in counted if pod.nominated], r), 0)
            no_worse = self.occupied(None, r, [*after, *job]) - spare <= self.occupied(None, r, before)
            if not (no_worse and self.entitled(job, pods)):
                return False
        return True

    def contested(self, job, pods, freed):
        later = after_departures(pods)
        in_pool = self.short_in_pool(job, later) - self.paid(job, pods, freed)
        return self.short_on_nodes(job, later) | self.short_under_limits(job, later) | in_pool
