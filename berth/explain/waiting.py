"""The waiting pods and gangs, in the order in which they will be tried."""

import re
from collections.abc import Callable

from berth.core.queue.group import QueuedGroup
from berth.explain.view import View
from berth.fake.cluster import FakeCluster, timestamp
from berth.plugins.backfill.backlog import HELD, was_holder
from berth.simulator.simulation import why_untried
from common.objects.pod import POD, Pod, total_request
from common.objects.resources import PODS, format_resources
from crds.podgroup import read_membership

_NOT_TRIED = "not tried yet"
_NO_NODES = re.compile(r"0/\d+ nodes are available: (\d+ )?")


class WaitingJob(View):
    """A lone pod, or the pending members of a gang."""

    position: int  # in the whole queue, from 1
    namespace: str
    name: str
    kind: str  # Pod or Gang
    tenant: str
    pods: int
    requests: dict[str, str]  # of all of those pods
    priority: int
    created: str  # of the oldest
    age_seconds: int
    within_min: bool
    hold: str | None  # where room is held for it
    reason: str  # in a few words
    message: str


class HoldView(View):
    """A job for which room is held."""

    tenant: str
    namespace: str
    name: str
    requests: dict[str, str]
    where: str  # on which nodes, or under which limits


def holders(cluster: FakeCluster) -> list[HoldView]:
    if not any(map(was_holder, cluster.records(POD).values())) and not any(
        plugin.held_requests()
        for profile in cluster.inspector.profiles.values()
        for plugin in profile.hold_plugins
    ):
        return []  # which saves putting the queue in order
    return [
        HoldView(
            tenant=job.tenant, namespace=job.namespace, name=job.name, requests=job.requests, where=job.hold
        )
        for job in waiting_jobs(cluster)
        if job.hold
    ]


def waiting_jobs(cluster: FakeCluster, message_of: Callable[[Pod], str] | None = None) -> list[WaitingJob]:
    """Without `message_of`, the reasons are those that the scheduler last wrote in the pods' conditions."""
    # Members above a gang's minimum are tried one by one, and are shown in the place of the first.
    by_job: dict[tuple[str, ...], tuple[int, list[QueuedGroup]]] = {}
    for position, group in enumerate(cluster.inspector.waiting_groups(), 1):
        membership = read_membership(group.first) if group.key else None
        _, groups = by_job.setdefault(membership.gang if membership else (group.first.uid,), (position, []))
        groups.append(group)
    return [_job(cluster, place, groups, message_of) for place, groups in by_job.values()]


def _job(
    cluster: FakeCluster, position: int, groups: list[QueuedGroup], message_of: Callable[[Pod], str] | None
) -> WaitingJob:
    group, pod = groups[0], groups[0].first
    members = [member for one in groups for member in one.members.values()]
    requests = total_request(members)
    del requests[PODS]
    membership = read_membership(pod) if group.key else None
    created = min(member.created for member in members)
    written = pod.unscheduled.message if pod.unscheduled else _NOT_TRIED
    message = why_untried(cluster, pod) or (message_of(pod) if message_of else written)
    return WaitingJob(
        position=position,
        namespace=pod.namespace,
        name=membership.gang.name if membership else pod.name,
        kind="Gang" if membership else "Pod",
        tenant=group.profile.tenant_of(pod),
        pods=len(members),
        requests=format_resources(requests),
        priority=pod.priority,
        created=timestamp(created),
        age_seconds=max(int(cluster.now - created), 0),
        within_min=cluster.inspector.is_entitled(group),
        hold=_hold_of(group, written),
        reason=in_a_few_words(message),
        message=message,
    )


def _hold_of(group: QueuedGroup, written: str) -> str | None:
    """What the running scheduler has said comes first, since this process plans its holds afresh."""
    said = (written, *(plugin.held_for(group) or "" for plugin in group.profile.hold_plugins))
    return next((text.partition(f"{HELD} ")[2].rstrip(".") for text in said if HELD in text), None)


def in_a_few_words(message: str) -> str:
    """The first cause in one of the scheduler's messages, without its figures."""
    diagnosis, _, preemption = message.partition(" preemption: ")
    if preemption.startswith("making room"):
        return "its victims are terminating"
    members, *cause = _NO_NODES.split(re.sub(r"^gang \S+: ", "", diagnosis), maxsplit=1)
    if not cause:
        return members.partition("; ")[0].rstrip(".")
    first = re.split(r": |, \d+ |\. |\.$|; ", cause[-1], maxsplit=1)[0]
    first = re.sub(r"^quota \S+ (?=would|finds)", "", first).removeprefix("node(s) were ")
    return f"{re.split('[;,]', members)[0]}: {first}" if members else first
