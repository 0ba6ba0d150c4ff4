"""The nodes that come nearest to taking a pod."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from berth.fake.cluster import FakeCluster
from common.accounting.holding import NodeInfo
from common.framework.plugin import Plugin
from common.framework.status import CycleState, Refusal
from common.objects.pod import Pod


@dataclass(frozen=True)
class Miss:
    """A node that does not fit a pod, with every filter that rejects it."""

    node: NodeInfo
    refusals: list[tuple[Plugin, Refusal]]

    @property
    def reasons(self) -> list[str]:
        row = np.array([self.node.row], np.intp)
        return [r.reason if isinstance(r.reason, str) else r.reason(row) for _, r in self.refusals]


@contextmanager
def without_nomination(cluster: FakeCluster, pod: Pod) -> Iterator[None]:
    """Take the nominations of the pod and its gang off the ledger meanwhile, so they do not count twice."""
    ledger = cluster.inspector.ledger
    with ledger.trial() as trial:
        group = cluster.scheduler.handle.waiting_group(pod.uid)
        trial.remove_all(filter(None, map(ledger.holdings.get, group.members if group else [pod.uid])))
        yield


def nearest_misses(cluster: FakeCluster, pod: Pod, most: int, *, differing: bool = False) -> list[Miss]:
    """The nodes with the fewest refusals, and then with the largest part of the request free.

    With `differing`, only the nearest of those that have the same refusals.
    """
    nodes, profile = cluster.inspector.ledger.nodes, cluster.inspector.profiles[pod.scheduler_name]
    with without_nomination(cluster, pod):
        refusals = profile.refusals(pod, CycleState(), nodes.rows)
        distance = np.zeros(len(nodes.by_row))
        for _, refusal in refusals:
            distance += refusal.mask * (1.5 if refusal.unresolvable else 1)
        refused = np.flatnonzero((distance > 0) & nodes.exists.values[nodes.rows])
        for name, amount in pod.request.on_node.items():
            free = nodes.free(name, nodes.rows)
            distance += np.clip(1 - free / float(amount), 0, 1) / (4 * len(pod.request.on_node))
    nearest = refused[np.argsort(distance[refused], kind="stable")]
    if differing and refusals:
        causes = np.array([refusal.mask[nearest] for _, refusal in refusals])
        nearest = nearest[np.sort(np.unique(causes, axis=1, return_index=True)[1])]
    rows = nearest[:most].tolist()
    return [Miss(nodes.at(row), [(plugin, one) for plugin, one in refusals if one.mask[row]]) for row in rows]
