"""Finds what `berth explain` was asked about: in a simulation, in the whole cluster, or in one namespace."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn
from urllib.parse import quote, urlencode

from berth.cli.inputs import Inputs
from berth.cli.restricted import read_namespace
from berth.explain import NotFoundError
from berth.explain.explanation import Explanation, explain
from berth.explain.from_namespace import explain_from_namespace
from berth.explain.targets import TYPE_NAMES, Target
from berth.fake.cluster import object_id
from berth.manifests.manifest import Data
from berth.manifests.spelling import nearest
from common.kube.errors import ApiError
from common.objects.pod import POD, Pod

_CONDITIONS_WITHOUT_PODS = ("ReplicaFailure", "Failed", "Complete")


def explain_first(inputs: Inputs, targets: Sequence[Target], namespace: str | None) -> Explanation:
    """Explains the first of the targets that exists."""
    try:
        simulation = inputs.load(namespace)
    except ApiError as error:
        if error.status != 403 or inputs.paths:
            raise
        return _from_namespaces(inputs, targets, error)
    for target in targets:
        if found := explain(simulation, target):
            return found
    return _without_pods(inputs, targets[-1]) or _missing(targets, inputs.cluster.records(POD))


def _from_namespaces(inputs: Inputs, targets: Sequence[Target], refusal: ApiError) -> Explanation:
    profiles = list(inputs.cluster.inspector.profiles) if inputs.knows_configuration else None
    pods: dict[str, Pod] = {}
    for target in targets:
        try:
            objects = read_namespace(inputs.live, target.namespace)
        except ApiError as error:
            if error.status == 403 and target is not targets[-1]:
                continue  # as with `job/NAME`, which might have meant a namespace called job
            raise
        if found := explain_from_namespace(objects, target, profiles):
            if found.unseen:
                found.unseen.append(f"the whole cluster: {refusal.message}")
            return found
        pods |= {pod.key: pod for pod in objects.pods}
    return _without_pods(inputs, targets[-1]) or _missing(targets, pods)


def _without_pods(inputs: Inputs, target: Target) -> Explanation | None:
    """For a workload that exists and has no pods, what its controller says of that."""
    if target.kind is POD or (content := _stored(inputs, target)) is None:
        return None
    causes = list(_causes(content))
    if inputs.reads_cluster and not causes and (uid := content["metadata"].get("uid")):
        query = urlencode({"fieldSelector": f"involvedObject.uid={uid},reason=FailedCreate"})
        with suppress(ApiError):  # the answer stands without the events
            events = inputs.live.get(f"/api/v1/namespaces/{target.namespace}/events?{query}")["items"]
            causes = [event["message"] for event in events[-1:]]
    summary = "; ".join(causes) or "none has been created, so the scheduler has nothing to place"
    return Explanation(
        namespace=target.namespace, name="", status="NoPods", summary=summary, workload=target.view([])
    )


def _stored(inputs: Inputs, target: Target) -> Data | None:
    if manifest := inputs.cluster.objects.get(object_id(target.kind, target.key)):
        return manifest.content
    if not inputs.reads_cluster or not target.name:
        return None
    try:
        return inputs.live.get(target.kind.path(target.namespace, quote(target.name, safe="")))
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def _causes(workload: Data) -> Iterator[str]:
    spec = workload.get("spec") or {}
    if spec.get("suspend"):
        yield "it is suspended"
    if spec.get("replicas") == 0:
        yield "it is scaled to zero"
    for condition in (workload.get("status") or {}).get("conditions") or ():
        if condition.get("status") == "True" and condition.get("type") in _CONDITIONS_WITHOUT_PODS:
            yield ": ".join(filter(None, (condition["type"], condition.get("message"))))


def _missing(targets: Sequence[Target], pods: Mapping[str, Pod]) -> NoReturn:
    last, similar = targets[-1], None
    if last.kind is POD:
        elsewhere = (key for key, pod in pods.items() if pod.name == last.name)
        similar = next(elsewhere, None) or nearest(last.key, pods, 0.8)
    message = f"there is no {last.kind.name.lower()} {last.key}"
    if similar:
        message += f"; did you mean {similar}?"
    elif last.kind is POD and len(targets) == 1 and all(p.namespace != last.namespace for p in pods.values()):
        message += f", and no pod in that namespace. The TYPE in TYPE/NAME is one of {TYPE_NAMES}"
    raise NotFoundError(message)
