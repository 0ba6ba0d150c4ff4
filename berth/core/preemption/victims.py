"""Chooses the victims that would let a pod run on one node, from the plans of one or more passes."""

from collections.abc import Iterator
from math import inf

from berth.core.pausing import WORK_PER_SLICE
from berth.core.preemption.backtracking_pass import BacktrackingPass
from berth.core.preemption.greedy_pass import GreedyPass
from berth.core.preemption.preemptor import Candidate, Preemptor
from common.accounting.holding import NodeInfo

_MOST_GUESSES = 4


def best_on(preemptor: Preemptor, info: NodeInfo) -> Candidate | None:
    best = min(filter(None, _passes(preemptor, info)), key=lambda candidate: candidate.cost, default=None)
    return best if best and (best.plan.victims or best.plan.awaits) else None


def _passes(preemptor: Preemptor, info: NodeInfo) -> Iterator[Candidate | None]:
    first, enough_work = GreedyPass(preemptor, info), preemptor.work + WORK_PER_SLICE
    for _ in range(_MOST_GUESSES):
        unmovable = len(preemptor.unmovable)
        candidate = first.run()
        if candidate or len(preemptor.unmovable) == unmovable or preemptor.work > enough_work:
            break
        first = GreedyPass(preemptor, info)
    yield candidate
    if candidate and (candidate.cost.evictions <= 1 or preemptor.work > enough_work):
        return
    second = None
    took_all = candidate and first.takeable <= {victim.holding for victim in candidate.plan.victims}
    if first.skipped_larger and not took_all:
        top_priority = candidate.cost.top_priority if candidate else inf
        yield (second := GreedyPass(preemptor, info, largest_up_to=top_priority).run())
    if not (candidate or second or preemptor.may_move_pods) and first.another_order_may_help:
        yield BacktrackingPass(preemptor, info).run()
    # Amounts do not say which pods share a NUMA zone or a port. So find sets that would do if
    # all could be taken, and then see whether they can.
    untried = first.takeable if first.lacks_more_than_amounts and len(first.takeable) > 1 else set()
    for _ in range(_MOST_GUESSES):
        if candidate and preemptor.work > enough_work:
            return
        if not untried or not (guess := GreedyPass(preemptor, info, among=untried, unchecked=True).run()):
            return
        victims = {victim.holding for victim in guess.plan.victims}
        yield GreedyPass(preemptor, info, among=victims).run()
        untried -= victims
