"""Carries out the core's decisions on a fake cluster, as `berth.runtime.writer` does on a real one."""

from typing import TYPE_CHECKING, Any

from berth.fake.claim_writes import write_claim
from common.framework.decisions import (
    Bind,
    ClaimWrite,
    Decision,
    Evict,
    MarkUnschedulable,
    Patch,
    WriteStatus,
)
from common.objects.pod import POD, PREEMPTED
from common.objects.record import Kind, Record

if TYPE_CHECKING:
    from berth.fake.cluster import FakeCluster


def carry_out(cluster: "FakeCluster", decision: Decision) -> bool:
    """False if the decision's object has been deleted or replaced, in which case nothing is written."""
    match decision:
        case Bind(pod, node, annotations):
            if not _exists(cluster, POD, pod):
                return False
            cluster.bind(pod.key, node, annotations)
        case Evict(victim, _, _, message):
            if not _exists(cluster, POD, victim):
                return False
            _evict(cluster, victim.key, message)
        case MarkUnschedulable(pod, reason, message, node):
            if not _exists(cluster, POD, pod):
                return False
            if cluster.writes_status:
                condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
                _set_condition(cluster, pod.key, condition, nominatedNodeName=node)
        case WriteStatus(kind, record, status):
            if not _exists(cluster, kind, record):
                return False
            if cluster.writes_status and status:
                cluster.patch(kind, record.key, {"status": dict(status)})
        case Patch(kind, record, body, failed):
            if not _exists(cluster, kind, record):
                failed(f"there is no {kind.name} {record.key}")
                return False
            cluster.patch(kind, record.key, body)
        case ClaimWrite():
            return write_claim(cluster, decision)
    return True


def _exists(cluster: "FakeCluster", kind: Kind[Any], record: Record) -> bool:
    try:
        return bool(cluster.manifest(kind, record.key).metadata.get("uid", "") == record.uid)
    except KeyError:
        return False


def _evict(cluster: "FakeCluster", key: str, message: str) -> None:
    if cluster.writes_status:
        condition = {"type": "DisruptionTarget", "status": "True", "reason": PREEMPTED, "message": message}
        _set_condition(cluster, key, condition)
    if cluster.evicts_gracefully:
        cluster.terminate(key)
    else:
        cluster.delete(POD, key)


def _set_condition(cluster: "FakeCluster", key: str, condition: dict[str, str], **status: str) -> None:
    """Write one of a pod's conditions and keep its others, as a strategic merge patch does."""
    conditions = cluster.manifest(POD, key).content.get("status", {}).get("conditions", ())
    others = [one for one in conditions if one.get("type") != condition["type"]]
    cluster.patch(POD, key, {"status": {"conditions": [*others, condition], **status}})
