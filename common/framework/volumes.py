"""The part of the volume binder that any plugin may use."""

from collections.abc import Sequence
from typing import Protocol

from common.framework.status import Refusal
from common.objects.pod import Pod


class VolumeBinder(Protocol):
    def find_pod_volumes(self, pod: Pod, rows: slice) -> Sequence[Refusal]:
        """The nodes where a claim of the pod is out of reach, or cannot be bound or provisioned."""
