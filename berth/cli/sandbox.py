"""`berth sandbox`."""

from pathlib import Path
from typing import Annotated

import typer

from berth.cli import options
from berth.cli.output import warn


def sandbox(
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--filename", "-f", metavar="PATH", help="Load these manifests in place of the example."
        ),
    ] = None,
    recursive: options.Recursive = False,
    config: options.Config = None,
) -> None:
    """Try Berth on a throwaway cluster, until Ctrl-C.

    etcd, kube-apiserver and kube-controller-manager are real, and listen on loopback only. The kubelets
    and the topology exporter are stand-ins, so no container runs.
    """
    from berth.logs import configure_logging
    from berth.sandbox.session import run_sandbox

    configure_logging()
    run_sandbox(files or (), config, warn, recursive=recursive)
