"""What a pod's unallocated claims ask for, with their classes looked up and their selectors compiled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from berth.plugins.dynamic_resources.cel.selector import Selector
from berth.plugins.dynamic_resources.classes import DeviceClasses
from berth.plugins.dynamic_resources.pools import PoolDevice
from common.objects.limits import DEVICE_REQUESTS, DEVICE_SELECTORS, SELECTOR_CHARACTERS
from common.objects.quantity import parse_quantity
from common.objects.resource_claim import MOST_DEVICES, DeviceClaim, DeviceRequest, ExactRequest

_BARRING_EFFECTS = ("NoSchedule", "NoExecute")


class UnusableClaimError(Exception):
    """No node can serve the claim with this index. The message completes "the claim ..."."""

    def __init__(self, claim: int | None, message: str) -> None:
        super().__init__(message)
        self.claim = claim


@dataclass(frozen=True, eq=False, slots=True)
class Constraint:
    """The devices of the requests that it covers have an attribute, with one value or with none twice."""

    attribute: str
    distinct: bool


@dataclass(frozen=True, eq=False, slots=True)
class Alternative:
    """One way to meet a request: its `exactly`, or an entry of its `firstAvailable`."""

    name: str  # as a result names it
    spec: ExactRequest
    selectors: tuple[Selector, ...]  # the class's come first
    constraints: tuple[Constraint, ...]
    rank: int  # its place in `firstAvailable`

    @property
    def wants_all(self) -> bool:
        return self.spec.allocation_mode == "All"

    def tolerates(self, device: PoolDevice) -> bool:
        barring = (taint for taint in device.spec.taints if taint.effect in _BARRING_EFFECTS)
        return all(any(one.tolerates(taint) for one in self.spec.tolerations) for taint in barring)

    def share_of(self, device: PoolDevice) -> dict[str, int] | None:
        """How much it would consume of each of the device's capacities. None if that is not on offer."""
        requests = self.spec.capacity.requests if self.spec.capacity else {}
        asked = {device.qualified(name): parse_quantity(amount) for name, amount in requests.items()}
        share = {}
        for name, capacity in device.spec.capacity.items():
            policy, amount = capacity.request_policy, asked.pop(device.qualified(name), None)
            if amount is None:
                amount = (
                    parse_quantity(policy.default)
                    if policy and policy.default is not None
                    else capacity.amount
                )
            elif policy:
                amount = policy.round_up(amount)
            if amount is None or not 0 <= amount <= capacity.amount:
                return None
            share[name] = amount
        return None if asked else share


@dataclass(frozen=True, eq=False, slots=True)
class CompiledRequest:
    """One request of a claim, with its alternatives in order of preference."""

    claim: int  # its claim's index
    name: str
    alternatives: tuple[Alternative, ...]


def alternatives_of(request: DeviceRequest) -> Iterator[tuple[str, ExactRequest]]:
    """Each with the name that its results have."""
    if request.exactly:
        yield request.name, request.exactly
    for alternative in request.first_available:
        yield f"{request.name}/{alternative.name}", alternative


def covers(names: Sequence[str], alternative: str) -> bool:
    """Whether the `requests` of a constraint or a configuration include the alternative."""
    return not names or alternative in names or alternative.partition("/")[0] in names


def compile_requests(claims: Sequence[DeviceClaim], classes: DeviceClasses) -> tuple[CompiledRequest, ...]:
    """The requests of all the claims, in order. Raises UnusableClaimError."""
    specs = [spec for claim in claims for one in claim.requests for _, spec in alternatives_of(one)]
    selectors = {selector for spec in specs for selector in spec.selectors}
    if excess := DEVICE_REQUESTS.excess(len(specs)) or DEVICE_SELECTORS.excess(len(selectors)):
        raise UnusableClaimError(None, excess)
    if excess := SELECTOR_CHARACTERS.excess(sum(len(one.cel.expression) for one in selectors)):
        raise UnusableClaimError(None, excess)
    return tuple(request for index, claim in enumerate(claims) for request in _compile(index, claim, classes))


def _compile(index: int, claim: DeviceClaim, classes: DeviceClasses) -> list[CompiledRequest]:
    constraints = []
    for one in claim.constraints:
        if bool(one.match_attribute) == bool(one.distinct_attribute):
            raise UnusableClaimError(
                index, "has a constraint without one of matchAttribute and distinctAttribute"
            )
        attribute = one.match_attribute or one.distinct_attribute
        constraints.append((one.requests, Constraint(attribute, distinct=bool(one.distinct_attribute))))
    requests, least = [], 0
    for request in claim.requests:
        alternatives = []
        for rank, (name, spec) in enumerate(alternatives_of(request)):
            own = tuple(map(classes.compile, spec.selectors))
            if problem := _problem(spec, own, classes):
                raise UnusableClaimError(index, f"has the request {name}, {problem}")
            covering = tuple(constraint for names, constraint in constraints if covers(names, name))
            selectors = classes.selectors(spec.device_class_name) + own
            alternatives.append(Alternative(name, spec, selectors, covering, rank))
        if not alternatives:
            raise UnusableClaimError(
                index, f"has the request {request.name}, without exactly or firstAvailable"
            )
        least += min(1 if one.wants_all else one.spec.count for one in alternatives)
        requests.append(CompiledRequest(index, request.name, tuple(alternatives)))
    if least > MOST_DEVICES:
        raise UnusableClaimError(index, f"asks for {least} devices, and a claim holds at most {MOST_DEVICES}")
    return requests


def _problem(spec: ExactRequest, own: Sequence[Selector], classes: DeviceClasses) -> str:
    name = spec.device_class_name
    if spec.allocation_mode not in ("ExactCount", "All"):
        return f"whose allocationMode {spec.allocation_mode} Berth does not support"
    if spec.allocation_mode == "ExactCount" and spec.count < 1:
        return "whose count is not positive"
    if name not in classes.by_name:
        return f"whose DeviceClass {name} does not exist"
    if field := classes.by_name[name].unsupported:
        return f"whose DeviceClass {name} has {field}, which Berth does not support"
    for selector in classes.selectors(name):
        if selector.problem:
            return f"whose DeviceClass {name} has a selector that {selector.problem}"
    return next((f"whose selector {selector.problem}" for selector in own if selector.problem), "")
