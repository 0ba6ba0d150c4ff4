"""The pods between Reserve and Bind whose claims are not yet bound.

Reserve promises a volume or a node to each claim. PreBind writes the promise to the API, and the
pod waits, off the cycle, until the volume controller or the provisioner has done the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from berth.plugins.indexes.node_matching import selects
from berth.plugins.volumes.binder import Binder
from berth.plugins.volumes.claims import Storage
from berth.plugins.volumes.inventory import Inventory, Promise
from berth.plugins.volumes.records import CLAIM, SELECTED_NODE, VOLUME, Claim, PersistentVolume
from common.framework.decisions import Patch
from common.framework.handle import Handle
from common.objects.node import Node
from common.objects.pod import Pod

PLUGIN = "VolumeBinding"


@dataclass(slots=True)
class _Flight:
    pod: Pod
    node: Node
    choices: list[tuple[Claim, PersistentVolume | None]]
    waiting: bool = False


class ClaimBindings:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._storage = handle.shared(Storage)
        self._inventory = handle.shared(Inventory)
        self._binder = handle.shared(Binder)
        self._flights: dict[str, _Flight] = {}  # by pod UID
        self._by_claim: dict[str, dict[str, _Flight]] = {}  # by claim key, then by pod UID
        handle.subscribe(CLAIM, self._on_claim)
        handle.subscribe(VOLUME, self._on_volume)

    def reserve(self, pod: Pod, node: Node) -> None:
        claims = self._binder.unbound(pod)
        if not claims:
            return
        choices = list(zip(claims, self._binder.choose(claims, node), strict=True))
        flight = self._flights[pod.uid] = _Flight(pod, node, choices)
        for claim, volume in choices:
            self._by_claim.setdefault(claim.key, {})[pod.uid] = flight
            written = volume.is_for(claim) if volume else claim.annotations.get(SELECTED_NODE)
            if not written and claim.key not in self._inventory.promises:
                self._inventory.make(Promise(claim, volume, node.name))

    def release(self, pod: Pod) -> None:
        if (flight := self._flights.pop(pod.uid, None)) is None:
            return
        for claim, _ in flight.choices:
            del self._by_claim[claim.key][pod.uid]
            if not self._by_claim[claim.key]:
                del self._by_claim[claim.key]
                if (promise := self._inventory.promises.get(claim.key)) and not promise.sent:
                    self._inventory.take_back(promise)

    def write(self, pod: Pod) -> list[str]:
        """Send the pod's promises. Returns the names of the claims that it must wait for."""
        if (flight := self._flights.get(pod.uid)) is None:
            return []
        for claim, _ in flight.choices:
            if (promise := self._inventory.promises.get(claim.key)) and not promise.sent:
                promise.sent = True
                self._handle.emit(_patch(promise, partial(self._write_failed, promise)))
        flight.waiting = True
        self._check(flight)
        return [claim.name for claim, _ in flight.choices]

    def _check(self, flight: _Flight) -> None:
        if not flight.waiting:
            return
        if fault := next(filter(None, (self._fault(flight, *choice) for choice in flight.choices)), None):
            self._handle.reject(flight.pod, PLUGIN, fault)
        elif all(self._bound_volume(claim.key) for claim, _ in flight.choices):
            self._handle.allow(flight.pod, PLUGIN)
            self.release(flight.pod)

    def _bound_volume(self, key: str) -> PersistentVolume | None:
        claim = self._storage.claims[key]
        return self._storage.volumes.get(claim.spec.volume_name) if claim.bound else None

    def _fault(self, flight: _Flight, reserved: Claim, chosen: PersistentVolume | None) -> str | None:
        """Why waiting for this claim is of no use."""
        claim, named = self._storage.claims.get(reserved.key), f'persistentvolumeclaim "{reserved.name}"'
        if claim is None or claim.uid != reserved.uid or claim.terminating:
            return f"{named} was deleted"
        if volume := self._bound_volume(claim.key):
            reachable = selects(volume.nodes, flight.node)
            return (
                None if reachable else f'{named} was bound to "{volume.name}", which this node cannot reach'
            )
        if claim.spec.volume_name or claim.key in self._inventory.promises:
            return None
        if chosen is None:
            selected = claim.annotations.get(SELECTED_NODE) == flight.node.name
            return None if selected else f"provisioning failed for {named}"
        volume = self._storage.volumes.get(chosen.name)
        return None if volume and volume.is_for(claim) else f'{named} lost persistentvolume "{chosen.name}"'

    def _write_failed(self, promise: Promise, cause: str) -> None:
        if self._inventory.promises.get(promise.claim.key) is not promise:
            return  # the API has shown the outcome already
        self._inventory.take_back(promise)
        for flight in self._by_claim.get(promise.claim.key, {}).values():
            message = f'cannot bind persistentvolumeclaim "{promise.claim.name}": {cause}'
            self._handle.reject(flight.pod, PLUGIN, message)

    def _on_claim(self, old: Claim | None, new: Claim | None) -> None:
        if claim := new or old:
            for flight in list(self._by_claim.get(claim.key, {}).values()):
                self._check(flight)

    def _on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if not self._flights or not (volume := new or old):
            return
        for flight in list(self._flights.values()):
            if any(self._concerns(volume.name, *choice) for choice in flight.choices):
                self._check(flight)

    def _concerns(self, name: str, reserved: Claim, chosen: PersistentVolume | None) -> bool:
        claim = self._storage.claims.get(reserved.key, reserved)
        return claim.spec.volume_name == name or (chosen is not None and chosen.name == name)


def _patch(promise: Promise, failed: Callable[[str], None]) -> Patch:
    claim, volume = promise.claim, promise.volume
    # The version makes the write fail, and not overwrite, if someone else got there first.
    metadata: dict[str, Any] = {"resourceVersion": (volume or claim).metadata.resource_version}
    if volume is None:
        metadata["annotations"] = {SELECTED_NODE: promise.node}
        return Patch(CLAIM, claim, {"metadata": metadata}, failed)
    metadata["annotations"] = {"pv.kubernetes.io/bound-by-controller": "yes"}
    identity = {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}
    ref = {"apiVersion": CLAIM.api_version, "kind": CLAIM.name, **identity}
    return Patch(VOLUME, volume, {"metadata": metadata, "spec": {"claimRef": ref}}, failed)
