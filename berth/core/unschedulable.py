"""The unschedulable pool: finds the pods that an event can help, without looking at the others.

A pod is filed under each plugin that refused it. With a plain refusal it is asked about every
event that the plugin registered. With a `Need` it stands in a line, and lines are indexed by
topic. An event wakes one pod of a line, its scout. After the scout's attempt the event is put to
the next pod, and so on until the need is no longer met, which is usually because a scout has
taken what the event freed.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter
from typing import Any

from berth.core.entry import Blocker, Entry
from berth.core.metrics import Metrics
from common.accounting.ledger import Ledger
from common.framework.events import ClusterEvent, Need, Registration
from common.framework.plugin import Plugin
from common.objects.record import Kind

_order = attrgetter("order")


@dataclass(slots=True)
class _Offer:
    """An event on its way down a line."""

    event: ClusterEvent[Any]
    serial: int
    reached: tuple[float, ...] = ()


@dataclass(eq=False, slots=True)
class _Line:
    plugin: Plugin
    need: Need
    key: Hashable
    entries: list[Entry] = field(default_factory=list)  # in queue order
    offers: list[_Offer] = field(default_factory=list)
    scouted: bool = False


@dataclass(slots=True)
class _Refused:
    """The pods that one plugin refused."""

    plain: dict[Entry, None] = field(default_factory=dict)
    lines: dict[Hashable, _Line] = field(default_factory=dict)
    by_topic: dict[Hashable, dict[_Line, None]] = field(default_factory=dict)


@dataclass(slots=True)
class _Filing:
    serial: int
    plugins: list[Plugin] = field(default_factory=list)  # whose refusal was plain
    lines: list[_Line] = field(default_factory=list)


class UnschedulablePool:
    def __init__(self, ledger: Ledger, wake: Callable[[Entry], None], metrics: Metrics) -> None:
        self._ledger, self._wake, self._metrics = ledger, wake, metrics
        self._registrations: dict[Kind[Any], list[tuple[Plugin, Registration[Any]]]] = {}
        self._refused: dict[Plugin, _Refused] = {}
        self._filed: dict[Entry, _Filing] = {}
        self._scouts: dict[Entry, list[_Line]] = {}
        self._serial = count()

    def __len__(self) -> int:
        return len(self._filed)

    def register(self, plugin: Plugin, registrations: Iterable[Registration[Any]]) -> None:
        self._refused[plugin] = _Refused()
        for registration in registrations:
            self._registrations.setdefault(registration.kind, []).append((plugin, registration))

    def add(self, entry: Entry, blockers: Iterable[Blocker]) -> None:
        filing = self._filed[entry] = _Filing(next(self._serial))
        for plugin, need in dict.fromkeys(blockers):
            if need is None:
                self._refused[plugin].plain[entry] = None
                filing.plugins.append(plugin)
                continue
            line = self._line(plugin, need, entry)
            if need.alike:
                line.offers.clear()
            insort(line.entries, entry, key=_order)
            filing.lines.append(line)

    def discard(self, entry: Entry) -> None:
        if (filing := self._filed.pop(entry, None)) is None:
            return
        for plugin in filing.plugins:
            del self._refused[plugin].plain[entry]
        for line in filing.lines:
            del line.entries[bisect_left(line.entries, entry.order, key=_order)]
            if not line.entries:
                self._close(line)

    def offer(self, event: ClusterEvent[Any]) -> None:
        for plugin, registration in self._registrations.get(event.kind, ()):
            refused = self._refused[plugin]
            if not (refused.plain or refused.lines) or not self._applies(registration, event):
                continue
            for entry in list(refused.plain):
                if self._could_help(registration.hint, entry, event):
                    self._rouse(entry, plugin, event)
            if (lines := self._lines_for(refused, registration, event)) is not None:
                for line in lines:
                    line.offers.append(_Offer(event, next(self._serial)))
                    self._send_scout(line)
                continue
            for line in list(refused.lines.values()):
                for entry in list(line.entries):
                    if self._could_help(line.need.met, entry, event):
                        self._rouse(entry, plugin, event)

    def would_wake(self, entry: Entry, blockers: Iterable[Blocker], event: ClusterEvent[Any]) -> bool:
        """For an event that passed while the pod was in flight."""
        return any(
            plugin is blocker
            and self._applies(registration, event)
            and self._could_help(need.met if need else registration.hint, entry, event)
            for plugin, registration in self._registrations.get(event.kind, ())
            for blocker, need in blockers
        )

    def had_its_turn(self, entry: Entry) -> None:
        """The pod has made its attempt, or never will. The lines that it scouted for move on."""
        for line in self._scouts.pop(entry, ()):
            line.scouted = False
            self._send_scout(line)

    def _line(self, plugin: Plugin, need: Need, entry: Entry) -> _Line:
        refused, uid = self._refused[plugin], entry.pod.uid
        key = (need, uid) if uid in self._ledger.holdings else need  # a nominee has room that others lack
        if (line := refused.lines.get(key)) is None:
            line = refused.lines[key] = _Line(plugin, need, key)
            for topic in need.topics:
                refused.by_topic.setdefault(topic, {})[line] = None
        return line

    def _close(self, line: _Line) -> None:
        refused = self._refused[line.plugin]
        del refused.lines[line.key]
        for topic in set(line.need.topics):
            del refused.by_topic[topic][line]
            if not refused.by_topic[topic]:
                del refused.by_topic[topic]

    def _lines_for(
        self, refused: _Refused, registration: Registration[Any], event: ClusterEvent[Any]
    ) -> Iterable[_Line] | None:
        if registration.topics is None or not refused.lines:
            return None
        try:
            topics = registration.topics(event)
            return dict.fromkeys(line for topic in topics for line in refused.by_topic.get(topic, ()))
        except Exception:
            self._metrics.plugin_raised("a queueing hint")
            return None

    def _send_scout(self, line: _Line) -> None:
        while line.offers and not line.scouted:
            offer = line.offers[-1]
            entry = next(self._yet_to_hear(line, offer), None)
            if entry is None or not self._could_help(line.need.met, entry, offer.event):
                line.offers.pop()
                continue
            offer.reached, line.scouted = entry.order, True
            self._scouts.setdefault(entry, []).append(line)
            self._rouse(entry, line.plugin, offer.event)

    def _yet_to_hear(self, line: _Line, offer: _Offer) -> Iterator[Entry]:
        """Skips pods that were refused after the event, since their attempt saw its effect."""
        entries = line.entries
        for index in range(bisect_right(entries, offer.reached, key=_order), len(entries)):
            if self._filed[entries[index]].serial < offer.serial:
                yield entries[index]

    def _rouse(self, entry: Entry, plugin: Plugin, event: ClusterEvent[Any]) -> None:
        # The last flag is the narrowest.
        self._metrics.wakeups.labels(event.kind.name + event.action.labels[-1], plugin.name).inc()
        self._wake(entry)

    def _applies(self, registration: Registration[Any], event: ClusterEvent[Any]) -> bool:
        return bool(registration.actions & event.action) and self._ask(registration.when, event)

    def _could_help(self, hint: Callable[..., bool] | None, entry: Entry, event: ClusterEvent[Any]) -> bool:
        if (nomination := self._ledger.holdings.get(entry.pod.uid)) is None:
            return self._ask(hint, entry.pod, event)
        with self._ledger.what_if() as what_if:  # or the pod would be in its own way
            what_if.lift(nomination)
            return self._ask(hint, entry.pod, event)

    def _ask(self, question: Callable[..., bool] | None, *about: object) -> bool:
        try:
            return question is None or question(*about)
        except Exception:
            self._metrics.plugin_raised("a queueing hint")
            return True
