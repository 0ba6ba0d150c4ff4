"""One pod's claim on a node's zones, and how it stands with the node's report."""

from dataclasses import dataclass
from enum import Enum, auto

from common.objects.pod import Pod
from common.objects.resources import Resources, add
from noderesourcetopology.machine import Placement
from noderesourcetopology.needs import Needs


class Standing(Enum):
    PENDING = auto()  # the report may not count it, so it is charged on top
    GLIMPSED = auto()  # this report's figures count it, which proves nothing about the next report
    INCLUDED = auto()  # counted, by fingerprint or by time
    RELEASED = auto()  # it has ended on the node, and the report no longer counts it


@dataclass(eq=False, slots=True)
class Claim:
    pod: Pod
    needs: Needs
    started: float | None = None
    placement: Placement | None = None  # as admitted; None while its zones are unknown
    standing: Standing = Standing.PENDING
    terminating: bool = False
    departing: bool = False
    # It has been compared with the present report.
    judged: bool = False
    # It came after the present report, which therefore cannot count it.
    late: bool = False
    # It may have ended on the node before the present report was taken.
    exposed: bool = False
    # It took the name of a pod that had just gone, so no fingerprint can tell the two apart.
    namesake: bool = False

    @property
    def counted(self) -> bool:
        return self.standing is Standing.INCLUDED or self.standing is Standing.GLIMPSED

    @property
    def holds(self) -> Placement | None:
        if self.placement and self.pod.phase == "Running":
            return self.placement.once_running()
        return self.placement

    def explains(self, surplus: dict[str, int]) -> bool:
        """Whether this pod's end would account for some of what a report has given back. If so, deduct it."""
        share: Resources = {
            r: min(n, surplus[r]) for r, n in self.needs.kept.items() if surplus.get(r, 0) > 0
        }
        if not any(amount == self.needs.kept[resource] for resource, amount in share.items()):
            return False
        add(surplus, share, -1)
        return True


@dataclass(eq=False, slots=True)
class Departure:
    """A pod that has left. While a report still counts it, its zones are credited back."""

    uid: str
    digest: int
    time: float
    claim: Claim | None
