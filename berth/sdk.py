"""What a plugin may import. These names are the one Python API of Berth that stays stable.

A plugin subclasses the extension points that it serves, and is found by its `name` in the entry-point
group `berth.plugins`. Each class carries its contract. docs/writing-a-plugin.md is the guide.
"""

from common.accounting.columns import Mask
from common.framework.args import Args
from common.framework.decisions import Bind, Patch, RecordEvent
from common.framework.events import Action, ClusterEvent, Registration
from common.framework.handle import Handle
from common.framework.plugin import (
    BindPlugin,
    FilterPlugin,
    NodeFilterPlugin,
    NodeScorePlugin,
    PermitPlugin,
    Plugin,
    PostBindPlugin,
    PostFilterPlugin,
    PreBindPlugin,
    PreEnqueuePlugin,
    PreFilterPlugin,
    PreScorePlugin,
    QueueSortPlugin,
    ReservePlugin,
    ScorePlugin,
)
from common.framework.preemption import Plan
from common.framework.status import MAX_SCORE, CycleState, Refusal, Scores, Unschedulable, Wait
from common.objects.node import NODE, Node
from common.objects.pod import POD, Pod
from common.objects.quantity import format_quantity, parse_quantity
from common.objects.record import NAMESPACE, Kind, Record, Unstructured

__all__ = [
    "MAX_SCORE",
    "NAMESPACE",
    "NODE",
    "POD",
    "Action",
    "Args",
    "Bind",
    "BindPlugin",
    "ClusterEvent",
    "CycleState",
    "FilterPlugin",
    "Handle",
    "Kind",
    "Mask",
    "Node",
    "NodeFilterPlugin",
    "NodeScorePlugin",
    "Patch",
    "PermitPlugin",
    "Plan",
    "Plugin",
    "Pod",
    "PostBindPlugin",
    "PostFilterPlugin",
    "PreBindPlugin",
    "PreEnqueuePlugin",
    "PreFilterPlugin",
    "PreScorePlugin",
    "QueueSortPlugin",
    "Record",
    "RecordEvent",
    "Refusal",
    "Registration",
    "ReservePlugin",
    "ScorePlugin",
    "Scores",
    "Unschedulable",
    "Unstructured",
    "Wait",
    "format_quantity",
    "parse_quantity",
]
