"""Lets a score outweigh the default spreading, and still give way to what a pod's author asked for."""

from abc import ABC, abstractmethod
from typing import final

import numpy as np

from common.accounting.columns import Mask
from common.framework.plugin import ScorePlugin
from common.framework.status import MAX_SCORE, CycleState, Scores
from common.objects.pod import Pod

SAME_COST = 1e-7  # costs that differ by no more than this get the same score


class PreferenceScorePlugin(ScorePlugin, ABC):
    """Scores a preference that is stated in a manifest, such as a preferred affinity."""

    def is_stated(self, pod: Pod) -> bool:
        """False if this pod's score comes from the plugin's defaults."""
        return True


class YieldingScorePlugin(ScorePlugin, ABC):
    """Its `feasible` holds only the nodes that meet the stated preferences best.

    It gives its whole score to the nodes of least cost, so the other plugins decide only between those.
    """

    @abstractmethod
    def costs(self, pod: Pod, feasible: Mask) -> Scores | None:
        """For every row; lower is better. A gang takes nodes in this order. None if all are alike."""

    def cheapest(self, pod: Pod, feasible: Mask) -> Mask | None:
        """The feasible rows of least cost."""
        if (costs := self.costs(pod, feasible)) is None:
            return None
        costs = np.where(feasible, costs, np.inf)
        cheapest: Mask = costs <= costs[costs.argmin()] + SAME_COST
        return cheapest

    @final  # a profile asks for `cheapest` instead
    def score(self, pod: Pod, state: CycleState, feasible: Mask) -> Scores | None:
        cheapest = self.cheapest(pod, feasible)
        return None if cheapest is None else cheapest * float(MAX_SCORE)
