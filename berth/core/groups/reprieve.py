"""Spares the victims that a group turns out not to need.

Each member chooses its victims without knowing of the later ones. A later victim may free more than its own
member needs, as a whole gang does, and so make an earlier one needless.
"""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from itertools import islice

from berth.core.groups.placement import Attempt, Draft, GroupPlacement, Suggestion, leaving
from berth.core.pausing import Pausable, for_each, undo
from berth.core.result import MemberResult, ScheduleResult, making_room_on
from common.accounting.ledger import Ledger, Trial
from common.objects.resources import Resources, add

# Each check places every member again, so a large group checks only its first few victims.
_MOST_PLACEMENTS = 256


def reprieve(
    attempt: Attempt,
    placement: GroupPlacement,
    place_again: Callable[[Draft], Pausable[GroupPlacement | None]],
) -> Pausable[GroupPlacement]:
    """`place_again` tries the group on the ledger as it is, without further evictions."""
    ledger, plans = attempt.state.ledger, placement.plans
    checks = _MOST_PLACEMENTS // len(placement.placed)
    if not checks or sum(bool(plan.victims) for plan in plans) < 2:
        return placement
    gone = frozenset[str]().union(*map(leaving, plans))
    with ledger.trial() as trial:
        yield from _remove(ledger, trial, gone)
        groups = list(islice(_victim_groups(attempt, placement), checks))
        yield from undo(trial)
    for spared in groups:
        draft = {member.pod.uid: Suggestion(member.node) for member in placement.placed}
        with ledger.trial() as trial:
            yield from _remove(ledger, trial, gone - spared)
            again = yield from place_again(draft)
            yield from undo(trial)
        # More or less of a flavor, on the new nodes, could undo the grounds for the other victims.
        if again and _members_and_charge(ledger, again) == _members_and_charge(ledger, placement):
            awaited = frozenset[str]().union(*(plan.awaits for plan in again.plans))
            gone = (gone - spared) | awaited
            placed = [_revised(m, spared, awaited, draft[m.pod.uid].node) for m in placement.placed]
            placement = GroupPlacement(placement.nodes, placed)
    return placement


def _members_and_charge(ledger: Ledger, placement: GroupPlacement) -> tuple[set[str], Resources]:
    """Their UIDs, and what they are charged together, each on its node."""
    total: dict[str, int] = {}
    for member in placement.placed:
        if node := ledger.nodes.by_name[member.node].node:
            add(total, ledger.charge_on(member.pod, node))
    return {member.pod.uid for member in placement.placed}, total


def _remove(ledger: Ledger, trial: Trial, uids: Set[str]) -> Pausable[None]:
    return for_each(trial.remove, (ledger.holdings[uid] for uid in sorted(uids)))


def _victim_groups(attempt: Attempt, placement: GroupPlacement) -> Iterator[frozenset[str]]:
    """With all the victims off the ledger: the UIDs of those that are spared together or not at all."""
    seen: set[str] = set()
    for plan in placement.plans:
        for victim in plan.victims:
            if (uid := victim.holding.pod.uid) not in seen:
                others = *attempt.engine.evicted_with(victim.holding), *plan.rules.goes_with(victim.holding)
                group = frozenset({uid, *(other.pod.uid for other in others)})
                seen |= group
                yield group


def _revised(member: MemberResult, spared: Set[str], awaited: Set[str], node: str) -> MemberResult:
    if (plan := member.result.plan) is None:
        return member._replace(result=ScheduleResult(node))
    victims = tuple(victim for victim in plan.victims if victim.holding.pod.uid not in spared)
    plan = replace(plan, node=node, victims=victims, awaits=(plan.awaits - spared) | awaited)
    return member._replace(result=ScheduleResult(plan=plan, preemption=making_room_on([node])))
