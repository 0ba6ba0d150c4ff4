"""Plays jobs on a fake cluster. Like their controller, it creates their pods again after an eviction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from berth.config import Configuration
from berth.errors import UserError
from berth.fake.cluster import FakeCluster
from berth.fake.nodes import FakeNodes
from berth.manifests.manifest import Manifest
from berth.replay.jobs import Job
from berth.replay.pods import PodFactory
from berth.replay.runs import History, Run
from berth.replay.site import Site
from berth.simulator.simulation import Simulation, why_untried
from berth.simulator.workloads import MOST_PODS
from common.framework.decisions import Decision, MarkUnschedulable
from common.objects.pod import POD, Pod
from common.objects.resources import Resources
from crds.podgroup import LARGEST_MIN_MEMBER

# The scheduler retries every waiting pod each five minutes, in case it missed an event. That starts no pod,
# and over weeks it would be nearly all of the work.
FLUSH_AFTER = 6 * 3600.0
# With no job running or to come, those that still wait after this long can never run.
GIVE_UP_AFTER = 86_400.0
MOST_FRUITLESS_TRIES = 200  # in a row, that end without keeping any work
_FIRST_PAUSE, _LONGEST_PAUSE = 10.0, 360.0  # after a kubelet rejects a pod, as for a Kubernetes Job


@dataclass(eq=False, slots=True)
class _JobState:
    """A job that has been submitted and has not finished."""

    job: Job
    serial: int
    left: float  # seconds of work
    ready: float  # when it began to wait
    fruitless_tries: int = 0


@dataclass(eq=False, slots=True)
class _PodSet:
    """The pods of one try to run a job."""

    state: _JobState
    keys: list[str] = field(default_factory=list)
    gone: int = 0  # how many of them have been deleted
    nodes: dict[str, str] = field(default_factory=dict)  # of those that have started, by key
    start: float | None = None  # when the last one started
    interruption: str | None = None  # why they are being deleted before the work is done
    rejected: bool = False  # by a kubelet
    finished: bool = False
    messages: dict[str, str] = field(default_factory=dict)  # why each waits, by key


class Player:
    """One replay of the jobs, which must be in the order of submission.

    `checkpoint` is the seconds between a run's checkpoints, or None if an evicted job starts over.
    """

    def __init__(
        self, site: Site, jobs: Sequence[Job], configuration: Configuration, checkpoint: float | None
    ) -> None:
        self._jobs, self._checkpoint = jobs, checkpoint
        self.cluster = cluster = FakeCluster(replace(configuration, flush_after=FLUSH_AFTER))
        Simulation(cluster, site.scenario)
        cluster.evicts_gracefully = True
        cluster.scheduler.skip_quota_reasons()
        for name in sorted({job.namespace for job in jobs} - site.namespaces):
            metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
            cluster.apply(Manifest({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
        FakeNodes(cluster, start_seconds=0, reports_unchanged=False)
        self._factory = PodFactory(site.scenario.objects, configuration.profiles[0].name)
        self._clock_at_zero = cluster.now - jobs[0].submit
        self._by_pod: dict[str, _PodSet] = {}  # by the key of each pod that exists
        self._runs: list[Run] = []
        self._unfinished: dict[Job, str] = {}
        self._given, self._freed = site.holders, list[tuple[float, Resources]]()
        self._ended = 0  # jobs
        self._busy_until = cluster.now + jobs[-1].submit - jobs[0].submit  # no job runs or comes after this
        cluster.watch(POD, self._pod_changed)
        cluster.after_decision(self._note_message)
        cluster.call_at(cluster.now, partial(self._arrive, 0))

    def play(self, name: str, progress: Callable[[int], None] = lambda ended: None) -> History:
        """`progress` gets the number of jobs that have ended."""
        cluster, shown = self.cluster, 0
        while self._ended < len(self._jobs):
            due = cluster.next_deadline()
            if due is None or due > self._busy_until + GIVE_UP_AFTER:
                break
            cluster.now = max(cluster.now, due)
            cluster.run()
            if self._ended > shown:
                progress(shown := self._ended)
        for pods in dict.fromkeys(self._by_pod.values()):
            self._unfinished[pods.state.job] = self._why_waiting(pods)
        errors = int(cluster.scheduler.metrics.get_sample_value("berth_plugin_errors_total") or 0)
        runs = sorted(self._runs, key=lambda run: run.start)
        return History(name, runs, self._unfinished, cluster.scheduler.attempts, errors, self._freed)

    def _time(self) -> float:
        """Now, on the jobs' scale. It is rounded as `--runs` shows it, so that the file adds up."""
        return round(self.cluster.now - self._clock_at_zero, 3)

    def _after(self, seconds: float, callback: Callable[[], None]) -> None:
        """The cluster calls its watchers in the middle of a write, so they act only through this."""
        self._busy_until = max(self._busy_until, self.cluster.now + seconds)
        self.cluster.call_at(self.cluster.now + seconds, callback)

    def _arrive(self, serial: int) -> None:
        job = self._jobs[serial]
        if job.pods > LARGEST_MIN_MEMBER:
            self._give_up(job, f"a gang may have at most {LARGEST_MIN_MEMBER} pods")
        else:
            self._submit(_JobState(job, serial, job.duration, job.submit))
        if (serial := serial + 1) < len(self._jobs):
            self.cluster.call_at(
                self._clock_at_zero + self._jobs[serial].submit, partial(self._arrive, serial)
            )

    def _submit(self, state: _JobState) -> None:
        if len(self._by_pod) + state.job.pods > MOST_PODS:
            raise UserError(
                f"at {self._time():.0f} s, the jobs would have more than {MOST_PODS:,} pods at once"
            )
        pods = _PodSet(state)
        for manifest in self._factory.pods(state.job, state.serial):
            pods.keys.append(manifest.key)
            self._by_pod[manifest.key] = pods
            self.cluster.apply(manifest)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new is None and old.key in self._given:
            self._freed.append((self._time(), old.request.exact))
        pod = new or old
        if pod is None or (pods := self._by_pod.get(key := pod.key)) is None:
            return
        if new is None:
            del self._by_pod[key]
            pods.gone += 1
            if pods.gone == len(pods.keys):
                self._all_gone(pods)
        elif pods.interruption:
            return
        elif new.terminating or new.finished:
            pods.rejected = new.finished
            pods.interruption = f"rejected by a kubelet with {new.reason}" if new.finished else "evicted"
            self._after(0, partial(self._stop, pods))
        elif new.phase == "Running" and key not in pods.nodes:
            pods.nodes[key] = new.node_name
            if len(pods.nodes) == len(pods.keys):
                pods.start = self._time()
                self._after(pods.state.left, partial(self._finish, pods))

    def _stop(self, pods: _PodSet) -> None:
        """A job cannot go on without any one of its pods, so the others are deleted too."""
        for key in () if pods.finished else pods.keys:
            pod = self.cluster.records(POD)[key]
            if pod.finished or not pod.node_name:
                self.cluster.delete(POD, key)
            elif not pod.terminating:
                self.cluster.terminate(key)

    def _finish(self, pods: _PodSet) -> None:
        """The work is done, unless the pods have gone. That they are terminating does not matter."""
        if not pods.gone:
            pods.finished = True
            for key in pods.keys:
                self.cluster.delete(POD, key)

    def _all_gone(self, pods: _PodSet) -> None:
        state, now, kept = pods.state, self._time(), 0.0
        if pods.start is not None:
            worked = now - pods.start
            if pods.finished:
                kept = worked
            elif self._checkpoint:
                kept = worked // self._checkpoint * self._checkpoint
            nodes = [pods.nodes[key] for key in pods.keys]
            self._runs.append(
                Run(state.job, state.ready, pods.start, now, pods.finished, worked - kept, nodes)
            )
            state.left, state.ready = max(state.left - kept, 0), now
        state.fruitless_tries = 0 if kept else state.fruitless_tries + 1
        if pods.finished:
            self._ended += 1
        elif state.fruitless_tries >= MOST_FRUITLESS_TRIES:
            self._give_up(
                state.job,
                f"{MOST_FRUITLESS_TRIES} tries in a row kept no work; the last was {pods.interruption}",
            )
        else:
            pause = min(_FIRST_PAUSE * 2 ** (state.fruitless_tries - 1), _LONGEST_PAUSE)
            self._after(pause if pods.rejected else 0, partial(self._submit, state))

    def _give_up(self, job: Job, reason: str) -> None:
        self._unfinished[job] = reason
        self._ended += 1

    def _note_message(self, decision: Decision) -> None:
        if isinstance(decision, MarkUnschedulable) and (pods := self._by_pod.get(key := decision.pod.key)):
            pods.messages[key] = decision.message

    def _why_waiting(self, pods: _PodSet) -> str:
        waiting = [self.cluster.records(POD)[key] for key in pods.keys if key not in pods.nodes]
        # The other members of a gang quote the message of the one that did not fit.
        reason = min(
            (why_untried(self.cluster, pod) or pods.messages.get(pod.key, "") for pod in waiting), key=len
        )
        return (
            f"only {len(pods.nodes)} of its {len(pods.keys)} pods started: {reason}" if pods.nodes else reason
        )
