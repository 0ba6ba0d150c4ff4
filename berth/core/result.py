"""The result of evaluating a pod, and how it is put into words."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from common.framework.events import Need
from common.framework.plugin import Plugin
from common.framework.preemption import Plan
from common.framework.status import CycleState, Unschedulable, some_nodes
from common.objects.pod import Pod

LONGEST_MESSAGE = 1024  # the API server's limit for an event


class FilterUnfinishedError(Exception):
    """No node fits among those that a filter has examined so far. The attempt has no result."""


class RejectingPlugin(NamedTuple):
    """A plugin that stood in a pod's way, so that its events may wake the pod."""

    plugin: Plugin
    need: Need | None  # which wait list the pod joins on that account, if any


@dataclass(frozen=True, slots=True)
class RefusedNodes:
    """The nodes, as rows of the node table, that one plugin refused for one reason."""

    plugin: Plugin
    reason: str
    rows: NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class NoVictims(Unschedulable):
    """The diagnosis of a search for victims that ended without a plan."""

    rejections: tuple[RejectingPlugin, ...] = ()
    unfinished: bool = False  # it stopped after a slice of its work, and the next attempt resumes it
    searched: bool = True  # False if no pod was in reach


@dataclass(slots=True)
class ScheduleResult:
    """For one pod: a node, or else the diagnosis of why there is none, and perhaps a plan to make room."""

    node: str | None = None  # where the pod can run now
    summary: str = ""  # why there is no such node
    refused: list[RefusedNodes] = field(default_factory=list)  # each node under the first plugin to refuse it
    rejections: list[RejectingPlugin] = field(default_factory=list)
    eviction_may_help: bool = False
    plan: Plan | None = None
    preemption: str = ""  # the outcome of the search for victims, as the pod's condition gives it
    held: str = ""  # what is held for the pod meanwhile
    search_unfinished: bool = False
    victims_in_reach: bool = False  # of a search that found no plan
    retry_at: float | None = None  # when time alone may change the answer
    # For a group: the pods that each rejection was about, and a key that is equal for equivalent groups.
    stand_ins: Mapping[RejectingPlugin, Sequence[Pod]] | None = None
    equivalence_key: Hashable = None

    @property
    def has_node_or_plan(self) -> bool:
        """Whether the pod has a node, now or once a plan's victims have gone."""
        return self.node is not None or self.plan is not None

    @property
    def message(self) -> str:
        tail = f" preemption: {self.preemption}." if self.preemption else ""
        tail += f" Meanwhile {self.held}." if self.held else ""
        return shorten(shorten(self.summary, max(LONGEST_MESSAGE - len(tail), 200)) + tail)


class MemberResult(NamedTuple):
    """One member of a group, with its plugins' notes and its result."""

    pod: Pod
    state: CycleState
    result: ScheduleResult

    @property
    def node(self) -> str:
        """The node of a member that was placed."""
        return self.result.plan.node if self.result.plan else self.result.node or ""


def earliest(*times: float | None) -> float | None:
    return min((time for time in times if time is not None), default=None)


def making_room_on(nodes: Iterable[str]) -> str:
    return f"making room on {some_nodes(nodes)}"


def name_for(pod: Pod, told: Pod) -> str:
    """What the owner of `told` may know the pod as. The names of another namespace's pods are private."""
    return pod.key if pod.namespace == told.namespace else f"{pod.uid} of another namespace"


def shorten(text: str, limit: int = LONGEST_MESSAGE) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def summarize(nodes: int, refused: list[RefusedNodes]) -> str:
    """The commonest reasons come first, so that they survive shortening."""
    counts: Counter[str] = Counter()
    for group in refused:
        counts[group.reason] += len(group.rows)
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return f"0/{nodes} nodes are available: {', '.join(f'{count} {reason}' for reason, count in ranked)}."
