"""Why a pod waits. The scheduler itself evaluates the pod, so the two cannot disagree."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from berth.core.result import ScheduleResult
from berth.core.too_large import too_large_note
from berth.explain.describers import node_describers, pod_describers
from berth.explain.misses import nearest_misses, without_nomination
from berth.explain.place_in_line import Waiting, why_wait
from berth.explain.remedies import Remedies, Remedy
from berth.explain.subject import Subject
from berth.explain.suggestions import for_diagnosis
from berth.explain.targets import Target, WorkloadView, most_telling
from berth.explain.view import View, natural
from berth.explain.zones import ZoneView, zones_of
from berth.fake.cluster import FakeCluster
from berth.simulator.simulation import Simulation, why_untried
from common.framework.describe import Section
from common.framework.events import Action, Registration
from common.framework.plugin import Plugin
from common.objects.node import NODE
from common.objects.pod import POD, Pod
from common.objects.resources import PODS, format_resources
from elasticquota.describe import QuotaLimit

_MISSES_SHOWN = 3


class RefusedGroup(View):
    """The nodes that one plugin rejects for one reason."""

    plugin: str
    reason: str
    nodes: list[str]


class NearestMiss(View):
    """A node that nearly fits, with what it has free of the resources that the pod requests."""

    node: str
    reasons: list[str]
    free: dict[str, str]
    zones: list[ZoneView] = msgspec.field(default_factory=list)


class VictimView(View):
    """A pod that would be preempted, and why it may be."""

    pod: str
    node: str
    reason: str


class Preemption(View):
    """Whom the pod would preempt or is waiting for, or why there is nobody."""

    node: str | None
    victims: list[VictimView]
    message: str


class WakeUp(View):
    """The events on one resource that a plugin has registered, and that may requeue a pod."""

    plugin: str | None
    resource: str
    actions: list[str]


class Explanation(View):
    """The output of `berth explain`. Describers fill in `quota`, `limits` and `sections`."""

    namespace: str
    name: str
    status: str
    summary: str
    node: str | None = None
    zones: list[str] = msgspec.field(default_factory=list)
    requests: dict[str, str] = msgspec.field(default_factory=dict)
    quota: str | None = None
    limits: list[QuotaLimit] = msgspec.field(default_factory=list)
    refused: list[RefusedGroup] = msgspec.field(default_factory=list)
    nearest_misses: list[NearestMiss] = msgspec.field(default_factory=list)
    preemption: Preemption | None = None
    woken_by: list[WakeUp] = msgspec.field(default_factory=list)
    remedies: list[Remedy] = msgspec.field(default_factory=list)
    sections: list[Section] | msgspec.UnsetType = msgspec.UNSET  # left out unless a plugin adds one
    workload: WorkloadView | None = None  # if one was asked about. The rest is about one of its pods.
    wait: Waiting | None = None
    suggestions: list[str] = msgspec.field(default_factory=list)  # unlike remedies, they were not tried
    unseen: list[str] = msgspec.field(default_factory=list)  # what the answer could not take into account


def explain(simulation: Simulation, target: Target) -> Explanation | None:
    """None if the target has no pod, and had none that the simulation deleted."""
    records = simulation.cluster.records(POD)
    if pods := list(filter(target.owns, records.values())):
        found = _explain(simulation.cluster, most_telling(pods))
    elif gone := next((one for one in simulation.deleted_pods() if target.owns(one.pod)), None):
        pod = gone.pod
        found = Explanation(namespace=pod.namespace, name=pod.name, status=gone.status, summary=gone.reason)
    else:
        return None
    found.workload = None if target.kind is POD else target.view(pods)
    return found


def outline(pod: Pod) -> Explanation:
    """What the pod itself shows. The summary is empty if it waits."""
    requests = format_resources({name: n for name, n in pod.request.exact.items() if name != PODS})
    found = Explanation(
        namespace=pod.namespace, name=pod.name, status="Pending", summary="", requests=requests
    )
    if pod.finished:
        found.status, found.summary = pod.phase, "the pod has finished" + (pod.reason and f": {pod.reason}")
    elif pod.node_name:
        found.status, found.summary = "Bound", f"the pod is on {pod.node_name}"
        found.node, found.zones = pod.node_name, zones_of(pod)
    if found.summary and pod.disruption and pod.disruption.message:
        found.summary += f". It was told to stop: {pod.disruption.message}"
    return found


def _explain(cluster: FakeCluster, pod: Pod) -> Explanation:
    if (found := outline(pod)).summary:
        return found
    if cause := why_untried(cluster, pod):
        found.summary = cause
        if pod.scheduler_name not in (profiles := cluster.inspector.profiles) and not pod.terminating:
            found.suggestions = [f"set its schedulerName to {' or '.join(profiles)}"]
        if pod.scheduling_gates and pod.scheduler_name in cluster.inspector.profiles and not pod.terminating:
            _add_remedies(found, Subject(cluster, pod.key), ScheduleResult())
    else:
        _add_result(found, Subject(cluster, pod.key), cluster.inspector.evaluate(pod))
    return found


def wake_ups(plugin: str, registrations: Iterable[Registration[Any]]) -> list[WakeUp]:
    """A plugin's registrations, merged into one for each resource."""
    by_resource: dict[str, Action] = {}
    for one in registrations:
        by_resource[one.kind.resource] = by_resource.get(one.kind.resource, Action(0)) | one.actions
    return [
        WakeUp(plugin=plugin, resource=name, actions=actions.labels) for name, actions in by_resource.items()
    ]


