"""The core in virtual time, with a toy API server that carries out its decisions."""

import copy
import json
import logging
from datetime import UTC, datetime
from itertools import count

from berth.config import parse_configuration
from berth.core.scheduler import Scheduler
from berth.manifests.manifest import merge
from common.framework.decisions import Bind, Evict, MarkUnschedulable, Patch, RecordEvent, WriteStatus
from common.objects.pod import POD
from tests.builders import configuration

START = 1_800_000_000.0


def key_of(manifest):
    metadata = manifest["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class _Errors(logging.Handler):
    """The core survives a plugin that raises, so tests must look for that."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.seen = []

    def emit(self, record):
        self.seen.append(self.format(record))


_errors = _Errors()
for _package in ("berth.core", "common.accounting"):
    logging.getLogger(_package).addHandler(_errors)


class World:
    """`kind` is a Kind or its name. Nothing is scheduled until `run` or `advance`.

    A victim with a grace period stays terminating until the test deletes it.
    """

    def __init__(self, config=None, plugins=()):
        self.configuration = parse_configuration(config or configuration(), plugins)
        self.now = START
        self.objects = {}  # manifests, by (kind name, key)
        self.decisions = []
        self.evicted = []  # keys, in order
        self.attempts = 0
        self.errors_expected = False
        self.hold = lambda decision: False  # such decisions go to `held`, for the test to settle
        self.held = []
        self._serial = count(1)
        _errors.seen.clear()
        self.restart()

    def restart(self):
        self.held.clear()
        self.scheduler = Scheduler(self.configuration, lambda: self.now)
        self.host, self.ledger = self.scheduler.host, self.scheduler.host.ledger
        pop = self.host.queue.pop

        def counting_pop():
            entry = pop()
            self.attempts += entry is not None
            return entry

        self.host.queue.pop = counting_pop
        for manifest in self.objects.values():
            self._send(manifest, self.scheduler.put)

    def apply(self, *manifests):
        for manifest in copy.deepcopy(manifests):
            key, serial = (manifest["kind"], key_of(manifest)), next(self._serial)
            old = self.objects.get(key, {}).get("metadata", {})
            metadata = manifest["metadata"]
            metadata.setdefault("uid", old.get("uid", f"uid-{serial:06}"))
            metadata.setdefault("creationTimestamp", old.get("creationTimestamp", stamp(self.now)))
            metadata["resourceVersion"] = str(serial)
            self.objects[key] = manifest
            self._send(manifest, self.scheduler.put)
        return self

    def get(self, kind, key):
        return self.objects[getattr(kind, "name", kind), key]

    def patch(self, kind, key, body):
        return self.apply(merge(self.get(kind, key), body))

    def delete(self, kind, key):
        self._send(self.objects.pop((getattr(kind, "name", kind), key)), self.scheduler.delete)
        return self

    def terminate(self, key):
        """Delete a pod gracefully."""
        if grace := self.get("Pod", key)["spec"].get("terminationGracePeriodSeconds", 30):
            return self.patch("Pod", key, {"metadata": {"deletionTimestamp": stamp(self.now + grace)}})
        return self.delete("Pod", key)

    def step(self):
        stepped, decisions = self.scheduler.step(), self.scheduler.take_decisions()
        self.decisions += decisions
        for decision in decisions:
            self.held.append(decision) if self.hold(decision) else self.carry_out(decision)
        assert self.errors_expected or not _errors.seen, _errors.seen[0]
        return stepped or bool(decisions)

    def run(self):
        for _ in range(1_000_000):
            if not self.step():
                return self
        raise AssertionError("the scheduler does not come to rest")

    def advance(self, seconds):
        end = self.run().now + seconds
        while (due := self.scheduler.next_deadline()) is not None and due <= end:
            self.now = max(self.now, due)
            self.run()
        self.now = end
        return self

    def node_of(self, key):
        return self.get("Pod", key if "/" in key else f"default/{key}")["spec"].get("nodeName")

    def record(self, key):
        return self.host.lister(POD)[key]

    def message(self, key):
        status = self.get("Pod", key if "/" in key else f"default/{key}").get("status", {})
        return next(
            (c.get("message") for c in status.get("conditions", ()) if c["type"] == "PodScheduled"), None
        )

    def placed(self, prefix=""):
        """Node by pod, for the bound pods that are not terminating."""
        return {
            key: pod["spec"]["nodeName"]
            for (kind, key), pod in self.objects.items()
            if kind == "Pod"
            and key.startswith(prefix)
            and "nodeName" in pod["spec"]
            and "deletionTimestamp" not in pod["metadata"]
        }

    def events(self, reason):
        return [d for d in self.decisions if isinstance(d, RecordEvent) and d.reason == reason]

    def metric(self, name, **labels):
        return self.scheduler.metrics.get_sample_value(name, labels)

    def carry_out(self, decision):
        match decision:
            case Bind(pod, node, annotations) if self._exists("Pod", pod):
                bound = {"spec": {"nodeName": node}, "metadata": {"annotations": dict(annotations)}}
                self.patch(
                    "Pod", pod.key, bound | {"status": {"conditions": None, "nominatedNodeName": None}}
                )
            case Evict(victim, _, _, message) if self._exists("Pod", victim):
                self.evicted.append(victim.key)
                condition = {"type": "DisruptionTarget", "status": "True", "message": message}
                self.patch("Pod", victim.key, {"status": {"conditions": [condition]}}).terminate(victim.key)
            case MarkUnschedulable(pod, reason, message, node) if self._exists("Pod", pod):
                condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
                self.patch("Pod", pod.key, {"status": {"conditions": [condition], "nominatedNodeName": node}})
            case WriteStatus(kind, record, status) if self._exists(kind.name, record):
                self.patch(kind, record.key, {"status": dict(status)})
            case Patch(kind, record, body, failed):
                self.patch(kind, record.key, dict(body)) if self._exists(kind.name, record) else failed(
                    "gone"
                )

    def _exists(self, kind, record):
        return self.objects.get((kind, record.key), {}).get("metadata", {}).get("uid") == record.uid

    def _send(self, manifest, receive):
        for kind in self.scheduler.kinds:
            if kind.name == manifest["kind"]:
                receive(kind, kind.decode(json.dumps(manifest).encode()))
