"""`berth queue` and `berth capacity`: what waits, and what could start."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from berth.cli import options
from berth.cli.options import Format
from berth.cli.output import render, table, warn
from berth.cli.views import show
from common.objects.resources import is_extended

if TYPE_CHECKING:
    from berth.explain.capacity import Capacity, Largest
    from berth.explain.waiting import WaitingJob


def queue(
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Only this namespace's jobs.")
    ] = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Every job, whatever -n says. The default.")
    ] = False,
    watch: options.Watch = False,
    files: options.Files = None,
    recursive: options.Recursive = False,
    from_cluster: options.FromCluster = False,
    config: options.Config = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = Format.TABLE,
) -> None:
    """List the waiting pods and gangs, in the order in which they will be tried."""
    from berth.cli.inputs import Inputs
    from berth.explain.waiting import waiting_jobs

    def frame() -> str:
        jobs = waiting_jobs(inputs.cluster, (lambda pod: reasons[pod.key]) if inputs.paths else None)
        jobs = [job for job in jobs if all_namespaces or namespace in (None, job.namespace)]
        if watch:  # or every frame would differ from the last
            for job in jobs:
                job.age_seconds -= job.age_seconds % 60
        return render(output, {"jobs": jobs}, lambda: _queue_lines(jobs) if jobs else ["Nothing waits."])

    inputs = Inputs(files, recursive, from_cluster, config, kubeconfig, context)
    if inputs.paths and not watch:
        reasons = {result.pod.key: result.reason for result in inputs.load().results()}
        print(frame())
    else:
        show(inputs, inputs.cluster.scheduler.kinds, frame, output, watch=watch)


def capacity(
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="The namespace whose largest jobs are found.")
    ] = None,
    domain: Annotated[
        str | None,
        typer.Option(
            metavar="KEY", help="The node label of a domain. Without it: the last of topologyLevels."
        ),
    ] = None,
    model_label: Annotated[
        str | None, typer.Option(metavar="KEY", help="The node label that names the devices' model.")
    ] = None,
    toleration: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="A taint that the jobs tolerate. May be repeated.")
    ] = None,
    scheduler_name: Annotated[str | None, typer.Option(help="The profile. Without it: the first.")] = None,
    files: options.Files = None,
    recursive: options.Recursive = False,
    from_cluster: options.FromCluster = False,
    config: options.Config = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Show the free and stranded devices, and the largest pod and gang that a namespace could start."""
    from berth.cli.inputs import Inputs
    from berth.errors import UserError
    from berth.explain.capacity import MODEL_LABELS, Question, capacity_of, likely_mistakes
    from crds.podgroup import label_key

    try:
        domain = domain and label_key(domain, "--domain")
    except ValueError as error:
        raise UserError(str(error)) from None
    inputs = Inputs(files, recursive, from_cluster, config, kubeconfig, context)
    inputs.load(namespace)
    models = [model_label] if model_label else MODEL_LABELS
    question = Question(inputs.default_namespace(namespace), domain, models, toleration or (), scheduler_name)
    for mistake in likely_mistakes(inputs.cluster, question):
        warn(mistake)
    found = capacity_of(inputs.cluster, question)
    print(render(output, found, lambda: _capacity_lines(found) if found.devices else ["No devices found."]))


def _queue_lines(jobs: Sequence["WaitingJob"]) -> list[str]:
    rows = (
        [
            str(job.position),
            f"{job.namespace}/{job.name}",
            job.tenant,
            str(job.pods),
            _size(job),
            _age(job.age_seconds),
            "yes" if job.within_min else "no",
            job.hold or "-",
            job.reason,
        ]
        for job in jobs
    )
    return table(["#", "JOB", "TENANT", "PODS", "SIZE", "AGE", "WITHIN MIN", "HOLD", "REASON"], rows)


def _size(job: "WaitingJob") -> str:
    """Its devices, or if it has none, all that it requests."""
    devices = {name: amount for name, amount in job.requests.items() if is_extended(name)}
    return ",".join(map("=".join, (devices or job.requests).items())) or "-"


def _age(seconds: int) -> str:
    """In one unit, which changes where kubectl's does."""
    for unit, length, up_to in (("s", 1, 120), ("m", 60, 180), ("h", 3600, 48)):
        if seconds < length * up_to:
            return f"{seconds // length}{unit}"
    return f"{seconds // 86400}d"


def _capacity_lines(found: "Capacity") -> Iterator[str]:
    counts = (
        [
            *(one.resource, one.model or "-", one.domain or "-"),
            *map(str, (one.nodes, one.free_nodes, one.total, one.free)),
            "-" if one.stranded is None else f"{one.stranded:g}",
        ]
        for one in found.devices
    )
    yield from table(
        ["RESOURCE", "MODEL", "DOMAIN", "NODES", "FREE NODES", "TOTAL", "FREE", "STRANDED"], counts
    )
    if found.largest:
        yield from ("", f"The most that the namespace {found.namespace} could start, in pods x devices:")
        sizes = (
            [one.resource, one.model or "-", when, *_sizes(largest)]
            for one in found.largest
            for when, largest in (("now", one.now), ("with reclaim", one.with_reclaim))
        )
        yield from table(["RESOURCE", "MODEL", "WHEN", "POD", "GANG", "IN ONE DOMAIN"], sizes)


def _sizes(largest: "Largest") -> list[str]:
    counts = min(largest.pod, 1), largest.gang, largest.gang_in_one_domain
    pod, gang, in_one_domain = (f"{count} x {largest.pod}" if count else "-" for count in counts)
    return [pod, f"{gang} or more" if largest.more_may_fit else gang, in_one_domain]
