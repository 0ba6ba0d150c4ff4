"""All that the commands print. Text from objects goes through `printable`, and no markup is read."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

import typer

from berth.cli.options import Format
from berth.logs import printable

_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_STYLE = re.compile(r"\x1b\[[0-9;]*m")


class Colored(NamedTuple):
    text: str
    color: str | None = None


Cell = str | Colored


def line(cell: Cell, width: int = 0) -> str:
    text, color = cell if isinstance(cell, Colored) else (cell, None)
    text = printable(text)
    colored = typer.style(text, fg=color) if color and _uses_color() else text
    return colored + " " * (width - len(text))


def table(header: Sequence[str], rows: Iterable[Sequence[Cell]], indent: str = "") -> list[str]:
    """Aligned as kubectl aligns. The last column is never padded or cut, so it may be long."""
    rows = [header, *rows] if header else list(rows)
    widths = [
        max(len(printable(cell.text if isinstance(cell, Colored) else cell)) for cell in column)
        for column in zip(*rows, strict=True)
    ]
    return [(indent + "   ".join(map(line, row, [*widths[:-1], 0]))).rstrip() for row in rows]


def render(output: Format, view: object, as_lines: Callable[[], Iterable[str]]) -> str:
    import msgspec
    import yaml

    if output is Format.JSON:
        return json.dumps(msgspec.to_builtins(view), indent=2)
    if output is Format.YAML:
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        return yaml.dump(msgspec.to_builtins(view), Dumper=dumper, sort_keys=False).rstrip("\n")
    return "\n".join(as_lines())


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def show_frame(frame: str, output: Format, *, first: bool) -> None:
    """One state of a watch: in place on a terminal, and after the last one in a pipe."""
    if output is Format.TABLE and _is_terminal():
        frame = _CLEAR_SCREEN + _one_screen(frame)
    elif not first and output is not Format.JSON:
        print("---" if output is Format.YAML else "")
    print(frame, flush=True)


@contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal. It is removed when the work is done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total)
        yield lambda done: bar.update(task, completed=done)


def _one_screen(frame: str) -> str:
    """A frame that scrolled would lose its header."""
    (columns, rows), lines = shutil.get_terminal_size(), frame.split("\n")
    ends = list(accumulate(max(-(-len(_STYLE.sub("", one)) // columns), 1) for one in lines))
    if ends[-1] < rows:
        return frame
    shown = sum(end < rows - 1 for end in ends)
    return "\n".join([*lines[:shown], f"... and {len(lines) - shown} more lines"])


def _is_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _uses_color() -> bool:
    return _is_terminal() and not os.environ.get("NO_COLOR")
