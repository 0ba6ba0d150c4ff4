import json

from tests.builders import GPU, QUOTA, configuration, node, pod, pods, quota, topology
from tests.commands import berth, over

TREE = [
    node("n", gpu=16),
    quota("top", {"gpu": 4}, children="*"),
    quota("a", {"gpu": 1}, {"gpu": 6}, parent="top/quota"),
    quota("b", {"gpu": 3}, parent="top/quota"),
    quota("other", {"gpu": 4}),
    *pods("a/p", 8, gpu=1),
]


def test_loans_add_up_at_every_level():
    quotas = over([TREE], "quotas", "-o", "json").json["quotas"]
    figures = {
        q["namespace"]: [q[field].get(GPU) for field in ("used", "borrowed", "lent", "waiting")]
        for q in quotas
    }
    assert figures == {
        "other": ["0", None, "2", None],
        "top": ["6", "2", None, "2"],
        "a": ["6", "5", None, "2"],
        "b": ["0", None, "3", None],
    }


def test_a_namespace_selects_its_quota_and_the_ancestors():
    header, top, leaf = over([TREE], "quotas", "-n", "b").out.splitlines()
    assert header.startswith("QUOTA")
    assert top.startswith("top/quota")
    assert top.endswith("[###########+++++]")
    assert leaf.startswith("  b/quota")


def test_a_quota_that_cannot_be_read_is_listed_with_its_fault():
    assert (
        "a/quota: spec: min cpu 2 is above max 1"
        in over([[quota("a", {"cpu": 2}, {"cpu": 1})]], "quotas").out
    )


def test_zones_show_what_is_reserved():
    objects = [node("n"), topology("n", {"cpu": (6, 8)}, {"cpu": 8}), pod("p", guaranteed=True, cpu=4)]
    [view] = over([objects], "topology", "n", "-o", "json").json["nodes"]
    assert (view["policy"], view["stale"]) == ("single-numa-node", False)
    assert view["zones"][0]["resources"] == [{"name": "cpu", "free": "2", "reserved": "4", "total": "8"}]
    assert over([objects], "topology", "absent").status == 1


def test_an_unreadable_report_says_why():
    assert "n: topologyManagerPolicy is 'odd'" in over([[topology("n", policy="odd")]], "topology").out


def test_a_view_needs_its_plugin():
    result = over([[node("n")]], "topology", config=configuration([QUOTA]))
    assert result.err == "error: no profile of the configuration enables NodeResourceTopologyMatch\n"


def test_config_check_resolves_plugins_args_and_events():
    config = json.dumps(configuration([QUOTA], {QUOTA: {"fairSharing": True}}, parallelism=4)).encode()
    config = config.replace(b'"plugins": {', b'"plugins": {"score": {"disabled": [{"name": "*"}]}, ')
    view = berth("config", "check", "-", "-o", "json", stdin=config).json
    [profile] = view["profiles"]
    assert (QUOTA in profile["plugins"]["preFilter"], profile["plugins"]["score"]) == (True, [])
    assert profile["args"][QUOTA]["fairSharing"] is True
    resource = "elasticquotas.v1alpha1.scheduling.x-k8s.io"
    assert {"plugin": QUOTA, "resource": resource, "actions": ["Add", "Delete", "Update"]} in profile[
        "events"
    ]
    assert view["ignored"] == ["parallelism"]
