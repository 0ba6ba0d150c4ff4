"""Which version of each quota is in force.

A quota that cannot be read must never remove a limit. So the versions in force always form a sound
forest, and a new version replaces its predecessor only if the forest stays sound.

Whether a quota is sound depends only on its namespace and its ancestors. So after a change, only the
quotas of that namespace and their descendants are checked again.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from crds.elasticquota import CHILDREN, PARENT, ElasticQuota, QuotaSpec
from elasticquota.tree.index import KeysByKey

DEEPEST = 32


@dataclass(frozen=True)
class Version:
    """A spec that was accepted, and the UID of the object that it came from."""

    uid: str
    spec: QuotaSpec


class Resolution:
    """Which quota governs each namespace, which versions are in force, and why the others are not."""

    def __init__(self, quotas: Iterable[ElasticQuota], earlier: Mapping[str, Version]) -> None:
        self.governing: dict[str, ElasticQuota] = {}  # by namespace
        # By key. It keeps a deleted parent for as long as the last good version of a child names it.
        self.in_force: dict[str, Version] = {}
        self.faults: dict[str, str] = {}  # by key: why a quota is not in force as written
        self._stored: dict[str, dict[str, ElasticQuota]] = {}  # by namespace, then by key
        self._governing_by_key: dict[str, ElasticQuota] = {}
        # By the parent's key: the quotas that name it as they are written, and as they are in force.
        self._declared_children = KeysByKey()
        self._children_in_force = KeysByKey()
        for key, version in earlier.items():
            self._set_version(key, version)
        for quota in quotas:
            self._store(quota)
        for namespace in self._stored:
            self._choose_governing(namespace)
        self._check({*self._governing_by_key, *earlier})

    def replace(self, old: ElasticQuota | None, new: ElasticQuota | None) -> set[str]:
        """Takes in a change to one quota. Returns the keys whose version or fault may have changed."""
        keys: set[str] = set()
        if old:
            del self._stored[old.namespace][old.key]
            self._declared_children.discard(old.spec.parent if old.spec else None, old.key)
            self.faults.pop(old.key, None)
            keys.add(old.key)
        if new:
            self._store(new)
        for namespace in {quota.namespace for quota in (old, new) if quota}:
            self._choose_governing(namespace)
            keys.update(self._stored[namespace])
            if not self._stored[namespace]:
                del self._stored[namespace]
        return self._check(keys if _same_links(old, new) else self._with_descendants(keys))

    def _store(self, quota: ElasticQuota) -> None:
        self._stored.setdefault(quota.namespace, {})[quota.key] = quota
        self._declared_children.add(quota.spec.parent if quota.spec else None, quota.key)

    def _choose_governing(self, namespace: str) -> None:
        if former := self.governing.pop(namespace, None):
            del self._governing_by_key[former.key]
        if quotas := sorted(self._stored[namespace].values(), key=_age):
            oldest = self.governing[namespace] = self._governing_by_key[quotas[0].key] = quotas[0]
            fault = f"the older quota {oldest.name} governs this namespace; delete one of the two"
            self.faults.update((quota.key, fault) for quota in quotas[1:])

    def _with_descendants(self, keys: set[str]) -> set[str]:
        found, unvisited = set(keys), list(keys)
        while unvisited:
            key = unvisited.pop()
            children = {*self._declared_children.of(key), *self._children_in_force.of(key)} - found
            found |= children
            unvisited += children
        return found

    def _check(self, keys: set[str]) -> set[str]:
        """Puts the sound ones of these quotas in force. Returns the keys, and any whose version ended."""
        by_key, in_force = self._governing_by_key, self.in_force
        former_parents = {in_force[key].spec.parent for key in keys if key in in_force}
        pending = sorted((by_key[key] for key in keys if key in by_key), key=_age)
        # A child can be accepted only after its parent, so go round until a round accepts nothing.
        while True:
            refused = []
            for quota in pending:
                if fault := _fault(quota, by_key, in_force, self._levels_moved(quota)):
                    self.faults[quota.key] = fault
                    refused.append(quota)
                elif quota.spec:
                    self.faults.pop(quota.key, None)
                    self._set_version(quota.key, Version(quota.uid, quota.spec))
            if len(refused) == len(pending):
                break
            pending = refused
        return keys | {ended for key in keys | former_parents for ended in self._drop_if_unused(key)}

    def _levels_moved(self, quota: ElasticQuota) -> int:
        """The height of the subtree that this version would take to another parent, itself included."""
        former, height, level = self.in_force.get(quota.key), 1, [quota.key]
        if former and quota.spec and former.spec.parent != quota.spec.parent:
            while level := [child for key in level for child in self._children_in_force.of(key)]:
                height += 1
        return height

    def _set_version(self, key: str, version: Version) -> None:
        if former := self.in_force.get(key):
            self._children_in_force.discard(former.spec.parent, key)
        self.in_force[key] = version
        self._children_in_force.add(version.spec.parent, key)

    def _drop_if_unused(self, key: str | None) -> Iterator[str]:
        """Ends a version whose quota has gone and that no child names, and then likewise its parent's."""
        while key is not None and key in self.in_force and not self._children_in_force.of(key):
            if (quota := self._governing_by_key.get(key)) and _has_version(quota, self.in_force):
                return
            parent = self.in_force.pop(key).spec.parent
            self._children_in_force.discard(parent, key)
            yield key
            key = parent


