"""What could start now: free and stranded devices, and the largest pod and gang of a namespace.

The largest are found by having the scheduler itself evaluate pods of each size, so quotas, zones and holds
count.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from berth.errors import UserError
from berth.explain.view import View, natural
from berth.fake.cluster import FakeCluster
from berth.manifests.spelling import nearest
from berth.plugins.coscheduling.domains import path_to
from berth.plugins.coscheduling.plugin import Coscheduling, CoschedulingArgs
from berth.plugins.device_packing.plugin import DevicePacking
from common.objects.node import NODE, Node
from common.objects.pod import POD
from common.objects.resources import is_extended
from crds.podgroup import GROUP_BY, LARGEST_MIN_MEMBER, MIN_MEMBER, TOPOLOGY_REQUIRED
from elasticquota.plugin import CapacityScheduling

# Set by NVIDIA's and AMD's node labellers, by GKE and by Karpenter on AWS.
MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
)
_PROBE = "berth-capacity-probe"
_LARGEST_WITH_RECLAIM = 128  # pods. Each costs a search for victims.

_Model = tuple[str, str] | None  # a label's key and value


class DeviceCapacity(View):
    """The devices of one resource and model in one domain, on nodes that are not cordoned."""

    resource: str
    model: str | None
    domain: str | None
    nodes: int
    free_nodes: int  # those with none of these devices in use
    total: int
    free: int
    stranded: float | None  # None unless DevicePacking is enabled


class Largest(View, kw_only=True):
    """The largest pod, in devices, and how many pods of that size could start as a gang."""

    pod: int
    gang: int
    more_may_fit: bool = False  # no larger gang was tried
    gang_in_one_domain: int | None  # None if no domain was asked for


class Startable(View):
    """What the namespace could start with one resource and model."""

    resource: str
    model: str | None
    now: Largest
    with_reclaim: Largest


class Capacity(View):
    """The output of `berth capacity`."""

    namespace: str
    domain_label: str | None
    devices: list[DeviceCapacity] = msgspec.field(default_factory=list)
    largest: list[Startable] = msgspec.field(default_factory=list)


@dataclass(frozen=True)
class Question:
    """The options of `berth capacity`."""

    namespace: str
    domain: str | None = None
    model_labels: Sequence[str] = MODEL_LABELS
    tolerations: Sequence[str] = ()  # keys, beside the device's own name
    scheduler_name: str | None = None


def capacity_of(cluster: FakeCluster, question: Question) -> Capacity:
    profiles = cluster.inspector.profiles
    if (profile := profiles.get(question.scheduler_name or next(iter(profiles)))) is None:
        raise UserError(f"there is no profile {question.scheduler_name}; there are {', '.join(profiles)}")
    gangs = profile.args.get(Coscheduling)
    levels = gangs.topology_levels if isinstance(gangs, CoschedulingArgs) else ()
    domain = question.domain or next(reversed(levels), None)
    path = path_to(domain, levels) if domain else ()
    found, nodes = Capacity(namespace=question.namespace, domain_label=domain), cluster.inspector.ledger.nodes
    for resource, (total, free, stranded) in sorted(_device_counts(cluster).items()):
        rows: dict[_Model, dict[str, list[int]]] = {}
        for info in nodes:
            if info.node is not None and total[info.row] and not info.node.unschedulable:
                name = "/".join(info.node.labels.get(key, "") for key in path).strip("/")
                rows.setdefault(_model_of(info.node, question), {}).setdefault(name, []).append(info.row)
        for model in sorted(rows, key=lambda model: model or ("", "")):
            for name, own in sorted(rows[model].items(), key=lambda item: natural(item[0])):
                found.devices.append(
                    DeviceCapacity(
                        resource=resource,
                        model=model and model[1],
                        domain=name or None,
                        nodes=len(own),
                        free_nodes=int(np.count_nonzero(free[own] == total[own])),
                        total=int(total[own].sum()),
                        free=int(free[own].sum()),
                        stranded=None if stranded is None else round(float(stranded[own].sum()), 1),
                    )
                )
            own = [row for in_domain in rows[model].values() for row in in_domain]
            if nodes.allocatable(resource, nodes.rows).any():  # and so not a DeviceClass
                prober = _Prober(cluster, question, profile.name, resource, model, domain, gangs is not None)
                now = prober.largest(free[own], preempts=False)
                later = prober.largest(total[own], preempts=True, at_least=now)
                found.largest.append(
                    Startable(resource=resource, model=model and model[1], now=now, with_reclaim=later)
                )
    return found


def likely_mistakes(cluster: FakeCluster, question: Question) -> Iterator[str]:
    """A misspelt namespace or label still has an answer, but not the one that was wanted."""
    keys = {key for node in cluster.records(NODE).values() for key in node.labels}
    for key in (question.domain, *(() if question.model_labels is MODEL_LABELS else question.model_labels)):
        if key and key not in keys:
            yield f"no node has the label {key}{_nearest(key, keys)}"
    tree = plugin.admission.cache.tree if (plugin := cluster.plugin(CapacityScheduling)) else None
    if tree and tree.quotas and question.namespace not in (*tree.by_namespace, *tree.blocked):
        hint = _nearest(question.namespace, tree.by_namespace)
        yield f"the namespace {question.namespace} has no quota{hint}"


def _nearest(name: str, known: Iterable[str]) -> str:
    return f"; did you mean {similar}?" if (similar := nearest(name, known, 0.8)) else ""


def _model_of(node: Node, question: Question) -> _Model:
    return next(((key, node.labels[key]) for key in question.model_labels if key in node.labels), None)


def _device_counts(cluster: FakeCluster) -> Mapping[str, tuple[Any, Any, Any]]:
    """By resource and row: the total, the free and the stranded. Only DevicePacking knows the last."""
    if packing := cluster.plugin(DevicePacking):
        return packing.device_counts()
    nodes, counts = cluster.inspector.ledger.nodes, {}
    for name in {name for info in nodes for name in info.allocatable if is_extended(name)}:
        total = nodes.allocatable(name, nodes.rows)
        counts[name] = total, np.maximum(total - nodes.requested(name, nodes.rows), 0), None
    return counts


@dataclass(frozen=True)
class _Prober:
    """Asks whether pods that request only one device resource could start."""

    cluster: FakeCluster
    question: Question
    scheduler_name: str
    resource: str
    model: _Model
    domain: str | None
    has_gangs: bool

    def largest(self, by_node: Any, *, preempts: bool, at_least: Largest | None = None) -> Largest:
        """`by_node` bounds the devices that each node could give."""
        size = _largest(
            lambda n: self._starts(n, 1, None, preempts), at_least.pod if at_least else 0, int(by_node.max())
        )
        known = (
            at_least
            if at_least and at_least.pod == size
            else Largest(pod=size, gang=min(size, 1), gang_in_one_domain=0)
        )
        limit = _LARGEST_WITH_RECLAIM + known.gang if preempts else LARGEST_MIN_MEMBER
        most = min(int((by_node // size).sum()), limit, LARGEST_MIN_MEMBER) if size and self.has_gangs else 0
        gang = _largest(lambda n: self._starts(size, n, None, preempts), known.gang, most)
        more = preempts and gang == limit < int((by_node // max(size, 1)).sum())
        if self.domain is None or not self.has_gangs:
            return Largest(pod=size, gang=gang, more_may_fit=more, gang_in_one_domain=None)
        in_one = _largest(
            lambda n: self._starts(size, n, self.domain, preempts), known.gang_in_one_domain or 0, gang
        )
        return Largest(pod=size, gang=gang, more_may_fit=more, gang_in_one_domain=in_one)

    def _starts(self, devices: int, pods: int, domain: str | None, preempts: bool) -> bool:
        keys = [f"{self.question.namespace}/{_PROBE}-{index}" for index in range(pods)]
        with self.cluster.temporarily(self._pods(keys, devices, domain, preempts)):
            return self.cluster.inspector.evaluate(self.cluster.records(POD)[keys[0]]).has_node_or_plan

    def _pods(self, keys: Sequence[str], devices: int, domain: str | None, preempts: bool) -> Iterator[Any]:
        amounts = {self.resource: devices}
        spec = {
            "schedulerName": self.scheduler_name,
            "preemptionPolicy": "PreemptLowerPriority" if preempts else "Never",
            "containers": [{"name": "main", "resources": {"requests": amounts, "limits": amounts}}],
            "nodeSelector": dict([self.model] if self.model else ()),
            "tolerations": [
                {"key": key, "operator": "Exists"} for key in (self.resource, *self.question.tolerations)
            ],
        }
        gang = {MIN_MEMBER: str(len(keys)), GROUP_BY: _PROBE} | (
            {TOPOLOGY_REQUIRED: domain} if domain else {}
        )
        for key in keys:
            namespace, name = key.split("/")
            metadata = {
                "namespace": namespace,
                "name": name,
                "uid": key,
                "labels": {_PROBE: "x"},
                "annotations": gang,
            }
            yield POD, key, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _largest(starts: Callable[[int], bool], known: int, most: int) -> int:
    """The largest size that starts, from `known`, which does, to `most`. Both ends are likely answers."""
    if most <= known or not starts(known + 1):
        return known
    if starts(most):
        return most
    return known + 1 + bisect_left(range(known + 2, most), True, key=lambda size: not starts(size))
