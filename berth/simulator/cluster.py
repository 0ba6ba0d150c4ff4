"""A scheduler core whose API server is a dictionary, and whose clock stands still."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

import msgspec

from berth.config import Configuration
from berth.core.scheduler import Scheduler
from berth.manifests.manifest import Data, Manifest, group_of, merge
from common.framework.plugin import Plugin
from common.kube.listing import decode_or_skip
from common.objects.record import Kind, R, Record

P = TypeVar("P", bound=Plugin)


class OfflineCluster:
    def __init__(self, configuration: Configuration) -> None:
        self.now = 0.0
        self.scheduler = Scheduler(configuration, lambda: self.now)
        self.host = self.scheduler.host
        self._manifests: dict[tuple[Kind[Any], str], Manifest] = {}
        self._versions = count(1)
        # Two plugins may each have a Kind of their own for one resource.
        self._kinds: dict[tuple[str, str], list[Kind[Any]]] = {}
        for kind in self.scheduler.kinds:
            self._kinds.setdefault((group_of(kind.api_version), kind.name), []).append(kind)

    def records(self, kind: Kind[R]) -> Mapping[str, R]:
        """Empty if no plugin reads the kind."""
        return self.host.stores.get(kind, {})

    def plugin(self, wanted: type[P]) -> P | None:
        """Of the first profile that enables it. What such a plugin knows is shared by all."""
        plugins = (plugin for profile in self.host.profiles.values() for plugin in profile.plugins)
        return next((plugin for plugin in plugins if isinstance(plugin, wanted)), None)

    def manifest(self, kind: Kind[Any], key: str) -> Manifest:
        return self._manifests[kind, key]

    def apply(self, manifest: Manifest) -> None:
        for kind in self._kinds.get((manifest.group, manifest.kind), ()):
            if (record := self.decode(kind, manifest)) is not None:
                self._manifests[kind, record.key] = manifest
                self.scheduler.put(kind, record)

    def decode(self, kind: Kind[R], manifest: Manifest) -> R | None:
        """A file can be mended, so its faults are errors. A cluster's are skipped, as `berth run` does."""
        with manifest.blamed():
            data = msgspec.json.encode(manifest.content)
            return decode_or_skip(kind, data) if manifest.live else kind.decode(data)

    def patch(self, kind: Kind[Any], key: str, body: Mapping[str, Any]) -> None:
        old = self.manifest(kind, key)
        version = {"metadata": {"resourceVersion": f"simulated-{next(self._versions)}"}}
        self.apply(old.derive(merge(merge(old.content, dict(body)), version)))

    def run_due_timers(self) -> None:
        """What time has already decided, such as that a terminating pod is overdue. No pod is tried."""
        while callback := self.host.timers.pop_due():
            callback()
        self.scheduler.take_decisions()

    @contextmanager
    def supposing(self, changes: Iterable[tuple[Kind[Any], str, Data]]) -> Iterator[None]:
        """Merge-patches these objects, or creates them, until the `with` block ends."""
        undo: list[tuple[Kind[Any], Manifest | None, Record | None, str]] = []
        try:
            for kind, key, body in changes:
                old = self._manifests.get((kind, key))
                undo.append((kind, old, self.records(kind).get(key), key))
                self.apply(Manifest(merge(old.content if old else {}, body)))
            yield
        finally:
            self._undo(undo)

    def _undo(self, undo: Sequence[tuple[Kind[Any], Manifest | None, Record | None, str]]) -> None:
        for kind, manifest, record, key in reversed(undo):
            if manifest is not None and record is not None:
                self._manifests[kind, key] = manifest
                self.scheduler.put(kind, record)
            elif self._manifests.pop((kind, key), None):
                self.scheduler.delete(kind, self.records(kind)[key])
