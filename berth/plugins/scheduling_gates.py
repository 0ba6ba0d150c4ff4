"""SchedulingGates: a pod is not tried while it has gates. Removing one is an update of the pod itself."""

from common.framework.plugin import PreEnqueuePlugin
from common.framework.status import Unschedulable
from common.objects.pod import Pod


class SchedulingGates(PreEnqueuePlugin):
    name = "SchedulingGates"

    def pre_enqueue(self, pod: Pod) -> Unschedulable | None:
        if pod.scheduling_gates:
            return Unschedulable(f"waiting for scheduling gates: {', '.join(pod.scheduling_gates)}")
        return None
