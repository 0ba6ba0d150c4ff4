"""A pod's record in the queue."""

from dataclasses import dataclass
from enum import Enum

from berth.core.profile import Profile
from berth.core.timers import Timer
from common.framework.events import Need
from common.framework.plugin import Plugin
from common.objects.pod import Pod

# A plugin that refused a pod, and the line that the pod stands in on that account, if any.
Blocker = tuple[Plugin, Need | None]


class Pool(Enum):
    ACTIVE = "active"
    BACKOFF = "backoff"  # may be retried, but was tried a moment ago
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"
    IN_FLIGHT = "in flight"  # in its attempt, or on its way to being bound


@dataclass(eq=False, slots=True)
class Entry:
    pod: Pod
    profile: Profile
    order: tuple[float, ...]  # unique
    pool: Pool | None = None
    attempts: int = 0
    backoff_ends: float = 0
    flushed: bool = False  # the flush, and no event, brought about its present attempt
    timer: Timer | None = None
    ticket: int = 0  # tells its place in a heap from those that it has left
