"""The figures of a replay: for each tenant, for each size of job, and in all."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, log2

import numpy as np

from berth.explain.view import View, natural
from berth.replay.jobs import Job
from berth.replay.runs import History, Run
from berth.replay.site import Site
from berth.replay.timeline import Timeline
from common.objects.quantity import UNIT
from common.objects.resources import Resources

HOUR = 3600
PROMPT_SECONDS = 300  # a job within its min that starts later than this counts as having waited


class Figures(View):
    """Sums over some jobs. A job's wait is all the time between submission and end that it did not run."""

    jobs: int
    finished: int
    gpu_hours: float
    mean_wait_seconds: float | None  # of the finished jobs
    p99_wait_seconds: float | None
    within_min: (
        int  # the finished jobs with which their tenant, when they came, asked for no more than its min
    )
    within_min_waited: int
    idle_gpu_hours: float  # of the whole cluster, while one of these jobs waited
    evictions: int
    lost_gpu_hours: float


class UnfinishedJob(View):
    """A job that can never run, or never to its end."""

    namespace: str
    name: str
    reason: str


class PolicySummary(View):
    """The figures under one configuration."""

    config: str
    total: Figures
    gangs: Figures
    tenants: dict[str, Figures]
    sizes: dict[str, Figures]  # by a range of GPUs, such as 5-8
    unfinished: list[UnfinishedJob]


class ReplaySummary(View):
    """What `berth replay` prints."""

    resources: list[str]  # those that count as GPUs
    policies: list[PolicySummary]


@dataclass(frozen=True)
class Measure:
    """What a replay counts: the GPUs of any vendor, or if the jobs request none, their first resource."""

    resources: tuple[str, ...]

    @staticmethod
    def of(jobs: Iterable[Job]) -> "Measure":
        requested = sorted(
            {name for job in jobs for name in job.requests}, key=lambda name: ("/" not in name, name)
        )
        return Measure(tuple([name for name in requested if name.endswith("/gpu")] or requested[:1]))

    @property
    def unit(self) -> str:
        return next((name for name in self.resources if not name.endswith("/gpu")), "GPU")

    def amount(self, resources: Resources) -> float:
        return sum(resources.get(name, 0) for name in self.resources) / UNIT

    def size(self, job: Job) -> float:
        return job.pods * self.amount(job.requests)


class Analysis:
    """Computes figures and timelines from the runs of one replay.

    A job that never finishes counts in the hours that it ran, and in no wait: it would outweigh all others.
    """

    def __init__(self, site: Site, jobs: Sequence[Job], history: History) -> None:
        self.site, self.jobs, self.history = site, jobs, history
        self.measure = measure = Measure.of(jobs)
        self.capacity = measure.amount(site.offered) - measure.amount(site.held)
        self._sizes = {job: measure.size(job) for job in jobs}
        self._runs: dict[Job, list[Run]] = {job: [] for job in jobs}
        for run in history.runs:
            self._runs[run.job].append(run)
        tenants = defaultdict(list)
        for job in jobs:
            tenants[site.tenant_of(job.namespace).name].append(job)
        self.tenants = {name: tenants[name] for name in sorted(tenants, key=natural)}
        self._used = self.use(jobs)
        self._within_min = {job for own in tenants.values() for job in self._came_within_min(own)}

    def use(self, jobs: Iterable[Job]) -> Timeline:
        return Timeline.of((run.start, run.end, self._sizes[job]) for job in jobs for run in self._runs[job])

    def queue(self, jobs: Iterable[Job], *, in_jobs: bool = False) -> Timeline:
        """The GPUs that these jobs wait for, or how many of the jobs wait."""
        runs = (run for job in self._finished(jobs) for run in self._runs[job])
        return Timeline.of((run.ready, run.start, 1 if in_jobs else self._sizes[run.job]) for run in runs)

    def summary(self) -> PolicySummary:
        sizes = defaultdict(list)
        for job in sorted(self.jobs, key=self._sizes.__getitem__):
            sizes[_size_range(self._sizes[job])].append(job)
        unfinished = self.history.unfinished.items()
        return PolicySummary(
            config=self.history.config,
            total=self._figures(self.jobs),
            gangs=self._figures([job for job in self.jobs if job.pods > 1]),
            tenants={name: self._figures(jobs) for name, jobs in self.tenants.items()},
            sizes={name: self._figures(jobs) for name, jobs in sizes.items()},
            unfinished=[
                UnfinishedJob(namespace=j.namespace, name=j.name, reason=why) for j, why in unfinished
            ],
        )

    def _finished(self, jobs: Iterable[Job]) -> list[Job]:
        return [job for job in jobs if job not in self.history.unfinished]

    def _figures(self, jobs: Sequence[Job]) -> Figures:
        runs = [run for job in jobs for run in self._runs[job]]
        waits = [sum(run.start - run.ready for run in self._runs[job]) for job in self._finished(jobs)]
        first_runs = [self._runs[job][0] for job in jobs if job in self._within_min]
        return Figures(
            jobs=len(jobs),
            finished=len(waits),
            gpu_hours=_hours(sum((run.end - run.start) * self._sizes[run.job] for run in runs)),
            mean_wait_seconds=round(float(np.mean(waits)), 3) if waits else None,
            p99_wait_seconds=round(float(np.percentile(waits, 99)), 3) if waits else None,
            within_min=len(first_runs),
            within_min_waited=sum(run.start - run.ready > PROMPT_SECONDS for run in first_runs),
            idle_gpu_hours=_hours(self._idle_while_waiting(jobs)),
            evictions=sum(not run.finished for run in runs),
            lost_gpu_hours=_hours(sum(run.lost * self._sizes[run.job] for run in runs)),
        )

    def _idle_while_waiting(self, jobs: Sequence[Job]) -> float:
        queue = self.queue(jobs, in_jobs=True)
        idle = self.capacity * np.diff(queue.times) - np.diff(self._used.integral(queue.times))
        end = queue.times[-1]
        freed = Timeline.of((min(at, end), end, self.measure.amount(held)) for at, held in self.history.freed)
        idle += np.diff(freed.integral(queue.times))
        return float(idle.clip(0)[queue.levels[:-1] > 0].sum())

    def _came_within_min(self, jobs: Sequence[Job]) -> Iterable[Job]:
        """Of one tenant's jobs: those with which all that it ran and waited for was within its min."""
        least = self.site.tenant_of(jobs[0].namespace).min
        changes = [
            (job.submit, 1, job) for job in self._finished(jobs) if self._runs[job][-1].end > job.submit
        ]
        changes += [(self._runs[job][-1].end, -1, job) for _, _, job in changes]
        demand: Counter[str] = Counter()
        for _, sign, job in sorted(changes, key=lambda change: change[:2]):
            counted = [name for name in self.measure.resources if name in job.requests]
            demand.update({name: sign * job.pods * job.requests[name] for name in counted})
            if sign > 0 and counted and all(demand[name] <= least.get(name, 0) for name in counted):
                yield job


def _hours(seconds: float) -> float:
    return round(seconds / HOUR, 3)


def _size_range(size: float) -> str:
    """0, 1, 2, 3-4, 5-8 and so on."""
    if size <= 2:
        return str(ceil(size))
    top = 2 ** ceil(log2(size))
    return f"{top // 2 + 1}-{top}"
