"""`berth run`."""

from pathlib import Path
from typing import Annotated

import typer

from berth.errors import UserError
from berth.logs import LogFormat, configure_logging


def run(
    config: Annotated[
        Path | None,
        typer.Option(help="A KubeSchedulerConfiguration. Without it: one profile, berth, with both plugins."),
    ] = None,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(help="Without it: the configuration's, KUBECONFIG, the pod's, or ~/.kube/config."),
    ] = None,
    context: Annotated[str | None, typer.Option(help="The kubeconfig's context to use.")] = None,
    resync_period: Annotated[
        str, typer.Option(metavar="DURATION", help="Check the ledger this often, such as 10m. 0 is never.")
    ] = "0",
    metrics_bind_address: Annotated[
        str | None, typer.Option(metavar="[HOST]:PORT", help="Serve /healthz, /readyz and /metrics here.")
    ] = None,
    verbose: Annotated[
        int, typer.Option("--verbose", "-v", count=True, help="Log each decision. Twice: libraries' too.")
    ] = 0,
    logging_format: Annotated[LogFormat, typer.Option(help="How log lines are written.")] = LogFormat.TEXT,
) -> None:
    """Schedule pods on a cluster."""
    from berth import runtime
    from berth.config import load_configuration

    configure_logging(verbose, logging_format)
    status = runtime.run(
        load_configuration(config),
        kubeconfig=kubeconfig,
        context=context,
        resync_period=_seconds(resync_period),
        metrics_bind_address=metrics_bind_address,
    )
    raise typer.Exit(status)


def _seconds(period: str) -> float:
    from pydantic import TypeAdapter

    from berth.config.schema import Duration

    try:
        return TypeAdapter[float](Duration).validate_python(f"{period}s" if period.isdecimal() else period)
    except ValueError:
        raise UserError(f"--resync-period: {period!r} is not a duration such as 30s or 10m") from None
