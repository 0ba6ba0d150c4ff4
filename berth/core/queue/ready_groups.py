"""The groups that are ready for an attempt: those that are active, back off or search for victims."""

from collections.abc import Container

from berth.core.queue.group import QueuedGroup
from berth.core.queue.ordered_groups import OrderedGroups
from berth.core.queue.overtaking import Overtaking
from berth.core.queue.tenant_ranks import Standing, TenantRanks
from berth.core.state import SchedulerState


class ReadyGroups:
    """Sorts them in slices, and says which is tried next."""

    def __init__(self, state: SchedulerState, ranks: TenantRanks) -> None:
        self._metrics, self._ranks = state.metrics, ranks
        self._groups = OrderedGroups(ranks)
        self._overtaking = Overtaking(state.ledger, ranks, self._groups)
        self.times_emptied = 0

    def __len__(self) -> int:
        return len(self._groups)

    def add(self, group: QueuedGroup) -> None:
        self._groups.add(group)
        group.is_ready = True

    def discard(self, group: QueuedGroup) -> None:
        self._groups.discard(group)
        self._overtaking.discard(group)
        group.is_ready = False
        self.times_emptied += not self._groups

    def sort_again(self, group: QueuedGroup) -> None:
        self._groups.discard(group)
        self._groups.add(group)

    def any(self) -> QueuedGroup:
        return next(iter(self._groups))

    def first(self) -> tuple[QueuedGroup, Standing] | None:
        """None while some are still to be sorted."""
        return self._groups.first() if self._groups.sort(self._overtaking.add) else None

    def take_turn(self, first: QueuedGroup, standing: Standing) -> QueuedGroup:
        """The group that gets this attempt: the first, unless another overtakes it."""
        try:
            group = self._overtaking.choose(first, standing) if self._ranks.by_quota else first
        except Exception:
            self._metrics.plugin_raised("the check whether a pod may overtake others")
            group = first
        self._groups.take_turn(group)
        return group

    def pass_busy(self, standing: Standing, busy: Container[str]) -> QueuedGroup | None:
        """The first group, at this standing, is of a busy tenant. Another tenant's may go instead."""
        try:
            return self._overtaking.choose_besides(standing, busy)
        except Exception:
            self._metrics.plugin_raised("the check whether a pod may overtake others")
            return None
