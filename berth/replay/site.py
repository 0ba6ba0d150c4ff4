"""The cluster that jobs are replayed on: its objects, and what its nodes and quotas offer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from berth.config import Configuration, load_configuration
from berth.errors import UserError
from berth.explain.quotas import quota_views
from berth.fake.cluster import FakeCluster
from berth.manifests.manifest import Manifest
from berth.simulator.input_checks import Warn
from berth.simulator.scenario import Arrangement
from berth.simulator.simulation import Simulation
from common.objects.node import NODE
from common.objects.pod import POD
from common.objects.record import NAMESPACE
from common.objects.resources import Resources, add, parse_resources


@dataclass(frozen=True)
class Tenant:
    """A quota, by the name of the namespace that it is in; or a namespace that has no quota."""

    name: str
    min: Resources
    max: Resources


class Site:
    """What the files of `-f` describe. Each configuration's replay starts from a copy of it."""

    def __init__(
        self, files: Iterable[Iterable[Manifest]], configurations: Sequence[Configuration], warn: Warn
    ) -> None:
        # The default configuration reads quotas, so tenants are the same whichever plugins are compared.
        cluster = FakeCluster(load_configuration(None))
        kinds = {kind for one in (cluster, *map(FakeCluster, configurations)) for kind in one.scheduler.kinds}
        given = Arrangement(kinds, list(cluster.inspector.profiles), "default", warn).arrange(files)
        if pending := sum(map(len, given.backlogs)):
            warn(f"{pending} pods of -f have no node, and are left out: only the jobs are replayed")
        self.scenario = replace(given, backlogs=[], start=float(int(given.start) + 1))
        Simulation(cluster, self.scenario)

        nodes = cluster.records(NODE)
        if not nodes:
            raise UserError("-f has no nodes")
        self.resources = {name for node in nodes.values() for name in node.allocatable}
        self.node_labels = {key for node in nodes.values() for key in node.labels}
        self.namespaces = set(cluster.records(NAMESPACE))
        self.priority_classes = {one.name for one in given.objects if one.kind == "PriorityClass"}
        self.offered: dict[str, int] = {}  # by the nodes that are not cordoned
        self.held: dict[str, int] = {}  # on those nodes, by the pods that were given
        self.holders: set[str] = set()  # the keys of those pods
        for node in (node for node in nodes.values() if not node.unschedulable):
            add(self.offered, node.allocatable)
        for pod in cluster.records(POD).values():
            if (host := nodes.get(pod.node_name)) and not (
                host.unschedulable or pod.finished or pod.terminating
            ):
                add(self.held, pod.request.exact)
                self.holders.add(pod.key)
        self.quotas = {  # by each namespace that is charged to one
            namespace: Tenant(quota.namespace, parse_resources(quota.min), parse_resources(quota.max))
            for quota in quota_views(cluster)
            for namespace in quota.namespaces
        }

    def tenant_of(self, namespace: str) -> Tenant:
        return self.quotas.get(namespace) or Tenant(namespace, {}, {})
