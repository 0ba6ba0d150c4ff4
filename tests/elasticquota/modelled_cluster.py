"""A random small cluster, kept both as the plain model knows it and as the scheduler is told of it."""

import json
from itertools import count
from random import Random

from tests import builders
from tests.builders import QUOTA
from tests.elasticquota.model import FLAVORED_NODE, RANKED, Model, Pod, Quota
from tests.elasticquota.model_manifests import FLAVOR, in_full, manifest_of
from tests.world import World

LEAVES, PARENTS, NODES = ("a", "b", "c"), ("dept", "team"), (FLAVORED_NODE, "n2", "n3")
MOST_WAITING = 3
BACKFILL = {"holdAfterSeconds": 10, "holdTimeoutSeconds": 600}
# The others have nothing to say of these pods, and would only slow each step.
PLUGINS = (
    "PrioritySort",
    "NodeUnschedulable",
    "NodePorts",
    "NodeResourcesFit",
    "DefaultBinder",
    "Coscheduling",
)


class ModelledCluster:
    """Each change is made to the model and to the fake cluster."""

    def __init__(self, seed, seen, args):
        self.random = rng = Random(seed)
        self.seen = seen
        self.args = {
            "borrowFrom": rng.choice(["Quotas", "Quotas", "Cluster"]),
            "podsWithoutQuota": rng.choice(["Priority", "Reclaim"]),
            "resourceFlavors": [FLAVOR] * self.chance(0.3),
        }
        for name in ("fairSharing", "borrowerPriority", "consolidate", "scaleMinsToCluster"):
            self.args[name] = self.chance(0.35)
        self.args |= {"victimCost": ("Pods", "Devices")[seed % 2]} | args
        # Small mins make the pool the obstacle. With large ones it is the nodes, and how they are divided.
        self.mins = (2, 6) if self.chance(0.7 if self.args["consolidate"] else 0.2) else (0, 4)
        self.has_tree, self.has_gangs = self.chance(0.5), self.chance(0.5)
        self.named = ["h100"] * len(self.args["resourceFlavors"]) + ["gpu"] + ["cpu"] * self.chance(0.6)
        self.has_holds = self.chance(0.4)
        args = {QUOTA: self.args} | ({"Backfill": BACKFILL} if self.has_holds else {})
        configuration = builders.configuration([*PLUGINS, *args], args)
        configuration["profiles"][0]["plugins"]["multiPoint"]["disabled"] = [{"name": "*"}]
        self.world = World(configuration)
        self.writes_conditions = self.chance(0.2)
        self.pods, self.quotas, self.nodes, self.names = {}, {}, {}, count()
        self.binding, self.slow_bindings = {}, False  # the Bindings that have no answer yet, by key
        self.excused = set()  # the gangs that may rest in part
        self.capacities = []  # each total of the nodes, with the time at which it stops counting
        self._model = None
        for name in (*LEAVES, *PARENTS * self.has_tree):
            self._set_quota(name)
        for name in NODES[:2]:
            self._set_node(name)

    def chance(self, probability):
        return self.random.random() < probability

    @property
    def model(self):
        now, capacity = self.world.now, {}
        if self.args["scaleMinsToCluster"]:
            capacity = {r: max(had[r] for had, until in self.capacities if until > now) for r in RANKED}
        if self._model is None or self._model.capacity != capacity:
            self._model = Model(self.args, self.quotas, self.nodes, capacity)
        return self._model

    def _count_capacity(self):
        ready = [room for room in self.nodes.values() if not room["cordoned"]]
        self.capacities.append([{r: sum(room[r] for room in ready) for r in RANKED}, float("inf")])
        self._model = None

    # Changing the cluster.

    def _withdraw_some(self):
        """Otherwise the history fills up with pods that can never run, and nothing more happens."""
        for pod in self._waiting(bool)[:-MOST_WAITING]:
            self._remove(pod.key)
            self.excused.add(pod.gang)

    def _waiting(self, eligible):
        return [p for p in self.pods.values() if not p.node and p.key not in self.binding and eligible(p)]

    def _a_pod(self):
        rng = self.random
        request = self._amounts(("gpu", "cpu"), 0.75, 1, 2) or {"gpu": 3}
        request |= {"gpu": rng.randint(2, 4)} if self.chance(0.15) else {}
        request |= {"port": 1} if self.chance(0.1) else {}
        return Pod(rng.choice([*LEAVES, *LEAVES, "free"]), request, 0, grace=rng.choice([0, 20]))

    def _amounts(self, resources, chance, low, high):
        return {r: self.random.randint(low, high) for r in resources if self.chance(chance)}

    def _pick(self, eligible):
        pods = list(filter(eligible, self.pods.values()))
        return self.random.choice(pods) if pods else None

    def _create(self, pod):
        pod = pod._replace(key=f"{pod.namespace}/p{next(self.names)}")
        self.pods[pod.key] = pod
        self.world.apply(manifest_of(pod))
        return pod

    def _replace(self, pod):
        self._create(pod.unflavored()._replace(node=None, terminating=False))

    def _terminate(self, pod):
        if pod.grace:
            self.pods[pod.key] = pod._replace(terminating=True)
            self.world.terminate(pod.key)
        else:
            self._remove(pod.key)

    def _remove(self, key, finished=False):
        del self.pods[key]
        self.binding.pop(key, None)
        if finished:
            self.world.patch("Pod", key, {"status": {"phase": "Succeeded"}})
        elif ("Pod", key) in self.world.objects:
            self.world.delete("Pod", key)

    def _set_node(self, name, cordoned=False):
        size = {"cpu": self.random.randint(3, 8), "gpu": self.random.randint(1, 5)}
        flavored = name == FLAVORED_NODE
        self.nodes[name] = size | {"h100": size["gpu"] * flavored, "port": 1, "cordoned": cordoned}
        labels = FLAVOR["nodeLabels"] if flavored else None
        self.world.apply(builders.node(name, labels, {"unschedulable": cordoned}, **size))

    def _set_quota(self, name):
        rng, scale = self.random, 1 if name in LEAVES else 2
        least = {r: amount * scale for r, amount in self._amounts(self.named, 0.85, *self.mins).items()}
        headroom = self._amounts(dict.fromkeys([*self.named, "cpu"]), 0.3, 0, 4)
        quota = Quota(least, {r: least.get(r, 0) + more for r, more in headroom.items()})
        annotations = {"children": "*"}
        if self.has_tree:
            quota.parent = rng.choice([None, *{"dept": [], "team": ["dept"]}.get(name, PARENTS)])
            quota.weight, quota.lending_limit = rng.randint(1, 3), self._amounts(self.named, 0.15, 0, 2)
            annotations |= {"weight": quota.weight, "lending_limit": json.dumps(in_full(quota.lending_limit))}
            annotations |= {"parent": f"{quota.parent}/quota"} if quota.parent else {}
        self.quotas[name], self._model = quota, None
        self.world.apply(builders.quota(name, in_full(quota.min), in_full(quota.max), **annotations))
