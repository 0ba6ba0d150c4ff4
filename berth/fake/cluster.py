"""A cluster in memory: the API objects, a virtual clock, and a scheduler core that watches the objects.

Each write reaches the scheduler at once. Nothing else happens until the cluster is stepped, and the
clock moves only when it is told to, so a run is repeatable. Controllers are optional: each one
attaches itself with `watch`, `after_decision` or `call_at`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from heapq import heappop, heappush
from itertools import count
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from berth.config import Configuration
from berth.core.scheduler import Scheduler
from berth.fake.decisions import carry_out
from berth.manifests.manifest import Data, Manifest, group_of, merge
from common.framework.decisions import Decision
from common.framework.plugin import Plugin
from common.kube.listing import decode_or_skip
from common.objects.pod import POD, Pod
from common.objects.record import Kind, R

P = TypeVar("P", bound=Plugin)
ObjectId = tuple[str, str, str]  # API group, kind, and NAMESPACE/NAME


def object_id(kind: Kind[Any], key: str) -> ObjectId:
    return group_of(kind.api_version), kind.name, key


def _id_of(content: Data) -> ObjectId:
    metadata = content["metadata"]
    key = f"{metadata['namespace']}/{metadata['name']}" if metadata.get("namespace") else metadata["name"]
    return group_of(content["apiVersion"]), content["kind"], key


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class FakeCluster:
    """Plays the API server's part for one scheduler, and runs that scheduler in virtual time."""

    def __init__(self, configuration: Configuration, now: float = 0.0) -> None:
        self.configuration = configuration
        self.now = now  # seconds since the epoch
        self.objects: dict[ObjectId, Manifest] = {}
        # A simulation turns these off: it reads no status, and does not wait for a victim to stop.
        self.writes_status = True
        self.evicts_gracefully = True
        self._versions = count(1)
        self._watchers: dict[Kind[Any], list[Callable[[Any, Any], None]]] = {}
        self._decision_handlers: list[Callable[[Decision], None]] = []
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._timer_order = count()
        self.restart()

    def restart(self) -> None:
        """Replace the scheduler with a new one, which knows only what the objects say."""
        self.scheduler = Scheduler(self.configuration, lambda: self.now)
        self.inspector = self.scheduler.inspector
        # Two plugins may each have a Kind of their own for one resource.
        self._kinds: dict[tuple[str, str], list[Kind[Any]]] = defaultdict(list)
        for kind in self.scheduler.kinds:
            self._kinds[group_of(kind.api_version), kind.name].append(kind)
        for identity, manifest in self.objects.items():
            for kind in self._kinds[identity[:2]]:
                if (record := self.decode(kind, manifest)) is not None:
                    self.scheduler.put(kind, record)

    # Reading.

    def manifest(self, kind: Kind[Any], key: str) -> Manifest:
        return self.objects[object_id(kind, key)]

    def records(self, kind: Kind[R]) -> Mapping[str, R]:
        """The objects of a kind as the scheduler has them, by key. Empty if no plugin reads the kind."""
        return self.inspector.lister(kind)

    def plugin(self, wanted: type[P]) -> P | None:
        """The plugin of this class, from the first profile that enables it."""
        plugins = (plugin for profile in self.inspector.profiles.values() for plugin in profile.plugins)
        return next((plugin for plugin in plugins if isinstance(plugin, wanted)), None)

    def decode(self, kind: Kind[R], manifest: Manifest) -> R | None:
        """An unreadable object is an error if it is from a file. Others are skipped, as in `berth run`."""
        try:
            data = msgspec.json.encode(manifest.content)
            return decode_or_skip(kind, data) if manifest.live else kind.decode(data)
        except Exception:
            with manifest.blamed():  # entered only now, as it would be a cost for every object
                raise

    # Writing.

    def load(self, manifest: Manifest) -> None:
        """Store an object exactly as it is given, in place of any of the same name."""
        identity = _id_of(manifest.content)
        self.objects[identity] = manifest
        for kind in self._kinds[identity[:2]]:
            if (record := self.decode(kind, manifest)) is not None:
                self._put(kind, record)

    def apply(self, manifest: Manifest) -> None:
        """Create or replace an object, with the metadata that the API server would give it."""
        old = self.objects.get(_id_of(manifest.content))
        version = next(self._versions)
        assigned = {"uid": f"uid-{version:06}", "creationTimestamp": timestamp(self.now)}
        if old:
            assigned = {field: old.metadata.get(field, value) for field, value in assigned.items()}
        metadata = assigned | manifest.metadata | {"resourceVersion": _resource_version(version)}
        self.load(manifest.derive(manifest.content | {"metadata": metadata}))

    def patch(self, kind: Kind[Any], key: str, body: Mapping[str, Any]) -> None:
        """Apply a JSON merge patch."""
        old = self.manifest(kind, key)
        version = {"metadata": {"resourceVersion": _resource_version(next(self._versions))}}
        self.load(old.derive(merge(merge(old.content, dict(body)), version)))

    def bind(self, key: str, node: str, annotations: Mapping[str, str]) -> None:
        """Bind a pod, as a Binding does."""
        old, pod = self.objects["", POD.name, key], self.records(POD)[key]
        version = _resource_version(next(self._versions))
        annotations = {**pod.annotations, **annotations}
        content = old.content | {
            "metadata": old.metadata | {"annotations": annotations, "resourceVersion": version},
            "spec": old.content["spec"] | {"nodeName": node},
        }
        if status := old.content.get("status"):
            others = [one for one in status.get("conditions", ()) if one.get("type") != "PodScheduled"]
            content["status"] = merge(status, {"conditions": others or None, "nominatedNodeName": None})
        metadata = replace(pod.metadata, annotations=annotations, resource_version=version)
        bound = replace(pod, metadata=metadata, node_name=node, nominated_node_name="", unscheduled=None)
        self._store_pod(old.derive(content), bound)

    def start(self, key: str) -> None:
        """Mark a bound pod as running, as its kubelet does."""
        old, pod = self.objects["", POD.name, key], self.records(POD)[key]
        version, started = _resource_version(next(self._versions)), pod.start_time or round(self.now, 6)
        content = old.content | {
            "metadata": old.metadata | {"resourceVersion": version},
            "status": old.content.get("status", {}) | {"phase": "Running", "startTime": timestamp(started)},
        }
        metadata = replace(pod.metadata, resource_version=version)
        self._store_pod(
            old.derive(content), replace(pod, metadata=metadata, phase="Running", start_time=started)
        )

    def delete(self, kind: Kind[Any], key: str) -> None:
        """Remove an object at once."""
        self.remove(object_id(kind, key))

    def remove(self, identity: ObjectId) -> None:
        """As `delete`, for an object of any kind, whether or not the scheduler reads it."""
        del self.objects[identity]
        for kind in self._kinds[identity[:2]]:
            if (record := self.records(kind).get(identity[2])) is not None:
                self.scheduler.delete(kind, record)
                for handler in self._watchers.get(kind, ()):
                    handler(record, None)

    def terminate(self, key: str) -> None:
        """Delete a pod gracefully. Unless its grace period is zero, it stays until something removes it."""
        if grace := self.records(POD)[key].grace_period:
            self.patch(POD, key, {"metadata": {"deletionTimestamp": timestamp(self.now + grace)}})
        else:
            self.delete(POD, key)

    @contextmanager
    def temporarily(self, patches: Iterable[tuple[Kind[Any], str, Data]]) -> Iterator[None]:
        """Merge-patch these objects, or create them, until the `with` block ends."""
        with ExitStack() as undo:
            for kind, key, body in patches:
                identity = object_id(kind, key)
                if old := self.objects.get(identity):
                    records = {one: self.records(one).get(key) for one in self._kinds[identity[:2]]}
                    undo.callback(self._restore, identity, old, records)
                else:
                    undo.callback(self.remove, identity)
                self.load(Manifest(merge(old.content if old else {}, body)))
            yield

    # For controllers.

    def watch(self, kind: Kind[R], handler: Callable[[R | None, R | None], None]) -> None:
        """Call `handler(old, new)` after each change to an object of a kind that the scheduler reads."""
        self._watchers.setdefault(kind, []).append(handler)

    def after_decision(self, handler: Callable[[Decision], None]) -> None:
        """Call the handler with each decision that has been carried out."""
        self._decision_handlers.append(handler)

    def call_at(self, when: float, callback: Callable[[], None]) -> None:
        """Run the callback in the first step at or after that time. It outlasts a restart."""
        heappush(self._timers, (when, next(self._timer_order), callback))

    # Running.

    def step(self) -> bool:
        """Run a timer that is due, or else step the scheduler. False if there was nothing to do."""
        if self._timers and self._timers[0][0] <= self.now and not self.scheduler.is_paused:
            heappop(self._timers)[2]()
            return True
        stepped, decisions = self.scheduler.step(), self.scheduler.take_decisions()
        for decision in decisions:
            self.carry_out(decision)
        return stepped or bool(decisions)

    def run(self) -> None:
        """Step until there is nothing to do at the present time."""
        while self.step():
            pass

    def advance(self, seconds: float) -> None:
        """Move the clock on, and run at each deadline on the way."""
        end = self.now + seconds
        self.run()
        while (due := self.next_deadline()) is not None and due <= end:
            self.now = max(self.now, due)
            self.run()
        self.now = end

    def carry_out(self, decision: Decision) -> None:
        if carry_out(self, decision):
            for handler in self._decision_handlers:
                handler(decision)

    def run_due_timers(self) -> None:
        """Let the scheduler see what time has changed, such as an overdue pod, but try and write nothing."""
        self.scheduler.run_due_timers()
        self.scheduler.take_decisions()

    def next_deadline(self) -> float | None:
        """When a step will next have work although nothing is written."""
        deadlines = (self.scheduler.next_deadline(), self._timers[0][0] if self._timers else None)
        return min((when for when in deadlines if when is not None), default=None)

    def _store_pod(self, manifest: Manifest, pod: Pod) -> None:
        """For the most frequent writes, whose callers edit the record instead of decoding it again."""
        self.objects["", POD.name, pod.key] = manifest
        for kind in self._kinds["", POD.name]:
            if (record := pod if kind is POD else self.decode(kind, manifest)) is not None:
                self._put(kind, record)

    def _put(self, kind: Kind[R], record: R) -> None:
        handlers = self._watchers.get(kind, ())
        old = self.records(kind).get(record.key) if handlers else None
        self.scheduler.put(kind, record)
        for handler in handlers:
            handler(old, record)

    def _restore(self, identity: ObjectId, manifest: Manifest, records: Mapping[Kind[Any], Any]) -> None:
        self.objects[identity] = manifest
        for kind, record in records.items():
            if record is not None:
                self._put(kind, record)


def _resource_version(number: int) -> str:
    """Not a bare number, which an object that was read from a real cluster might already have."""
    return f"fake-{number}"
