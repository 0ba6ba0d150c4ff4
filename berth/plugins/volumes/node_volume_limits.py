"""NodeVolumeLimits: a CSI driver attaches no more volumes to a node than its CSINode allows."""

from collections.abc import Sequence
from typing import Any

from berth.plugins.indexes.arrays import refuse, refuse_all
from berth.plugins.volumes.attachments import Attachments
from berth.plugins.volumes.claims import Storage, claim_changes, had_volumes, is_bound_to
from berth.plugins.volumes.records import ATTACHMENT, CSI_NODE, VOLUME
from common.framework.args import Args
from common.framework.events import Action, Registration
from common.framework.handle import Handle
from common.framework.plugin import FilterPlugin
from common.framework.status import CycleState, Refusal
from common.objects.node import NODE
from common.objects.pod import POD, Pod


class NodeVolumeLimits(FilterPlugin):
    name = "NodeVolumeLimits"
    idle_at = ("preFilter",)

    def __init__(self, args: Args, handle: Handle) -> None:
        super().__init__(args, handle)
        self._storage = handle.shared(Storage)
        self._attachments = handle.shared(Attachments)

    def events_to_register(self) -> Sequence[Registration[Any]]:
        fits = self._fits
        return [
            Registration(POD, Action.DELETE, lambda pod, e: fits(pod, e.object.node_name), had_volumes),
            Registration(ATTACHMENT, Action.DELETE, lambda pod, e: fits(pod, e.object.spec.node_name)),
            Registration(CSI_NODE, Action.ALL, lambda pod, e: fits(pod, e.object.name)),
            Registration(NODE, Action.ADD, lambda pod, e: fits(pod, e.object.name)),
            Registration(VOLUME, Action.ADD, self._storage.any_claim(is_bound_to)),
            claim_changes(),
        ]

    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        if not pod.shape.volumes:
            return ()
        if problem := self._storage.problem(pod):
            return refuse_all(rows, problem)
        return refuse(self._attachments.exceeded(pod, rows), "node(s) exceed max volume count")

    def _fits(self, pod: Pod, node: str) -> bool:
        info = self.handle.ledger.nodes.by_name.get(node)
        if info is None or info.node is None:
            return False
        return not self.filter(pod, CycleState(), info.rows)
