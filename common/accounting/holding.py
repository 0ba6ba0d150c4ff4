"""One pod's place in the ledger."""

from dataclasses import dataclass, field
from enum import Enum

from common.objects.node import Node
from common.objects.pod import Pod


class State(Enum):
    NOMINATED = "nominated"  # promised room that its victims still hold
    ASSUMED = "assumed"  # placed here, but the API has not confirmed its Binding
    BOUND = "bound"
    CONDEMNED = "condemned"  # chosen as a victim, whether or not the API shows it yet


@dataclass(eq=False, slots=True)
class NodeInfo:
    """A node's row and books. It lasts while the node exists or any pod names it."""

    name: str
    row: int
    node: Node | None = None
    holdings: dict[str, "Holding"] = field(default_factory=dict)  # by UID
    # In the kubelet's units, and exact; the table's columns are clipped copies.
    allocatable: dict[str, int] = field(default_factory=dict)
    requested: dict[str, int] = field(default_factory=dict)
    scored: dict[str, int] = field(default_factory=dict)

    @property
    def rows(self) -> slice:
        return slice(self.row, self.row + 1)

    def free(self, resource: str) -> int:
        return self.allocatable.get(resource, 0) - self.requested.get(resource, 0)


@dataclass(frozen=True, eq=False, slots=True)
class Holding:
    """What a pod holds. It never changes, so the ledger releases exactly what it charged."""

    pod: Pod  # `pod.node_name` is empty until the API confirms the Binding
    node: NodeInfo
    state: State
    overdue: bool = False  # so long past its grace period that nobody should wait for its room

    @property
    def nominated(self) -> bool:
        return self.state is State.NOMINATED

    @property
    def terminating(self) -> bool:
        return self.state is State.CONDEMNED or self.pod.metadata.deletion_timestamp is not None

    @property
    def departing(self) -> bool:
        """Its room will be free soon, without any further eviction."""
        return self.terminating and not self.overdue
