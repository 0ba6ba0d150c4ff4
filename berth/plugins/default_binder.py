"""DefaultBinder: binds through the pod's `binding` subresource."""

from collections.abc import Mapping

from common.framework.decisions import Bind
from common.framework.plugin import BindPlugin
from common.framework.status import CycleState
from common.objects.pod import Pod


class DefaultBinder(BindPlugin):
    name = "DefaultBinder"

    def bind(self, pod: Pod, state: CycleState, node: str, annotations: Mapping[str, str]) -> bool:
        self.handle.emit(Bind(pod, node, annotations))
        return True
