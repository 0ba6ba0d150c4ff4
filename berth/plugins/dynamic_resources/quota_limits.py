"""What is left under the max of a pod's quota, for the resources that devices are charged as."""

from collections.abc import Sequence

from berth.plugins.dynamic_resources.classes import DeviceClasses
from berth.plugins.dynamic_resources.requests import alternatives_of
from common.accounting.devices import HeldDevices
from common.framework.handle import Handle
from common.framework.holds import QuotaLimitsPlugin
from common.objects.devices import is_quota_name, quota_name
from common.objects.pod import Pod
from common.objects.quantity import UNIT
from common.objects.resource_claim import MOST_DEVICES, DeviceClaim
from common.objects.resources import Resources


class DeviceLimits:
    def __init__(self, handle: Handle) -> None:
        self._handle, self._by_resource = handle, handle.shared(DeviceClasses).by_resource
        self._plugins: dict[str, list[QuotaLimitsPlugin]] = {}  # by schedulerName

    def to_stay_within(self, pod: Pod, claims: Sequence[DeviceClaim]) -> Resources:
        """The limits that the choice of devices bears on, where a node has devices of several classes."""
        if not (left := self._left(pod)):
            return {}
        specs = [spec for claim in claims for one in claim.requests for _, spec in alternatives_of(one)]
        most = UNIT * sum(MOST_DEVICES if spec.allocation_mode == "All" else spec.count for spec in specs)
        if len(classes := {spec.device_class_name for spec in specs}) == 1:  # any device is charged as that
            left = {
                r: n
                for r, n in left.items()
                if r != quota_name(*classes) and self._by_resource.get(r) not in classes
            }
        if nomination := self._handle.ledger.holdings.get(pod.uid):  # which the choice will replace
            left = {name: amount + nomination.charge.get(name, 0) for name, amount in left.items()}
        return {name: max(amount, 0) for name, amount in sorted(left.items()) if amount < most}

    def exceeded_by(self, pod: Pod, devices: HeldDevices) -> str | None:
        """For a pod on the ledger: a resource whose max is passed by the devices chosen for it."""
        chosen = (charge for key, charge in devices.charges.items() if devices.allocations[key].proposed)
        left = self._left(pod)
        return next((name for charge in chosen for name in charge if left.get(name, 0) < 0), None)

    def _left(self, pod: Pod) -> Resources:
        if (plugins := self._plugins.get(pod.scheduler_name)) is None:
            if not (of_profile := self._handle.plugins(pod)):
                return {}  # a pod of another scheduler, which a simulation gives devices
            plugins = [one for one in of_profile if isinstance(one, QuotaLimitsPlugin)]
            self._plugins[pod.scheduler_name] = plugins
        limits = (item for plugin in plugins for item in plugin.left_under_max(pod).items())
        return {name: amount for name, amount in limits if is_quota_name(name) or name in self._by_resource}
