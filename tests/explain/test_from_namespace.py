"""What a tenant is told from its own namespace's objects, once a scheduler has written on them."""

import json

import pytest

from berth.explain.from_namespace import explain_from_namespace
from berth.explain.own_quota import NamespaceObjects, own_quota, own_quota_view
from berth.explain.targets import parse_targets
from common.framework.decisions import RecordEvent
from common.objects.pod import POD
from crds.elasticquota import ELASTIC_QUOTA
from crds.podgroup import POD_GROUP
from tests.builders import GANG, GPU, QUOTA, configuration, gang, namespace, node, pod, pods, quota
from tests.world import World

SLOW = {"terminationGracePeriodSeconds": 600}


def settled(*objects):
    config = configuration([QUOTA, GANG, "Backfill"], {"Backfill": {"holdAfterSeconds": 60}})
    return World(config).apply(*objects).advance(20)


def visible(world, name="a"):
    pods, quotas, groups = (
        [one for one in world.cluster.records(kind).values() if one.namespace == name]
        for kind in (POD, ELASTIC_QUOTA, POD_GROUP)
    )
    return NamespaceObjects(name, pods, next(iter(quotas), None), pod_groups={g.name: g for g in groups})


def explain(world, what="p", name="a"):
    return explain_from_namespace(visible(world, name), parse_targets(what, None, name)[-1], ["berth"])


def figures(found):
    return [(one.limit, one.quota, one.used, one.requested, one.allowed, one.fits) for one in found.limits]


def test_a_gang_is_shown_against_its_max_and_the_pool():
    teams = quota("a", {"gpu": 4}, {"gpu": 8}), quota("b", {"gpu": 12})
    running = pod("a/old", on="n", gpu=3), pod("b/old", on="n", gpu=2)
    world = settled(node("n", gpu=16), *teams, *running, *gang("a/x", 4, 3, gpu=2))
    found = explain(world, "podgroup/x")
    assert found.summary == world.message("a/x-0")
    assert figures(found) == [("max", "a/quota", "3", "6", "8", False), ("pool", None, "5", "6", "16", True)]
    assert found.sections[-1].rows == [[GPU, "3 + 6 > 4", "it would borrow"]]
    assert found.suggestions == [
        f"request at most 5 {GPU} for the whole gang",
        f"stop pods of a/quota that hold 1 {GPU}",
        f"ask the cluster's owner to raise a/quota's max {GPU} to 9 "
        "(it would borrow, so it also needs idle room)",
    ]
    assert (found.remedies, "nodes and other namespaces" in found.unseen[0]) == ([], True)


def test_a_place_in_line_a_hold_and_a_nomination_are_answers():
    objects = node("n", gpu=4), quota("a", {"gpu": 4}), pod("a/old", on="n", spec=SLOW, gpu=4)
    world = settled(*objects, pod("a/first", gpu=4)).apply(pod("a/p", gpu=1), pod("a/huge", gpu=5)).run()
    assert explain(world).wait.message == "it is third in line in its namespace"
    assert explain(world.advance(20), "huge").wait is None
    assert explain(world.advance(30), "first").wait.held
    world.apply(pod("a/urgent", priority=9, gpu=1)).run()
    assert "once its victims have gone" in explain(world, "urgent").wait.message
    assert "Preempted by pod a/urgent" in explain(world, "old").summary


@pytest.mark.parametrize(
    ("spec", "cause", "advice"),
    [
        ({"schedulerName": "default-scheduler"}, "is not Berth's", "set its schedulerName to berth"),
        (
            {"schedulingGates": [{"name": "g"}]},
            "has scheduling gates",
            "remove the pod's scheduling gates (g)",
        ),
        ({"nodeSelector": {"a": "b"}}, "didn't match", "check its nodeSelector and node affinity"),
    ],
)
def test_each_cause_has_its_advice(spec, cause, advice):
    found = explain(settled(node("n"), pod("a/p", spec=spec)))
    assert (cause in found.summary, found.suggestions, found.wait) == (True, [advice], None)


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_smaller_gang_is_suggested_only_if_some_members_fit(gpus):
    found = explain(settled(node("n", gpu=gpus), *gang("a/x", 4, gpu=1)), "podgroup/x")
    assert any("minMember" in advice for advice in found.suggestions) == bool(gpus)


def test_a_quota_in_another_namespace_is_read_from_the_pods_condition():
    assigned = namespace("a", annotations={"berth.scheduler/quota": "team/quota"})
    limits = quota("team", {"gpu": 2}, {"gpu": 3, "memory": "1500M"})
    world = settled(
        node("n", gpu=8), assigned, limits, pod("team/old", on="n", gpu=3), pod("a/p", gpu=1, memory="1Gi")
    )
    assert figures(explain(world)) == [
        ("max", "team/quota", "3", "1", "3", False),
        ("max", "team/quota", "0", "1Gi", "1500M", True),
    ]
    view = own_quota_view(visible(world), own_quota(visible(world)))
    assert (view.key, view.min, view.borrowed, view.waiting_pods) == ("team/quota", {GPU: "2"}, {GPU: "1"}, 1)
    assert "Its quota" not in world.apply(pod("team/p", gpu=1)).run().message("team/p")


@pytest.mark.parametrize("limits", [None, [{"limit": "max"}, {"allowed": "many"}, 7]])
def test_without_published_limits_the_spec_serves(limits):
    world = settled(node("n", gpu=8), quota("a", {"gpu": 1}, {"gpu": 1}), pod("a/p", gpu=2))
    found = explain(world.patch("ElasticQuota", "a/quota", {"status": {"limits": limits}}))
    assert figures(found) == [("max", "a/quota", "0", "2", "1", False)]
    assert "the pool" in found.unseen[-1]


def test_nothing_in_a_namespace_names_the_pods_of_another():
    teams = quota("a", {"gpu": 2}), quota("b", {"gpu": 6})
    world = settled(
        node("n", gpu=8), *teams, *gang("a/of-a", 2, spec=SLOW, gpu=2), *pods("a/of-a", 4, spec=SLOW, gpu=1)
    )
    world.apply(*gang("b/of-b", 2, gpu=2), pod("b/of-b-large", gpu=8)).advance(100)
    world.apply(pod("a/of-a-late", gpu=1), pod("b/of-b-urgent", priority=9, gpu=1)).advance(100)
    for key in world.evicted:
        world.delete("Pod", key)
    world.advance(100)
    assert world.evicted
    assert "held" in str([one.message for one in world.events("FailedScheduling")])
    for name, other in (("a", "of-b"), ("b", "of-a")):
        stored = [one for (_, key), one in world.objects.items() if key.startswith(f"{name}/")]
        events = [
            d.message for d in world.decisions if isinstance(d, RecordEvent) and d.object.namespace == name
        ]
        assert other not in json.dumps([stored, events])


def test_a_pod_that_is_larger_than_every_node_is_not_told_to_wait():
    found = explain(settled(node("n1", gpu=8), node("n2", gpu=4), pod("a/p", gpu=16)))
    assert found.wait is None
    assert found.suggestions == [f"request at most 8 {GPU} in one pod, as no node has more"]
