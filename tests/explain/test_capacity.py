"""`berth capacity`."""

from tests.builders import GANG, GPU, QUOTA, configuration, node, pod, pods, quota, topology
from tests.commands import over

MODEL, RACK = "nvidia.com/gpu.product", "example.com/rack"


def machine(name, model="H100", rack="r1", **spec):
    return node(name, {MODEL: model, RACK: rack}, spec, gpu=8)


def capacity(manifests, *flags, config=None):
    return over([manifests], "capacity", "-o", "json", "-n", "a", *flags, config=config).json


def largest(found, when):
    return {
        one["model"]: tuple(map(one[when].get, ("pod", "gang", "gangInOneDomain")))
        for one in found["largest"]
    }


def test_devices_are_counted_by_model_and_domain_without_cordoned_nodes():
    site = (
        machine("n1"),
        machine("n2"),
        machine("n3", rack="r2"),
        machine("t", "T4"),
        machine("off", unschedulable=True),
    )
    found = capacity([*site, *pods("b/p", 3, on="n1", gpu=2)], "--domain", RACK)
    fields = "resource", "model", "domain", "nodes", "freeNodes", "total", "free"
    assert [[one[field] for field in fields] for one in found["devices"]] == [
        [GPU, "H100", "r1", 2, 1, 16, 10],
        [GPU, "H100", "r2", 1, 1, 8, 8],
        [GPU, "T4", "r1", 1, 1, 8, 8],
    ]
    assert largest(found, "now") == {"H100": (8, 2, 1), "T4": (8, 1, 1)}


def test_devices_that_the_usual_pods_cannot_use_are_stranded():
    manifests = [machine("n1"), machine("n2"), pod("b/p", on="n1", gpu=5)]
    assert capacity(manifests)["devices"][0]["stranded"] == 3
    assert capacity(manifests, config=configuration([QUOTA]))["devices"][0]["stranded"] is None


def test_reclaim_counts_up_to_the_min():
    site = [one for n in range(4) for one in (machine(f"n{n}"), pod(f"b/p{n}", on=f"n{n}", gpu=6))]
    found = capacity([*site, quota("a", {"gpu": 24}), quota("b", {"gpu": 0}), quota("c", {"gpu": 8})])
    assert (largest(found, "now"), largest(found, "withReclaim")) == (
        {"H100": (2, 4, None)},
        {"H100": (8, 3, None)},
    )


def test_a_gang_that_was_not_tried_larger_says_so(monkeypatch):
    monkeypatch.setattr("berth.explain.capacity._LARGEST_WITH_RECLAIM", 1)
    site = [one for n in range(4) for one in (machine(f"n{n}"), pod(f"b/p{n}", on=f"n{n}", gpu=8))]
    quotas = quota("a", {"gpu": 32}), quota("b", {"gpu": 0})
    assert "2 x 8 or more" in over([[*site, *quotas]], "capacity", "-n", "a").out


def test_a_max_and_the_zones_bound_the_answer():
    site = (
        machine("n1"),
        topology("n1", {"gpu": 4}, {"gpu": 4}),
        machine("n2"),
        topology("n2", {"gpu": 4}, {"gpu": 4}),
    )
    assert largest(capacity([*site, quota("a", max={"gpu": 14})]), "now") == {"H100": (4, 3, None)}


def test_only_the_devices_own_taint_is_tolerated_unless_others_are_named():
    site = [
        machine(f"n{n}", taints=[{"key": key, "effect": "NoSchedule"}]) for n, key in enumerate((GPU, "team"))
    ]
    assert largest(capacity(site), "now") == {"H100": (8, 1, None)}
    assert largest(capacity(site, "--toleration", "team"), "now") == {"H100": (8, 2, None)}


def test_the_narrowest_level_is_the_default_domain():
    config = configuration([GANG], {GANG: {"topologyLevels": [MODEL, RACK]}})
    assert capacity([machine("n1")], config=config)["devices"][0]["domain"] == "H100/r1"


def test_a_wrong_option_is_named():
    assert (
        "--domain: 'a b' must be the key of a label"
        in over([[machine("n")]], "capacity", "--domain", "a b").err
    )
    assert "there is no profile x" in over([[machine("n")]], "capacity", "--scheduler-name", "x").err


def test_a_misspelt_namespace_or_label_gets_a_warning():
    site = [machine("n1"), quota("speech", {"gpu": 8})]
    warned = over([site], "capacity", "-n", "speach", "--domain", "example.com/rak").err
    assert "the namespace speach has no quota; did you mean speech?" in warned
    assert f"no node has the label example.com/rak; did you mean {RACK}?" in warned
    assert not over([site], "capacity", "-n", "speech", "--domain", RACK).err
