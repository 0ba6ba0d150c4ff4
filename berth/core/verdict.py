"""The outcome of judging a pod, and how it is put into words."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from berth.core.entry import Blocker
from common.framework.plugin import Plugin
from common.framework.preemption import Plan

LONGEST_MESSAGE = 1024  # the API server's limit for an event


@dataclass(frozen=True, slots=True)
class RefusedNodes:
    plugin: Plugin
    reason: str
    rows: NDArray[np.intp]


@dataclass(slots=True)
class Verdict:
    node: str | None = None  # where the pod can run now
    summary: str = ""  # why there is no such node
    refused: list[RefusedNodes] = field(default_factory=list)  # each node under the first plugin to refuse it
    blockers: list[Blocker] = field(default_factory=list)
    preemptable: bool = False  # evictions are worth considering
    plan: Plan | None = None
    preemption: str = ""  # what came of that
    retry_at: float | None = None

    @property
    def message(self) -> str:
        tail = f" preemption: {self.preemption}." if self.preemption else ""
        return shorten(shorten(self.summary, max(LONGEST_MESSAGE - len(tail), 200)) + tail)


def shorten(text: str, limit: int = LONGEST_MESSAGE) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def summarize(nodes: int, refused: list[RefusedNodes]) -> str:
    """The commonest reasons come first, so that they survive shortening."""
    counts: Counter[str] = Counter()
    for group in refused:
        counts[group.reason] += len(group.rows)
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return f"0/{nodes} nodes are available: {', '.join(f'{count} {reason}' for reason, count in ranked)}."
