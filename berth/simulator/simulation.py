"""Plays a scenario: submits each backlog, and carries out the core's decisions until it rests.

A victim goes at once and is not created again, so every simulation ends.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from berth.simulator.budgets import DisruptionController
from berth.simulator.cluster import OfflineCluster
from berth.simulator.running import as_running
from berth.simulator.scenario import Scenario
from berth.simulator.volumes import VolumeController
from common.accounting.holding import State
from common.framework.decisions import Bind, Decision, Evict, MarkUnschedulable, Patch
from common.framework.preemption import FailedSearch
from common.objects.pod import POD, Pod


@dataclass(frozen=True)
class Fate:
    pod: Pod
    status: str
    node: str | None = None
    reason: str = ""


class Simulation:
    def __init__(self, cluster: OfflineCluster, scenario: Scenario) -> None:
        """Everything but the backlogs is in place when this returns."""
        self.cluster, self._scenario, self._scheduler = cluster, scenario, cluster.scheduler
        self.evictions: dict[str, Evict] = {}  # by the victim's key, in order
        self._pods = cluster.records(POD)
        self._scheduled: set[str] = set()
        self._terminated: list[Pod] = []
        self._refusals: dict[str, str] = {}
        self._verdicts: dict[Hashable, str] = {}
        cluster.now = scenario.start
        for manifest in scenario.objects:
            cluster.apply(manifest)
        for manifest in as_running(cluster, scenario.bound):
            cluster.apply(manifest)
        self._volumes = VolumeController(cluster)
        pending = [manifest for backlog in scenario.backlogs for manifest in backlog]
        for manifest in pending:
            self._volumes.create_ephemeral_claims(manifest)
        self._volumes.bind_all()
        self._budgets = DisruptionController(cluster, pending)
        self.pending = len(pending)

    def freeze(self) -> None:
        """Submit the pending pods and try none: the state as it was given."""
        for backlog in self._scenario.backlogs:
            for manifest in backlog:
                self.cluster.apply(manifest)
        self.cluster.run_due_timers()

    def run(self, progress: Callable[[int], None] = lambda tried: None) -> None:
        """`progress` gets the number of pods that have been tried."""
        self._terminated = [pod for pod in self._pods.values() if pod.terminating]
        for pod in self._terminated:
            self._scheduler.delete(POD, pod)
        for backlog in self._scenario.backlogs:
            for manifest in backlog:
                self.cluster.apply(manifest)
            while self._step():
                progress(len(self._scheduled) + len(self._refusals))

    def fates(self) -> list[Fate]:
        return [*map(self._fate, self._pods.values()), *self.gone()]

    def gone(self) -> list[Fate]:
        return [
            *(Fate(one.victim, "Evicted", None, one.message) for one in self.evictions.values()),
            *(Fate(pod, "Terminating", None, "the pod is being deleted") for pod in self._terminated),
        ]

    def _step(self) -> bool:
        stepped, decisions = self._scheduler.step(), self._scheduler.take_decisions()
        for decision in decisions:
            self._carry_out(decision)
        return stepped or bool(decisions)

    def _carry_out(self, decision: Decision) -> None:
        match decision:
            case Bind(pod, node, annotations) if pod.key in self._pods:
                self._bind(pod, node, annotations)
            case Evict(victim) if victim.key in self._pods:
                self.evictions[victim.key] = decision
                self._scheduler.delete(POD, victim)
                self._budgets.count(victim, -1)
            case MarkUnschedulable(pod, _, message):
                self._refusals[pod.key] = message
            case Patch(kind, record, body, failed):
                if record.key in self.cluster.records(kind):
                    self.cluster.patch(kind, record.key, body)
                    self._volumes.written(record)
                else:
                    failed(f"there is no {kind.name} {record.key}")

    def _bind(self, pod: Pod, node: str, annotations: Mapping[str, str]) -> None:
        metadata = replace(pod.metadata, annotations={**pod.annotations, **annotations})
        bound = replace(pod, metadata=metadata, node_name=node, nominated_node_name="", unscheduled=None)
        self._scheduled.add(pod.key)
        self._refusals.pop(pod.key, None)
        self._scheduler.put(POD, bound)
        self._budgets.count(bound, 1)

    def _fate(self, pod: Pod) -> Fate:
        if pod.finished:
            return Fate(pod, pod.phase, None, "the pod has finished")
        if pod.node_name:
            return Fate(pod, "Scheduled" if pod.key in self._scheduled else "Running", pod.node_name)
        return Fate(pod, "Pending", None, why_untried(self.cluster, pod) or self._why_refused(pod))

    def _why_refused(self, pod: Pod) -> str:
        """Its last refusal may quote figures that have changed since, so it is judged again."""
        last, likeness = self._refusals.get(pod.key, ""), (pod.scheduler_name, FailedSearch.of(pod))
        if likeness not in self._verdicts and not last.startswith("a plugin failed"):
            verdict = self._scheduler.judge(pod)
            self._verdicts[likeness] = "" if verdict.node or verdict.plan else verdict.message
        return self._verdicts.get(likeness) or last


def why_untried(cluster: OfflineCluster, pod: Pod) -> str | None:
    """Why an unbound pod is not one for the scheduling cycle to judge."""
    if pod.terminating:
        return "the pod is being deleted"
    if (profile := cluster.host.profiles.get(pod.scheduler_name)) is None:
        profiles = ", ".join(cluster.host.profiles)
        return f"its schedulerName is {pod.scheduler_name}, and the configuration's profiles are {profiles}"
    holding = cluster.host.ledger.holdings.get(pod.uid)
    if holding and holding.state is State.ASSUMED:
        return f"a plugin holds the pod on {holding.node.name}, in Permit or PreBind"
    refusals = (plugin.pre_enqueue(pod) for plugin in profile.pre_enqueue)
    return next((refusal.message for refusal in refusals if refusal), None)
