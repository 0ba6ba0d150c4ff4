"""Limits on the size of a pod's spec, which the API server does not set.

The work of one attempt grows with each of these counts, and no other pod is scheduled meanwhile.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from common.objects.constraints import Affinity, PodVolume, TopologySpreadConstraint
from common.objects.selectors import LabelSelector, Requirement
from common.objects.taints import Toleration


class SpecLimit(NamedTuple):
    counted: str
    most: int

    def excess(self, count: int) -> str | None:
        """The message for a pod that has this many, or None if they are allowed."""
        if count <= self.most:
            return None
        return f"pod has {count} {self.counted}, and Berth allows at most {self.most}"


POD_AFFINITY_TERMS = SpecLimit("pod affinity and anti-affinity terms", 100)
SPREAD_CONSTRAINTS = SpecLimit("topology spread constraints", 16)
POD_REQUIREMENTS = SpecLimit("requirements in its pod selectors", 256)
POD_VALUES = SpecLimit("values and namespaces in its pod selectors", 4096)
NAMESPACE_REQUIREMENTS = SpecLimit("requirements in its namespace selectors", 16)
NODE_REQUIREMENTS = SpecLimit("requirements in its node selector and node affinity", 1024)
NODE_VALUES = SpecLimit("values in its node affinity", 10_000)
NODE_COMPARISONS = SpecLimit("Gt and Lt operators in its node affinity and tolerations", 16)
NODE_LABEL_KEYS = SpecLimit("distinct node label keys in its selectors and topology keys", 32)
TOLERATIONS = SpecLimit("tolerations", 1024)
VOLUMES = SpecLimit("persistent volumes", 256)
UNBOUND_CLAIMS = SpecLimit("unbound PersistentVolumeClaims", 64)
RESOURCE_CLAIMS = SpecLimit("resource claims", 32)
DEVICE_REQUESTS = SpecLimit("device requests and alternatives in its unallocated claims", 256)
DEVICE_SELECTORS = SpecLimit("distinct device selectors in its unallocated claims", 64)
SELECTOR_CHARACTERS = SpecLimit("characters in the device selectors of its unallocated claims", 65_536)
HOST_PORTS = SpecLimit("host ports", 4096)
RESOURCE_NAMES = SpecLimit("distinct resources in its requests", 128)

Counts = Iterator[tuple[SpecLimit, int]]


def count_pod_selectors(affinity: Affinity, spread: Sequence[TopologySpreadConstraint]) -> Counts:
    terms = affinity.pod_terms()
    yield POD_AFFINITY_TERMS, len(terms)
    yield SPREAD_CONSTRAINTS, len(spread)
    of_pods = _requirements([*(t.label_selector for t in terms), *(c.label_selector for c in spread)])
    yield POD_REQUIREMENTS, len(of_pods) + sum(len(c.match_label_keys) for c in spread)
    of_namespaces = _requirements(term.namespace_selector for term in terms)
    yield NAMESPACE_REQUIREMENTS, len(of_namespaces)
    yield POD_VALUES, _values(of_pods + of_namespaces) + sum(len(term.namespaces) for term in terms)


def count_node_selectors(
    node_selector: dict[str, str],
    affinity: Affinity,
    spread: Sequence[TopologySpreadConstraint],
    tolerations: Sequence[Toleration],
) -> Counts:
    required, preferred = affinity.node_affinity.required, affinity.node_affinity.preferred
    terms = [*(required.node_selector_terms if required else ()), *(term.preference for term in preferred)]
    # An empty term costs as much as a requirement.
    sizes = (len(term.match_expressions) + len(term.match_fields) or 1 for term in terms)
    yield NODE_REQUIREMENTS, len(node_selector) + sum(sizes)
    yield TOLERATIONS, len(tolerations)
    expressions = [requirement for term in terms for requirement in term.match_expressions]
    yield NODE_VALUES, _values(expressions)
    operators = [*(one.operator for one in expressions), *(one.operator for one in tolerations)]
    yield NODE_COMPARISONS, operators.count("Gt") + operators.count("Lt")
    topology_keys = {term.topology_key for term in affinity.pod_terms()} | {c.topology_key for c in spread}
    yield NODE_LABEL_KEYS, len(topology_keys.union(node_selector, (one.key for one in expressions)))


def count_volumes(volumes: Sequence[PodVolume]) -> int:
    """An RBD volume counts once for each monitor, as each is checked for conflicts."""
    return sum(len((volume.rbd or {}).get("monitors") or ()) or 1 for volume in volumes)


def _requirements(selectors: Iterable[LabelSelector | None]) -> list[Requirement]:
    return [one for selector in selectors if selector is not None for one in selector.requirements()]


def _values(requirements: Iterable[Requirement]) -> int:
    return sum(len(requirement.values) for requirement in requirements)