def _add_result(found: Explanation, subject: Subject, result: ScheduleResult) -> None:
    cluster, pod = subject.cluster, subject.pod
    _add_descriptions(found, cluster, subject.whole)
    if result.node:
        found.status, found.node = "Schedulable", result.node
        found.summary = f"it fits on {result.node} now; check that Berth runs, and with this configuration"
        return
    found.summary, found.refused = result.summary, list(_refused(cluster, result))
    found.nearest_misses = list(_misses(cluster, pod)) if result.refused else []
    found.preemption = _preemption(cluster, subject.whole, result)
    plugins: Iterable[Plugin] = dict.fromkeys(plugin for plugin, _ in result.rejections)
    registrations = cluster.inspector.profiles[pod.scheduler_name].registrations
    found.woken_by = [one for plugin in plugins for one in wake_ups(plugin.name, registrations[plugin])]
    if not result.rejections:
        found.woken_by = [WakeUp(plugin=None, resource=NODE.resource, actions=Action.ADD.labels)]
    if found.preemption and found.preemption.node:
        found.wait = Waiting(message=f"it starts on {found.preemption.node} once its victims have gone")
    else:
        found.wait = why_wait(subject, result)
        _add_remedies(found, subject, result)
        if not (found.wait or found.remedies):
            too_large = too_large_note(pod, result.summary, cluster.inspector.ledger)
            found.suggestions = list(for_diagnosis(result.message + too_large))


def _add_remedies(found: Explanation, subject: Subject, result: ScheduleResult) -> None:
    remedies = Remedies(subject, result)
    found.remedies = remedies.search()
    if remedies.cut_short:
        found.unseen.append("further remedies, as the search for them ran out of time")


def _add_descriptions(found: Explanation, cluster: FakeCluster, pod: Pod) -> None:
    with without_nomination(cluster, pod):
        descriptions = [describer.describe_pod(pod) for describer in pod_describers(cluster, pod)]
    for description in descriptions:
        for name, value in description.fields.items():
            setattr(found, name, value)
    found.sections = [section for one in descriptions for section in one.sections] or msgspec.UNSET


def _refused(cluster: FakeCluster, result: ScheduleResult) -> Iterator[RefusedGroup]:
    groups: dict[tuple[str, str], list[str]] = {}
    for group in result.refused:
        names = (cluster.inspector.ledger.nodes.at(row).name for row in group.rows.tolist())
        groups.setdefault((group.plugin.name, group.reason), []).extend(names)
    for (plugin, reason), nodes in sorted(groups.items(), key=lambda item: -len(item[1])):
        yield RefusedGroup(plugin=plugin, reason=reason, nodes=sorted(nodes, key=natural))


def _misses(cluster: FakeCluster, pod: Pod) -> Iterator[NearestMiss]:
    for miss in nearest_misses(cluster, pod, _MISSES_SHOWN):
        free = dict.fromkeys(pod.request.exact, 0)
        for name in free:
            held = sum(
                one.pod.request.exact.get(name, 0)
                for one in miss.node.holdings.values()
                if one.pod.uid != pod.uid
            )
            free[name] = max((miss.node.node.allocatable.get(name, 0) if miss.node.node else 0) - held, 0)
        view = NearestMiss(node=miss.node.name, reasons=miss.reasons, free=format_resources(free))
        for describer in node_describers(cluster):
            for name, value in describer.describe_node(pod, view.node).items():
                setattr(view, name, value)
        yield view


def _preemption(cluster: FakeCluster, pod: Pod, result: ScheduleResult) -> Preemption | None:
    if plan := result.plan:
        victims = [
            VictimView(pod=one.holding.pod.key, node=one.holding.node.name, reason=one.grounds)
            for one in plan.victims
        ]
        return Preemption(node=plan.node, victims=victims, message=result.preemption)
    if cluster.inspector.waits_for_victims(pod):
        holdings = cluster.inspector.ledger.holdings
        awaited = sorted(
            (holdings[uid] for uid in cluster.inspector.awaited(pod) or ()), key=lambda one: one.pod.key
        )
        victims = [
            VictimView(pod=one.pod.key, node=one.node.name, reason="it is terminating") for one in awaited
        ]
        return Preemption(node=holdings[pod.uid].node.name, victims=victims, message=result.preemption)
    if not result.preemption:
        return None
    return Preemption(node=None, victims=[], message=result.preemption + _why_no_victims(cluster, pod))


def _why_no_victims(cluster: FakeCluster, pod: Pod) -> str:
    """The facts that keep the pod from preempting, in parentheses, or nothing if none is known."""
    if not pod.may_preempt:
        return ""
    answers = [describer.why_no_victims(pod) for describer in pod_describers(cluster, pod)]
    facts = [fact for answer in answers for fact in answer or ()]
    by_priority_alone = all(answer is None for answer in answers)
    if by_priority_alone and not cluster.inspector.ledger.has_priority_below(pod.priority):
        facts.append(f"no pod has a priority below {pod.priority}")
    return f" ({'; '.join(facts)})" if facts else ""
