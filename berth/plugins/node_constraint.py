"""A filter that can check one node by itself, so that hints can skip the nodes that a pod may not use."""

from abc import ABC, abstractmethod
from collections.abc import Hashable

from common.objects.node import Node
from common.objects.pod import Pod


class NodeConstraint(ABC):
    """A filter that admits or refuses a node by its labels and taints, or by what is held there."""

    @abstractmethod
    def admits(self, pod: Pod, node: Node) -> bool: ...

    @abstractmethod
    def constraint_of(self, pod: Pod) -> Hashable:
        """The part of the pod that `admits` reads. Pods with equal results are admitted to the same nodes."""
