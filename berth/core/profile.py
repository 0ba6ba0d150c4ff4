"""A scheduler profile: its plugins, by extension point, and the running of several as one."""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.config.profiles import ResolvedProfile
from common.accounting.columns import Mask, everywhere
from common.framework import plugin as points
from common.framework.groups import PodGroupPlugin, RoomPlugin
from common.framework.handle import Handle
from common.framework.holds import HoldPlugin
from common.framework.preferences import PreferenceScorePlugin, YieldingScorePlugin
from common.framework.status import MAX_SCORE, CycleState, Refusal, Scores
from common.framework.tenants import TenantAccountsPlugin
from common.objects.pod import Pod


class GroupKey(NamedTuple):
    """What the members of a group have in common."""

    plugin: PodGroupPlugin  # the one that formed it, which belongs to one profile
    namespace: str
    name: Hashable


class Profile:
    """The plugin instances that serve one schedulerName. kube-scheduler calls this the framework."""

    def __init__(self, resolved: ResolvedProfile, handle: Handle) -> None:
        self.name, self.args = resolved.name, resolved.args
        made = {plugin: plugin(args, handle) for plugin, args in resolved.args.items()}
        self.plugins = list(made.values())
        self.registrations = {plugin: tuple(plugin.events_to_register()) for plugin in self.plugins}
        self.at: dict[str, list[Any]] = {
            point: [made[plugin] for plugin in enabled] for point, enabled in resolved.points.items()
        }
        self.pre_enqueue: list[points.PreEnqueuePlugin] = self.at["preEnqueue"]
        self.queue_sort: points.QueueSortPlugin = self.at["queueSort"][0]
        self.takes_turns = isinstance(self.queue_sort, points.TurnTakingSortPlugin)
        self.pre_filter: list[points.PreFilterPlugin] = self.at["preFilter"]
        self.filter: list[points.FilterPlugin] = self.at["filter"]
        self.post_filter: list[points.PostFilterPlugin] = self.at["postFilter"]
        self.pre_score: list[points.PreScorePlugin] = self.at["preScore"]
        self.score: list[tuple[points.ScorePlugin, int]] = list(
            zip(self.at["score"], resolved.points["score"].values(), strict=True)
        )
        self._yielding = [(p, weight) for p, weight in self.score if isinstance(p, YieldingScorePlugin)]
        self._others = {p: weight for p, weight in self.score if not isinstance(p, YieldingScorePlugin)}
        self._stating = [p for p in self._others if self._yielding and isinstance(p, PreferenceScorePlugin)]
        self.reserve: list[points.ReservePlugin] = self.at["reserve"]
        self.permit: list[points.PermitPlugin] = self.at["permit"]
        self.pre_bind: list[points.PreBindPlugin] = self.at["preBind"]
        self.bind: list[points.BindPlugin] = self.at["bind"]
        self.post_bind: list[points.PostBindPlugin] = self.at["postBind"]
        self.victim_rules = [p for p in self.plugins if isinstance(p, points.VictimRulesPlugin)]
        self.refusal_listeners = [p for p in self.plugins if isinstance(p, points.RefusalListenerPlugin)]
        self._tenancy = [p for p in self.plugins if isinstance(p, points.TenantPlugin)]
        self.grouping = [p for p in self.plugins if isinstance(p, PodGroupPlugin)]
        self.counting = [p for p in self.filter if isinstance(p, RoomPlugin)]
        self.hold_plugins = [p for p in self.plugins if isinstance(p, HoldPlugin)]
        if self.hold_plugins and self.counting:
            # A node is put down to the first filter that refuses it, and a hold outlasts a lack of room.
            at = self.filter.index(self.counting[0])
            self.filter[at:] = sorted(self.filter[at:], key=lambda p: not isinstance(p, HoldPlugin))
        keepers = (p for p in self._tenancy if isinstance(p, TenantAccountsPlugin))
        self.accounts = next((plugin.tenant_accounts() for plugin in keepers), None)
        self._annotators = [p for p in self.plugins if isinstance(p, points.BindingAnnotationsPlugin)]

    def group_key(self, pod: Pod) -> GroupKey | None:
        """None for a lone pod."""
        for plugin in self.grouping:
            if (name := plugin.group_of(pod)) is not None:
                return GroupKey(plugin, pod.namespace, name)
        return None

    def tenant_of(self, pod: Pod) -> str:
        for plugin in self._tenancy:
            if tenant := plugin.tenant_of(pod):
                return tenant
        return pod.namespace

    def gate(self, pods: Collection[Pod]) -> points.Plugin | None:
        """The first PreEnqueue plugin that keeps any of these pods out of the queue."""
        for plugin in self.pre_enqueue:
            if any(map(plugin.pre_enqueue, pods)):
                return plugin
        return None

    def refusals(self, pod: Pod, state: CycleState, rows: slice) -> list[tuple[points.Plugin, Refusal]]:
        """Runs every filter on these rows of the node table."""
        return [(plugin, refusal) for plugin in self.filter for refusal in plugin.filter(pod, state, rows)]

    def ranking(self, pod: Pod, state: CycleState, feasible: Mask) -> NDArray[np.intp]:
        """The feasible rows, best first."""
        total, stated = self._scores(pod, state, feasible)
        # A yielding plugin's score marks only its best nodes. Its costs put the others in order too.
        keys = [costs for plugin, _ in self._yielding if (costs := plugin.costs(pod, feasible)) is not None]
        if keys and stated:
            keys.append(-np.round(np.sum(stated, axis=0), 6))
        rows = np.flatnonzero(feasible)
        return rows[np.lexsort([key[rows] for key in (-total, *keys)])]

    def best_row(self, pod: Pod, state: CycleState, feasible: Mask) -> int:
        """The feasible node with the highest score. Ties go to the first row, so simulations repeat."""
        row = int(self._scores(pod, state, feasible, only_best=True)[0].argmax())
        if not feasible[row]:
            raise ValueError("a score is not finite")
        return row

    def _scores(
        self, pod: Pod, state: CycleState, feasible: Mask, *, only_best: bool = False
    ) -> tuple[Scores, list[Scores]]:
        """The weighted sum, which is minus infinity where not feasible, and its stated preferences.

        With `only_best`, it may mark only the highest row, once the other plugins cannot change which.
        """
        for preparer in self.pre_score:
            preparer.pre_score(pod, state, feasible)
        stated: list[Scores] = []
        remaining = dict(self._others)
        for stating in self._stating:
            if stating.is_stated(pod):
                weight = remaining.pop(stating)
                if (scores := stating.score(pod, state, feasible)) is not None:
                    stated.append(scores * float(weight))
        preferred = _highest(sum(stated), feasible) if stated else feasible
        weighted = stated.copy()
        for yielding, weight in self._yielding:
            if (cheapest := yielding.cheapest(pod, preferred)) is not None:
                decisive = len(self._yielding) == 1 and weight > sum(remaining.values())
                if only_best and decisive and np.count_nonzero(cheapest) == 1:
                    return cheapest, stated
                weighted.append(cheapest * float(MAX_SCORE * weight))
        total = np.zeros(len(feasible)) if everywhere(feasible) else np.where(feasible, 0.0, -np.inf)
        for scores in weighted:
            total += scores
        for plugin, weight in remaining.items():
            if (scores := plugin.score(pod, state, feasible)) is not None:
                total += scores if weight == 1 else scores * float(weight)
        return total, stated

    def run_bind(self, pod: Pod, state: CycleState, node: str) -> None:
        """Has the first Bind plugin that will take the pod emit its Binding."""
        annotations: dict[str, str] = {}
        for annotator in self._annotators:
            annotations |= annotator.binding_annotations(pod, node)
        for binder in self.bind:
            if binder.bind(pod, state, node, annotations):
                return
        raise RuntimeError("no bind plugin took the pod")


def _highest(scores: Any, among: Mask) -> Mask:
    """The rows with the highest score, but for errors of rounding."""
    highest: Mask = among & (scores > scores[among].max() - 1e-6)
    return highest
