"""Resource lists: amounts by resource name, in thousandths."""

from collections.abc import Mapping

from common.objects.quantity import UNIT, format_quantity, parse_quantity

Resources = Mapping[str, int]

CPU, MEMORY, PODS = "cpu", "memory", "pods"


def parse_resources(wire: Mapping[str, object]) -> dict[str, int]:
    return {name: parse_quantity(value) for name, value in wire.items()}


def format_resources(resources: Resources) -> dict[str, str]:
    return {name: format_quantity(name, amount) for name, amount in sorted(resources.items())}


def add(total: dict[str, int], more: Resources, sign: int = 1) -> None:
    """Add in place. Zeros are dropped, so that equal sums compare equal."""
    for name, amount in more.items():
        if value := total.get(name, 0) + sign * amount:
            total[name] = value
        else:
            total.pop(name, None)


def raise_to(total: dict[str, int], floor: Resources) -> None:
    """Raise each amount of `total`, in place, to at least the one in `floor`."""
    for name, amount in floor.items():
        if amount > total.get(name, 0):
            total[name] = amount


def exceeds(some: Resources, other: Resources) -> bool:
    """Whether `some` has more than `other` of any resource."""
    return any(amount > other.get(name, 0) for name, amount in some.items())


def in_node_units(resources: Resources) -> dict[str, int]:
    """As the kubelet counts: millicores for cpu, and whole units, rounded up, for the rest."""
    return {name: amount if name == CPU else -(-amount // UNIT) for name, amount in resources.items()}


def format_node_units(name: str, amount: int) -> str:
    """The quantity for an amount that is counted as `in_node_units` does."""
    return format_quantity(name, amount if name == CPU else amount * UNIT)


def is_extended(name: str) -> bool:
    """Whether the resource's name has a domain, as those of GPUs and other devices do."""
    return "/" in name
