"""How many more volumes each CSI driver can attach to each node.

The volumes that a pod attaches depend on its claims, their volumes and their classes, which can all
change. So each node remembers the objects that its count depends on. A change to one of them marks the
node stale, and it is counted again when a pod with volumes is next filtered.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from berth.plugins.indexes.pod_counts import same_counts
from berth.plugins.volumes.claims import StorageListers, claim_keys
from berth.plugins.volumes.records import (
    ATTACHMENT,
    CLAIM,
    CSI_NODE,
    STORAGE_CLASS,
    VOLUME,
    CsiNode,
    PersistentVolumeClaim,
    VolumeAttachment,
)
from common.accounting.columns import Column, Mask
from common.accounting.holding import Holding, NodeInfo
from common.framework.handle import Handle
from common.objects.node import NODE, Node
from common.objects.pod import Pod
from common.objects.record import Kind, Record

_UNLIMITED = 2**40

# In-tree volumes, which CSI drivers now attach: the source, its identifying field, provisioner and driver.
_MIGRATED = (
    ("aws_elastic_block_store", "volumeID", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "diskURI", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("azure_file", "shareName", "kubernetes.io/azure-file", "file.csi.azure.com"),
    ("cinder", "volumeID", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gce_persistent_disk", "pdName", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworx_volume", "volumeID", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("vsphere_volume", "volumePath", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
)
_DRIVER_OF = {provisioner: driver for _, _, provisioner, driver in _MIGRATED}


class Attachable(NamedTuple):
    """A volume as a CSI driver knows it. It takes one of the driver's slots on a node."""

    driver: str
    handle: str


# What a node's count depends on: a volume that a pod uses, or the kind and key of an API object.
_Dependency = Attachable | tuple[Kind[Any], str]


def _in_tree(sources: object) -> Iterator[Attachable]:
    for source, field, _, driver in _MIGRATED:
        if found := getattr(sources, source):
            yield Attachable(driver, str(found.get(field)))


