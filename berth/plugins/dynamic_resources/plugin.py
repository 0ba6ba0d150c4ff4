"""DynamicResources: a pod runs only where its ResourceClaims can have devices, and only once they do."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from pydantic import Field

from berth.plugins.dynamic_resources.allocator import PodAllocator
from berth.plugins.dynamic_resources.binder import PLUGIN, ClaimBinder
from berth.plugins.dynamic_resources.binding_conditions import (
    allocated_at,
    awaited_condition,
    binding_failure,
)
from berth.plugins.dynamic_resources.classes import DeviceClasses
from berth.plugins.dynamic_resources.conflicts import ConflictReporter
from berth.plugins.dynamic_resources.describe import DeviceDescriber
from berth.plugins.dynamic_resources.pod_claims import ClaimResolver
from berth.plugins.dynamic_resources.quota_limits import DeviceLimits
from berth.plugins.dynamic_resources.refusals import STILL_SEARCHING, DeviceFilter, unusable
from berth.plugins.dynamic_resources.requests import UnusableClaimError
from berth.plugins.dynamic_resources.tracker import ClaimTracker
from berth.plugins.dynamic_resources.wakeups import DeviceWakeups
from berth.plugins.indexes.arrays import refuse_all, share_of_best
from berth.plugins.node_constraint import NodeConstraint
from berth.plugins.resource_provider import ResourceProvider
from berth.plugins.spec_only import SpecOnlyPlugin
from common.accounting.columns import Mask, anywhere
from common.framework.args import Args, Duration
from common.framework.describe import DescribedPlugin
from common.framework.events import Registration
from common.framework.groups import Counts, RoomPlugin
from common.framework.handle import Handle
from common.framework.plugin import (
    FilterPlugin,
    PreBindPlugin,
    PreEnqueuePlugin,
    PreFilterPlugin,
    RefusalListenerPlugin,
)
from common.framework.preferences import PreferenceScorePlugin
from common.framework.status import (
    CycleState,
    QuietWait,
    Refusal,
    Scores,
    UnfinishedRefusal,
    Unschedulable,
    Wait,
)
from common.objects.pod import POD, Pod
from common.objects.resource_claim import ResourceClaim

_DURATION = r"^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$"
_WRITE_SECONDS = 600.0


class DynamicResourcesArgs(Args):
    ignored = ("filter_timeout",)  # the search is bounded by its steps

    filter_timeout: str | None = Field(default=None, pattern=_DURATION)
    binding_timeout: Duration = Field(default=600.0, gt=0)


class DynamicResources(
    SpecOnlyPlugin,
    PreEnqueuePlugin,
    PreFilterPlugin,
    FilterPlugin,
    PreferenceScorePlugin,
    PreBindPlugin,
    RefusalListenerPlugin,
    ResourceProvider,
    RoomPlugin,
    DescribedPlugin,
):
    """Devices are taken when the ledger assumes the pod, so it has nothing to do at Reserve."""

    name = PLUGIN
    args_type = DynamicResourcesArgs
    idle_at = ("postFilter", "reserve")

    def __init__(self, args: DynamicResourcesArgs, handle: Handle) -> None:
        super().__init__(args, handle)
        self._binding_timeout = args.binding_timeout
        self._nodes, self._by_resource = handle.ledger.nodes, handle.shared(DeviceClasses).by_resource
        self._tracker, self._resolver = handle.shared(ClaimTracker), handle.shared(ClaimResolver)
        self._allocator, self._filter = handle.shared(PodAllocator), handle.shared(DeviceFilter)
        self._binder, self._wakeups = handle.shared(ClaimBinder), handle.shared(DeviceWakeups)
        self._limits = handle.shared(DeviceLimits)
        handle.shared(ConflictReporter)

    def events_to_register(self) -> Sequence[Registration[Any]]:
        return self._wakeups.registrations()

    def provided_resources(self, pod: Pod) -> Sequence[str]:
        return self._resolver.backed_resources(pod) if self._by_resource else ()

    def pre_enqueue(self, pod: Pod) -> Unschedulable | None:
        """The controller makes a template's claim within moments, so that is not worth a condition."""
        if None in pod.claim_names and not self._resolver.unavailable():
            return self._refuse_claims(pod)
        return None

    def pre_filter(self, pod: Pod, state: CycleState) -> Unschedulable | None:
        if not pod.claim_names or not (self._tracker.settled or self._resolver.unavailable()):
            return None
        if refusal := self._refuse_claims(pod):
            return refusal
        claims = self._resolver.without_extended(pod)
        try:
            self._allocator.demand(pod, claims)
        except UnusableClaimError as error:
            return Unschedulable(unusable(claims, error), self._wakeups.need_for_devices(pod, ()))
        return None

    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        if not pod.claim_names and not (self._by_resource and self._resolver.backed_resources(pod)):
            return ()
        if not self._tracker.settled:
            return [
                UnfinishedRefusal(
                    np.ones(rows.stop - rows.start, np.bool_), STILL_SEARCHING, unresolvable=True
                )
            ]
        if refusal := self._refuse_claims(pod):
            return [
                replace(refuse_all(rows, f"node(s) cannot be used: {refusal.message}")[0], need=refusal.need)
            ]
        return self._with_need(pod, list(self._filter.refusals(pod, rows)))

    def room_for(self, pod: Pod, *, emptied: bool = False) -> Counts:
        return self._allocator.room_for(pod, emptied=emptied)

    def refusals_when_full(self, pod: Pod) -> Sequence[Refusal]:
        if not self._resolver.wants_devices(pod):
            return ()
        counting = (one for one in self.handle.plugins(pod, "filter") if isinstance(one, RoomPlugin))
        full = self.room_for(pod) <= reduce(np.minimum, (one.room_for(pod) for one in counting))
        return self._with_need(pod, [Refusal(full, "node(s) had no more free devices")])

    def score(self, pod: Pod, state: CycleState, feasible: Mask) -> Scores | None:
        """Prefers the nodes where earlier entries of `firstAvailable` fit."""
        if not pod.claim_names:
            return None
        scores, rows = None, self._nodes.rows
        for among, claims in self._resolver.on_nodes(pod, rows):
            if (
                anywhere(among & feasible)
                and (demand := self._allocator.demand(pod, claims)).has_alternatives
            ):
                scores = np.zeros(len(feasible)) if scores is None else scores
                for mask, outcome in self._allocator.outcomes(pod, claims, demand, among, rows):
                    scores[mask] = outcome.preference if outcome else 0
        return None if scores is None else _spread_out(scores, feasible)

    def pre_bind(self, pod: Pod, state: CycleState, node: str) -> Unschedulable | Wait | None:
        if not (pod.claim_names or pod.extended_claim_name or self._by_resource):
            return None
        holding = self.handle.ledger.holdings[pod.uid]
        claims, held = self._resolver.on_node(pod, holding.node), holding.devices
        if claims.unallocated or not all(key in self._tracker.claims for key in self._resolver.keys(pod)):
            return Unschedulable("its claims or their devices changed while it was being placed")
        if held is None and not pod.extended_claim_name:
            return None
        if held and (resource := self._limits.exceeded_by(pod, held)):
            # The quota admitted those that a trial chose, without its gang's nominations in the way.
            return Unschedulable(f"the devices that were chosen would exceed its max for {resource}")
        self._binder.begin(pod, claims)
        results = (result for one in claims.allocated for result in one.result.devices.results)
        if condition := next((name for result in results for name in result.binding_conditions), None):
            began = (
                allocated_at(claim) for claim in self._resolver.existing(pod) if awaited_condition(claim)
            )
            waited = self.handle.now() - min(filter(None, began), default=self.handle.now())
            return Wait(self._binding_timeout - waited, f"waiting for the device condition {condition}")
        return QuietWait(_WRITE_SECONDS, "writing its ResourceClaims")

    def pods_refused(self, pods: Iterable[Pod], *, by_this_plugin: bool) -> None:
        for pod in pods:
            if pod.claim_names or (self._by_resource and self._resolver.backed_resources(pod)):
                self._wakeups.pod_refused(pod)
                self._free_a_claim(pod, by_this_plugin=by_this_plugin)

    def _free_a_claim(self, pod: Pod, *, by_this_plugin: bool) -> None:
        """Frees a claim that only ties the pod to the wrong nodes. No controller would."""
        for claim in self._resolver.existing(pod) if pod.uid not in self.handle.ledger.holdings else ():
            if (by_this_plugin or claim.is_reserved_for(pod.uid)) and self._is_in_the_way(pod, claim):
                self._binder.withdraw(
                    claim.key, self._resolver.consumers(claim), self._tracker.written[claim.key]
                )
                return

    def describer(self) -> DeviceDescriber:
        return DeviceDescriber(self.handle)

    def _with_need(self, pod: Pod, refusals: Sequence[Refusal]) -> Sequence[Refusal]:
        if not refusals:
            return ()
        constraints = [one for one in self.handle.plugins(pod, "filter") if isinstance(one, NodeConstraint)]
        need = self._wakeups.need_for_devices(pod, constraints)
        return [replace(refusal, need=need) for refusal in refusals]

    def _refuse_claims(self, pod: Pod) -> Unschedulable | None:
        if missing := self._resolver.unavailable():
            problem: str | None = f"pod has spec.resourceClaims, and {missing}"
        else:
            problem = self._resolver.problem(pod, self._binding_timeout)
        return Unschedulable(problem, self._wakeups.need_for_claims(pod)) if problem else None

    def _is_in_the_way(self, pod: Pod, claim: ResourceClaim) -> bool:
        allocation = self._tracker.written.get(claim.key)
        if allocation is None or allocation.proposed or not self._is_unused(pod, claim):
            return False
        if claim.name not in pod.claim_names or binding_failure(
            claim, self.handle.now() - self._binding_timeout
        ):
            return True
        return anywhere(self._nodes.exists.values[self._nodes.rows] & ~self._filter.reach(allocation))

    def _is_unused(self, pod: Pod, claim: ResourceClaim) -> bool:
        """Whether it is reserved only for pods that, like this one, wait for this scheduler to place them."""
        pods = self.handle.lister(POD)
        others = filter(
            None, (pods.get(f"{claim.namespace}/{one.name}") for one in claim.status.reserved_for)
        )
        waiting = {
            one.uid for one in others if one.scheduler_name == pod.scheduler_name and not one.node_name
        }
        return all(
            uid in waiting and uid not in self.handle.ledger.holdings
            for uid in self._resolver.consumers(claim)
        )


def _spread_out(scores: Scores, feasible: Mask) -> Scores | None:
    return share_of_best(scores - scores[feasible].min(), feasible)
