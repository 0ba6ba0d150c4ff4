"""Puts the input in the order that a simulation meets it.

Everything but pending pods is there from the start, so no pod is judged before a quota or a node
that was given. Each file's pending pods are one backlog. Of two objects with one name, the later counts.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain, count
from typing import Any
from unicodedata import normalize

import msgspec

from berth.config.validation import nearest
from berth.manifests.checks import clean, dangling_names, doubts, misspelt_resources
from berth.manifests.documents import path_of
from berth.manifests.manifest import Manifest, group_of, merge
from berth.simulator.admission import POLICY_KINDS, Admission, admit_node
from berth.simulator.workloads import WORKLOAD_KINDS, Expansion
from common.objects.record import Kind, Record
from crds.elasticquota import ELASTIC_QUOTA
from crds.noderesourcetopology import NODE_RESOURCE_TOPOLOGY

Warn = Callable[[str], None]

POLICIES = [Kind.custom(*names, namespaced=namespaced) for *names, namespaced in POLICY_KINDS]
_EARLIEST_START = datetime(2000, 1, 1, tzinfo=UTC)
_SINCE_THE_LAST_CREATION = timedelta(minutes=5)
_MOST_DOUBTS = 20
_SKIPPED = {
    "DaemonSet": "its pods are not simulated; give them as Pods",
    "CronJob": "its pods are not simulated; give them as a Job",
    "KubeSchedulerConfiguration": "it is not a manifest; give it with --config",
}


@dataclass(frozen=True)
class Scenario:
    objects: list[Manifest]  # all but pods
    bound: list[Manifest]
    backlogs: list[list[Manifest]]
    start: float


class Arrangement:
    """`profiles` are the schedulers' names. `namespace` is for the objects that name none."""

    def __init__(
        self, kinds: Iterable[Kind[Any]], profiles: Sequence[str], namespace: str, warn: Warn
    ) -> None:
        self._profiles, self._namespace, self._warn = profiles, namespace, warn
        self._namespaced = dict.fromkeys(WORKLOAD_KINDS, True) | {
            (group_of(kind.api_version), kind.name): kind.namespaced for kind in (*kinds, *POLICIES)
        }
        self._doubts = 0
        self._serial = count(1)

    def arrange(self, files: Iterable[Iterable[Manifest]], now: float | None = None) -> Scenario:
        """Without `now`, time starts after every time in the input, so that today's date does not matter."""
        given = self._latest([[one for one in file if self._accept(one)] for file in files])
        objects = list(chain.from_iterable(given))
        admission = Admission(objects)
        for manifest in (manifest for manifest in objects if not manifest.live):
            if manifest.is_a("", "Pod"):
                admission.admit_pod(manifest)
            elif manifest.is_a("", "Node"):
                admit_node(manifest)
        self._check_quotas(objects)
        self._check_reports(objects)
        self._check_names(objects)
        expansion = Expansion(objects, admission, self._warn)
        workloads = (one for one in objects if not one.live and (one.group, one.kind) in WORKLOAD_KINDS)
        missing = {workload: expansion.missing(workload) for workload in workloads}
        latest = max(map(_created, objects), default=_EARLIEST_START)
        start = latest + _SINCE_THE_LAST_CREATION if now is None else datetime.fromtimestamp(now, UTC)
        standing, bound, backlogs = list(_namespaces(objects)), [], []
        for file in given:
            backlog: list[Manifest] = []
            for manifest in chain.from_iterable((m, *expansion.expand(m, missing.get(m, 0))) for m in file):
                self._identify(manifest, start)
                if not manifest.is_a("", "Pod"):
                    standing.append(manifest)
                elif manifest.content["spec"].get("nodeName"):
                    bound.append(manifest)
                else:
                    backlog.append(self._routed(manifest))
            backlogs.append(backlog)
        return Scenario(standing, bound, list(filter(None, backlogs)), start.timestamp() + 1)

    def _accept(self, manifest: Manifest) -> bool:
        if (namespaced := self._namespaced.get((manifest.group, manifest.kind))) is None:
            if cause := self._why_it_may_be_missed(manifest):
                self._doubt(manifest, f"skipped: {cause}", ())
            return False
        if not manifest.live:
            clean(manifest)
            for cause, path in doubts(manifest):
                self._doubt(manifest, cause, path)
            metadata = manifest.metadata
            metadata["name"] = metadata.get("name") or f"{metadata['generateName']}{next(self._serial):05}"
            metadata["namespace"] = (metadata.get("namespace") or self._namespace) if namespaced else ""
        return True

    def _check_quotas(self, objects: Sequence[Manifest]) -> None:
        nodes = (one for one in objects if one.is_a("", "Node"))
        offered = {name for node in nodes for name in node.content.get("status", {}).get("allocatable", ())}
        for quota in (one for one in objects if one.kind == "ElasticQuota" and not one.live):
            for cause, path in misspelt_resources(quota, offered):
                self._doubt(quota, cause, path)
            self._check_readable(ELASTIC_QUOTA, quota)

    def _check_reports(self, objects: Sequence[Manifest]) -> None:
        nodes = {one.name for one in objects if one.is_a("", "Node")}
        reports = [one for one in objects if one.kind == "NodeResourceTopology"]
        unreported = min(nodes - {report.name for report in reports}, default=None)
        for report in (one for one in reports if not one.live):
            if unreported and report.name not in nodes:
                cause = f"not used, as no Node has this name; Node {unreported} has no report"
                self._doubt(report, cause, ("metadata", "name"))
            self._check_readable(NODE_RESOURCE_TOPOLOGY, report)

    def _check_names(self, objects: Sequence[Manifest]) -> None:
        names: dict[str, set[str]] = {}
        for manifest in objects:
            names.setdefault(manifest.kind, set()).add(manifest.name)
        for manifest in objects:
            for cause, path in dangling_names(manifest, names):
                self._doubt(manifest, cause, path)

    def _check_readable(self, kind: Kind[Any], manifest: Manifest) -> None:
        """Its fault is otherwise seen only in the pods that it holds up, and without the file."""
        with manifest.blamed():
            fault = kind.decode(msgspec.json.encode(manifest.content)).fault
        if fault:
            field, _, cause = fault.partition(": ")
            if field in manifest.metadata.get("annotations", ()):
                self._doubt(manifest, cause, ("metadata", "annotations", field))
            elif cause and " " not in field:
                self._doubt(manifest, cause, path_of(field))
            else:
                self._doubt(manifest, fault, ())

    def _why_it_may_be_missed(self, manifest: Manifest) -> str | None:
        if manifest.kind in _SKIPPED:
            metadata = manifest.content.get("metadata")  # a dump has the pods of its DaemonSets
            return None if isinstance(metadata, dict) and "uid" in metadata else _SKIPPED[manifest.kind]
        groups = {kind: group for group, kind in self._namespaced}
        if kind := nearest(normalize("NFKC", manifest.kind), groups, 0.85):
            return f"did you mean {kind} of {groups[kind] or 'v1'}?"
        return None

    def _doubt(self, manifest: Manifest, cause: str, path: Sequence[str | int]) -> None:
        self._doubts += 1
        if self._doubts <= _MOST_DOUBTS:
            self._warn(manifest.describe(cause, path))
        elif self._doubts == _MOST_DOUBTS + 1:
            self._warn("further warnings about the input are not shown")

    def _latest(self, files: list[list[Manifest]]) -> list[list[Manifest]]:
        latest: dict[tuple[str, str, str], Manifest] = {}
        for manifest in chain.from_iterable(files):
            identity = manifest.group, manifest.kind, manifest.key
            if (earlier := latest.get(identity)) and manifest.kind != "Pod":
                _inherit(manifest, earlier)
            if earlier and _source(earlier) is _source(manifest) is not None:
                self._doubt(manifest, "given twice in one file; this one counts", ())
            latest[identity] = manifest
        kept = set(latest.values())
        return [[manifest for manifest in file if manifest in kept] for file in files]

    def _identify(self, manifest: Manifest, start: datetime) -> None:
        serial, metadata = next(self._serial), manifest.metadata
        metadata["uid"] = metadata.get("uid") or f"simulated-{serial:07}"
        metadata.setdefault("creationTimestamp", (start + timedelta(microseconds=serial)).isoformat())

    def _routed(self, pod: Manifest) -> Manifest:
        """A cluster's pods for other schedulers stay theirs."""
        if not pod.live and pod.content["spec"].get("schedulerName") not in self._profiles:
            pod.content["spec"]["schedulerName"] = self._profiles[0]
        return pod


