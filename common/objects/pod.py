"""The Pod record."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from common.objects.allocation import AllocationStatus, held_request
from common.objects.record import Json, Kind, ObjectMeta, Record, Wire, shared_string
from common.objects.resources import add
from common.objects.shape import Request, Shape, WireSpec, shape_of

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000


class Condition(Wire, frozen=True):
    """An entry of a pod's `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    observed_generation: int = 0


PREEMPTED = "PreemptionByScheduler"  # the reason of a victim's DisruptionTarget condition
# It ends that condition's message, so that the next leader does not evict the rest of the gang.
GOES_ALONE = "; no other member of its gang goes with it"


class Pod(Record, frozen=True, kw_only=True):
    """A pod, reduced to the fields that bear on scheduling. Most of its spec is in `shape`."""

    shape: Shape
    request: Request  # the shape's, unless the status shows that the pod holds something else
    node_name: str
    scheduler_name: str
    priority: int
    may_preempt: bool
    scheduling_gates: tuple[str, ...]
    grace_period: int
    phase: str
    reason: str  # status.reason: why the kubelet rejected or evicted it
    start_time: float | None  # when the kubelet accepted it
    nominated_node_name: str
    unscheduled: Condition | None  # PodScheduled, while it is False
    disruption: Condition | None  # DisruptionTarget, while it is True
    # The claim's name for each entry of `shape.resource_claims`. It is None until the controller has made
    # the claim for a template, and "" if the controller found that none is needed.
    claim_names: tuple[str | None, ...] = ()
    extended_claim_name: str = ""  # of the claim that a scheduler made for the pod's extended resources

    @property
    def awaits_binding(self) -> bool:
        """The API server refuses to bind a terminating pod, so even a Binding in flight cannot land."""
        return not (self.node_name or self.finished or self.terminating)

    @property
    def preempted(self) -> bool:
        """Whether a scheduler has marked it as a victim."""
        return self.disruption is not None and self.disruption.reason == PREEMPTED

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def started(self) -> float:
        """When it began to run, or failing that when it was created."""
        return self.created if self.start_time is None else self.start_time

    @property
    def mirror(self) -> bool:
        return "kubernetes.io/config.mirror" in self.metadata.annotations

    @property
    def system_critical(self) -> bool:
        return self.priority >= SYSTEM_CRITICAL_PRIORITY


class _GeneratedClaim(Wire, frozen=True):
    name: str = ""
    resource_claim_name: str | None = None


class _WirePodStatus(AllocationStatus, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    start_time: datetime | None = None
    nominated_node_name: str = ""
    resize: str = ""
    conditions: tuple[Condition, ...] = ()
    resource_claim_statuses: tuple[_GeneratedClaim, ...] = ()
    extended_resource_claim_status: _GeneratedClaim | None = None


class _WirePod(Wire, frozen=True):
    metadata: ObjectMeta
    spec: WireSpec
    status: _WirePodStatus = _WirePodStatus()


_decode = msgspec.json.Decoder(_WirePod).decode


def _claim_names(shape: Shape, status: _WirePodStatus) -> tuple[str | None, ...]:
    generated = {one.name: one.resource_claim_name or "" for one in status.resource_claim_statuses}
    return tuple(one.resource_claim_name or generated.get(one.name) for one in shape.resource_claims)


def decode_pod(data: Json) -> Pod:
    wire = _decode(data)
    spec, status = wire.spec, wire.status
    shape = shape_of(spec)
    conditions = {condition.type: condition for condition in status.conditions}
    scheduled, disruption = conditions.get("PodScheduled"), conditions.get("DisruptionTarget")
    resize = conditions.get("PodResizePending")
    infeasible = (resize.reason if resize else status.resize) == "Infeasible"
    if resize and 0 < resize.observed_generation < wire.metadata.generation:
        infeasible = False  # it is about an earlier spec, and the kubelet may yet grant this one
    extended = status.extended_resource_claim_status
    return Pod(
        wire.metadata,
        shape=shape,
        request=held_request(shape, status, infeasible),
        node_name=shared_string(spec.node_name),
        scheduler_name=shared_string(spec.scheduler_name),
        priority=spec.priority,
        may_preempt=spec.preemption_policy != "Never",
        scheduling_gates=tuple(gate.get("name", "") for gate in spec.scheduling_gates),
        grace_period=spec.termination_grace_period_seconds,
        phase=shared_string(status.phase),
        reason=status.reason,
        start_time=status.start_time.timestamp() if status.start_time else None,
        nominated_node_name=status.nominated_node_name,
        unscheduled=scheduled if scheduled and scheduled.status == "False" else None,
        disruption=disruption if disruption and disruption.status == "True" else None,
        claim_names=_claim_names(shape, status) if shape.resource_claims else (),
        extended_claim_name=(extended and extended.resource_claim_name) or "",
    )


def total_request(pods: Iterable[Pod]) -> dict[str, int]:
    total: dict[str, int] = {}
    for pod in pods:
        add(total, pod.request.exact)
    return total


POD = Kind("v1", "Pod", "pods", decode_pod)
