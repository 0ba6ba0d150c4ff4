"""The volumes and the storage capacity on offer, less what has been promised to claims.

A promise stands from Reserve until the API shows the outcome of its write. The write names the
version that was read, so any later version of the object is that outcome: either the write has
landed, or it never can.
"""

from dataclasses import dataclass
from typing import NamedTuple

from berth.plugins.indexes.pod_selectors import meets
from berth.plugins.volumes.claims import Storage
from berth.plugins.volumes.records import (
    CAPACITY,
    CLAIM,
    SELECTED_NODE,
    VOLUME,
    Claim,
    PersistentVolume,
    StorageCapacity,
)
from berth.plugins.volumes.supply import Stock, Supply
from common.framework.events import Action, ClusterEvent
from common.framework.handle import Handle
from common.objects.selectors import Requirement


class _Demand(NamedTuple):
    storage_class: str
    size: int
    volume_mode: str
    attributes_class: str
    access_modes: frozenset[str]
    requirements: frozenset[Requirement]


def _demand(claim: Claim) -> _Demand:
    spec = claim.spec
    attributes_class = spec.volume_attributes_class_name or ""
    requirements = spec.selector.requirements() if spec.selector else frozenset()
    return _Demand(
        claim.storage_class, claim.size, spec.volume_mode, attributes_class, spec.access_modes, requirements
    )


def _can_hold(demand: _Demand, volume: PersistentVolume) -> bool:
    """What is asked even of a volume that was set aside for the claim."""
    return (
        volume.storage_class == demand.storage_class
        and volume.size >= demand.size
        and volume.spec.volume_mode == demand.volume_mode
        and (volume.spec.volume_attributes_class_name or "") == demand.attributes_class
        and not volume.terminating
    )


def _suits(demand: _Demand, volume: PersistentVolume) -> bool:
    return (
        _can_hold(demand, volume)
        and demand.access_modes <= volume.spec.access_modes
        and meets(volume.labels, demand.requirements)
    )


def may_serve(claim: Claim, volume: PersistentVolume) -> bool:
    if claim.spec.volume_name:
        return claim.spec.volume_name == volume.name
    return volume.is_for(claim) or (volume.spec.claim_ref is None and _suits(_demand(claim), volume))


def _has_room(demand: tuple[str, int], pool: StorageCapacity) -> bool:
    storage_class, size = demand
    return pool.storage_class_name == storage_class and pool.largest_volume >= size


@dataclass(eq=False)
class Promise:
    claim: Claim
    volume: PersistentVolume | None  # None: one is to be provisioned for the node
    node: str
    sent: bool = False


class Inventory:
    def __init__(self, handle: Handle) -> None:
        self._handle, self._storage = handle, handle.shared(Storage)
        self._free: Stock[_Demand, PersistentVolume] = Stock(handle, _suits)
        self._pools: Stock[tuple[str, int], StorageCapacity] = Stock(handle, _has_room)
        self._set_aside: dict[str, dict[str, PersistentVolume]] = {}  # by claim key, then by name
        self._promised_volumes: dict[str, Promise] = {}
        self.promises: dict[str, Promise] = {}  # by claim key
        handle.subscribe(VOLUME, self._on_volume)
        handle.subscribe(CLAIM, self._on_claim)
        handle.subscribe(CAPACITY, self._on_capacity)

    def free_volumes(self, claim: Claim) -> Supply[PersistentVolume]:
        return self._free.supply(_demand(claim))

    def pools(self, claim: Claim) -> Supply[StorageCapacity]:
        return self._pools.supply((claim.storage_class, claim.size))

    def selected_node(self, claim: Claim) -> str | None:
        """The node for which the claim's volume is being provisioned."""
        promise = self.promises.get(claim.key)
        return promise.node if promise and not promise.volume else claim.annotations.get(SELECTED_NODE)

    def set_aside(self, claim: Claim) -> PersistentVolume | None:
        """The volume that is kept for this claim, though not yet bound to it."""
        if (promise := self.promises.get(claim.key)) and promise.volume:
            return promise.volume
        volumes = self._set_aside.get(claim.key, {}).values()
        return next((v for v in volumes if v.is_for(claim) and _can_hold(_demand(claim), v)), None)

    def make(self, promise: Promise) -> None:
        self.promises[promise.claim.key] = promise
        if promise.volume:
            self._promised_volumes[promise.volume.name] = promise
            self._restock(promise.volume.name)

    def take_back(self, promise: Promise) -> None:
        """Nothing was written, so no API event will tell the pods that the promise held back."""
        if self.promises.get(promise.claim.key) is promise:
            self._end(promise)
            self._handle.notify(ClusterEvent(CLAIM, Action.UPDATE, promise.claim, promise.claim))
            if promise.volume:
                self._handle.notify(ClusterEvent(VOLUME, Action.UPDATE, promise.volume, promise.volume))

    def _end(self, promise: Promise) -> None:
        del self.promises[promise.claim.key]
        if promise.volume:
            del self._promised_volumes[promise.volume.name]
            self._restock(promise.volume.name)

    def _restock(self, name: str) -> None:
        volume = self._storage.volumes.get(name)
        free = volume and volume.spec.claim_ref is None and volume.status.phase == "Available"
        self._free.set(name, volume if free and name not in self._promised_volumes else None)

    def _on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old is new:
            return
        if old and (ref := old.spec.claim_ref):
            del self._set_aside[ref.key][old.name]
            if not self._set_aside[ref.key]:
                del self._set_aside[ref.key]
        if new and (ref := new.spec.claim_ref):
            self._set_aside.setdefault(ref.key, {})[new.name] = new
        if old and (promise := self._promised_volumes.get(old.name)):
            self._end(promise)
        elif volume := new or old:
            self._restock(volume.name)

    def _on_claim(self, old: Claim | None, new: Claim | None) -> None:
        if old and old is not new and (promise := self.promises.get(old.key)):
            if not promise.volume:
                self._end(promise)
            elif new is None:  # a new claim of the same name must not inherit it
                self.take_back(promise)

    def _on_capacity(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        if old is not new and (pool := new or old):
            self._pools.set(pool.key, new)
