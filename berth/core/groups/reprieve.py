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
from common.objects.resources import Resources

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
        # A member that moved to a node of another flavor could undo the grounds for the other victims.
        if again and _charges(ledger, again) == _charges(ledger, placement):
            awaited = frozenset[str]().union(*(plan.awaits for plan in again.plans))
            gone = (gone - spared) | awaited
            placed = [_revised(m, spared, awaited, draft[m.pod.uid].node) for m in placement.placed]
            placement = GroupPlacement(placement.nodes, placed)
    return placement


def _charges(ledger: Ledger, placement: GroupPlacement) -> dict[str, Resources]:
    """What each member is charged on its node, by UID."""
    on_nodes = ((member.pod, ledger.nodes.by_name[member.node].node) for member in placement.placed)
    return {pod.uid: ledger.charge_on(pod, node) for pod, node in on_nodes if node}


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
