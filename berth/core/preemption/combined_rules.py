"""The victim rules of several plugins as one, so that a search obeys them all."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from itertools import product
from operator import and_

from berth.core.profile import Profile
from common.accounting.columns import Mask
from common.accounting.holding import Holding, NodeInfo
from common.framework.preemption import IfReplaceable, Plan, VictimRules
from common.framework.status import Unschedulable
from common.objects.pod import Pod
from common.objects.resources import Resources, raise_to


def rules_for(profile: Profile, pod: Pod, proposed: VictimRules) -> list[VictimRules]:
    """The rules of each plugin that has any, and the proposed ones last unless they are among those."""
    rules = [
        proposed if plugin is proposed.plugin else plugin.victim_rules(pod) for plugin in profile.victim_rules
    ]
    return rules if proposed in rules else [*rules, proposed]


def renewed(profile: Profile, pod: Pod, rules: VictimRules) -> VictimRules:
    """The rules of an earlier search, with each plugin's made again from the present state."""
    parts = rules.parts if isinstance(rules, _AllRules) else [rules]
    proposed = [part for part in parts if part.plugin not in profile.victim_rules]
    return combine([*(plugin.victim_rules(pod) for plugin in profile.victim_rules), *proposed])


def combine(parts: Sequence[VictimRules]) -> VictimRules:
    return parts[0] if len(parts) == 1 else _AllRules(parts)


class _AllRules(VictimRules):
    """A victim must be allowed by every part, and the preemptor must satisfy every part."""

    def __init__(self, parts: Sequence[VictimRules]) -> None:
        self.parts, self.plugin = parts, parts[0].plugin
        self.strict_budgets = any(part.strict_budgets for part in parts)
        self.counts_devices = any(part.counts_devices for part in parts)

    def reach(self) -> Mapping[str, float]:
        return reduce(_narrower, (part.reach() for part in self.parts))

    def may_take(self, victim: Holding, contested: frozenset[str]) -> str | None:
        """The victim's owner is told the first part's grounds, unless another's have a condition."""
        grounds = [part.may_take(victim, contested) for part in self.parts]
        return max(grounds, key=lambda one: isinstance(one, IfReplaceable)) if all(grounds) else None

    def with_moves(self) -> VictimRules | None:
        wider = [part.with_moves() or part for part in self.parts]
        return None if wider == self.parts else _AllRules(wider)

    def node_groups(self) -> Sequence[Mask]:
        by_part = filter(None, (part.node_groups() for part in self.parts))
        return [reduce(and_, masks) for masks in product(*by_part) if masks]

    def on_node(self, info: NodeInfo) -> VictimRules:
        return _AllRules([part.on_node(info) for part in self.parts])

    def goes_with(self, victim: Holding) -> Sequence[Holding]:
        return list(dict.fromkeys(other for part in self.parts for other in part.goes_with(victim)))

    def may_take_along(self, member: Holding, victim: Holding, contested: frozenset[str]) -> str | None:
        grounds = [part.may_take_along(member, victim, contested) for part in self.parts]
        return grounds[0] if all(grounds) else None

    def breaks_guarantee(self, victims: Collection[Holding], contested: frozenset[str]) -> bool:
        return any(part.breaks_guarantee(victims, contested) for part in self.parts)

    def shortfall(self, contested: frozenset[str]) -> Resources:
        return _largest([part.shortfall(contested) for part in self.parts])

    def eases(self, victim: Holding, contested: frozenset[str]) -> Resources:
        return _largest([part.eases(victim, contested) for part in self.parts])

    def also_awaits(self, contested: frozenset[str]) -> list[Holding]:
        return [holding for part in self.parts for holding in part.also_awaits(contested)]

    def rate_limit(self, evictions: int) -> Unschedulable | None:
        return next(filter(None, (part.rate_limit(evictions) for part in self.parts)), None)

    def commit(self, plan: Plan) -> None:
        for part in self.parts:
            part.commit(plan)


def _narrower(one: Mapping[str, float], other: Mapping[str, float]) -> Mapping[str, float]:
    return {namespace: min(one[namespace], other[namespace]) for namespace in one.keys() & other.keys()}


def _largest(amounts: Sequence[Resources]) -> Resources:
    largest: dict[str, int] = {}
    for each in amounts:
        raise_to(largest, each)
    return largest
