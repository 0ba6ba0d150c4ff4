"""Formats the result of `berth explain` as text for people."""

from collections.abc import Iterator

from berth.cli.output import Cell, Colored, line, table
from berth.cli.tables import amounts_text, wake_up_lines
from berth.explain.explanation import Explanation, Preemption
from berth.explain.remedies import Remedy
from berth.explain.view import some

_COLORS = {"Schedulable": "green", "Pending": "yellow", "Evicted": "red"}
_INDENT = "  "


def explanation_lines(found: Explanation, *, verbose: bool) -> Iterator[str]:
    if workload := found.workload:
        named = f"{workload.kind} {workload.namespace}/{workload.name}"
        if not found.name:
            yield line(f"{named} has no pods: {found.summary}")
            return
        counts = ", ".join(f"{count} {state.lower()}" for state, count in workload.pods.items())
        yield line(f"{named} has these pods: {counts or 'none'}.")
    status = line(Colored(found.status, _COLORS.get(found.status)))
    zones = f", in NUMA zone {', '.join(found.zones)}" if found.zones else ""
    yield f"{line(f'{found.namespace}/{found.name}')} is {status}: {line(found.summary + zones)}"
    if found.requests:
        yield line(f"It requests {amounts_text(found.requests)}.")
    for title, lines in (*_causes(found, verbose=verbose), *_answers(found)):
        if lines:
            yield from ("", line(Colored(title, "cyan")), *lines)


def _causes(found: Explanation, *, verbose: bool) -> Iterator[tuple[str, list[str]]]:
    limits: list[list[Cell]] = [
        [
            f"{one.limit} of {one.quota}" if one.quota else "sum of all mins",
            one.resource,
            f"{one.used} + {one.requested} {'<=' if one.fits else '>'} {one.allowed}",
            Colored("ok", "green") if one.fits else Colored("exceeded", "red"),
        ]
        for one in found.limits
    ]
    yield f"Quota {found.quota} (used + requested, against each limit)", table([], limits, _INDENT)
    groups = ([one.plugin, f"{len(one.nodes)} {one.reason}: {some(one.nodes)}"] for one in found.refused)
    yield "Nodes", table([], groups, _INDENT)
    misses = []
    for miss in found.nearest_misses:
        misses.append([miss.node, f"free: {amounts_text(miss.free)}"])
        misses += (
            [_INDENT + z.name, f"free: {amounts_text({r.name: r.free for r in z.resources})}"]
            for z in miss.zones
        )
    yield "Nearest misses", table([], misses, _INDENT)
    yield from ((one.title, table([], one.rows, _INDENT)) for one in found.sections or ())
    yield "Preemption", _preemption_lines(found.preemption) if found.preemption else []
    yield "It is tried again on", wake_up_lines(found.woken_by) if verbose else []


def _answers(found: Explanation) -> Iterator[tuple[str, list[str]]]:
    wait = [f"wait: {found.wait.message}"] if found.wait else []
    own = [_remedy(one) for one in found.remedies if one.by == "tenant"]
    owners = [_remedy(one) for one in found.remedies if one.by == "owner"]
    for title, items in (
        ("What you can do", [*wait, *own, *found.suggestions]),
        ("What the cluster's owner can do", owners),
        ("Could not see", found.unseen),
    ):
        yield title, [line(f"{_INDENT}- {item}") for item in items]


def _preemption_lines(preemption: Preemption) -> list[str]:
    victims = ([victim.pod, f"on {victim.node}", victim.reason] for victim in preemption.victims)
    return [line(_INDENT + preemption.message), *table([], victims, 2 * _INDENT)]


def _remedy(remedy: Remedy) -> str:
    evicting = f", evicting {some(remedy.evicts)}" if remedy.evicts else ""
    outcome = "; ".join([f"the waiting pod would then run on {remedy.node}{evicting}", *remedy.warnings])
    return f"{', and '.join(remedy.changes)} ({outcome})"
