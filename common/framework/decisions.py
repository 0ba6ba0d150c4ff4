"""What the core wants written. `berth run` sends these to the API server; `berth simulate` plays them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from common.objects.pod import Pod
from common.objects.record import Kind, Record

# The reasons of a PodScheduled condition that is False. Autoscalers act on the first alone.
PendingReason = Literal["Unschedulable", "QuotaExceeded", "SchedulerError", "WaitingOnPermit"]


@dataclass(frozen=True, slots=True)
class Bind:
    """The pod stays charged until the watch shows it bound or gone, or `Scheduler.bind_failed` is called."""

    pod: Pod
    node: str
    annotations: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Evict:
    """Mark the victim as a disruption target and delete it, or call `Scheduler.eviction_failed`."""

    victim: Pod
    node: str  # the victim's
    preemptor: Pod
    message: str


@dataclass(frozen=True, slots=True)
class MarkUnschedulable:
    """Set PodScheduled=False and the nomination. A later decision about the pod supersedes it."""

    pod: Pod
    reason: PendingReason
    message: str
    nominated_node: str  # empty clears it


@dataclass(frozen=True, slots=True)
class WriteStatus:
    """Merge-patch an object's status when there is time. Only the latest for an object is sent.

    An empty status is not sent, so it withdraws an earlier one that is still queued.
    """

    kind: Kind[Any]
    object: Record
    status: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Patch:
    """Merge-patch an object now. `failed` gets the cause if that cannot be done."""

    kind: Kind[Any]
    object: Record
    body: Mapping[str, Any]
    failed: Callable[[str], None]


@dataclass(frozen=True, slots=True)
class ClaimWrite:
    """A write that comes before a pod with devices is bound. The watch shows its outcome.

    "create" posts the body. The others are merge patches: of a claim's finalizers, of its first allocation,
    of a later change to its status, and of a pod's status. A body that names a resourceVersion is dropped
    if the object has changed. For any other failure, `failed` gets the cause and whether it may yet land.
    """

    action: Literal["create", "protect", "allocate", "update", "update pod"]
    object: Record
    body: Mapping[str, Any]
    failed: Callable[[str, bool], None]


@dataclass(frozen=True, slots=True)
class RecordEvent:
    """Write a Kubernetes Event about an object."""

    kind: Kind[Any]
    object: Record
    type: Literal["Normal", "Warning"]
    reason: str
    message: str


Decision = Bind | Evict | MarkUnschedulable | WriteStatus | Patch | ClaimWrite | RecordEvent
