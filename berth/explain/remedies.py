"""The smallest changes that would let a pod or its gang run. Each is applied to the cluster, and tried.

The search is breadth-first, since one rejection may hide the next: a max, then the pool, then a taint.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import process_time
from typing import Literal

import msgspec

from berth.core.result import ScheduleResult
from berth.explain.guarantees import Guarantees
from berth.explain.new_nodes import NewNodes, new_nodes
from berth.explain.own_changes import Ending, Scale, scales
from berth.explain.proposals import proposals
from berth.explain.subject import Subject
from berth.explain.view import View
from berth.simulator.simulation import why_untried
from common.framework.describe import Change
from common.objects.pod import POD
from crds.podgroup import POD_GROUP

_MOST_CHANGES, _MOST_TRIALS = 6, 60
_MOST_OFFERED = {"tenant": 3, "owner": 3}
# Of CPU, for each of the two searches. One trial can take from a millisecond to a second, by the size of
# the cluster and of the gang, so a count would not bound the wait.
_SECONDS = 1.0


class Remedy(View):
    """Changes that together let a pod run, with the node that it would get and the pods it would evict."""

    changes: list[str]
    node: str
    evicts: list[str]
    by: Literal["tenant", "owner"] = "owner"  # the tenant, if only its own pods and PodGroups change
    warnings: list[str] = msgspec.field(default_factory=list)


class Remedies:
    """Tries changes for one pod, and undoes each. `result` is the pod's with no change."""

    def __init__(self, subject: Subject, result: ScheduleResult) -> None:
        self._subject, self._cluster, self._result = subject, subject.cluster, result
        self._guarantees = Guarantees(subject.cluster, subject.pod)
        self._deadline = 0.0
        self.cut_short = False

    def search(self) -> list[Remedy]:
        """The tenant's own come first, then those that evict nobody, and then those of fewest changes."""
        self._deadline = process_time() + _SECONDS
        found = list(self._breadth_first())
        self._deadline = process_time() + _SECONDS
        found += filter(None, map(self._most_that_fits, scales(self._subject)))
        found.sort(key=lambda remedy: (bool(remedy.evicts), len(remedy.changes)))
        return [one for by, most in _MOST_OFFERED.items() for one in [r for r in found if r.by == by][:most]]

    def _in_time(self) -> bool:
        in_time = process_time() < self._deadline
        self.cut_short |= not in_time
        return in_time

    def _breadth_first(self) -> Iterator[Remedy]:
        queue = deque[tuple[Change, ...]]((change,) for change in proposals(self._subject, self._result))
        seen: set[frozenset[str]] = set()
        enough: list[frozenset[str]] = []
        while queue and len(seen) < _MOST_TRIALS and self._in_time():
            changes = queue.popleft()
            names = frozenset(change.description for change in changes)
            if names in seen or any(smaller <= names for smaller in enough):
                continue
            seen.add(names)
            with self._applied(changes):
                result = self._evaluate()
                remedy = self._as_remedy(changes, result)
                if remedy is None and result.node is None and len(changes) < _MOST_CHANGES:
                    # Raising one limit twice is a longer way to say one change.
                    settings = {change.setting for change in changes} - {None}
                    more = proposals(self._subject, result)
                    queue += [(*changes, change) for change in more if change.setting not in settings]
            if remedy:
                enough.append(names)
                yield self._with_fewest_nodes(changes, remedy)

    def _with_fewest_nodes(self, changes: Sequence[Change], best: Remedy) -> Remedy:
        added = next((change for change in changes if isinstance(change, NewNodes)), None)
        too_few, enough = 0, added.count if added else 0
        while added and enough - too_few > 1 and self._in_time():
            fewer = new_nodes(self._cluster, added.like, (too_few + enough) // 2)
            remedy = self._try([fewer if change is added else change for change in changes])
            if remedy and len(remedy.evicts) <= len(best.evicts):
                best, enough = remedy, fewer.count
            else:
                too_few = fewer.count
        return best

    def _most_that_fits(self, scale: Scale) -> Remedy | None:
        best, fits, too_much = None, 0, scale.steps
        while too_much - fits > 1 and self._in_time():
            middle = (fits + too_much) // 2 if best else 1
            if remedy := self._try([scale.change(middle)]):
                best, fits = remedy, middle
            else:
                too_much = middle
        return best

    @contextmanager
    def _applied(self, changes: Sequence[Change]) -> Iterator[None]:
        ledger = self._cluster.inspector.ledger
        ended = [uid for change in changes if isinstance(change, Ending) for uid in change.uids]
        with self._cluster.temporarily(edit for change in changes for edit in change.edits):
            ledger.rebuild_indexes()
            with ledger.trial() as trial:
                trial.remove_all(ledger.holdings[uid] for uid in ended)
                yield

    def _try(self, changes: Sequence[Change]) -> Remedy | None:
        with self._applied(changes):
            return self._as_remedy(changes, self._evaluate())

    def _evaluate(self) -> ScheduleResult:
        """With a smaller minimum, the pod itself may not be among the members that start."""
        group = self._subject.group
        if group is None or why_untried(self._cluster, self._subject.pod):
            return ScheduleResult()
        return self._cluster.inspector.evaluate(group.first)

    def _as_remedy(self, changes: Sequence[Change], result: ScheduleResult) -> Remedy | None:
        """Call it while the changes are applied."""
        plan = result.plan
        node = plan.node if plan else result.node
        victims = [victim.holding for victim in plan.victims] if plan else []
        if node is None or not self._guarantees.are_kept(evicts=bool(victims)):
            return None
        namespace = f"{self._subject.pod.namespace}/"
        edits = (edit for change in changes for edit in change.edits)
        is_own = all(kind in (POD, POD_GROUP) and key.startswith(namespace) for kind, key, _ in edits)
        warnings = list(self._guarantees.warnings(victims))
        if any(isinstance(change, Ending) for change in changes) and self._others_wait():
            warnings.append("other waiting jobs may take this room first")
        return Remedy(
            changes=[change.description for change in changes],
            node=node,
            evicts=[victim.pod.key for victim in victims if not victim.nominated],
            by="tenant" if is_own else "owner",
            warnings=warnings,
        )

    def _others_wait(self) -> bool:
        """Stopped pods end one by one, so even a job that is behind in the queue can take their room."""
        own = self._subject.group
        waiting = self._cluster.scheduler.handle.waiting_pods()
        return any(own is None or pod.uid not in own.members for pod in waiting)
