"""Lets a tenant pass a long run of groups that go before it, if it takes no room that they need.

By the order alone, one tenant's 10,000 entitled pods would hold up every borrower until the last was bound.
"""

from collections import Counter, OrderedDict
from collections.abc import Container, Hashable, Iterator, Sequence
from itertools import islice
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.core.queue.group import QueuedGroup, SubQueue
from berth.core.queue.ordered_groups import OrderedGroups
from berth.core.queue.tenant_ranks import CRITICAL, ENTITLED, Standing, TenantRanks
from common.accounting.columns import Mask
from common.accounting.ledger import Ledger
from common.accounting.nodes import CEILING
from common.framework.status import CycleState
from common.objects.resources import add

PATIENCE = 16  # attempts that a tenant waits before it may overtake, besides one for each ready tenant
MOST_BATCHES = 512  # that one check looks at. They stand for the rest.
MOST_CHECKED = 4  # tenants, in one step, while the first is busy
MOST_FILTERED = 8  # batches whose nodes are looked at, the largest first. The rest count only in the sums.


class _Batch(NamedTuple):
    """Ready groups of one tenant that are alike."""

    example: QueuedGroup
    pods: int


class Overtaking:
    """Follows the ready groups once they are sorted, and chooses the one that may go out of order."""

    def __init__(self, ledger: Ledger, ranks: TenantRanks, ready: OrderedGroups) -> None:
        self._ledger, self._ranks, self._ready = ledger, ranks, ready
        self._filed: dict[QueuedGroup, tuple[str, Hashable]] = {}
        self._alike: dict[Hashable, OrderedDict[QueuedGroup, None]] = {}
        self._counts: Counter[str] = Counter()  # of groups, by tenant
        self._waiting_since: OrderedDict[str, int] = OrderedDict()  # by tenant, the longest first
        self._attempts = self._next_check = 0
        self._served: set[str] = set()  # the tenants that were first since the last check

    def add(self, group: QueuedGroup) -> None:
        self.discard(group)
        tenant, pod = self._ready.tenant_of(group), group.first
        key = tenant, pod.shape, pod.priority, len(group.members), pod.uid in self._ledger.holdings
        self._filed[group] = tenant, key
        self._alike.setdefault(key, OrderedDict())[group] = None
        self._counts[tenant] += 1
        self._waiting_since.setdefault(tenant, self._attempts)

    def discard(self, group: QueuedGroup) -> None:
        if (filed := self._filed.pop(group, None)) is None:
            return
        tenant, key = filed
        del self._alike[key][group]
        if not self._alike[key]:
            del self._alike[key]
        self._counts[tenant] -= 1
        if not self._counts[tenant]:
            del self._counts[tenant], self._waiting_since[tenant]
        if not self._counts:
            self._served.clear()

    def choose(self, first: QueuedGroup, standing: Standing) -> QueuedGroup:
        """The group to try now: the first, or that of the tenant that has been passed over the longest."""
        self._attempts += 1
        self._wait_again(served := self._filed[first][0])
        self._served.add(served)
        tenant, since = next(iter(self._waiting_since.items()))
        # Each slice of a search for victims takes as long as many attempts.
        patience = 0 if first.sub_queue is SubQueue.SEARCHING else PATIENCE + len(self._counts)
        # While the attempts are spread over many tenants there is no flood, and checks would be long.
        overdue = self._attempts > max(since + patience, self._next_check + 4 * (len(self._served) - 1))
        if overdue and standing.precedence != CRITICAL and tenant != served:
            self._served.clear()
            self._wait_again(tenant)
            if self._takes_nothing_needed(group := self._ready.first_of(tenant)):
                return group
        return first

    def choose_besides(self, standing: Standing, busy: Container[str]) -> QueuedGroup | None:
        """A group that may overtake those of the busy tenants, which have no attempts for now."""
        # With an outside QueueSort plugin all groups are filed under one name, which is empty.
        others = (tenant for tenant in self._waiting_since if tenant and tenant not in busy)
        for tenant in list(islice(others, MOST_CHECKED)) if standing.precedence != CRITICAL else ():
            self._wait_again(tenant)
            if self._takes_nothing_needed(group := self._ready.first_of(tenant)):
                return group
        return None

    def _wait_again(self, tenant: str) -> None:
        self._waiting_since[tenant] = self._attempts
        self._waiting_since.move_to_end(tenant)

    def _takes_nothing_needed(self, group: QueuedGroup) -> bool:
        """Whether there is enough of each resource that it requests, for it and for the groups ahead."""
        ahead = sorted(self._batches_ahead_of(group), key=lambda batch: -batch.pods)
        # Checks are spaced out in proportion to their work, so that they never dominate the attempts.
        self._next_check = (
            self._attempts + 4 * len(ahead[:MOST_FILTERED]) + min(len(self._alike), MOST_BATCHES) // 16
        )
        feasible, _ = self._nodes_for(group)
        if not feasible.any():  # its refusal lets its tenant's next group try, but it must not be nominated
            return not (self._ledger.departing or self._ledger.has_priority_below(group.first.priority))
        return self._pool_has_room(group, ahead) and self._nodes_have_room(group, feasible, ahead)

    def _batches_ahead_of(self, group: QueuedGroup) -> Iterator[_Batch]:
        """Nominees are left out, as their room is already theirs."""
        tenant, (own, _) = self._filed[group][0], self._standing(group)
        scale = max(len(self._alike) / MOST_BATCHES, 1)
        for alike in islice(self._alike.values(), MOST_BATCHES):
            example = next(iter(alike))
            if self._filed[example][0] == tenant or example.first.uid in self._ledger.holdings:
                continue
            standing, within_min = self._standing(example)
            if standing < own:
                groups = min(len(alike), within_min) if standing[0] == ENTITLED < own[0] else len(alike)
                yield _Batch(example, ceil(groups * len(example.members) * scale))

    def _standing(self, group: QueuedGroup) -> tuple[tuple[float, ...], int]:
        """The group's own place in the order, and how many groups like it are entitled."""
        ranks = self._ranks
        (precedence, priority), levels = ranks.fixed_standing(group), ranks.levels(group)
        within_min = 0
        if deciding := ranks.deciding_request(group):
            unused = max(ranks.unused_min(level, deciding.resource) for level in levels)
            within_min = unused // max(deciding.amount, 1)
        if within_min > 0:
            precedence = min(precedence, ENTITLED)
        return (precedence, priority, *map(ranks.share, reversed(levels))), within_min

    def _pool_has_room(self, group: QueuedGroup, ahead: Sequence[_Batch]) -> bool:
        accounts = group.profile.accounts
        if accounts is None:
            return True
        own = group.charge
        total = dict(own)
        for example, pods in ahead:
            add(total, accounts.charge(example.first, example.first.request.exact, 1), pods)
        return all(total[resource] <= accounts.left_to_borrow(group.first, resource) for resource in own)

    def _nodes_have_room(self, group: QueuedGroup, feasible: Mask, ahead: Sequence[_Batch]) -> bool:
        own, members = group.first.request.on_node, len(group.members)
        total = {resource: amount * members for resource, amount in own.items()}
        for index, (example, pods) in enumerate(ahead):
            request, starting = example.first.request.on_node, pods
            if index < MOST_FILTERED:
                _, usable = self._nodes_for(example)
                if not (usable & feasible).any():
                    continue
                # Counted node by node, since one small pod can take the place of a large one.
                places = {
                    r: (self._free(r)[usable] // min(n, CEILING)).sum(dtype=float) for r, n in request.items()
                }
                starting = int(min(pods, *places.values()))  # its scarcest resource may stop it first
                if any(
                    places[r] < starting + members * ceil(own[r] / request[r]) for r in own if r in request
                ):
                    return False
            add(total, request, starting)
        return all(total[r] <= self._free(r).sum(dtype=float) for r in own)

    def _nodes_for(self, group: QueuedGroup) -> tuple[Mask, Mask]:
        """The nodes that its first member fits now, and those that it might fit after evictions."""
        nodes, pod, state = self._ledger.nodes, group.first, CycleState()
        feasible: Mask = nodes.exists.values[nodes.rows].copy()
        usable = feasible.copy()
        for plugin in group.profile.pre_filter:  # for their notes
            plugin.pre_filter(pod, state)
        for _, refusal in group.profile.refusals(pod, state, nodes.rows):
            feasible &= ~refusal.mask
            if refusal.unresolvable:
                usable &= ~refusal.mask
        return feasible, usable

    def _free(self, resource: str) -> NDArray[np.int64]:
        nodes = self._ledger.nodes
        return nodes.free(resource, nodes.rows).clip(0)
