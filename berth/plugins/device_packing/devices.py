"""Which resources are devices, and how many of each the nodes have."""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from common.accounting.nodes import CEILING
from common.objects.resources import Resources, is_extended

MOST_DEVICE_RESOURCES = 8
_USUAL_PER_NODE = 8


class Devices:
    """The extended resources that nodes offer, but for those that match an ignored pattern."""

    def __init__(self, ignored: Iterable[str]) -> None:
        self._ignored = tuple(ignored)
        self._nodes: Counter[tuple[str, int]] = Counter()  # by resource and amount
        self._offers: dict[str, list[tuple[str, int]]] = {}  # by node
        self._units: dict[str, float] | None = {}
        self.is_device = lru_cache(maxsize=1024)(self._is_device)

    def __contains__(self, node: str) -> bool:
        return node in self._offers

    def among(self, amounts: Resources) -> list[tuple[str, int]]:
        return [(name, min(n, CEILING)) for name, n in amounts.items() if n > 0 and self.is_device(name)]

    def set_node(self, node: str, allocatable: Resources) -> None:
        old, new = self._offers.pop(node, []), self.among(allocatable)
        if new:
            self._offers[node] = new
        if old != new:
            self._nodes.update(new)
            self._nodes -= Counter(old)
            self._units = None

    @property
    def units(self) -> dict[str, float]:
        """The resources that most nodes offer, each with the amount that counts as one device.

        That is 1, unless a node has more than eight. Otherwise slices of a GPU would outweigh whole ones.
        """
        if self._units is None:
            nodes: Counter[str] = Counter()
            units: dict[str, float] = {}
            for (name, amount), count in sorted(self._nodes.items()):
                nodes[name] += count
                units[name] = max(amount / _USUAL_PER_NODE, 1)
            self._units = dict(sorted((n, units[n]) for n, _ in nodes.most_common(MOST_DEVICE_RESOURCES)))
        return self._units

    def _is_device(self, resource: str) -> bool:
        extended = is_extended(resource) and "kubernetes.io/" not in resource
        return extended and not any(fnmatchcase(resource, pattern) for pattern in self._ignored)
