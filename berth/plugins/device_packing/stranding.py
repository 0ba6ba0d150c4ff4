"""How many of a room's free devices the usual pods could not use."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from berth.plugins.device_packing.demand import Ask
from berth.plugins.device_packing.rooms import (
    ALLOCATABLE,
    FIRST_DEVICE,
    FIRST_ZONE,
    FREE,
    LARGEST_ZONE,
    EmptyNodes,
    Floats,
)
from common.accounting.columns import Mask

# What a device counts for, beside 1 for one that none of the usual pods can use.
_SHORT_OF_MEAN = 0.3  # it has less CPU or memory beside it than the mean pod takes with a device
_SHORT_OF_SHARE = 0.01  # it has less than its even share of the node's. This needs no pods to learn from.
_ON_USED_NODE = 0.01  # its node is no longer whole
_LEFT_FREE = 0.0001  # it stays free beside the pod, so that the best fit breaks ties
_ON_LARGE_NODE = 0.001  # the pod takes it on the largest node, which a pod not yet seen may need
_SPLIT_POD = 1.0  # and what it costs to split the pod itself across zones
_SCARCITY = 0.5

# Added to what is free, and its square stands for a request of nothing. No division then needs a guard.
_TINY = 2.0**-20


class AskArrays(NamedTuple):
    """An `Ask` in the form that `place` needs. `Costs` keeps it for the next pod with the same request."""

    request: Floats  # by resource, with a last axis for rooms
    aligned: Floats | None  # the part of it that the kubelet keeps in one zone, if any
    # For a pod with devices: what it costs, for each amount in a room's FREE and ALLOCATABLE lines.
    prices: Floats | None


class Stranding:
    """Takes the amounts of rooms, by line, resource and room, and gives a count of devices for each room."""

    def __init__(self, usual: Mapping[Ask, float], units: Mapping[str, float], capacity: EmptyNodes) -> None:
        """`usual` gives each request its share of the devices that are asked for."""
        self.usual, self.units = usual, units
        self._per_largest = 0.5 / capacity.allocatable[:FIRST_DEVICE].max(axis=1, initial=1)
        self._per_unit = 1 / np.array(list(units.values()))
        vectors = np.array([self._vectors(ask) for ask in usual], float).reshape(
            len(usual), 2, len(units) + 2
        )
        # Both by resource and request, with a last axis for rooms.
        self._requests, self._aligned = np.maximum(vectors, _TINY**2).transpose(1, 2, 0)[..., None].copy()
        requests = vectors[:, 0].T
        devices = requests[FIRST_DEVICE:]
        shares = (devices > 0) * np.array(list(usual.values()))  # by device resource and request
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), _TINY)
        self._shares = shares
        self._weights = shares * self._scarcity(devices, capacity)
        # The mean CPU and memory that go with one of each device.
        per_device = requests[:FIRST_DEVICE] @ (shares / np.maximum(devices, 1)).T
        self._cpu_per_device, self._memory_per_device = np.maximum(per_device, _TINY**2)[..., None]

    def of(self, amounts: Floats) -> Floats:
        amounts = amounts + _TINY
        others, devices = amounts[FREE, :FIRST_DEVICE], amounts[FREE, FIRST_DEVICE:]
        all_devices, shares = (
            amounts[ALLOCATABLE, FIRST_DEVICE:],
            others / amounts[ALLOCATABLE, :FIRST_DEVICE],
        )
        # How many devices the free CPU and memory are enough for, by the two measures.
        by_share = np.minimum(shares[0], shares[1]) * all_devices
        by_mean = np.minimum(others[0] / self._cpu_per_device, others[1] / self._memory_per_device)
        counted = _SHORT_OF_SHARE * (devices - np.minimum(devices, by_share))
        counted += _SHORT_OF_MEAN * (devices - np.minimum(devices, by_mean))
        counted += devices * (
            _ON_USED_NODE * (devices < all_devices) + self._weights @ self._refused(amounts)
        )
        stranded: Floats = self._per_unit @ counted
        return stranded

    def refused_share(self, amounts: Floats) -> Floats:
        """By device resource and room: the share of the usual demand for it that does not fit there."""
        share: Floats = self._shares @ self._refused(amounts + _TINY)
        return share

    def arrays_of(self, ask: Ask) -> AskArrays:
        request, aligned = np.array(self._vectors(ask), float)[..., None]
        if not ask.devices:
            return AskArrays(request, aligned if ask.aligns_memory else None, None)
        devices, prices = request[FIRST_DEVICE:, 0], np.zeros((LARGEST_ZONE, len(request)))
        prices[FREE, FIRST_DEVICE:] = _LEFT_FREE * (devices > 0) * self._per_unit
        prices[ALLOCATABLE, :FIRST_DEVICE] = _ON_LARGE_NODE * (self._per_unit @ devices) * self._per_largest
        return AskArrays(request, aligned, prices.ravel())

    def _refused(self, amounts: Floats) -> Mask:
        """By request and room: whether the room is too small for it, or has no one zone that would do."""
        amounts = amounts[:, :, None]
        refused: Mask = np.logical_or.reduce(amounts[FREE] < self._requests)
        if len(amounts) > FIRST_ZONE:
            fits = np.logical_and.reduce(amounts[LARGEST_ZONE:] >= self._aligned, axis=1)
            # A pod that is larger than any zone spans several wherever it goes.
            refused |= fits[0] > np.logical_or.reduce(fits[1:])
        return refused

    def _scarcity(self, devices: Floats, capacity: EmptyNodes) -> Floats:
        """Above 1 for a request that few nodes can hold, so that other pods leave those nodes to it."""
        pods = np.floor(((capacity.allocatable[:, None] + _TINY) / self._requests).min(axis=0))
        usable = devices * (pods @ capacity.nodes)
        total = capacity.allocatable[FIRST_DEVICE:] @ capacity.nodes
        scarcity: Floats = (total[:, None] / np.maximum(usable, 1)) ** _SCARCITY
        return scarcity

    def _vectors(self, ask: Ask) -> tuple[list[int], list[int]]:
        """By resource: the request, and the part of it that the kubelet keeps in one zone."""
        asked = dict(ask.devices)
        devices = [asked.get(name, 0) for name in self.units]
        return (
            [ask.cpu, ask.memory, *devices],
            [ask.cpu * ask.aligns_cpu, ask.memory * ask.aligns_memory, *devices],
        )


def place(ask: AskArrays, amounts: Floats) -> Floats | float:
    """Takes the request from each room, and returns what that costs apart from the devices stranded."""
    amounts[FREE] -= ask.request
    split: Floats | float = 0.0
    if ask.aligned is not None and len(amounts) > FIRST_ZONE:
        split = _take_from_zones(amounts, ask.aligned)
    if ask.prices is None:
        return 0.0
    cost: Floats = ask.prices @ amounts[:LARGEST_ZONE].reshape(len(ask.prices), -1)
    return cost + _SPLIT_POD * split


def _take_from_zones(amounts: Floats, aligned: Floats) -> Floats:
    """From the lowest zone that has it all, as the kubelet would, or else from each zone in turn.

    Returns the rooms where it is split although an empty zone could hold it.
    """
    fits = np.logical_and.reduce(amounts[LARGEST_ZONE:] >= aligned, axis=1)
    nowhere = ~np.logical_or.reduce(fits[1:])
    offers, left = fits[1:] | nowhere, aligned
    for index in range(len(offers)):  # NumPy ends a loop over an array with a costly exception
        zone = amounts[FIRST_ZONE + index]
        taken = np.minimum(zone, left) * offers[index]
        zone -= taken
        left = left - taken
    split: Floats = fits[0] & nowhere
    return split