class Attachments:
    """Keeps the number of free slots for each driver and node."""

    def __init__(self, handle: Handle) -> None:
        self._nodes, self._storage = handle.ledger.nodes, handle.shared(StorageListers)
        self._csi_nodes = handle.lister(CSI_NODE)
        self._attached: dict[str, dict[str, str]] = {}  # volume names, by node and by VolumeAttachment
        self._free_slots: dict[str, Column] = {}  # by driver
        self._dependencies: dict[str, tuple[_Dependency, ...]] = {}  # by node
        self._nodes_with: dict[_Dependency, set[str]] = {}
        self._stale: set[str] = set()
        handle.ledger.observe(self._on_holding, self._rebuild)
        handle.subscribe(NODE, self._on_node)
        handle.subscribe(CSI_NODE, self._on_csi_node)
        handle.subscribe(ATTACHMENT, self._on_attachment)
        for kind in (CLAIM, VOLUME, STORAGE_CLASS):
            self._follow(handle, kind)

    def volumes_of(self, pod: Pod) -> set[Attachable]:
        return {dependency for dependency in self._of_pod(pod) if isinstance(dependency, Attachable)}

    def exceeded(self, wanted: set[Attachable], rows: slice) -> Mask:
        """The rows that cannot attach all of these volumes."""
        mask = np.zeros(rows.stop - rows.start, np.bool_)
        by_driver: dict[str, list[Attachable]] = {}
        for volume in wanted:
            if volume.driver in self._free_slots:
                by_driver.setdefault(volume.driver, []).append(volume)
        while by_driver and self._stale:
            self._recount(self._nodes.by_name[self._stale.pop()])
        for driver, volumes in by_driver.items():
            new = np.full(len(self._nodes.by_row), len(volumes))
            for volume in volumes:
                new[[self._nodes.by_name[name].row for name in self._nodes_with.get(volume, ())]] -= 1
            mask |= new[rows] > self._free_slots[driver].values[rows]
        return mask

    def _of_pod(self, pod: Pod) -> Iterator[_Dependency]:
        for volume in pod.shape.volumes:
            yield from _in_tree(volume)
        for key in claim_keys(pod):
            yield CLAIM, key
            if claim := self._storage.claims.get(key):
                yield from self._of_claim(claim)

    def _of_claim(self, claim: PersistentVolumeClaim) -> Iterator[_Dependency]:
        if claim.spec.volume_name:
            yield from self._of_volume(claim.spec.volume_name)
        if claim.spec.volume_name not in self._storage.volumes:  # its class's driver will provision one
            yield STORAGE_CLASS, claim.storage_class
            if found := self._storage.classes.get(claim.storage_class):
                yield Attachable(_DRIVER_OF.get(found.provisioner, found.provisioner), f"claim {claim.key}")

    def _of_volume(self, name: str) -> Iterator[_Dependency]:
        yield VOLUME, name
        if volume := self._storage.volumes.get(name):
            if csi := volume.spec.csi:
                yield Attachable(csi.driver, csi.volume_handle)
            else:
                yield from _in_tree(volume.spec)

    def _recount(self, info: NodeInfo) -> None:
        self._forget(info.name)
        csi_node = self._csi_nodes.get(info.name)
        limits = csi_node.limits if csi_node else {}
        dependencies: set[_Dependency] = set()
        attached: set[_Dependency] = set()
        if limits:
            for holding in info.holdings.values():
                if holding.pod.shape.volumes:
                    dependencies.update(self._of_pod(holding.pod))
            for name in self._attached.get(info.name, {}).values():
                attached.update(self._of_volume(name))
        used = Counter(
            dependency.driver for dependency in dependencies | attached if isinstance(dependency, Attachable)
        )
        # As in kube-scheduler, an attached volume that no pod here uses takes a slot, and a new pod that
        # uses it needs another. So such volumes are left out of `_nodes_with`.
        dependencies.update(dependency for dependency in attached if not isinstance(dependency, Attachable))
        self._dependencies[info.name] = tuple(dependencies)
        for dependency in dependencies:
            self._nodes_with.setdefault(dependency, set()).add(info.name)
        for driver, free_slots in self._free_slots.items():
            # Never below 0: a node over its limit still takes a pod whose volumes it has attached.
            free_slots.values[info.row] = max(limits.get(driver, _UNLIMITED) - used[driver], 0)

    def _forget(self, name: str) -> None:
        for dependency in self._dependencies.pop(name, ()):
            self._nodes_with[dependency].remove(name)
            if not self._nodes_with[dependency]:
                del self._nodes_with[dependency]

    def _mark(self, name: str) -> None:
        if (info := self._nodes.by_name.get(name)) and info.node:
            self._stale.add(name)

    def _follow(self, handle: Handle, kind: Kind[Any]) -> None:
        def on_change(old: Record | None, new: Record | None) -> None:
            if (record := new or old) and _attached_as(old) != _attached_as(new):
                self._stale.update(self._nodes_with.get((kind, record.key), ()))

        handle.subscribe(kind, on_change)

    def _rebuild(self) -> None:
        self._stale.update(info.name for info in self._nodes)

    def _on_holding(self, old: Holding | None, new: Holding | None) -> None:
        if (holding := new or old) and holding.pod.shape.volumes and not same_counts(old, new):
            for changed in filter(None, (old, new)):
                self._mark(changed.node.name)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new and not old:
            self._mark(new.name)
        elif old and not new:
            self._stale.discard(old.name)
            self._forget(old.name)

    def _on_csi_node(self, old: CsiNode | None, new: CsiNode | None) -> None:
        for driver in new.limits if new else ():
            if driver not in self._free_slots:
                self._free_slots[driver] = self._nodes.column(np.int64, _UNLIMITED)
        if csi_node := new or old:
            self._mark(csi_node.name)

    def _on_attachment(self, old: VolumeAttachment | None, new: VolumeAttachment | None) -> None:
        if old:
            del self._attached[old.spec.node_name][old.name]
            if not self._attached[old.spec.node_name]:
                del self._attached[old.spec.node_name]
            self._mark(old.spec.node_name)
        if new:
            self._attached.setdefault(new.spec.node_name, {})[new.name] = (
                new.spec.source.persistent_volume_name
            )
            self._mark(new.spec.node_name)


def _attached_as(record: Record | None) -> object:
    """Of a claim, which a tenant can edit at will, only what decides its volume and driver."""
    return (
        (record.spec.volume_name, record.storage_class)
        if isinstance(record, PersistentVolumeClaim)
        else record
    )
