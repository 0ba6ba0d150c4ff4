"""The events that can help a pod that a quota refused, and the wait lists that each one concerns."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from common.framework.events import Action, ClusterEvent, Registration
from common.framework.preemption import FailedSearch
from common.objects.disruption_budget import DISRUPTION_BUDGET, DisruptionBudget
from common.objects.node import NODE
from common.objects.pod import POD, Pod
from common.objects.record import NAMESPACE
from crds.elasticquota import ELASTIC_QUOTA
from elasticquota.admission import Admission
from elasticquota.edits import EditEvents
from elasticquota.topics import BORROWING, OTHER_NODES, outranked_topic, pool_topic, usage_topic
from elasticquota.tree.arithmetic import preemptible


def registrations(admission: Admission) -> Sequence[Registration[Any]]:
    cache, edits = admission.cache, admission.handle.shared(EditEvents)

    def room_freed(event: ClusterEvent[Pod]) -> Iterator[Hashable]:
        yield FailedSearch.TOPIC
        if event.old and (quota := cache.tree.by_namespace.get(event.old.namespace)):
            yield from map(pool_topic, (*event.old.request.exact, *sorted(cache.charged_by_node)))
            yield from (usage_topic(level.key) for level in quota.path)

    def usage_grew(event: ClusterEvent[Pod]) -> Iterator[Hashable]:
        quota = cache.tree.by_namespace.get(event.object.namespace)
        if quota:
            reclaimable = not cache.tree.pool.keys().isdisjoint(quota.path[-1].borrowers.keys())
        else:
            reclaimable = admission.args.pods_without_quota == "Reclaim"
        if reclaimable:
            yield from (BORROWING, FailedSearch.TOPIC)
        if quota and not preemptible(event.object):  # as a nominee, it kept its quota from borrowing
            yield from (FailedSearch.TOPIC, usage_topic(quota.key))
        if quota and admission.args.consolidate and event.object.nominated_node_name:
            yield FailedSearch.TOPIC  # as a nominee, it could not be moved
        # It may have won room, by a right of its own, that a pod of higher priority could not.
        for value, priority in sorted(cache.refused_priorities.items(), reverse=True):
            if value <= event.object.priority:
                break
            yield outranked_topic(priority, None)
            if quota:
                yield outranked_topic(priority, quota.key)

    def lost_protection(event: ClusterEvent[Pod]) -> bool:
        return event.old is not None and not preemptible(event.old) and preemptible(event.object)

    def loosened(event: ClusterEvent[DisruptionBudget]) -> bool:
        old, new = event.old, event.new
        if old is None or not (admission.args.disruption_budgets == "Strict" or admission.args.consolidate):
            return False
        return new is None or new.spec != old.spec or new.status.disruptions_allowed > 0

    def searches(event: ClusterEvent[Any]) -> tuple[Hashable, ...]:
        return (FailedSearch.TOPIC,)

    def other_nodes(event: ClusterEvent[Any]) -> tuple[Hashable, ...]:
        return FailedSearch.TOPIC, OTHER_NODES

    node_changes = Action.ADD | Action.UPDATE_NODE_ALLOCATABLE
    if cache.charges.flavors or admission.args.consolidate:
        node_changes |= Action.UPDATE_NODE_LABEL
    if admission.args.consolidate:  # a pod that is in the way may now have room elsewhere
        node_changes |= Action.UPDATE_NODE_TAINT
    return (
        Registration(ELASTIC_QUOTA, Action.ALL, when=edits.has_topics, topics=edits.topics),
        Registration(ELASTIC_QUOTA, Action.ALL, when=edits.concerns_every_pod),
        Registration(NAMESPACE, Action.ALL, when=edits.has_topics, topics=edits.topics),
        Registration(NAMESPACE, Action.ALL, when=edits.concerns_every_pod),
        Registration(POD, Action.DELETE | Action.UPDATE_POD_SCALE_DOWN, topics=room_freed),
        # The rest free nothing, but can give a pod a victim.
        Registration(NODE, node_changes, topics=other_nodes),
        Registration(POD, Action.ADD | Action.UPDATE_POD_SCALE_UP, topics=usage_grew),
        Registration(POD, Action.UPDATE_POD_LABEL, when=lost_protection, topics=searches),
        Registration(DISRUPTION_BUDGET, Action.UPDATE | Action.DELETE, when=loosened, topics=searches),
    )