def _source(manifest: Manifest) -> object:
    return manifest.document and manifest.document.source


def _inherit(manifest: Manifest, earlier: Manifest) -> None:
    """As with `kubectl apply`, it is the same object, and keeps what others have written to it.

    A dump is the whole object, as with `kubectl edit`: a taint or a label that it lacks was taken out.
    """
    dumped = "uid" in manifest.metadata
    if manifest.kind in ("Node", "PersistentVolume"):
        inherited = {"status"} - manifest.content.keys() if dumped else {"spec", "status"}
        for field in inherited & earlier.content.keys():
            manifest.content[field] = merge(earlier.content[field], manifest.content.get(field, {}))
    is_workload = (manifest.group, manifest.kind) in WORKLOAD_KINDS
    if is_workload and manifest.content.get("spec") != earlier.content.get("spec"):
        manifest.metadata.pop("uid", None)  # it is no longer the one that the dumped pods were made from
    if manifest.kind in ("Node", "Namespace") and not dumped:
        for field in ("labels", "annotations"):
            manifest.metadata[field] = earlier.metadata.get(field, {}) | manifest.metadata.get(field, {})
    if manifest.kind == "PersistentVolumeClaim" and earlier.live:
        manifest.content = earlier.content
    if "creationTimestamp" in earlier.metadata:
        manifest.metadata["creationTimestamp"] = earlier.metadata["creationTimestamp"]


def _created(manifest: Manifest) -> datetime:
    created = manifest.read(Record).metadata.creation_timestamp or _EARLIEST_START
    if created.tzinfo is None or created.year > 9000:
        raise manifest.error("must be a time such as 2025-01-31T12:00:00Z", "metadata", "creationTimestamp")
    return created


def _namespaces(objects: Sequence[Manifest]) -> Iterator[Manifest]:
    """Labels the namespaces that are given, and makes those that are only used."""
    used = dict.fromkeys(manifest.namespace for manifest in objects if manifest.namespace)
    for manifest in (manifest for manifest in objects if manifest.is_a("", "Namespace")):
        manifest.metadata.setdefault("labels", {})["kubernetes.io/metadata.name"] = manifest.name
        used.pop(manifest.name, None)
    for name in used:
        metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
        yield Manifest({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
