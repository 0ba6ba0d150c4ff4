"""What happened in a replay, and the CSV file of `--runs`."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TextIO

from berth.replay.jobs import Job
from berth.replay.spreadsheet import as_text
from common.objects.resources import Resources


@dataclass(frozen=True, slots=True)
class Run:
    """A stretch for which all of a job's pods ran. Times are in seconds, on the scale of `Job.submit`."""

    job: Job
    ready: float  # when it began to wait: the job's submission, or the end of its previous run
    start: float
    end: float
    finished: bool  # or else evicted
    lost: float  # the seconds of work that the next run must do again
    nodes: Sequence[str]  # one for each pod


@dataclass(frozen=True)
class History:
    """The result of replaying the jobs under one configuration."""

    config: str  # the configuration's name
    runs: Sequence[Run]  # by start
    unfinished: dict[Job, str]  # the jobs that can never run, or never to their end, and why
    attempts: int  # the scheduling cycles that it took
    plugin_errors: int
    freed: Sequence[tuple[float, Resources]]  # when each evicted pod of `-f` went, and what it had held


def write_runs(file: TextIO, histories: Sequence[History]) -> None:
    """With more than one history, a last column says which each run is from."""
    compared = len(histories) > 1
    csv.writer(file).writerow(
        ["name", "namespace", "start", "end", "outcome", "nodes", *["config"] * compared]
    )
    # All text is quoted, or a spreadsheet that splits at semicolons could find a formula inside a name.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    for history in histories:
        for run in history.runs:
            writer.writerow(
                [
                    as_text(run.job.name),
                    as_text(run.job.namespace),
                    *(time if time % 1 else int(time) for time in (run.start, run.end)),
                    "finished" if run.finished else "evicted",
                    as_text(" ".join(run.nodes)),
                    *[as_text(history.config)] * compared,
                ]
            )
