"""NodePorts: two pods on a node cannot use the same host port, protocol and address."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from berth.plugins.indexes.arrays import refuse
from berth.plugins.indexes.domain_counts import DomainCounts
from berth.plugins.indexes.pod_counts import LazyPodCountsByKey
from berth.plugins.spec_only import SpecOnlyPlugin
from common.framework.args import Args
from common.framework.events import Action, ClusterEvent, Registration
from common.framework.handle import Handle
from common.framework.plugin import FilterPlugin
from common.framework.status import CycleState, Refusal
from common.objects.node import NODE
from common.objects.pod import POD, Pod
from common.objects.shape import Shape

_Port = tuple[str, int, str]  # protocol, number, address

_EVERY_ADDRESS = "0.0.0.0"
_SOME_ADDRESS = "*"  # recorded with every real address, so that 0.0.0.0 conflicts with any of them


def _ports(pod: Pod) -> list[_Port]:
    shape = pod.shape
    containers = shape.containers
    if shape.init_containers:  # of the init containers, only sidecars keep their ports
        containers += tuple(container for container in shape.init_containers if container.sidecar)
    return [
        (port.protocol or "TCP", port.host_port, port.host_ip or _EVERY_ADDRESS)
        for container in containers
        for port in container.host_ports
    ]


def _held(pod: Pod) -> list[_Port]:
    """The ports that the pod marks as in use on its node."""
    ports = _ports(pod)
    return ports and ports + [(protocol, number, _SOME_ADDRESS) for protocol, number, _ in ports]


def _conflicting(pod: Pod) -> list[_Port]:
    """The ports that, if in use on a node, keep the pod off it."""
    ports = _ports(pod)
    return ports and [
        (protocol, number, other)
        for protocol, number, address in ports
        for other in ((_SOME_ADDRESS,) if address == _EVERY_ADDRESS else (address, _EVERY_ADDRESS))
    ]


def _ports_in_use(handle: Handle) -> LazyPodCountsByKey[_Port]:
    return LazyPodCountsByKey(handle.ledger, _held)


def _frees_port(pod: Pod, event: ClusterEvent[Pod]) -> bool:
    return not set(_held(event.object)).isdisjoint(_conflicting(pod))


class _Conflicts:
    """The ports that keep a pod off a node. A search for victims asks about the same pods many times."""

    def __init__(self, pod: Pod) -> None:
        self.shape, self.ports = pod.shape, set(_conflicting(pod))
        self._by_shape: dict[Shape, bool] = {}

    def with_pod(self, other: Pod) -> bool:
        if other.shape not in self._by_shape:
            self._by_shape[other.shape] = not self.ports.isdisjoint(_held(other))
        return self._by_shape[other.shape]


class NodePorts(SpecOnlyPlugin, FilterPlugin):
    name = "NodePorts"
    idle_at = ("preFilter",)

    def __init__(self, args: Args, handle: Handle) -> None:
        super().__init__(args, handle)
        self._in_use = handle.shared(_ports_in_use)
        self._domains = handle.shared(DomainCounts)

    def events_to_register(self) -> Sequence[Registration[Any]]:
        return [
            Registration(POD, Action.DELETE, _frees_port, when=lambda event: bool(_ports(event.object))),
            Registration(NODE, Action.ADD),
        ]

    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        if not self._in_use.by_key:
            return ()
        if (conflicts := state.get(_Conflicts)) is None or conflicts.shape is not pod.shape:
            state.put(conflicts := _Conflicts(pod))
        if not conflicts.ports:
            return ()
        if rows.stop - rows.start == 1 and (info := self.handle.ledger.nodes.by_row[rows.start]):
            taken = np.array([any(conflicts.with_pod(holding.pod) for holding in info.holdings.values())])
        else:
            taken = self._domains.occupied(self._in_use.of(conflicts.ports), None, rows)
        return refuse(taken, "node(s) didn't have free ports for the requested pod ports")
