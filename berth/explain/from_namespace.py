"""Why a pod waits, for someone who may read only its namespace.

Nothing is evaluated. The cause is the one that the scheduler wrote in the pod's condition, and the arithmetic
is done on the figures in the quota's status.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence

from berth.explain.explanation import Explanation, outline
from berth.explain.own_quota import NamespaceObjects, OwnQuota, own_quota
from berth.explain.place_in_line import Waiting
from berth.explain.suggestions import for_diagnosis, for_limits, lacks_room
from berth.explain.targets import Target, most_telling
from berth.explain.view import ordinal
from berth.plugins.backfill.backlog import HELD, was_holder
from berth.plugins.coscheduling.gangs import membership_of
from common.framework.describe import Section
from common.objects.pod import POD, Pod, total_request
from common.objects.quantity import format_quantity
from common.objects.resources import Resources
from elasticquota.describe import QuotaLimit
from elasticquota.tree.arithmetic import preemptible

_UNSEEN = (
    "nodes and other namespaces: the cause is that of the scheduler's last attempt, and no change was tried"
)


def explain_from_namespace(
    objects: NamespaceObjects, target: Target, profiles: Collection[str] | None
) -> Explanation | None:
    """None if the target has no pod. `profiles` are the scheduler's, if they are known."""
    if not (pods := list(filter(target.owns, objects.pods))):
        return None
    found = outline(pod := most_telling(pods))
    found.workload = None if target.kind is POD else target.view(pods)
    if found.summary:
        return found
    found.unseen = [_UNSEEN, *objects.unseen]
    found.summary, found.suggestions = _diagnosis(pod, profiles)
    members, found.sections = _gang_of(objects, pod)
    if quota := own_quota(objects):
        request = total_request(members)
        found.quota, found.limits = quota.key, list(_limits(quota, pod, request))
        found.sections = [*found.sections, *_against_min(quota, request)]
        found.suggestions += for_limits(found.limits, quota, request, members=len(members))
        found.unseen += quota.unseen
    if pod.unscheduled and not pod.scheduling_gates and not pod.terminating:
        found.suggestions += for_diagnosis(pod.unscheduled.message)
        found.wait = _why_wait(objects, pod, quota, total_request(members))
    if pod.nominated_node_name or was_holder(pod):  # a changed pod is a new one, and would lose its room
        found.suggestions = []
    return found


def _diagnosis(pod: Pod, profiles: Collection[str] | None) -> tuple[str, list[str]]:
    """The cause, and what to do if it is that the pod has not been tried."""
    if pod.terminating:
        return "the pod is being deleted", []
    if profiles is not None and pod.scheduler_name not in profiles:
        cause = f"its schedulerName is {pod.scheduler_name}, which is not Berth's"
        said = f". That scheduler says: {pod.unscheduled.message}" if pod.unscheduled else ""
        return cause + said, [f"set its schedulerName to {' or '.join(profiles)}"]
    if gates := ", ".join(pod.scheduling_gates):
        return f"it has scheduling gates: {gates}", [f"remove the pod's scheduling gates ({gates})"]
    if pod.unscheduled:
        return pod.unscheduled.message, []
    return "the scheduler has not tried it yet", ["if that lasts, ask the cluster's owner whether Berth runs"]


def _gang_of(objects: NamespaceObjects, pod: Pod) -> tuple[Sequence[Pod], list[Section]]:
    """The pods that must start together, and a section on their gang if they have one."""
    if (membership := membership_of(pod)) is None:
        return [pod], []
    gang, minimum = membership.gang, membership.min_member
    if gang.has_pod_group and (group := objects.pod_groups.get(gang.name)) and group.spec:
        minimum = group.spec.min_member
    pending = sorted((one for one in objects.pending if _job_of(one) == gang), key=lambda one: one.created)
    bound = sum(_job_of(one) == gang and not one.terminating for one in objects.running)
    succeeded = sum(one.phase == "Succeeded" and _job_of(one) == gang for one in objects.pods)
    rows = [
        ["formed by", f"{gang.kind} {gang.name}"],
        ["members", f"{len(pending)} pending, {bound} bound, {succeeded} succeeded"],
        ["minMember", "unknown" if minimum is None else str(minimum)],
    ]
    needed = len(pending) if minimum is None else max(minimum - bound - succeeded, 0)
    return pending[:needed] or [pod], [Section(title=f"Gang {gang}", rows=rows)]


def _job_of(pod: Pod) -> Hashable:
    return membership.gang if (membership := membership_of(pod)) else pod.uid


def _limits(quota: OwnQuota, pod: Pod, request: Resources) -> Iterator[QuotaLimit]:
    own = [("min", {} if preemptible(pod) else quota.min), ("max", quota.max)]
    limits: list[tuple[str, str | None, str, int | None, int]] = [
        (kind, quota.key, r, quota.used.get(r, 0), n) for kind, amounts in own for r, n in amounts.items()
    ]
    limits += (("max" if s.quota else "pool", s.quota, s.resource, s.used, s.allowed) for s in quota.shared)
    for kind, key, resource, used, allowed in limits:
        if used is not None and resource in request:
            yield QuotaLimit(
                quota=key,
                limit=kind,
                resource=resource,
                used=format_quantity(resource, used),
                requested=format_quantity(resource, request[resource]),
                allowed=format_quantity(resource, allowed),
                fits=used + request[resource] <= allowed,
            )


def _against_min(quota: OwnQuota, request: Resources) -> Iterator[Section]:
    rows = []
    for resource in sorted(quota.min.keys() & request.keys()):
        amounts = quota.used.get(resource, 0), request[resource], quota.min[resource]
        used, requested, least = (format_quantity(resource, amount) for amount in amounts)
        sign, meaning = (
            ("<=", "within its min") if sum(amounts[:2]) <= amounts[2] else (">", "it would borrow")
        )
        rows.append([resource, f"{used} + {requested} {sign} {least}", meaning])
    if rows:
        yield Section(title=f"Min of {quota.key}", rows=rows)


def _why_wait(
    objects: NamespaceObjects, pod: Pod, quota: OwnQuota | None, request: Resources
) -> Waiting | None:
    """None if it waits for something other than room, or is past a limit even on its own."""
    if pod.nominated_node_name:
        return Waiting(message=f"it starts on {pod.nominated_node_name} once its victims have gone")
    if was_holder(pod):
        return Waiting(message=HELD, held=True)
    if not (pod.unscheduled and lacks_room(pod.unscheduled.message)):
        return None
    limits = [*quota.max.items(), *((one.resource, one.allowed) for one in quota.shared)] if quota else []
    if any(request.get(resource, 0) > allowed for resource, allowed in limits):
        return None
    in_line = (
        p for p in objects.pending if p.scheduler_name == pod.scheduler_name and not p.scheduling_gates
    )
    jobs = list(dict.fromkeys(map(_job_of, sorted(in_line, key=lambda p: (-p.priority, p.created, p.name)))))
    place = jobs.index(_job_of(pod)) + 1
    return Waiting(message=f"it is {ordinal(place)} in line in its namespace", place_in_tenant=place)
