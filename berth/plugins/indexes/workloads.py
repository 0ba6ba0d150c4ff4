"""The selectors of a pod's Services and controller, which default topology spread constraints use."""

from typing import Any

from berth.plugins.indexes.pod_selectors import PodSelector, SelectorIndex
from common.framework.handle import Handle
from common.objects.limits import POD_REQUIREMENTS
from common.objects.pod import Pod
from common.objects.record import Kind, Record, Wire, decoder
from common.objects.selectors import LabelSelector, Requirement


class _MapSpec(Wire, frozen=True):
    selector: dict[str, str] | None = None


class MapSelectorOwner(Record, frozen=True):
    """A Service or a ReplicationController, whose selector is a plain map of labels."""

    spec: _MapSpec = _MapSpec()

    @property
    def selector(self) -> LabelSelector:
        return LabelSelector(self.spec.selector or {})


class _SetSpec(Wire, frozen=True):
    selector: LabelSelector | None = None


class LabelSelectorOwner(Record, frozen=True):
    """A ReplicaSet or a StatefulSet, whose selector is a LabelSelector."""

    spec: _SetSpec = _SetSpec()

    @property
    def selector(self) -> LabelSelector:
        return self.spec.selector or LabelSelector()


SERVICE = Kind("v1", "Service", "services", decoder(MapSelectorOwner))
CONTROLLERS: tuple[Kind[Any], ...] = (
    Kind("v1", "ReplicationController", "replicationcontrollers", decoder(MapSelectorOwner)),
    Kind("apps/v1", "ReplicaSet", "replicasets", decoder(LabelSelectorOwner)),
    Kind("apps/v1", "StatefulSet", "statefulsets", decoder(LabelSelectorOwner)),
)


class DefaultSelectors:
    """Works out the selector that a default constraint has for a given pod."""

    def __init__(self, handle: Handle) -> None:
        self._controllers = {(kind.api_version, kind.name): handle.lister(kind) for kind in CONTROLLERS}
        self._services = handle.lister(SERVICE)
        self._service_keys: SelectorIndex[str] = SelectorIndex()
        handle.subscribe(SERVICE, self._on_service)

    def requirements(self, pod: Pod) -> frozenset[Requirement]:
        """What the pod's Services and its controller all require. Empty if it has none.

        Past the limit on requirements, it gives only enough of them to show that.
        """
        meta = pod.metadata
        requirements: frozenset[Requirement] = frozenset()
        if not meta.labels and not meta.owner_references:
            return requirements
        for key in self._service_keys.candidates(pod):
            if (selector := self._services[key].selector).matches(meta.labels):
                requirements |= selector.requirements()
                if len(requirements) > POD_REQUIREMENTS.most:
                    return requirements
        if meta.owner_references and (owner := pod.controller):
            controllers = self._controllers.get((owner.api_version, owner.kind), {})
            if controller := controllers.get(f"{meta.namespace}/{owner.name}"):
                requirements |= controller.selector.requirements()
        return requirements

    def _on_service(self, old: MapSelectorOwner | None, new: MapSelectorOwner | None) -> None:
        if old:
            self._service_keys.discard(old.key)
        if new and new.spec.selector:
            selector = PodSelector(frozenset((new.namespace,)), new.selector.requirements())
            self._service_keys.add(new.key, selector)
