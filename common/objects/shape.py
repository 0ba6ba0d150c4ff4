"""A pod's shape: all that its spec asks of a node, and its effective request.

Replicas share one Shape object. It is parsed once, compares by identity, and is the key for
any work that depends only on the spec.
"""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

import msgspec

from common.objects.constraints import Affinity, ContainerPort, TopologySpreadConstraint, Volume
from common.objects.quantity import UNIT, WireQuantity
from common.objects.record import Wire
from common.objects.resources import (
    CPU,
    MEMORY,
    PODS,
    Resources,
    add,
    in_node_units,
    parse_resources,
    raise_to,
)
from common.objects.selectors import Toleration

# What kube-scheduler's scores assume for a container that asks for none.
_SCORING_DEFAULTS = {CPU: 100, MEMORY: 200 * 2**20 * UNIT}


class WireResources(Wire, frozen=True):
    requests: dict[str, WireQuantity] = msgspec.field(default_factory=dict)
    limits: dict[str, WireQuantity] = msgspec.field(default_factory=dict)


class WireContainer(Wire, frozen=True):
    name: str = ""
    image: str = ""
    resources: WireResources = WireResources()
    restart_policy: str = ""
    ports: tuple[ContainerPort, ...] = ()


class WireSpec(Wire, frozen=True):
    containers: tuple[WireContainer, ...] = ()
    init_containers: tuple[WireContainer, ...] = ()
    resources: WireResources = WireResources()
    overhead: dict[str, WireQuantity] = msgspec.field(default_factory=dict)
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Wire, ...] = ()
    # The rest differs between pods of one shape.
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int = 0
    preemption_policy: str = "PreemptLowerPriority"
    scheduling_gates: tuple[dict[str, str], ...] = ()
    termination_grace_period_seconds: int = 30


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    image: str
    requests: Resources
    limits: Resources
    sidecar: bool
    host_ports: tuple[ContainerPort, ...]


@dataclass(frozen=True, slots=True)
class Request:
    """A pod's effective request. It includes one of `pods`, and no zeros."""

    exact: Resources  # in thousandths, for quotas
    on_node: Resources  # in the kubelet's units, for fit
    scored: Resources  # cpu and memory in the kubelet's units, with the defaults that scores assume


class Shape:
    def __init__(self, spec: WireSpec, volumes: tuple[Volume, ...]) -> None:
        self.containers = tuple(_container(wire, init=False) for wire in spec.containers)
        self.init_containers = tuple(_container(wire, init=True) for wire in spec.init_containers)
        self.pod_requests: Resources = parse_resources(spec.resources.requests)
        self.pod_limits: Resources = parse_resources(spec.resources.limits)
        self.overhead: Resources = parse_resources(spec.overhead)
        self.node_selector = spec.node_selector
        self.affinity = spec.affinity
        self.tolerations = spec.tolerations
        self.topology_spread_constraints = spec.topology_spread_constraints
        self.volumes = volumes
        self.has_resource_claims = bool(spec.resource_claims)
        self.guaranteed = self._is_guaranteed()
        self.request = self.effective_request(lambda container: container.requests)

    def effective_request(self, requests_of: Callable[[Container], Resources]) -> Request:
        exact = self._peak(requests_of)
        scored = in_node_units(self._peak(lambda container: {**_SCORING_DEFAULTS, **requests_of(container)}))
        return Request(exact, in_node_units(exact), {name: scored.get(name, 0) for name in (CPU, MEMORY)})

    def _peak(self, requests_of: Callable[[Container], Resources]) -> dict[str, int]:
        running: dict[str, int] = {}
        during_init: dict[str, int] = {}
        for container in self.init_containers:
            if container.sidecar:
                add(running, requests_of(container))
            else:
                beside_sidecars = dict(running)
                add(beside_sidecars, requests_of(container))
                raise_to(during_init, beside_sidecars)
        for container in self.containers:
            add(running, requests_of(container))
        raise_to(running, during_init)
        running.update(self.pod_requests)
        add(running, self.overhead)
        running[PODS] = UNIT
        return {name: amount for name, amount in running.items() if amount > 0}

    def _is_guaranteed(self) -> bool:
        if self.pod_requests or self.pod_limits:
            pairs = [(self.pod_requests, self.pod_limits)]
        else:
            pairs = [(c.requests, c.limits) for c in (*self.init_containers, *self.containers)]
        return all(
            limits.get(name, 0) > 0 and requests.get(name) == limits[name]
            for requests, limits in pairs
            for name in (CPU, MEMORY)
        )


def _container(wire: WireContainer, *, init: bool) -> Container:
    return Container(
        wire.name,
        wire.image,
        parse_resources(wire.resources.requests),
        parse_resources(wire.resources.limits),
        sidecar=init and wire.restart_policy == "Always",
        host_ports=tuple(port for port in wire.ports if port.host_port > 0),
    )


_shapes: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()
_encode = msgspec.msgpack.Encoder().encode


def shape_of(spec: WireSpec) -> Shape:
    # Each pod's token volume has a random name, which would give every pod a shape of its own.
    volumes = tuple(volume for volume in spec.volumes if volume.bears_on_placement)
    containers = (spec.containers, spec.init_containers, spec.resources, spec.overhead, spec.resource_claims)
    placement = (spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints)
    key = _encode((containers, placement, volumes))
    if (shape := _shapes.get(key)) is None:
        shape = _shapes[key] = Shape(spec, volumes)
    return shape
