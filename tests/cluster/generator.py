"""Seeded clusters and pods that exercise every standard plugin, and that an API server accepts."""

import random

from tests import builders
from tests.berth.plugins import specs
from tests.berth.plugins.specs import DRIVER, HOST, PREFERRED, REQUIRED, ZONE, expression, node_term

APPS = ("web", "db", "cache", "rare")
ZONES = ("a", "b", "c")
NAMESPACES = {"default": "blue", "red-1": "red", "red-2": "red"}
IMAGES = ("app:1", "big:2", "registry.example:5000/plain")
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
PLACEMENT = ("taints", "node_affinity", "ports", "resources", "pod_affinity", "spread")
FEATURES = (*PLACEMENT, "disks", "bound_claims", "unbound_claims")


class Generator:
    def __init__(self, seed, nodes=12):
        self.random = random.Random(seed)
        self.names = [f"n{index}" for index in range(nodes)]
        self.pick = self.random.choice

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, choices, most=2, least=1):
        return self.random.sample(list(choices), self.random.randint(least, most))

    def maybe(self, **choices):
        """Each field half of the time."""
        return {field: self.pick(values) for field, values in choices.items() if self.chance(0.5)}

    def cluster(self):
        yield from (builders.namespace(name, {"team": team}) for name, team in NAMESPACES.items())
        yield from map(self.node, self.names)
        yield from self.storage()
        yield specs.service("web", app="web")
        yield from (self.running_pod(f"running-{index}") for index in range(3 * len(self.names)))

    def node(self, name):
        labels = self.maybe(rank=("1", "5", "10", "x"), disk=("ssd", "hdd"))
        if self.chance(0.85):
            labels[ZONE] = self.pick(ZONES)
        elif self.chance(0.5):
            labels[BETA_ZONE] = self.pick(ZONES)
        effects = ("NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule")
        taints = [
            {"key": key, "value": self.pick("xy"), "effect": self.pick(effects)}
            for key in ("gpu", "spot")
            if self.chance(0.2)
        ]
        spec = {"taints": taints, "unschedulable": self.chance(0.1)}
        room = {
            "cpu": self.pick((4, 8, "6500m")),
            "memory": self.pick(("8Gi", "16G")),
            "pods": self.pick((4, 20, 20)),
        }
        built = builders.node(name, labels, spec, **room, **self.maybe(gpu=(1, 4)))
        held = {"big:2": 900 * 2**20, "registry.example:5000/plain:latest": 400 * 2**20}
        built["status"]["images"] = [
            {"names": [n], "sizeBytes": s} for n, s in held.items() if self.chance(0.5)
        ]
        return built

    def storage(self):
        yield specs.storage_class("local")
        yield specs.storage_class("zonal", "zonal.example.com", zones=self.some(ZONES))
        yield specs.storage_class("pooled", DRIVER)
        yield specs.storage_class("instant", DRIVER, "Immediate")
        yield specs.csi_driver()
        for name in self.names:
            if self.chance(0.6):
                yield specs.csi_node(name, self.pick((1, 2, 3)))
            if self.chance(0.7):
                largest = self.maybe(maximumVolumeSize=("1Gi", "2Gi"))
                yield specs.capacity(name, "pooled", self.pick(("2Gi", "9Gi")), {HOST: name}, **largest)
            if self.chance(0.3):
                yield specs.attachment(f"bound-{self.random.randrange(12)}", name)
        yield from (self.free_volume(f"free-{index}") for index in range(2 * len(self.names)))
        for index in range(12):
            yield from self.bound_pair(f"bound-{index}")
            yield self.unbound_claim(f"unbound-{index}")
        yield specs.claim("unbound-12", "instant")
        yield specs.claim("unbound-13")
        yield specs.volume(
            "kept", self.pick(self.names), claimRef={"namespace": "default", "name": "unbound-13"}
        )

    def free_volume(self, name):
        where = self.pick(self.names) if self.chance(0.95) else node_term(ZONE, "In", self.pick(ZONES))
        return specs.volume(
            name,
            where,
            self.pick(("local", "local", "local", "zonal")),
            self.pick(("1Gi", "2Gi", "5Gi")),
            self.pick(("ReadWriteOnce",) * 5 + ("ReadWriteMany",)),
            self.maybe(tier=("fast", "slow")),
            volumeMode=self.pick(("Filesystem",) * 7 + ("Block",)),
        )

    def bound_pair(self, name):
        where = self.pick((None, None, node_term(ZONE, "In", *self.some(ZONES)), node_term("disk", "Exists")))
        labels = {self.pick((ZONE, BETA_ZONE)): "__".join(self.some(ZONES))} if self.chance(0.4) else None
        mode = self.pick(("ReadWriteMany", "ReadWriteMany", "ReadWriteOncePod"))
        return specs.bound_pair(name, mode, on=where, labels=labels)

    def unbound_claim(self, name):
        storage_class = self.pick(("local", "local", "zonal", "pooled"))
        selected = storage_class != "local" and self.chance(0.25)
        return specs.claim(
            name,
            storage_class,
            self.pick(("1Gi", "1500Mi", "3Gi")),
            annotations={specs.SELECTED_NODE: self.pick(self.names)} if selected else None,
            **({"selector": {"matchLabels": {"tier": "fast"}}} if self.chance(0.2) else {}),
        )

    def running_pod(self, name):
        features = [feature for feature in ("ports", "disks", "bound_claims") if self.chance(0.25)]
        built = self.pod(name, features + ["pod_affinity"] * self.chance(0.15))
        built["spec"]["nodeName"] = self.pick(self.names)
        built["spec"]["containers"][0]["resources"] = self.container("app", small=True)["resources"]
        return built

    def pod(self, name, features):
        namespace = (
            "default"
            if any("claims" in f for f in features) or self.chance(0.6)
            else self.pick(("red-1", "red-2"))
        )
        labels = {"app": self.pick(APPS[:3] * 5 + APPS[3:])} | self.maybe(version=("1", "2"))
        spec = {
            "containers": [builders.container() | {"image": self.pick(IMAGES)}],
            "affinity": {},
            "volumes": [],
        }
        for feature in features:
            getattr(self, f"add_{feature}")(spec)
        return builders.pod(f"{namespace}/{name}", labels=labels, spec=spec)

    def probe(self, name, features=FEATURES):
        """A pod, and the features that it has."""
        chosen = sorted(self.some(features, 3), key=FEATURES.index, reverse=True)
        return self.pod(name, chosen), chosen

    def container(self, name, small=False, **more):
        amounts = self.maybe(
            cpu=("250m", 1) if small else ("500m", 2, 5), memory=("1Gi",) if small else ("1Gi", "7Gi")
        )
        return builders.container(
            name, **more, **amounts, **({"gpu": self.pick((1, 2))} if self.chance(0.15) else {})
        )

    def add_resources(self, spec):
        spec["containers"] = [self.container(f"app-{index}") for index in range(self.pick((1, 2)))]
        spec["initContainers"] = [
            self.container(f"init-{index}", sidecar=self.chance(0.5)) for index in range(self.pick((0, 1, 2)))
        ]

    def add_taints(self, spec):
        tolerations = (
            {"operator": "Exists"},
            {"key": "gpu", "operator": "Exists"},
            {"key": "spot", "value": "x"},
            {"key": "spot", "operator": "Exists", "effect": "NoExecute"},
            {"operator": "Exists", "effect": "PreferNoSchedule"},
            {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"},
        )
        spec["tolerations"] = self.some(tolerations, 3)

    def node_term(self):
        expressions = (
            expression(ZONE, self.pick(("In", "NotIn")), *self.some(ZONES)),
            expression("disk", self.pick(("Exists", "DoesNotExist"))),
            expression("rank", self.pick(("Gt", "Lt")), self.pick(("1", "5", "7"))),
            expression(HOST, "NotIn", *self.some(self.names, 4)),
        )
        term = {"matchExpressions": self.some(expressions, 2, 0)}
        if self.chance(0.2):
            term |= node_term("metadata.name", self.pick(("In", "NotIn")), self.pick(self.names))
        return term

    def add_node_affinity(self, spec):
        if self.chance(0.3):
            spec["nodeSelector"] = self.pick(({"disk": "ssd"}, {ZONE: self.pick(ZONES)}))
        affinity = {
            PREFERRED: [{"weight": w, "preference": self.node_term()} for w in self.some((1, 30, 100), 3, 0)]
        }
        if self.chance(0.7):
            affinity[REQUIRED] = {"nodeSelectorTerms": [self.node_term() for _ in range(self.pick((1, 2)))]}
        spec["affinity"]["nodeAffinity"] = affinity

    def add_ports(self, spec):
        number = self.pick((80, 443))
        port = {"containerPort": number, "hostPort": number}
        port |= self.maybe(protocol=("TCP", "UDP"), hostIP=("0.0.0.0", "127.0.0.1", "127.0.0.2"))
        if self.chance(0.6):
            spec["containers"][0]["ports"] = [port]
        else:
            init = builders.container("proxy", sidecar=self.chance(0.7)) | {"ports": [port]}
            spec.setdefault("initContainers", []).append(init)

    def selector(self):
        """Mostly by app. Sometimes empty, and sometimes absent."""
        by_app = {"matchLabels": {"app": self.pick(APPS)}}
        unusual = (
            {"matchExpressions": [expression("app", self.pick(("In", "NotIn")), *self.some(APPS))]},
            by_app | {"matchExpressions": [expression("version", self.pick(("Exists", "DoesNotExist")))]},
            {"matchLabels": {"app": "nobody"}},
            self.pick(({}, None)),
        )
        return by_app if self.chance(0.6) else self.pick(unusual)

    def pod_term(self, keys):
        term = {"topologyKey": self.pick(keys), "labelSelector": self.selector()}
        if self.chance(0.5):
            term |= self.maybe(
                namespaces=(["red-1"], ["default", "red-2"]),
                namespaceSelector=({}, {"matchLabels": {"team": "red"}}),
            )
        return term

    def add_pod_affinity(self, spec):
        for side in self.some(("podAffinity", "podAntiAffinity")):
            keys = (HOST, ZONE, "disk") if side == "podAffinity" else (HOST, HOST, HOST, ZONE, "rank")
            spec["affinity"][side] = {
                REQUIRED: [self.pod_term(keys) for _ in range(self.pick((0, 1, 1, 2)))],
                PREFERRED: [
                    {"weight": w, "podAffinityTerm": self.pod_term(keys)} for w in self.some((5, 50), 2, 0)
                ],
            }

    def add_spread(self, spec):
        spec["topologySpreadConstraints"] = constraints = []
        for key in self.some((HOST, ZONE, "disk")):
            policies = ("Honor", "Ignore")
            constraint = {
                "topologyKey": key,
                "maxSkew": self.pick((1, 1, 2)),
                "labelSelector": self.selector(),
            }
            constraint |= self.maybe(nodeAffinityPolicy=policies, nodeTaintsPolicy=policies)
            constraint["whenUnsatisfiable"] = self.pick(("DoNotSchedule", "DoNotSchedule", "ScheduleAnyway"))
            if constraint["whenUnsatisfiable"] == "DoNotSchedule":
                constraint |= self.maybe(minDomains=(2, 3, 4))
            if list(constraint["labelSelector"] or ()) == ["matchLabels"]:
                constraint |= self.maybe(matchLabelKeys=(["version"],))
            constraints.append(constraint)

    def add_disks(self, spec):
        shared = {"readOnly": self.chance(0.5)}
        source = self.pick(
            (
                {"gcePersistentDisk": {"pdName": "disk"} | shared},
                {"awsElasticBlockStore": {"volumeID": "vol-1"} | shared},
                {
                    "iscsi": {"targetPortal": "127.0.0.1:3260", "iqn": "iqn.2001-04.com.example:a", "lun": 0}
                    | shared
                },
                {"rbd": {"monitors": self.some(("m1", "m2", "m3")), "image": "disk"} | shared},
            )
        )
        spec["volumes"].append({"name": "disk"} | source)

    def add_bound_claims(self, spec):
        self.mount(spec, [f"bound-{index}" for index in self.some(range(13))])  # the last does not exist

    def add_unbound_claims(self, spec):
        self.mount(spec, [f"unbound-{index}" for index in self.some(range(14), 3)])

    def mount(self, spec, claims):
        spec["volumes"] += [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