def resolve(quotas: Iterable[ElasticQuota], earlier: Mapping[str, Version]) -> Resolution:
    """Works out the versions in force. A quota with a fault keeps its version from `earlier`."""
    return Resolution(quotas, earlier)


def _age(quota: ElasticQuota) -> tuple[float, str, str]:
    return quota.created, quota.name, quota.namespace


def _same_links(old: ElasticQuota | None, new: ElasticQuota | None) -> bool:
    """Whether a change leaves alone all that the soundness of the quota's descendants depends on."""
    if not (old and old.spec and new and new.spec):
        return False
    return (old.spec.parent, old.spec.children) == (new.spec.parent, new.spec.children)


def _has_version(quota: ElasticQuota, in_force: Mapping[str, Version]) -> bool:
    return quota.key in in_force and in_force[quota.key].uid == quota.uid


def _lineage(key: str | None, in_force: Mapping[str, Version]) -> Iterator[str]:
    while key is not None:
        yield key
        key = in_force[key].spec.parent


def _fault(
    quota: ElasticQuota, by_key: Mapping[str, ElasticQuota], in_force: Mapping[str, Version], height: int
) -> str:
    if quota.spec is None:
        return quota.fault
    if (name := quota.spec.parent) is None:
        return ""
    if (parent := by_key.get(name)) is None:
        return f"{PARENT}: there is no quota {name} in force; create it, or remove the annotation"
    readable = _has_version(parent, in_force)
    lineage = list(_lineage(name, in_force)) if readable else _declared_lineage(parent, by_key)
    if quota.key in lineage:
        cycle = " -> ".join([quota.key, *lineage[: lineage.index(quota.key) + 1]])
        return f"{PARENT}: {cycle} is a cycle; remove one of its links"
    if not readable:
        return f"{PARENT}: its parent {name} cannot be read; mend that first"
    if not any(fnmatchcase(quota.key, glob) for glob in (parent.spec or in_force[name].spec).children):
        return f"{PARENT}: {name} does not consent; add {quota.key} to its {CHILDREN} annotation"
    if len(lineage) + height > DEEPEST:
        return f"{PARENT}: the tree would be more than {DEEPEST} levels deep"
    return ""


def _declared_lineage(quota: ElasticQuota | None, by_key: Mapping[str, ElasticQuota]) -> list[str]:
    keys: list[str] = []
    while quota is not None and len(keys) < DEEPEST:
        keys.append(quota.key)
        quota = by_key.get(quota.spec.parent or "") if quota.spec else None
    return keys
