"""What `berth explain` is asked about: a pod, or a workload that stands for its pods."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from berth.errors import UserError
from berth.explain.view import View, natural
from common.objects.pod import POD, Pod
from common.objects.record import Kind
from crds.podgroup import POD_GROUP, POD_GROUP_LABEL

DEPLOYMENT = Kind.custom("apps/v1", "Deployment", "deployments")
_SHORT_NAMES: dict[Kind[Any], str] = {
    POD: "po",
    Kind.custom("batch/v1", "Job", "jobs"): "job",
    DEPLOYMENT: "deploy",
    Kind.custom("apps/v1", "StatefulSet", "statefulsets"): "sts",
    Kind.custom("apps/v1", "ReplicaSet", "replicasets"): "rs",
    POD_GROUP: "pg",
}
TYPE_NAMES = ", ".join(kind.name.lower() for kind in _SHORT_NAMES)


class WorkloadView(View):
    """The workload that was asked about, and how many of its pods are in each state."""

    kind: str
    namespace: str
    name: str
    pods: dict[str, int]


@dataclass(frozen=True)
class Target:
    """One object that the command's argument could mean."""

    kind: Kind[Any]
    namespace: str
    name: str

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def owns(self, pod: Pod) -> bool:
        if pod.namespace != self.namespace:
            return False
        if self.kind is POD:
            return pod.name == self.name
        if self.kind is POD_GROUP:
            return pod.labels.get(POD_GROUP_LABEL) == self.name
        if (owner := pod.controller) is None:
            return False
        if self.kind is DEPLOYMENT:  # which names each ReplicaSet after itself and a hash
            return (owner.kind, owner.name.rpartition("-")[0]) == ("ReplicaSet", self.name)
        return (owner.kind, owner.name) == (self.kind.name, self.name)

    def view(self, pods: Iterable[Pod]) -> WorkloadView:
        states = dict(sorted(Counter(map(_state_of, pods)).items()))
        return WorkloadView(kind=self.kind.name, namespace=self.namespace, name=self.name, pods=states)


def parse_targets(first: str, second: str | None, namespace: str) -> list[Target]:
    """What the arguments could mean, in the order to try. `job/x` is first a pod in the namespace `job`."""
    if second is not None:
        if (kind := _kind_named(first)) is None:
            raise UserError(f"{first!r:.80} is not one of {TYPE_NAMES}")
        return [_named(kind, second, namespace)]
    head, slash, rest = first.partition("/")
    targets = [_named(POD, first, namespace)] if "/" not in rest else []
    if slash and (kind := _kind_named(head)):
        targets.append(_named(kind, rest, namespace))
    if not targets:
        raise UserError(f"{first!r:.80} is not POD, NAMESPACE/POD or TYPE/NAME")
    return targets


def most_telling(pods: Iterable[Pod]) -> Pod:
    """The first in line of those that wait. Failing that, one that was evicted, or else one that runs."""

    def order(pod: Pod) -> tuple[Any, ...]:
        state = _state_of(pod)
        interest = state != "Pending", pod.disruption is None, state != "Bound"
        return *interest, bool(pod.scheduling_gates), -pod.priority, pod.created, natural(pod.name)

    return min(pods, key=order)


def _named(kind: Kind[Any], name: str, namespace: str) -> Target:
    given, _, name = name.rpartition("/")
    return Target(kind, given or namespace, name)


def _kind_named(word: str) -> Kind[Any] | None:
    """As kubectl reads it: job, jobs, Job, job.batch or jobs.v1.batch."""
    name, _, qualifier = word.lower().partition(".")
    for kind, short in _SHORT_NAMES.items():
        group, _, version = kind.api_version.rpartition("/")
        if name in (kind.name.lower(), kind.plural, short) and qualifier in ("", group, f"{version}.{group}"):
            return kind
    return None


def _state_of(pod: Pod) -> str:
    if pod.finished:
        return pod.phase
    return "Terminating" if pod.terminating else "Bound" if pod.node_name else "Pending"
