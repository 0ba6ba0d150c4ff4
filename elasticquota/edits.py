"""Tells the queue which wait lists an edit of a quota, or of a namespace's annotation, can help.

The queue offers an event some time after it happened, when the tree no longer shows what that one edit
changed. So the topics are worked out at the edit, and travel in an event of their own.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from common.framework.events import Action, ClusterEvent
from common.framework.handle import Handle
from common.framework.preemption import FailedSearch
from common.objects.record import Kind, Record
from elasticquota.cache import QuotaCache
from elasticquota.topics import BORROWING, FAIR_SHARES, namespace_topic, pool_topic, usage_topic
from elasticquota.tree.quotas import Changes, Quota


@dataclass(frozen=True, slots=True)
class _TreeEdited(ClusterEvent[Any]):
    """An edit, with the topics of the quotas that it touched and the topics that all quotas share."""

    own_topics: tuple[Hashable, ...]
    shared_topics: tuple[Hashable, ...]


class EditEvents:
    """Sends the queue an event for each edit, and answers for those events when they are offered.

    A hint goes by the present state. So of the queued edits that have a shared topic, or that concern
    every pod, only the latest is offered: a burst of edits asks each wait list once.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle, self._cache = handle, handle.shared(QuotaCache)
        self._latest_by_topic: dict[Hashable, _TreeEdited] = {}
        self._latest_for_all: _TreeEdited | None = None
        self._cache.on_edit = self._notify

    def has_topics(self, event: ClusterEvent[Any]) -> bool:
        return isinstance(event, _TreeEdited) and bool(event.own_topics or event.shared_topics)

    def topics(self, event: ClusterEvent[Any]) -> Iterator[Hashable]:
        if isinstance(event, _TreeEdited):
            yield from event.own_topics
            yield from (topic for topic in event.shared_topics if self._latest_by_topic.get(topic) is event)

    def concerns_every_pod(self, event: ClusterEvent[Any]) -> bool:
        return event is self._latest_for_all

    def _notify(self, kind: Kind[Any], old: Record | None, new: Record | None, changes: Changes) -> None:
        action = Action.ADD if old is None else Action.DELETE if new is None else Action.UPDATE
        if self._must_ask_every_pod(changes):
            event = self._latest_for_all = _TreeEdited(kind, action, old, new, (), ())
            self._latest_by_topic.clear()
        else:
            own, shared = (
                dict.fromkeys(self._own_topics(changes)),
                dict.fromkeys(self._shared_topics(changes)),
            )
            if not own and not shared:
                return
            event = _TreeEdited(kind, action, old, new, tuple(own), tuple(shared))
            self._latest_by_topic.update(dict.fromkeys(shared, event))
        self._handle.notify(event)

    def _must_ask_every_pod(self, changes: Changes) -> bool:
        """Whether the edit can help pods that no topic reaches, so that each pod must be asked.

        Which resources are pooled bears on every rule. And in a wait list that several quotas share, a
        topic reaches only the head, while the edit may have changed the answer for a pod behind it.
        """
        if changes.pool_before.keys() != self._cache.tree.pool.keys():
            return True
        return not self._cache.sharing_wait_lists.isdisjoint(
            (*changes.namespaces, *_namespaces_under(changes.lending))
        )

    def _own_topics(self, changes: Changes) -> Iterator[Hashable]:
        """Sorted, because the order of a set would make a simulation differ from run to run."""
        cache = self._cache
        yield from map(namespace_topic, sorted(changes.namespaces | _namespaces_under(changes.limits)))
        with_pods = (name for name in changes.namespaces if name in cache.ledger.namespaces)
        joined = filter(None, map(cache.tree.by_namespace.get, with_pods))
        levels = {level.key for quota in (*changes.left, *changes.lending, *joined) for level in quota.path}
        yield from map(usage_topic, sorted(levels))

    def _shared_topics(self, changes: Changes) -> Iterator[Hashable]:
        cache, pool = self._cache, self._cache.tree.pool
        for resource, amount in pool.items():
            if changes.left or changes.lending or amount > changes.pool_before[resource]:
                yield pool_topic(resource)
        pods_moved = any(name in cache.ledger.namespaces for name in changes.namespaces)
        if pods_moved or any(not pool.keys().isdisjoint(quota.above_min) for quota in changes.guarantees):
            yield BORROWING
        shares_changed = pool != changes.pool_before or any(quota.occupied for quota in changes.guarantees)
        if shares_changed:
            yield FAIR_SHARES
        # An edit of a quota also ends the loop guard's restraints.
        if pods_moved or shares_changed or changes.lending or cache.loop_guard.has_restrained:
            yield FailedSearch.TOPIC


def _namespaces_under(quotas: set[Quota]) -> set[str]:
    highest = (quota for quota in quotas if quotas.isdisjoint(quota.path[1:]))
    return {name for quota in highest for member in quota.subtree() for name in member.namespaces}
