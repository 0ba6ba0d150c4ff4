"""The volume binder: on which nodes a pod's claims can be served, and by which volumes.

A bound claim is served where its volume is. A claim that waits for its first consumer takes the
smallest free volume that suits it, or else has one provisioned. Smaller claims choose first.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from berth.plugins.indexes.arrays import refuse, refuse_all
from berth.plugins.indexes.node_matching import NodeMatcher, selects
from berth.plugins.volumes.claims import Storage
from berth.plugins.volumes.inventory import Inventory
from berth.plugins.volumes.records import CSI_DRIVER, Claim, PersistentVolume
from common.accounting.columns import Mask
from common.framework.handle import Handle
from common.framework.status import Refusal
from common.objects.node import Node
from common.objects.pod import Pod

_MISSING = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_SPACE = "node(s) did not have enough free storage"


class Binder:
    def __init__(self, handle: Handle) -> None:
        self._nodes = handle.ledger.nodes
        self._storage = handle.shared(Storage)
        self._inventory = handle.shared(Inventory)
        self._matcher = handle.shared(NodeMatcher)
        self._drivers = handle.lister(CSI_DRIVER)

    def problem(self, pod: Pod) -> str | None:
        """Why no node will do."""
        if problem := self._storage.problem(pod):
            return problem
        if not all(map(self._storage.waits_for_pod, self.unbound(pod))):
            return "pod has unbound immediate PersistentVolumeClaims"
        return None

    def unbound(self, pod: Pod) -> list[Claim]:
        """In the order that they are served: those being provisioned, and then the smallest."""
        claims = (claim for claim in self._storage.claims_of(pod) if not claim.bound)
        return sorted(claims, key=lambda claim: (not self._inventory.selected_node(claim), claim.size))

    def find_pod_volumes(self, pod: Pod, rows: slice) -> Sequence[Refusal]:
        if not pod.shape.volumes:
            return ()
        if problem := self.problem(pod):
            return refuse_all(rows, problem)
        reached = np.ones(rows.stop - rows.start, np.bool_)
        for claim in self._storage.claims_of(pod):
            if claim.bound:
                if (volume := self._storage.volumes.get(claim.spec.volume_name)) is None:
                    return refuse_all(rows, _MISSING)
                reached &= self._matcher.reach(volume.nodes)[rows]
        refusals = refuse(~reached, _OUT_OF_REACH, unresolvable=True)
        if unbound := self.unbound(pod):
            refusals += self._unserved(unbound, rows)
        return refusals

    def choose(self, claims: Sequence[Claim], node: Node) -> list[PersistentVolume | None]:
        """A volume for each of these unbound claims, or None where one must be provisioned."""
        chosen: list[PersistentVolume | None] = []
        for claim in claims:
            if self._inventory.selected_node(claim):
                chosen.append(None)
            elif kept := self._inventory.set_aside(claim):
                chosen.append(kept if selects(kept.nodes, node) else None)
            else:
                free = (v for v in self._inventory.free_volumes(claim).on(node) if v not in chosen)
                chosen.append(min(free, key=lambda volume: (volume.size, volume.name), default=None))
        return chosen

    def _unserved(self, claims: Sequence[Claim], rows: slice) -> list[Refusal]:
        """A node is refused for the first claim that it fails, as in kube-scheduler."""
        no_volume, no_space = np.zeros((2, rows.stop - rows.start), np.bool_)
        for selected in filter(None, map(self._inventory.selected_node, claims)):
            no_volume |= ~self._matcher.named(selected)[rows]
        for claim, matched in zip(claims, self._matched(claims, rows), strict=True):
            no_volume |= ~(matched | no_space | self._may_provision(claim)[rows])
            if self._reports_capacity(claim):
                no_space |= ~(matched | no_volume) & (self._inventory.pools(claim).counts[rows] == 0)
        refusals = refuse(no_volume, _NO_VOLUME, unresolvable=True)
        return refusals + refuse(no_space, _NO_SPACE, unresolvable=True)

    def _matched(self, claims: Sequence[Claim], rows: slice) -> list[Mask]:
        """For each claim, the rows where `choose` would find it a volume."""
        matched: list[Mask] = []
        contested = np.zeros(rows.stop - rows.start, np.bool_)
        rivals: Counter[str] = Counter()
        for claim in claims:
            if self._inventory.selected_node(claim):
                matched.append(np.zeros_like(contested))
            elif kept := self._inventory.set_aside(claim):
                matched.append(self._matcher.reach(kept.nodes)[rows].copy())
            else:
                counts = self._inventory.free_volumes(claim).counts[rows]
                matched.append(counts > 0)
                contested |= matched[-1] & (counts <= rivals[claim.storage_class])
                rivals[claim.storage_class] += 1
        # Only where the pod's earlier claims might take all that suits a later one do counts not suffice.
        for index in np.flatnonzero(contested).tolist():
            if (info := self._nodes.by_row[rows.start + index]) and info.node:
                for mask, volume in zip(matched, self.choose(claims, info.node), strict=True):
                    mask[index] = volume is not None
        return matched

    def _may_provision(self, claim: Claim) -> Mask:
        storage_class = self._storage.classes[claim.storage_class]
        # The volume controller will bind a volume that is set aside, wherever the pod is.
        if not storage_class.provisions or self._inventory.set_aside(claim):
            return self._matcher.everywhere(False)
        return self._matcher.reach(storage_class.nodes)

    def _reports_capacity(self, claim: Claim) -> bool:
        driver = self._drivers.get(self._storage.classes[claim.storage_class].provisioner)
        return driver is not None and driver.spec.storage_capacity
