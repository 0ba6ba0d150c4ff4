"""The PodDisruptionBudget record."""

import msgspec

from common.objects.pod import Pod
from common.objects.record import Kind, Record, Wire, decoder
from common.objects.selectors import LabelSelector


class _Spec(Wire, frozen=True):
    selector: LabelSelector | None = None


class _Status(Wire, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = msgspec.field(default_factory=dict)


class DisruptionBudget(Record, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def covers(self, pod: Pod) -> bool:
        """Whether evicting this pod of its namespace would spend some of the budget."""
        selector = self.spec.selector
        return (
            selector is not None
            and selector.matches(pod.labels)
            and pod.name not in self.status.disrupted_pods
        )


DISRUPTION_BUDGET = Kind(
    "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", decoder(DisruptionBudget)
)
