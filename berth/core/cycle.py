"""Judges one pod against all nodes: PreFilter, Filter, then Score or PostFilter. It changes nothing."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from berth.core.preemption.search import Obstacles
from berth.core.profile import Profile
from berth.core.verdict import RefusedNodes, Verdict, summarize
from common.accounting.columns import Mask
from common.accounting.nodes import NodeTable
from common.framework.plugin import Plugin, VictimRulesPlugin
from common.framework.preemption import Plan
from common.framework.status import CycleState, Refusal
from common.objects.pod import Pod


def find_node(
    profile: Profile, pod: Pod, state: CycleState, nodes: NodeTable, nominated: int | None
) -> Verdict:
    """`nominated` is the row of the node that was cleared for the pod."""
    if not nodes.count:
        return Verdict(summary="no nodes available to schedule pods")
    if refused := _pre_filter(profile, pod, state, nodes):
        return refused
    refusals = profile.refusals(pod, state, nodes.rows)
    feasible: Mask = nodes.exists.values[nodes.rows]
    for _, refusal in refusals:
        feasible = feasible & ~refusal.mask
    candidates = np.count_nonzero(feasible)
    if not candidates:
        return _diagnose(refusals, nodes)
    if nominated is not None and feasible[nominated]:
        return Verdict(nodes.at(nominated).name)
    row = int(feasible.argmax()) if candidates == 1 else profile.best_row(pod, state, feasible)
    return Verdict(nodes.at(row).name)


def post_filter(profile: Profile, pod: Pod, state: CycleState, verdict: Verdict) -> None:
    """Adds to the verdict the first plan that a plugin offers, or why there is none."""
    for plugin in profile.post_filter:
        outcome = plugin.post_filter(pod, state)
        if isinstance(outcome, Plan):
            verdict.plan, verdict.retry_at = outcome, None
            verdict.preemption = f"making room on {outcome.node}"
            return
        if outcome:
            verdict.preemption = outcome.message
            # Where a plugin's rules bound the search, its events are the ones that can change the answer.
            guard = profile.guard if state.get(Obstacles) is not None else None
            verdict.blockers.append((guard or plugin, outcome.need))
            verdict.retry_at = min(filter(None, (verdict.retry_at, outcome.retry_at)), default=None)
    if obstacles := state.get(Obstacles):
        verdict.blockers += obstacles


def _pre_filter(profile: Profile, pod: Pod, state: CycleState, nodes: NodeTable) -> Verdict | None:
    verdict = None
    for plugin in profile.pre_filter:
        if refusal := plugin.pre_filter(pod, state):
            verdict = Verdict(
                summary=f"0/{nodes.count} nodes are available: {refusal.message}.",
                blockers=[(plugin, refusal.need)],
                # Only a plugin with victim rules can say which evictions would change its answer.
                preemptable=isinstance(plugin, VictimRulesPlugin),
                retry_at=refusal.retry_at,
            )
            if not verdict.preemptable:
                break
    return verdict


def _diagnose(refusals: Sequence[tuple[Plugin, Refusal]], nodes: NodeTable) -> Verdict:
    verdict = Verdict(preemptable=True)
    unexplained: Mask = nodes.exists.values[nodes.rows]
    for plugin, own in groupby(refusals, key=itemgetter(0)):
        reached = unexplained
        for _, refusal in own:
            if len(rows := np.flatnonzero(reached & refusal.mask)):
                reason = refusal.reason if isinstance(refusal.reason, str) else refusal.reason(rows)
                verdict.refused.append(RefusedNodes(plugin, reason, rows))
                verdict.blockers.append((plugin, refusal.need))
                unexplained = unexplained & ~refusal.mask
    verdict.summary = summarize(nodes.count, verdict.refused)
    return verdict
