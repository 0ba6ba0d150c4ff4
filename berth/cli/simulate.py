"""`berth simulate` and `berth explain`."""

from itertools import pairwise
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from berth.cli import options
from berth.cli.options import Format
from berth.cli.output import render
from berth.errors import UserError


class SimulateCommand(TyperCommand):
    """Reads `-f a b`, which is what a shell makes of `-f *.yaml`, as `-f a -f b`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt: list[str] = []
        for before, word in pairwise(["", *args]):
            follows_a_path = spelt[-2:-1] in (["-f"], ["--filename"]) and before not in ("-f", "--filename")
            spelt += ["-f", word] if follows_a_path and (word == "-" or not word.startswith("-")) else [word]
        return super().parse_args(ctx, spelt)


def simulate(
    files: options.Files = None,
    recursive: options.Recursive = False,
    from_cluster: options.FromCluster = False,
    config: options.Config = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Schedule the pods of some manifests, and write nothing.

    Nodes, quotas and pods with a nodeName are there from the start. Then each file's pending pods are
    submitted together, and are settled before the next file's.
    """
    if not files and not from_cluster:
        raise UserError("nothing to simulate: give -f PATH, --from-cluster, or both")
    from berth.cli.inputs import Inputs, run
    from berth.cli.tables import outcome_lines
    from berth.explain.outcome import outcome_of

    inputs = Inputs(files, recursive, from_cluster, config, kubeconfig, context)
    run(simulation := inputs.prepare(namespace))
    outcome = outcome_of(simulation)
    print(render(output, outcome, lambda: outcome_lines(outcome, changes_only=from_cluster)))


def explain(
    pod: Annotated[str, typer.Argument(metavar="[NAMESPACE/]POD")],
    files: options.Files = None,
    recursive: options.Recursive = False,
    from_cluster: options.FromCluster = False,
    config: options.Config = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Say why a pod waits, and what would let it run.

    It reads the cluster and writes nothing. With -f, it explains how a simulation of those files ends.
    """
    from berth.cli.inputs import Inputs
    from berth.cli.tables import explanation_lines
    from berth.explain.explanation import explain_pod

    inputs = Inputs(files, recursive, from_cluster, config, kubeconfig, context)
    simulation = inputs.load(namespace)
    name = pod.removeprefix("pod/").removeprefix("pods/")  # as `kubectl get -o name` prints it
    keys = [pod, name if "/" in name else f"{inputs.default_namespace(namespace)}/{name}"]
    found = explain_pod(simulation, keys)
    print(render(output, found, lambda: explanation_lines(found)))
