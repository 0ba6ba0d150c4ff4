"""The PodDisruptionBudget record."""

import msgspec

from common.objects.pod import Pod
from common.objects.record import Kind, Record, Wire, decoder
from common.objects.selectors import LabelSelector


class _DisruptionBudgetSpec(Wire, frozen=True):
    selector: LabelSelector | None = None


class _DisruptionBudgetStatus(Wire, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = msgspec.field(default_factory=dict)


class DisruptionBudget(Record, frozen=True):
    """A PodDisruptionBudget."""

    spec: _DisruptionBudgetSpec = _DisruptionBudgetSpec()
    status: _DisruptionBudgetStatus = _DisruptionBudgetStatus()

    @property
    def selector_entries(self) -> int:
        """The number of requirements and values in its selector."""
        selector = self.spec.selector or LabelSelector()
        return len(selector.match_labels) + sum(1 + len(one.values) for one in selector.match_expressions)

    def covers(self, pod: Pod) -> bool:
        """Whether evicting the pod, which must be in the budget's namespace, counts against the budget."""
        selector = self.spec.selector
        return (
            selector is not None
            and selector.matches(pod.labels)
            and pod.name not in self.status.disrupted_pods
        )


DISRUPTION_BUDGET = Kind(
    "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", decoder(DisruptionBudget)
)
