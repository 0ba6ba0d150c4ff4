"""`berth replay`."""

import gc
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from berth.cli import options
from berth.cli.options import Format
from berth.cli.output import Colored, line, progress, render, table, warn
from berth.errors import UserError

if TYPE_CHECKING:
    from berth.config import Configuration
    from berth.replay.jobs import Job
    from berth.replay.site import Site
    from berth.replay.summary import ReplaySummary

_UNFINISHED_SHOWN = 20
_SECONDS = {"h": 3600, "m": 60, "s": 1}


def replay(
    files: options.Files,
    jobs: Annotated[Path, typer.Option(metavar="CSV", help="The jobs, one in each row, or - for stdin.")],
    recursive: options.Recursive = False,
    config: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A KubeSchedulerConfiguration. Repeat it to compare policies."),
    ] = None,
    checkpoint: Annotated[
        str, typer.Option(metavar="DURATION", help="How often a job saves its work, such as 1h30m, or never.")
    ] = "30m",
    runs: Annotated[Path | None, typer.Option(metavar="CSV", help="Write a row for each run here.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="HTML", help="Write a report with charts here.")
    ] = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Play weeks of jobs on the nodes and quotas of -f, in virtual time, and sum up the waits.

    The columns of the jobs are name, namespace, submit, duration (seconds), pods, and one for each
    resource that a pod requests, such as nvidia.com/gpu. Optional: priority, rack, deadline.
    """
    from berth.config import load_configuration
    from berth.manifests.files import files_in, read_files
    from berth.replay.jobs import read_jobs
    from berth.replay.player import Player
    from berth.replay.runs import write_runs
    from berth.replay.site import Site
    from berth.replay.summary import Analysis, ReplaySummary

    interval = _checkpoint_seconds(checkpoint)
    manifests = [file for path in files or () for file in files_in(path, recursive)]
    _check_outputs([path for path in (runs, report) if path], [jobs, *manifests, *(config or ())])
    policies = {name: load_configuration(path) for name, path in _named(config or ()).items()}
    gc.set_threshold(100_000, 50, 50)  # a replay makes millions of objects, and hardly any cycles
    site = Site(read_files(files or (), recursive=recursive), list(policies.values()), warn)
    submitted = read_jobs(jobs, site, warn)
    analyses = []
    for name, configuration in policies.items():
        _warn_of_configuration(name, configuration, site, submitted)
        with progress(f"Replaying {name}", len(submitted)) as advance:
            history = Player(site, submitted, configuration, interval).play(name, advance)
        if history.plugin_errors:
            warn(f"{name}: plugins raised {history.plugin_errors:,} errors, which may distort the figures")
        analyses.append(Analysis(site, submitted, history))
    measure = analyses[0].measure
    summary = ReplaySummary(resources=list(measure.resources), policies=[one.summary() for one in analyses])
    print(render(output, summary, lambda: _lines(summary, measure.unit)))
    if runs:
        with runs.open("w", encoding="utf-8", newline="", errors="replace") as file:
            write_runs(file, [one.history for one in analyses])
    if report:
        from berth.replay.report import html_report  # the plotting library takes a second to load

        report.write_text(html_report(analyses, summary, interval), encoding="utf-8", errors="replace")


def _checkpoint_seconds(text: str) -> float | None:
    if text == "never":
        return None
    part = r"([0-9]{1,9}(?:\.[0-9]+)?)([hms])"
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
    if seconds < 1 or not re.fullmatch(f"({part})+", text):
        raise UserError(f"--checkpoint: {text!r:.40} must be 1s or more, as in 30m or 1h30m, or else never")
    return seconds


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Before the replay, which may take minutes."""
    taken = {path.resolve() for path in inputs}
    for path in outputs:
        if str(path) == "-":
            raise UserError("--runs and --report need a file, as the figures go to standard output")
        if path.resolve() in taken:
            raise UserError(f"{path}: it is also an input or the other output, and would be overwritten")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise UserError(f"{path}: no file can be written there")
        taken.add(path.resolve())


def _named(paths: Sequence[Path]) -> dict[str, Path | None]:
    """Each by its file's name, or by its whole path if two would be alike."""
    short = len({path.stem for path in paths}) == len(set(paths))
    return {path.stem if short else str(path): path for path in paths} or {"default": None}


def _warn_of_configuration(
    name: str, configuration: "Configuration", site: "Site", jobs: Sequence["Job"]
) -> None:
    from berth.config.quota_warnings import NOT_ENFORCED, enforces_quotas

    for field in configuration.ignored:
        warn(f"{name}: the configuration's {field} has no effect")
    if site.quotas and not enforces_quotas(configuration):
        warn(f"{name}: the quotas are {NOT_ENFORCED}")
    elif site.quotas and not enforces_quotas(replace(configuration, profiles=configuration.profiles[:1])):
        warn(f"{name}: the jobs go to the first profile, which does not enforce the quotas")
    plugins = {plugin.name for point in configuration.profiles[0].points.values() for plugin in point}
    if "Coscheduling" not in plugins and any(job.pods > 1 or job.rack for job in jobs):
        warn(f"{name}: Coscheduling is not enabled, so a job's pods are placed one by one and in any rack")


def _lines(summary: "ReplaySummary", unit: str) -> Iterator[str]:
    from berth.replay.columns import cells, headings

    header = [heading.upper() for heading in headings(unit)]
    compared = len(summary.policies) > 1
    for policy in summary.policies:
        if compared:
            yield line(f"With {policy.config}")
        gangs = [("(gangs)", policy.gangs)] if policy.gangs.jobs else []
        rows = [*policy.tenants.items(), *gangs, ("(all)", policy.total)]
        yield from table(["TENANT", *header], ([name, *cells(one, policy.total)] for name, one in rows))
        for job in policy.unfinished[:_UNFINISHED_SHOWN]:
            yield line(Colored(f"{job.namespace}/{job.name} can never run: {job.reason}", "red"))
        if (more := len(policy.unfinished) - _UNFINISHED_SHOWN) > 0:
            yield f"... and {more:,} more, which -o json lists"
        if compared:
            yield ""
    if compared:
        totals = ([policy.config, *cells(policy.total, policy.total)] for policy in summary.policies)
        yield from table(["CONFIG", *header], totals)
