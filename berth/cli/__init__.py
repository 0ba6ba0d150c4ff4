"""The `berth` command. Commands import what they need when they run, so that each starts quickly."""

import sys

import typer

from berth.cli.run import run
from berth.errors import UserError
from berth.logs import printable

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(run)


@app.callback()
def _berth() -> None:
    """A Kubernetes scheduler with elastic quotas and NUMA-aware placement."""


def main() -> None:
    try:
        app()
    except UserError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
