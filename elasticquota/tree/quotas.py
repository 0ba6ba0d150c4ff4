"""The tree of quotas in force, with each one's sums. A flat set of quotas is a tree of one level.

The root stands for the pool: its min is the sum of the top level's mins, as they are written.

An edit changes the tree in place. It touches the quota and its ancestors, its descendants if it moves
or their mins are scaled down, and its siblings if theirs are.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from operator import attrgetter

from common.accounting.usage import NamespaceInfo, Usage
from common.objects.resources import Resources, add
from crds.elasticquota import QUOTA, QuotaSpec
from elasticquota.tree.index import KeysByKey
from elasticquota.tree.versions import Resolution

_by_key = attrgetter("key")
_occupied = attrgetter("occupied")
_occupied_later = attrgetter("occupied_later")
_occupied_when_idle = attrgetter("occupied_when_idle")
_EMPTY_SPEC = QuotaSpec.model_validate({})


@dataclass(eq=False)
class Quota:
    """One quota in the tree, with the limits in force and the usage of its subtree."""

    key: str
    min: dict[str, int]  # after any scaling down
    max: Resources
    weight: Fraction = Fraction(1)
    unlent: Resources = field(default_factory=dict)  # the part of its min that others may never use
    path: tuple["Quota", ...] = ()  # itself and its ancestors, without the root
    children: list["Quota"] = field(default_factory=list)
    namespaces: list[str] = field(default_factory=list)  # those charged to it directly
    usage: Usage = field(default_factory=Usage)  # of its whole subtree
    # What its subtree takes up: its pods and nominees, with each child counting as at least its
    # unlent min. The second is the same once departing pods have gone.
    occupied: dict[str, int] = field(default_factory=dict)
    occupied_later: dict[str, int] = field(default_factory=dict)
    occupied_when_idle: dict[str, int] = field(default_factory=dict)  # the same without any pod
    spec: QuotaSpec = _EMPTY_SPEC  # the version in force
    children_min: dict[str, int] = field(default_factory=dict)  # their sum, before any scaling down
    scales_children: bool = False
    above_min: set[str] = field(default_factory=set)  # the resources in which it holds more than its min
    # Of the root and the top level only. By resource, the quotas of its subtree that are above their min.
    borrowers: dict[str, dict["Quota", None]] = field(default_factory=dict)

    def held(self, resource: str) -> int:
        """What the pods of its subtree request, nominees included."""
        return self.usage.used.get(resource, 0) + self.usage.nominated.get(resource, 0)

    def occupancy(self, *, later: bool) -> dict[str, int]:
        return self.occupied_later if later else self.occupied

    def passes_up(self, resource: str, occupied: int, change: int) -> int:
        """How much of a change in what it occupies its parent sees."""
        floor = self.unlent.get(resource, 0)
        return max(occupied + change, floor) - max(occupied, floor) if floor else change

    def subtree(self) -> Iterator["Quota"]:
        yield self
        for child in self.children:
            yield from child.subtree()


@dataclass
class Changes:
    """What one edit did to the tree."""

    keys: set[str] = field(default_factory=set)  # of the quotas whose status or warning may have changed
    limits: set[Quota] = field(default_factory=set)  # those with a new min, max, weight or unlent min
    guarantees: set[Quota] = field(default_factory=set)  # of those, the ones with a new min or weight
    lending: set[Quota] = field(default_factory=set)  # of those, the ones with a new unlent min
    # The namespaces that changed quota or place in the tree, or whose pods must wait for another reason.
    namespaces: set[str] = field(default_factory=set)
    left: set[Quota] = field(default_factory=set)  # the quotas whose subtree lost a namespace
    pool_before: Resources = field(default_factory=dict)


class Tree:
    """The quotas in force, and the quota that each namespace is charged to."""

    def __init__(
        self,
        resolution: Resolution,
        assigned: Mapping[str, str],
        namespaces: Mapping[str, NamespaceInfo] | None = None,
    ) -> None:
        """`assigned` maps a namespace to the quota that its annotation names.

        `namespaces` is a live view of their usage. The caller passes each change in it on to the sums.
        """
        self.root = Quota("", {}, {})
        self.quotas: dict[str, Quota] = {}
        self.by_namespace: dict[str, Quota] = {}
        self.blocked: dict[str, str] = {}  # namespaces whose pods must wait, and why
        self.warnings: dict[str, str] = {}
        self.flavors: Mapping[str, str] = {}  # the resource of each
        self._capacity: Resources = {}  # to which the top level's mins are scaled down
        self._resolution, self._namespaces = resolution, {} if namespaces is None else namespaces
        self._assigned = dict(assigned)
        self._assigned_to = KeysByKey()  # the reverse of that
        self._times_pooled: dict[str, int] = {}  # by resource: how many mins of the top level name it
        self._changes = Changes()  # of the edit in progress
        for namespace, key in assigned.items():
            self._assigned_to.add(key, namespace)
        self.update({*resolution.in_force, *resolution.faults, *assigned.values()})

    @property
    def pool(self) -> Resources:
        return self.root.min

    def named_by_only_some(self, resource: str) -> bool:
        """Whether the resource is pooled although some quota of the top level has no min for it."""
        return 0 < self._times_pooled.get(resource, 0) < len(self.root.children)

    def to_share_out(self, parent: Quota, resource: str) -> int:
        """The most that the mins of its children add up to."""
        least = parent.min.get(resource, 0)
        return min(least, self._capacity.get(resource, least)) if parent is self.root else least

    def borrowers(self, resources: Iterable[str], within: Quota | None = None) -> Iterator[Quota]:
        """The quotas above their min in any of these resources that is pooled, once for each.

        With `within`, only those under the same top-level quota as that one.
        """
        by_resource = (within.path[-1] if within else self.root).borrowers
        for resource in resources:
            if resource in self.pool:
                yield from by_resource.get(resource, ())

    # Usage.

    def occupy(self, quota: Quota, amounts: Resources, sign: int, *, later: bool) -> None:
        """Adds to what the quota and its ancestors occupy, or subtracts if `sign` is -1."""
        self._add_upward(quota, amounts, sign, _occupied_later if later else _occupied)

    def _add_upward(
        self, quota: Quota, amounts: Resources, sign: int, sums_of: Callable[[Quota], dict[str, int]]
    ) -> None:
        for level in (*quota.path, self.root):
            sums = sums_of(level)
            if level.unlent:
                seen = {r: level.passes_up(r, sums.get(r, 0), sign * n) for r, n in amounts.items()}
                add(sums, amounts, sign)
                amounts, sign = seen, 1
            else:
                add(sums, amounts, sign)

    def add_usage(self, quota: Quota, usage: Usage, sign: int = 1) -> None:
        for level in (*quota.path, self.root):
            add(level.usage.used, usage.used, sign)
            add(level.usage.nominated, usage.nominated, sign)
            add(level.usage.terminating, usage.terminating, sign)
            add(level.usage.departing, usage.departing, sign)
        for later in (False, True):
            self.occupy(quota, usage.used, sign, later=later)
            self.occupy(quota, usage.nominated, sign, later=later)
        self.occupy(quota, usage.departing, -sign, later=True)
        self.index_borrowers(quota.path, {*usage.used, *usage.nominated})

    def index_borrowers(self, quotas: Iterable[Quota], resources: Iterable[str]) -> None:
        """Call it when the usage or the min of these quotas has changed in these resources."""
        for quota in quotas:
            for resource in resources:
                above = quota.held(resource) > quota.min.get(resource, 0)
                if above == (resource in quota.above_min):
                    continue
                quota.above_min ^= {resource}
                for index in (quota.path[-1].borrowers, self.root.borrowers):
                    if above:
                        index.setdefault(resource, {})[quota] = None
                    else:
                        del index[resource][quota]
                        if not index[resource]:
                            del index[resource]

    # Edits.

    def annotate(self, namespace: str, key: str | None) -> Changes:
        """The namespace's annotation now names this quota, or none."""
        self._changes = Changes(pool_before=dict(self.pool))
        self._assigned_to.discard(self._assigned.pop(namespace, None), namespace)
        if key is not None:
            self._assigned[namespace] = key
            self._assigned_to.add(key, namespace)
        self._assign(namespace)
        return self._changes

    def set_capacity(self, capacity: Resources) -> Changes:
        """The pool is not scaled: the nodes limit usage anyway, and an autoscaler must see what waits."""
        self._changes = Changes(pool_before=dict(self.pool))
        self._capacity = capacity
        self._scale_children(self.root)
        self._changes.keys.update(quota.key for quota in self._changes.limits)
        return self._changes

    def update(self, keys: set[str]) -> Changes:
        """Brings these quotas into line with the resolution."""
        self._changes = changes = Changes(keys=set(keys), pool_before=dict(self.pool))
        in_force = self._resolution.in_force
        to_place = set(keys)
        parents: set[Quota] = set()  # those whose children changed
        for key in sorted(keys):
            quota, version = self.quotas.get(key), in_force.get(key)
            if quota and (version is None or version.spec.parent != quota.spec.parent):
                parents.add(self._parent(quota))
                for member in reversed(list(quota.subtree())):
                    self._remove(member)
                    to_place.add(member.key)
        placed = [self._place(key) for key in sorted(to_place) if key in in_force]
        parents.update(map(self._parent, placed))
        for parent in sorted(parents, key=lambda parent: len(parent.path)):
            self._scale_children(parent)
        for quota in sorted(placed, key=lambda quota: len(quota.path)):
            self._set_min(quota)
        namespaces = {name for key in to_place for name in self._namespaces_naming(key)}
        # A parent's pods must wait from its first child until its last one goes.
        namespaces.update(name for parent in parents for name in parent.namespaces)
        for namespace in sorted(namespaces):
            self._assign(namespace)
        return changes

    def _parent(self, quota: Quota) -> Quota:
        return quota.path[1] if len(quota.path) > 1 else self.root

    def _namespaces_naming(self, key: str) -> tuple[str, ...]:
        return key.partition("/")[0], *self._assigned_to.of(key)

    def _place(self, key: str) -> Quota:
        """Gives the quota its spec, and first adds it and its ancestors if they are not in the tree."""
        spec = self._resolution.in_force[key].spec
        if (quota := self.quotas.get(key)) is None:
            parent = self.root
            if spec.parent is not None:
                parent = self.quotas.get(spec.parent) or self._place(spec.parent)
            quota = self.quotas[key] = Quota(key, {}, {})
            quota.path = (quota, *parent.path)
            insort(parent.children, quota, key=_by_key)
        self._set_spec(quota, spec)
        return quota

    def _remove(self, quota: Quota) -> None:
        """Takes out a quota that has no children."""
        for namespace in list(quota.namespaces):
            self._charge_to(namespace, None)
        self._set_spec(quota, _EMPTY_SPEC)
        self._set_unlent(quota, {})
        siblings = self._parent(quota).children
        del siblings[bisect_left(siblings, quota.key, key=_by_key)], self.quotas[quota.key]
        self.warnings.pop(quota.key, None)

    def _set_spec(self, quota: Quota, spec: QuotaSpec) -> None:
        former, parent = quota.spec, self._parent(quota)
        if (spec.max, spec.weight) != (former.max, former.weight):
            self._changes.limits.add(quota)
        if spec.weight != former.weight:
            self._changes.guarantees.add(quota)
        quota.spec, quota.max, quota.weight = spec, spec.max, spec.weight
        add(parent.children_min, former.min, -1)
        add(parent.children_min, spec.min)
        if parent is self.root:  # a zero counts: it names the resource
            add(self._times_pooled, dict.fromkeys(former.min, 1), -1)
            add(self._times_pooled, dict.fromkeys(spec.min, 1))
            for name in (*former.min, *spec.min):
                if name in self._times_pooled:
                    parent.min[name] = parent.children_min.get(name, 0)
                else:
                    parent.min.pop(name, None)

    def _scale_children(self, parent: Quota) -> None:
        """Sets the mins of all its children, if they are scaled down now or were until now."""
        scaled_before = parent.scales_children
        parent.scales_children = any(n > self.to_share_out(parent, r) for r, n in parent.children_min.items())
        if scaled_before or parent.scales_children:
            for child in parent.children:
                self._set_min(child)

    def _set_min(self, quota: Quota) -> None:
        parent, least = self._parent(quota), dict(quota.spec.min)
        scaled = [r for r, n in least.items() if n and parent.children_min[r] > self.to_share_out(parent, r)]
        for name in scaled:
            least[name] = least[name] * self.to_share_out(parent, name) // parent.children_min[name]
        former_warning = self.warnings.pop(quota.key, None)
        if scaled:
            excess = (
                "the mins of all quotas exceed what the ready nodes have"
                if parent is self.root
                else f"the mins of the children of {parent.key} exceed its own"
            )
            self.warnings[quota.key] = (
                f"{excess} for {', '.join(sorted(scaled))}, so they are scaled down in proportion"
            )
        if former_warning != self.warnings.get(quota.key):
            self._changes.keys.add(quota.key)
        limits = quota.spec.lending_limit
        self._set_unlent(quota, {r: least[r] - most for r, most in limits.items() if least.get(r, 0) > most})
        if least != quota.min:
            resources, quota.min = {*least, *quota.min}, least
            self._changes.limits.add(quota)
            self._changes.guarantees.add(quota)
            self.index_borrowers([quota], resources)
            self._scale_children(quota)

    def _set_unlent(self, quota: Quota, unlent: Resources) -> None:
        if unlent == quota.unlent:
            return
        for sums_of in (_occupied, _occupied_later, _occupied_when_idle):
            sums = sums_of(quota)
            rise = {
                r: max(sums.get(r, 0), unlent.get(r, 0)) - max(sums.get(r, 0), quota.unlent.get(r, 0))
                for r in (*unlent, *quota.unlent)
            }
            self._add_upward(self._parent(quota), rise, 1, sums_of)
        quota.unlent = unlent
        self._changes.limits.add(quota)
        self._changes.lending.add(quota)

    def _assign(self, namespace: str) -> None:
        quota, fault = self._quota_for(namespace)
        if quota is not self.by_namespace.get(namespace):
            self._charge_to(namespace, quota)
        if fault != self.blocked.pop(namespace, None):
            self._changes.namespaces.add(namespace)
        if fault:
            self.blocked[namespace] = fault

    def _quota_for(self, namespace: str) -> tuple[Quota | None, str | None]:
        """The quota that the namespace is charged to, and why its pods must wait."""
        resolution = self._resolution
        own = resolution.governing.get(namespace)
        if (key := own.key if own else self._assigned.get(namespace)) is None:
            return None, None
        source = resolution.governing.get(key.partition("/")[0])
        if source is None or source.key != key:
            return None, f"its namespace's {QUOTA} annotation names {key!r:.120}, which is not in force"
        if key not in resolution.in_force or resolution.in_force[key].uid != source.uid:
            return None, f"quota {key} cannot be read: {resolution.faults[key]}"
        quota = self.quotas[key]
        return quota, f"quota {key} has children, and pods run only in leaves" if quota.children else None

    def _charge_to(self, namespace: str, quota: Quota | None) -> None:
        """Moves the namespace, with its usage, to this quota or to none."""
        info, changes = self._namespaces.get(namespace), self._changes
        if former := self.by_namespace.pop(namespace, None):
            former.namespaces.remove(namespace)
            changes.left.update(former.path)
        if quota:
            self.by_namespace[namespace] = quota
            quota.namespaces.append(namespace)
        for charged, sign in ((former, -1), (quota, 1)):
            if charged and info:
                self.add_usage(charged, info.usage, sign)
                changes.keys.update(level.key for level in charged.path)
        changes.namespaces.add(namespace)
