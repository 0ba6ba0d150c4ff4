"""The extension points, in the order that a pod meets them. A plugin subclasses those that it serves.

No method may block or do I/O. One that raises fails that attempt alone, and the pod backs off.
A profile may enable a plugin at some of its points only, so no point may rely on another having run.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from common.accounting.columns import Mask
from common.framework.args import Args
from common.framework.events import Registration
from common.framework.handle import Handle
from common.framework.preemption import Plan, VictimRules
from common.framework.status import CycleState, Refusal, Scores, Unschedulable, Wait
from common.objects.node import Node
from common.objects.pod import Pod


class Plugin:
    """The class is its own factory, called once for each profile that enables it."""

    name: ClassVar[str]
    args_type: ClassVar[type[Args]] = Args
    # Points where a file may enable it to no effect, because its Go namesake has a step there.
    idle_at: ClassVar[tuple[str, ...]] = ()
    # It runs at Filter exactly where it runs at PreFilter, whatever the file says of Filter.
    filters_with_pre_filter: ClassVar[bool] = False
    default_weight: ClassVar[int] = 1  # of its score, where a file enables it and gives none

    def __init__(self, args: Any, handle: Handle) -> None:
        self.handle = handle

    def events_to_register(self) -> Sequence[Registration[Any]]:
        """The events that can make a pod fit after this plugin refused it. No other event wakes the pod."""
        return ()

    def metadata_read(self, pod: Pod) -> Collection[str] | None:
        """The keys of the pod's own labels and annotations that can bear on where it fits, or on its victims.

        None is all of them, and is the default for a plugin that can refuse a pod. Pods that differ only
        in other keys, as an Indexed Job's do, share one failed search for victims. It is asked at each
        refusal, so it may depend on the cluster as it is now.
        """
        return None if isinstance(self, _DECIDE_FIT) else ()


class PreEnqueuePlugin(Plugin, ABC):
    @abstractmethod
    def pre_enqueue(self, pod: Pod) -> Unschedulable | None:
        """Keep the pod out of the queue, with no attempt and no write."""


class QueueSortPlugin(Plugin, ABC):
    @abstractmethod
    def sort_key(self, pod: Pod) -> tuple[float, ...]:
        """Smaller goes first. Ties go in order of arrival. Asked again whenever the pod changes."""


class TurnTakingSortPlugin(QueueSortPlugin, ABC):
    """Between tenants, only the first item of its key counts. See docs/order.md for what else does."""


class TenantPlugin(Plugin, ABC):
    """Not an extension point: wherever such a plugin is enabled, it says whose pods share a turn."""

    @abstractmethod
    def tenant_of(self, pod: Pod) -> str | None:
        """The pod's tenant. With None, it is the pod's namespace."""


class PreFilterPlugin(Plugin, ABC):
    @abstractmethod
    def pre_filter(self, pod: Pod, state: CycleState) -> Unschedulable | None:
        """Refuse the pod whatever the node. A refusal that evictions could mend belongs in `filter`."""


class FilterPlugin(Plugin, ABC):
    @abstractmethod
    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        """Filter the nodes in these rows of the node table: all of them, or one in a search for victims.

        Preemption calls this again with victims removed from the ledger, so read what depends on other
        pods afresh in each call. The answer for a row without a node is ignored.
        """


class NodeFilterPlugin(FilterPlugin):
    """The simple form of a filter: one node at a time, at the cost of a Python call for each."""

    @abstractmethod
    def filter_node(self, pod: Pod, node: Node) -> str | None:
        """Why the pod cannot run on this node, or None if it can."""

    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        infos = self.handle.ledger.nodes.by_row[rows]
        masks: dict[str, Mask] = {}
        for index, info in enumerate(infos):
            if info and info.node is not None and (reason := self.filter_node(pod, info.node)):
                if reason not in masks:
                    masks[reason] = np.zeros(len(infos), np.bool_)
                masks[reason][index] = True
        return [Refusal(mask, reason) for reason, mask in masks.items()]


class PostFilterPlugin(Plugin, ABC):
    @abstractmethod
    def post_filter(self, pod: Pod, state: CycleState) -> Plan | Unschedulable | None:
        """The pod fits nowhere: propose evictions, say why there are none, or pass. Change nothing."""


class VictimRulesPlugin(Plugin, ABC):
    """Not an extension point: wherever such a plugin is enabled, its rules bind all preemption."""

    @abstractmethod
    def victim_rules(self, pod: Pod) -> VictimRules:
        """The rules for one search on behalf of this preemptor."""


class RefusalListenerPlugin(Plugin, ABC):
    """Not an extension point: wherever such a plugin is enabled, it hears of each pod that has to wait."""

    @abstractmethod
    def pods_refused(self, pods: Iterable[Pod], *, by_this_plugin: bool) -> None:
        """The attempt is over, so unlike PostFilter this may emit writes. A nominee is on the ledger."""


class PreScorePlugin(Plugin, ABC):
    @abstractmethod
    def pre_score(self, pod: Pod, state: CycleState, feasible: Mask) -> None:
        """Leave notes in `state` for `score`."""


class ScorePlugin(Plugin, ABC):
    @abstractmethod
    def score(self, pod: Pod, state: CycleState, feasible: Mask) -> Scores | None:
        """A finite score for every row, from 0 to 100 where `feasible`. None if all nodes are alike."""


class NodeScorePlugin(ScorePlugin):
    """The simple form of a scorer: one node at a time."""

    @abstractmethod
    def score_node(self, pod: Pod, node: Node) -> float: ...

    def score(self, pod: Pod, state: CycleState, feasible: Mask) -> Scores | None:
        scores = np.zeros(len(feasible))
        for row in np.flatnonzero(feasible).tolist():
            if (node := self.handle.ledger.nodes.at(row).node) is not None:
                scores[row] = self.score_node(pod, node)
        return scores


class ReservePlugin(Plugin, ABC):
    @abstractmethod
    def reserve(self, pod: Pod, state: CycleState, node: str) -> Unschedulable | None:
        """The ledger has assumed the pod. Reserve whatever else it needs."""

    @abstractmethod
    def unreserve(self, pod: Pod, state: CycleState, node: str) -> None:
        """The pod will not be bound. May be called although `reserve` was not."""


class BindingAnnotationsPlugin(Plugin, ABC):
    """Not an extension point: wherever such a plugin is enabled, the Binding carries its annotations."""

    @abstractmethod
    def binding_annotations(self, pod: Pod, node: str) -> Mapping[str, str]: ...


class PermitPlugin(Plugin, ABC):
    @abstractmethod
    def permit(self, pod: Pod, state: CycleState, node: str) -> Unschedulable | Wait | None:
        """Let the pod go on, refuse it, or hold it while other pods are scheduled."""


class PreBindPlugin(Plugin, ABC):
    @abstractmethod
    def pre_bind(self, pod: Pod, state: CycleState, node: str) -> Unschedulable | Wait | None:
        """Emit the writes that must come before the Binding, and wait for their effect."""


class BindPlugin(Plugin, ABC):
    @abstractmethod
    def bind(self, pod: Pod, state: CycleState, node: str, annotations: Mapping[str, str]) -> bool:
        """Emit the decision that binds the pod, or return False to leave it to the next plugin."""


class PostBindPlugin(Plugin, ABC):
    @abstractmethod
    def post_bind(self, pod: Pod, state: CycleState, node: str) -> None:
        """The API shows the pod bound."""


_DECIDE_FIT = (PreFilterPlugin, FilterPlugin, PostFilterPlugin, VictimRulesPlugin)

EXTENSION_POINTS: Mapping[str, type[Plugin]] = {
    "preEnqueue": PreEnqueuePlugin,
    "queueSort": QueueSortPlugin,
    "preFilter": PreFilterPlugin,
    "filter": FilterPlugin,
    "postFilter": PostFilterPlugin,
    "preScore": PreScorePlugin,
    "score": ScorePlugin,
    "reserve": ReservePlugin,
    "permit": PermitPlugin,
    "preBind": PreBindPlugin,
    "bind": BindPlugin,
    "postBind": PostBindPlugin,
}
