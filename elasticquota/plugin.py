"""The CapacityScheduling plugin. Usage follows the ledger, so it has nothing to do at Reserve."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from common.framework.describe import DescribedPlugin
from common.framework.events import Registration
from common.framework.handle import Handle
from common.framework.holds import Draw, LimitKey, QuotaLimitsPlugin
from common.framework.plugin import FilterPlugin, PostFilterPlugin, PreFilterPlugin, VictimRulesPlugin
from common.framework.preemption import Plan, VictimRules
from common.framework.status import CycleState, Refusal, Unschedulable
from common.framework.tenants import TenantAccountsPlugin
from common.objects.pod import Pod
from common.objects.resources import Resources
from crds.elasticquota import PREEMPTIBLE
from elasticquota.accounts import QuotaAccounts
from elasticquota.admission import Admission
from elasticquota.args import CapacitySchedulingArgs
from elasticquota.counters import QuotaCounters
from elasticquota.describe import QuotaDescriber
from elasticquota.draws import could_ever_admit, draws
from elasticquota.hints import registrations
from elasticquota.preemption.rules import QuotaRules
from elasticquota.status import StatusReporter


class CapacityScheduling(
    PreFilterPlugin,
    FilterPlugin,
    PostFilterPlugin,
    VictimRulesPlugin,
    TenantAccountsPlugin,
    QuotaLimitsPlugin,
    DescribedPlugin,
):
    """Holds each pod to its ElasticQuota, and reclaims a quota's min from the quotas that borrow it."""

    name = "CapacityScheduling"
    args_type = CapacitySchedulingArgs
    idle_at = ("reserve",)
    filters_with_pre_filter = True  # its Go namesake has no Filter, so files do not enable one

    def __init__(self, args: CapacitySchedulingArgs, handle: Handle) -> None:
        super().__init__(args, handle)
        self.admission = Admission(args, handle)
        handle.shared(QuotaCounters)
        handle.shared(StatusReporter).limits.pool_enforced |= args.borrow_from == "Quotas"

    def events_to_register(self) -> Sequence[Registration[Any]]:
        return registrations(self.admission)

    def metadata_read(self, pod: Pod) -> Collection[str]:
        return (PREEMPTIBLE,)

    def pre_filter(self, pod: Pod, state: CycleState) -> Unschedulable | None:
        return self.admission.check(pod)

    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        if self.admission.cache.charges.depend_on_node(pod):
            return self.admission.closed_nodes(pod, rows)
        return ()

    def post_filter(self, pod: Pod, state: CycleState) -> Plan | Unschedulable:
        return self.handle.preempt(pod, state, self.victim_rules(pod))

    def victim_rules(self, pod: Pod) -> VictimRules:
        return QuotaRules(self.admission, pod, self)

    def tenant_of(self, pod: Pod) -> str | None:
        quota = self.admission.cache.tree.by_namespace.get(pod.namespace)
        return quota.key if quota else None

    def draws(self, pod: Pod, request: Resources) -> Mapping[LimitKey, Draw]:
        return dict(draws(self.admission, pod, request))

    def left_under_max(self, pod: Pod) -> Resources:
        quota, left = self.admission.cache.tree.by_namespace.get(pod.namespace), dict[str, int]()
        for level in quota.path if quota else ():
            for resource, most in level.max.items():
                left[resource] = min(left.get(resource, most), most - level.held(resource))
        return left

    def could_ever_admit(self, pod: Pod, request: Resources) -> bool:
        return could_ever_admit(self.admission, pod, request)

    def tenant_accounts(self) -> QuotaAccounts:
        return QuotaAccounts(self.admission)

    def describer(self) -> QuotaDescriber:
        return QuotaDescriber(self.admission, self)
