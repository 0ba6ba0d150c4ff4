from tests.builders import manifest, node, pod, pods, quota
from tests.commands import simulate


def used(*objects):
    return simulate([node("n"), quota("default", max={"cpu": 100}), *objects]).json["quotas"][0]["used"][
        "cpu"
    ]


def with_resources(resources, **spec):
    return pod("p", spec={"containers": [{"name": "c", "resources": resources}], **spec})


def test_requests_default_to_limits():
    assert used(with_resources({"limits": {"cpu": 2}})) == "2"
    assert used(with_resources({"limits": {"cpu": 2}, "requests": {"cpu": 0.5}})) == "500m"
    assert used(pod("p", spec={"resources": {"limits": {"cpu": 3}}})) == "3"
    assert used(pod("p", cpu=1, spec={"resources": {"limits": {"cpu": 3}}})) == "1"


def test_a_limit_range_fills_in_only_what_is_missing():
    limits = [{"type": "Container", "default": {"cpu": 4}, "defaultRequest": {"cpu": 3}}]
    limit_range = manifest("v1", "LimitRange", "default/r", spec={"limits": limits})
    assert used(limit_range, with_resources({})) == "3"
    assert used(limit_range, with_resources({"limits": {"cpu": 1}})) == "1"


def test_a_runtime_class_adds_its_overhead():
    runtime = manifest("node.k8s.io/v1", "RuntimeClass", "vm", overhead={"podFixed": {"cpu": "250m"}})
    assert used(runtime, pod("p", cpu=1, spec={"runtimeClassName": "vm"})) == "1250m"


def test_priority_comes_from_the_class_or_the_default_class():
    def winner(newcomer, **fields):
        gold = manifest("scheduling.k8s.io/v1", "PriorityClass", "gold", value=5, **fields)
        nodes = simulate([node("n", cpu=1), pod("old", on="n", cpu=1, priority=1), newcomer], [gold]).nodes
        return "new" if nodes["default/new"] else "old"

    assert winner(pod("new", cpu=1)) == "old"
    assert winner(pod("new", cpu=1), globalDefault=True) == "new"
    assert winner(pod("new", cpu=1, priority="gold")) == "new"
    assert winner(pod("new", cpu=1, priority="gold"), preemptionPolicy="Never") == "old"
    assert winner(pod("new", cpu=1, priority="system-node-critical")) == "new"


def test_a_bare_node_gets_what_its_kubelet_would_report():
    bare = manifest("v1", "Node", "n", status={"capacity": {"cpu": 1}})
    selecting = pods("p", 2, cpu=1, spec={"nodeSelector": {"kubernetes.io/hostname": "n"}})
    assert list(simulate([bare, *selecting]).nodes.values()) == ["n", None]


def test_pods_on_the_host_network_compete_for_ports():
    spec = {"hostNetwork": True, "containers": [{"name": "c", "ports": [{"containerPort": 80}]}]}
    assert list(simulate([node("n"), *pods("p", 2, spec=spec)]).nodes.values()) == ["n", None]


def test_label_keys_and_namespace_names_narrow_an_affinity_term():
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {},
        "matchLabelKeys": ["version"],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "old"}},
    }
    spec = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    new = [pod(f"new/v{version}", labels={"version": version}, spec=spec) for version in "12"]
    nodes = simulate([node("n"), pod("old/p", on="n", labels={"version": "1"}), *new]).nodes
    assert (nodes["new/v1"], nodes["new/v2"]) == (None, "n")
