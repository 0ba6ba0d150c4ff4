"""What a tenant can try, judged by its quota's figures and the scheduler's message alone."""

import re
from collections.abc import Iterator, Sequence

from berth.core.too_large import TOO_LARGE
from berth.explain.own_quota import OwnQuota
from common.objects.quantity import format_quantity, parse_quantity
from common.objects.resources import Resources
from elasticquota.describe import QuotaLimit

# By a pattern in the message. Most are kube-scheduler's, which tools rely on, so they do not change.
_BY_CAUSE = {
    "do not exist yet": "create the gang's other members, or lower its minMember",
    "there is no PodGroup": "create the PodGroup that the pods' label names",
    "members fit in one": "let the gang prefer its domain, and not require it, or make it smaller",
    r"\b[1-9]\d* of \d+ members fit;": "lower the gang's minMember, if it can work with fewer members",
    r"Insufficient ([\w./-]*\w)(?!.*No node has more)": r"request less \1, so that it fits on more nodes",
    TOO_LARGE.pattern: r"request at most \1 \2 in one pod, as no node has more",
    "cannot align": "request no more than one NUMA zone has free",
    "were held for": "if it is short, set activeDeadlineSeconds in its spec, so that it may use held room",
    "node affinity/selector": "check its nodeSelector and node affinity",
    "untolerated taint": "if the tainted nodes are meant for it, add their toleration",
    "affinity rules": "relax its required pod affinity or anti-affinity",
    "topology spread": "set its topology spread constraints to ScheduleAnyway",
    "free ports": "drop its hostPort",
    "PersistentVolume": "check its PersistentVolumeClaims",
    "ResourceClaim": "check its ResourceClaims",
}
_LACK_OF_ROOM = ("Insufficient ", "Too many pods", "would exceed", "in the pool", "held for", "cannot align")


def lacks_room(message: str) -> bool:
    """Whether the end of other pods might let the pod run."""
    return any(words in message for words in _LACK_OF_ROOM) and not TOO_LARGE.search(message)


def for_diagnosis(message: str) -> Iterator[str]:
    for pattern, advice in _BY_CAUSE.items():
        yield from dict.fromkeys(one.expand(advice) for one in re.finditer(pattern, message, re.IGNORECASE))


def for_limits(
    limits: Sequence[QuotaLimit], quota: OwnQuota, request: Resources, *, members: int
) -> Iterator[str]:
    """For each resource, about the limit with the least room. What needs the cluster's owner comes last."""
    for_owner = []
    exceeded = sorted((one for one in limits if not one.fits), key=_room, reverse=True)
    for resource, limit in {one.resource: one for one in exceeded}.items():
        room, in_all = _room(limit), " for the whole gang" if members > 1 else ""
        if room > 0:
            yield f"request at most {format_quantity(resource, room)} {resource}{in_all}"
        if (short := request[resource] - room) <= quota.used.get(resource, 0):
            yield f"stop pods of {quota.key} that hold {format_quantity(resource, short)} {resource}"
        borrows = quota.used.get(resource, 0) + request[resource] > quota.min.get(resource, 0)
        if limit.limit == "min":
            yield "let it be preemptible, so that it may borrow"
        elif limit.limit == "max":
            needed = format_quantity(resource, parse_quantity(limit.used) + request[resource])
            advice = f"ask the cluster's owner to raise {limit.quota}'s max {resource} to {needed}"
            for_owner.append(advice + " (it would borrow, so it also needs idle room)" * borrows)
        elif borrows:
            for_owner.append(
                f"ask the cluster's owner for a larger min of {resource}, as the pool has too little"
            )
    yield from for_owner


def _room(limit: QuotaLimit) -> int:
    return parse_quantity(limit.allowed) - parse_quantity(limit.used)
