"""`berth operator`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from berth.cli import options
from berth.errors import UserError
from berth.logs import LogFormat, configure_logging


def operator(
    tls_cert_file: Annotated[
        Path, typer.Option(help="The webhooks' certificate. A renewed one is picked up.")
    ],
    tls_private_key_file: Annotated[Path, typer.Option(help="Its key.")],
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A profile that enforces quotas; repeat it for several. Pods are routed to the first.",
            show_default="berth",
        ),
    ] = None,
    webhook_bind_address: Annotated[
        str, typer.Option(metavar="[HOST]:PORT", help="Serve the webhooks here.")
    ] = ":9443",
    metrics_bind_address: options.MetricsBindAddress = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    verbose: options.Verbose = 0,
    logging_format: options.LoggingFormat = LogFormat.TEXT,
) -> None:
    """Serve the admission webhooks that keep tenants inside their quotas."""
    from berth.operator.process import run
    from berth.operator.server import Certificate, Server

    configure_logging(verbose, logging_format)
    for name in scheduler_name or ():
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):
            raise UserError(
                f"--scheduler-name: {name!r} is not a name such as berth; repeat the flag for several"
            )
    server = Server(webhook_bind_address, Certificate(tls_cert_file, tls_private_key_file))
    status = run(
        server,
        scheduler_name or ["berth"],
        kubeconfig=kubeconfig,
        context=context,
        metrics_bind_address=metrics_bind_address,
    )
    raise typer.Exit(status)
