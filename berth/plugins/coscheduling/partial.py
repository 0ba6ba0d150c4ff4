"""Gangs that are short of their minimum: regroups their pending members, and times their start out."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate, islice
from operator import xor

from berth.plugins.coscheduling.gangs import Gang, Gangs, GangSpec, Progress, digest_of
from berth.plugins.coscheduling.metrics import GangMetrics
from common.framework.handle import Handle, Timer
from common.objects.pod import Pod
from crds.podgroup import GANG_MEMBERS, POD_GROUP

_FEWEST_REGROUPED = 16
# A member that is created this soon after a gang's last Binding is not taken for a replacement.
_CREATED_TOGETHER = 5.0  # seconds


class PartialGangs:
    """A gang that has never been whole, and is not completed in time, gives its room back.

    So does what is left of a victim, if an eviction failed or the leader died before it had made them all.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle, self._gangs, self._metrics = handle, handle.shared(Gangs), handle.shared(GangMetrics)
        # Each profile's plugin adds a function that gives its time-out for its own pods, and else None.
        self.default_timeouts: list[Callable[[Pod], int | None]] = []
        self._regrouping: dict[Gang, Progress] = {}  # with its progress before the first change in this step
        self._timeouts: dict[Gang, Timer] = {}
        self._gangs.listeners.append(self._gang_changed)

    def _gang_changed(self, gang: Gang, before: Progress) -> None:
        if gang.progress is not before and gang.pending and gang not in self._regrouping:
            self._regrouping[gang] = before
            self._handle.call_at(0, partial(self._regroup, gang))
        if gang.progress is not Progress.PARTIAL or (gang.was_whole and not gang.broken):
            if timer := self._timeouts.pop(gang, None):
                timer.cancel()
        elif gang not in self._timeouts:
            self._set_timeout(gang)

    def _regroup(self, gang: Gang) -> None:
        """Brings together enough members to complete the gang. Others join when they are next tried."""
        before, spec = self._regrouping.pop(gang), self._gangs.spec_of(gang)
        if gang.progress is not before:
            needed = spec.min_member if isinstance(spec, GangSpec) and before is Progress.WHOLE else 0
            for pod in islice(gang.pending.values(), max(2 * needed, _FEWEST_REGROUPED)):
                self._handle.regroup(pod)

    def _set_timeout(self, gang: Gang) -> None:
        """Only for a gang that this scheduler places: another one's may be completed in its own time."""
        spec = self._gangs.spec_of(gang)
        pod = next(iter(gang.pending.values()), None) or next(iter(gang.holdings.values())).pod
        default = next(filter(None, (timeout_for(pod) for timeout_for in self.default_timeouts)), None)
        if default and isinstance(spec, GangSpec):
            seconds = spec.timeout or default

            def expire() -> Iterator[None]:
                """One step for each gang, since many large ones can time out together."""
                if self._timeouts.get(gang) is timer:
                    self._time_out(gang, seconds)
                    yield

            start = partial(self._handle.run_in_slices, expire())
            timer: Timer = self._handle.call_at(self._handle.now() + seconds, start)
            self._timeouts[gang] = timer

    def _time_out(self, gang: Gang, seconds: int) -> None:
        del self._timeouts[gang]
        if not isinstance(spec := self._gangs.spec_of(gang), GangSpec):
            return
        if gang.broken and all(one.pod.created > gang.preempted_at for one in gang.holdings.values()):
            gang.broken = False  # these are replacements, and not what is left of the victim
            gang.preempted.clear()
        nominated = any(
            self._handle.awaited(pod) for pod in islice(gang.pending.values(), 2 * spec.min_member)
        )
        # Victims are going, or the last Bindings are on their way.
        if nominated or gang.started >= spec.min_member:
            self._set_timeout(gang)
        elif not (gang.broken or gang.seen_starting or self._was_never_whole(gang, spec)):
            gang.was_whole = True
        else:
            self._metrics.timeouts.inc()
            message = (
                f"Evicted to give its room back: only {gang.bound} of the {spec.min_member} members "
                f"of gang {gang.id} could be bound within {seconds} s"
            )
            for holding in list(gang.holdings.values()):
                self._handle.evict(holding.pod, message)

    def _was_never_whole(self, gang: Gang, spec: GangSpec) -> bool:
        """For a gang that began before this scheduler did. In doubt it is False, and nobody is evicted."""
        pods = [pod for pod, _ in gang.members.values()]
        if any(pod.finished and pod.node_name for pod in pods) or self._has_run(gang):
            return False
        bound = [holding.pod for holding in gang.holdings.values()]
        if recorded := {pod.annotations[GANG_MEMBERS] for pod in bound if GANG_MEMBERS in pod.annotations}:
            # No pod is ever unbound. So if all who existed at each Binding still do, no more were ever bound.
            return recorded <= _annotations_over_time(pods, spec.min_member)
        began = max(pod.started for pod in bound)
        return sum(pod.created <= began + _CREATED_TOGETHER for pod in pods) >= spec.min_member

    def _has_run(self, gang: Gang) -> bool:
        pod_group = (
            self._handle.optional_lister(POD_GROUP).get(str(gang.id)) if gang.id.has_pod_group else None
        )
        return pod_group is not None and pod_group.status.get("phase") in ("Running", "Finished", "Failed")


def members_annotation(digest: int, min_member: int) -> str:
    """It has the minimum too, since a gang whose minimum has been raised may have been whole before."""
    return f"{digest:016x}/{min_member}"


def _annotations_over_time(pods: Iterable[Pod], min_member: int) -> set[str]:
    """The annotations that the gang has had, if these are all the pods that it ever had."""
    oldest_first = sorted(pods, key=lambda pod: pod.created)
    return {members_annotation(one, min_member) for one in accumulate(map(digest_of, oldest_first), xor)}
