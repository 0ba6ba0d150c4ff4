"""The contract between the one preemption engine and the rules that say whom it may take."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from common.accounting.columns import Mask
from common.accounting.holding import Holding, NodeInfo
from common.framework.events import ClusterEvent, Need
from common.framework.status import Refusal, Unschedulable
from common.objects.pod import Pod
from common.objects.resources import Resources


class IfReplaceable(str):
    """Grounds that hold only if a pod like the victim then fits elsewhere at once. The engine checks that.

    Such a victim is taken last, only from the preemptor's node, alone, and never against a disruption budget.
    """

    __slots__ = ()


class ShortfallRefusal(Refusal):
    """A refusal that victims on any node can mend. A search for victims goes by `shortfall` instead."""

    __slots__ = ()


class VictimRules(ABC):
    """The rules for one preemptor in one attempt. Answers follow the ledger as the engine removes pods.

    `contested` is always what the pod lacked on the candidate node before any victim was removed.
    """

    plugin: object  # the plugin that made these rules, whose events wake a pod that they left without victims
    strict_budgets = False  # forbid PodDisruptionBudget violations, and not only avoid them
    counts_devices = False  # prefer the victims that hold the fewest devices to the fewest victims

    @abstractmethod
    def reach(self) -> Mapping[str, float]:
        """By namespace, the priority below which pods might be taken. It may overstate, never understate."""

    @abstractmethod
    def may_take(self, victim: Holding, contested: frozenset[str]) -> str | None:
        """The grounds on which the victim may be taken now, or None."""

    def with_moves(self) -> "VictimRules | None":
        """Wider rules, to try if these give no plan on any node. Their grounds may be `IfReplaceable`."""
        return None

    def node_groups(self) -> Sequence[Mask]:
        """If the rules differ by node: the sets of nodes on which they are alike. `reach` covers them all."""
        return ()

    def on_node(self, info: NodeInfo) -> "VictimRules":
        """The rules that are asked about victims and the shortfall, for a plan on this node."""
        return self

    def goes_with(self, victim: Holding) -> Sequence[Holding]:
        """The other pods, on any node, that must be evicted if the victim is.

        They are taken, costed and reprieved as one. If any of them may not be taken, none is.
        """
        return ()

    def may_take_along(self, member: Holding, victim: Holding, contested: frozenset[str]) -> str | None:
        """Like `may_take`, for a pod that goes with a victim that may be taken.

        It need not hold anything that is contested, as a job's launcher holds no GPU.
        """
        return self.may_take(member, contested)

    def breaks_guarantee(self, victims: Collection[Holding], contested: frozenset[str]) -> bool:
        """Whether taking these together would leave an owner with less than was promised. They come last."""
        return False

    def shortfall(self, contested: frozenset[str]) -> Resources:
        """What the pod lacks whatever the node, once departing pods have gone."""
        return {}

    def eases(self, victim: Holding, contested: frozenset[str]) -> Resources:
        """How much of the shortfall taking this victim would end."""
        return {}

    def also_awaits(self, contested: frozenset[str]) -> list[Holding]:
        """With the victims removed: the departing pods, anywhere, whose room the pod counts on."""
        return []

    def rate_limit(self, evictions: int) -> Unschedulable | None:
        """A reason not to make this many evictions now."""
        return None

    def no_victims(self, message: str, *, searched: bool) -> Unschedulable:
        """The refusal when nothing can be done. `searched` is False if nobody was in reach."""
        return Unschedulable(message)

    def commit(self, plan: "Plan") -> None:  # noqa: B027
        """The plan is being carried out."""


def metadata_read(pod: Pod, plugins: Iterable[Any]) -> Collection[str] | None:
    """The keys of the pod's labels and annotations that any of the plugins reads. None is all of them."""
    answers = [plugin.metadata_read(pod) for plugin in plugins]
    if any(keys is None for keys in answers):
        return None
    return {key for key in (*pod.labels, *pod.annotations) if any(key in keys for keys in answers)}


def equivalence_key(pod: Pod, keys: Collection[str] | None) -> Hashable:
    """Equal for pods that differ in nothing but their names, and metadata other than `keys`."""
    metadata = [
        tuple([item for item in given.items() if keys is None or item[0] in keys])
        for given in (pod.labels, pod.annotations)
    ]
    # An ephemeral volume is the pod's own. So is a claim from a template, but the shape names the template.
    has_own = any(v.ephemeral is not None for v in pod.shape.volumes)
    priority = pod.priority, pod.may_preempt
    return pod.scheduler_name, pod.namespace, pod.shape, priority, *metadata, pod.uid if has_own else None


@dataclass(frozen=True)
class FailedSearch(Need):
    """Pods were in reach, but none would do. Much can change that, so replicas search once for all."""

    TOPIC = "failed search"
    equivalent = True

    equivalence_key: Hashable

    @classmethod
    def of(cls, pod: Pod, plugins: Iterable[Any]) -> Self:
        """Equal for pods that no plugin tells apart. `plugins` are all those of the pod's profile."""
        return cls(equivalence_key(pod, metadata_read(pod, plugins)))

    @property
    def topics(self) -> Iterable[Hashable]:
        return (self.TOPIC,)

    def met(self, pod: Pod, event: ClusterEvent[Any]) -> bool:
        return True


@dataclass(frozen=True, slots=True)
class Victim:
    """A pod that a plan takes, and the reason that its owner is given."""

    holding: Holding  # a nominated pod only loses its nomination
    grounds: str
    # The UID of the victim with which it must go, if it is not taken for itself.
    along_with: str | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """The victims whose going would let a pod run on a node."""

    node: str
    victims: tuple[Victim, ...]
    awaits: frozenset[str]  # UIDs of the pods, victims or already departing, that must go first
    rules: VictimRules
    contested: frozenset[str] = frozenset()  # as the rules were told
    budget_violations: int = 0
    breaks_guarantee: bool = False

    @property
    def moved(self) -> list[Holding]:
        """The victims whose replacements must fit elsewhere."""
        return [victim.holding for victim in self.victims if isinstance(victim.grounds, IfReplaceable)]

    @property
    def evictions(self) -> int:
        return sum(not victim.holding.nominated for victim in self.victims)
