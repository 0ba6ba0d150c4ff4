"""The scheduling queue: which pod is tried next, and when a refused one is tried again.

add -> active -> in flight -> bound, and removed
         ^           |-> refused -> unschedulable --(event, timer, own update)--.
         |           '-> error ---> backoff <-----------------------------------'
         '--------------------------'
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Any

from berth.core.entry import Blocker, Entry, Pool
from berth.core.metrics import Metrics
from berth.core.profile import Profile
from berth.core.timers import Timers
from berth.core.unschedulable import UnschedulablePool
from common.accounting.ledger import Ledger
from common.framework.events import Action, ClusterEvent
from common.objects.node import NODE
from common.objects.pod import Pod

FLUSH_AFTER = 300.0


class Queue:
    def __init__(
        self, ledger: Ledger, timers: Timers, metrics: Metrics, backoff: tuple[float, float]
    ) -> None:
        self._timers, self._metrics = timers, metrics
        self._initial_backoff, self._max_backoff = backoff
        self.entries: dict[str, Entry] = {}  # by UID
        self.sizes: Counter[Pool | None] = Counter()
        self.unschedulable = UnschedulablePool(ledger, self.wake, metrics)
        self._heaps: dict[Pool, list[tuple[tuple[float, ...], int, Entry]]] = {
            Pool.ACTIVE: [],
            Pool.BACKOFF: [],
        }
        self._awaiting_any_node: dict[Entry, None] = {}
        self._serial = count(1)
        # Events since the earliest of the pods that now wait in Permit.
        self._recording: dict[Entry, int] = {}
        self._recorded: deque[tuple[int, ClusterEvent[Any]]] = deque()
        for pool in (Pool.ACTIVE, Pool.BACKOFF, Pool.UNSCHEDULABLE, Pool.GATED):
            metrics.pending.labels(pool.value).set_function(partial(self.sizes.__getitem__, pool))

    @property
    def listening(self) -> bool:
        """Whether any event could matter."""
        return bool(self.unschedulable or self._recording)

    def add(self, pod: Pod, profile: Profile) -> None:
        try:
            key = profile.queue_sort.sort_key(pod)
        except Exception:
            self._metrics.plugin_raised("QueueSort")
            key = (float("inf"),)
        entry = self.entries[pod.uid] = Entry(pod, profile, (*key, next(self._serial)))
        self.activate(entry)

    def update(self, entry: Entry, pod: Pod) -> None:
        old, entry.pod = entry.pod, pod
        if _asks(old) != _asks(pod):
            self.wake(entry)

    def remove(self, uid: str) -> None:
        if entry := self.entries.pop(uid, None):
            self._move(entry, None)
            self.unschedulable.had_its_turn(entry)

    def pop(self) -> Entry | None:
        """Backoff keeps a pod from crowding out others, so with no others it does not apply."""
        for heap in self._heaps.values():
            while heap:
                _, ticket, entry = heappop(heap)
                if entry.ticket == ticket:
                    self._move(entry, Pool.IN_FLIGHT)
                    entry.attempts += 1
                    return entry
        return None

    def record_events_for(self, entry: Entry) -> None:
        """The pod stays in flight past its cycle. If it is then refused, it hears what it missed."""
        self._recording.setdefault(entry, next(self._serial))

    def park(self, entry: Entry, blockers: Sequence[Blocker], retry_at: float | None = None) -> None:
        """The pod was refused. With no blockers, there were no nodes."""
        helped = any(self.unschedulable.would_wake(entry, blockers, event) for event in self._missed(entry))
        self._start_backoff(entry)
        self._move(entry, Pool.UNSCHEDULABLE)
        self.unschedulable.add(entry, blockers)
        if not blockers:
            self._awaiting_any_node[entry] = None
        flush_at = self._timers.now() + FLUSH_AFTER
        if helped:
            self.wake(entry)
        elif retry_at is not None and retry_at <= flush_at:
            self._set_timer(entry, retry_at, self.activate)
        else:
            self._set_timer(entry, flush_at, self._flush)

    def retry(self, entry: Entry) -> None:
        """The attempt met an error, which no event will mend."""
        self._start_backoff(entry)
        self._move(entry, Pool.BACKOFF)
        self._set_timer(entry, entry.backoff_ends, self.activate)

    def offer(self, event: ClusterEvent[Any]) -> None:
        if self._recording:
            self._recorded.append((next(self._serial), event))
        self.unschedulable.offer(event)
        if event.kind is NODE and event.action is Action.ADD:
            for entry in list(self._awaiting_any_node):
                self.wake(entry)

    def wake(self, entry: Entry) -> None:
        if entry.pool in (Pool.UNSCHEDULABLE, Pool.GATED):
            self._admit(entry, Pool.BACKOFF if entry.backoff_ends > self._timers.now() else Pool.ACTIVE)

    def activate(self, entry: Entry) -> None:
        """Skips what is left of its backoff."""
        self._admit(entry, Pool.ACTIVE)

    def _admit(self, entry: Entry, pool: Pool) -> None:
        entry.flushed = False
        try:
            gate = next((p for p in entry.profile.pre_enqueue if p.pre_enqueue(entry.pod)), None)
        except Exception:
            self._metrics.plugin_raised("PreEnqueue")
            self.retry(entry)
            self.unschedulable.had_its_turn(entry)
            return
        if gate:
            self._move(entry, Pool.GATED)
            self.unschedulable.add(entry, [(gate, None)])
            self.unschedulable.had_its_turn(entry)
            return
        self._move(entry, pool)
        entry.ticket = next(self._serial)
        heappush(self._heaps[pool], (entry.order, entry.ticket, entry))
        if pool is Pool.BACKOFF:
            self._set_timer(entry, entry.backoff_ends, self.activate)

    def _flush(self, entry: Entry) -> None:
        self._admit(entry, Pool.BACKOFF)  # which yields to pods that have a reason to be tried
        entry.flushed = True
        if entry.timer:
            entry.timer.cancel()

    def _move(self, entry: Entry, pool: Pool | None) -> None:
        """Takes the pod out of wherever it is."""
        if entry.timer:
            entry.timer.cancel()
        self.unschedulable.discard(entry)
        self._awaiting_any_node.pop(entry, None)
        if self._recording.pop(entry, None):
            earliest = next(iter(self._recording.values()), float("inf"))
            while self._recorded and self._recorded[0][0] < earliest:
                self._recorded.popleft()
        self.sizes[entry.pool] -= 1
        self.sizes[pool] += 1
        entry.pool, entry.ticket, entry.timer = pool, 0, None

    def _missed(self, entry: Entry) -> Iterable[ClusterEvent[Any]]:
        if (since := self._recording.get(entry)) is None:
            return ()
        return (event for at, event in self._recorded if at > since and event.object.uid != entry.pod.uid)

    def _start_backoff(self, entry: Entry) -> None:
        delay = self._initial_backoff * 2 ** min(max(entry.attempts - 1, 0), 32)
        entry.backoff_ends = self._timers.now() + min(delay, self._max_backoff)

    def _set_timer(self, entry: Entry, when: float, action: Callable[[Entry], None]) -> None:
        entry.timer = self._timers.call_at(when, partial(action, entry))


def _asks(pod: Pod) -> object:
    """All that a plugin may base a refusal on. The scheduler's own status writes are not among it."""
    return pod.shape, pod.labels, pod.annotations, pod.scheduling_gates, pod.metadata.owner_references
