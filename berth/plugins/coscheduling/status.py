"""Writes each PodGroup's status: its phase, and how many members run, have succeeded and have failed."""

from collections import Counter
from itertools import islice

from common.framework.decisions import WriteStatus
from common.framework.handle import Handle, Timer
from common.objects.pod import POD, Pod
from crds.podgroup import POD_GROUP, POD_GROUP_LABEL, PodGroup

_GATHER_SECONDS = 0.25
GROUPS_PER_SLICE = 200
_BETWEEN_SLICES = 0.01  # seconds. A timer that was due at once would run in the same step.
_FINAL = ("Finished", "Failed")


def _counted_as(pod: Pod | None) -> tuple[str, str] | None:
    """The key of the pod's PodGroup, and the pod's phase.

    A pod that is being deleted does not count. Its kubelet marks it Failed or Succeeded as it stops,
    which would give a final phase to a gang that was evicted and will run again.
    """
    if pod is None or not (name := pod.labels.get(POD_GROUP_LABEL)) or pod.terminating:
        return None
    return f"{pod.namespace}/{name}", pod.phase


def _phase(group: PodGroup, members: Counter[str]) -> str:
    if group.spec is None or members.total() < (minimum := max(group.spec.min_member, 1)):
        return "Pending"
    if members["Succeeded"] >= minimum:
        return "Finished"
    started = members["Running"] + members["Succeeded"]
    if members["Failed"] and started + members["Failed"] >= minimum:
        return "Failed"
    return "Running" if started >= minimum else "Scheduling"


class PodGroupStatus:
    """Counts each PodGroup's members by phase, and writes the statuses that have changed."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._groups = handle.optional_lister(POD_GROUP)
        self._members: dict[str, Counter[str]] = {}  # by the PodGroup's key, whether or not it exists
        self._changed: dict[str, None] = {}  # keys, the longest waiting first
        self._ending: set[str] = set()  # the keys of those whose final status the watch has yet to show
        self._written: dict[str, object] = {}  # by key: the status in a write that may be queued
        self._timer: Timer | None = None
        handle.subscribe(POD, self._on_pod)
        handle.subscribe(POD_GROUP, self._on_group)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        before, after = _counted_as(old), _counted_as(new)
        if before != after:
            if before:
                self._count(*before, -1)
            if after:
                self._count(*after, 1)

    def _count(self, key: str, phase: str, change: int) -> None:
        members = self._members.setdefault(key, Counter())
        members[phase] += change
        if not members.total():
            del self._members[key]
        if key in self._groups:
            self._note(key)

    def _on_group(self, old: PodGroup | None, new: PodGroup | None) -> None:
        if new and new.status.get("phase") not in _FINAL:
            self._note(new.key)
        elif old:
            self._ending.discard(old.key)
            self._written.pop(old.key, None)

    def _note(self, key: str) -> None:
        self._changed[key] = None
        self._timer = self._timer or self._handle.call_at(self._handle.now() + _GATHER_SECONDS, self._report)

    def _report(self) -> None:
        """Reports on a slice of the PodGroups that changed."""
        for key in list(islice(self._changed, GROUPS_PER_SLICE)):
            del self._changed[key]
            group = self._groups.get(key)
            if group and key not in self._ending and group.status.get("phase") not in _FINAL:
                self._write(group)
        due = self._handle.now() + _BETWEEN_SLICES
        self._timer = self._handle.call_at(due, self._report) if self._changed else None

    def _write(self, group: PodGroup) -> None:
        members = self._members.get(group.key, Counter())
        counts = {phase.lower(): members[phase] for phase in ("Running", "Succeeded", "Failed")}
        status = {"phase": _phase(group, members), **counts}
        # Clients written in Go leave a zero out.
        if any(group.status.get(field, 0) != value for field, value in status.items()):
            self._handle.emit(WriteStatus(POD_GROUP, group, status))
            self._written[group.key] = status
            if status["phase"] in _FINAL:
                self._ending.add(group.key)
        elif self._written.pop(group.key, status) != status:
            self._handle.emit(WriteStatus(POD_GROUP, group, {}))
