"""Autoscalers see only as many of a quota's waiting pods as its limits would admit."""

import pytest

from berth.core.queue.over_quota import REVIEWED_PER_STEP
from common.framework.decisions import MarkUnschedulable
from tests.builders import GANG, GPU, QUOTA, configuration, gang, node, pod, pods, quota
from tests.world import World


def gpu(amount):
    return {"gpu": amount}


def with_reason(world, reason):
    records = (world.record(key) for kind, key in world.objects if kind == "Pod")
    return sorted(pod.key for pod in records if pod.unscheduled and pod.unscheduled.reason == reason)


def asking(world):
    """The pods that an autoscaler sees, once a review has had time to run."""
    return with_reason(world.advance(5), "Unschedulable")


def marks(world):
    return [decision for decision in world.decisions if isinstance(decision, MarkUnschedulable)]


@pytest.fixture
def world():
    return World().apply(
        node("n1", gpu=1), quota("a", max=gpu(3)), pod("a/old", on="n1", gpu=1), *pods("a/p", 6, gpu=1)
    )


def test_each_pod_gets_the_right_reason_in_its_first_and_only_write(world):
    assert asking(world) == ["a/p0", "a/p1"]
    assert [mark.reason for mark in marks(world)] == ["Unschedulable"] * 2 + ["QuotaExceeded"] * 4
    assert world.message("a/p2").endswith(
        " A new node would not help: the max of quota a/quota has no nvidia.com/gpu left for it, "
        "after the pods ahead of it."
    )


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        pytest.param(lambda w: w.apply(quota("a", max=gpu(4))), ["a/p0", "a/p1", "a/p2"], id="max raised"),
        pytest.param(lambda w: w.apply(quota("a", max=gpu(2))), ["a/p0"], id="max lowered"),
        pytest.param(lambda w: w.delete("Pod", "a/p0"), ["a/p1", "a/p2"], id="waiting pod deleted"),
        pytest.param(lambda w: w.delete("Pod", "a/old"), ["a/p1", "a/p2"], id="running pod ended"),
        pytest.param(lambda w: w.apply(pod("a/other", on="n1", gpu=1)), ["a/p0"], id="usage grew"),
        pytest.param(lambda w: w.apply(node("n2", gpu=1)), ["a/p1"], id="node bought"),
        pytest.param(
            lambda w: w.apply(pod("a/urgent", gpu=1, priority=1, spec={"preemptionPolicy": "Never"})),
            ["a/p0", "a/urgent"],
            id="higher priority came",
        ),
        pytest.param(
            lambda w: w.delete("ElasticQuota", "a/quota"), [f"a/p{n}" for n in range(6)], id="no quota"
        ),
        pytest.param(lambda w: w.restart(), ["a/p0", "a/p1"], id="restart"),
    ],
)
def test_the_reasons_follow(world, change, expected):
    change(world.advance(5))
    assert asking(world) == expected


def test_a_change_rewrites_only_the_pods_whose_reason_it_changes(world):
    world.advance(5).decisions.clear()
    for most in (1, 6, 4):
        world.apply(quota("a", max=gpu(most))).run()
    assert [mark.pod.name for mark in marks(world.advance(200))] == ["p2"]


def test_a_pod_that_is_too_large_for_what_is_left_does_not_hide_smaller_ones():
    world = World().apply(
        node("n1"), quota("a", max=gpu(3)), *pods("a/two", 2, gpu=2), *pods("a/one", 2, gpu=1)
    )
    assert asking(world) == ["a/one0", "a/two0"]


@pytest.mark.parametrize(
    "limits",
    [
        pytest.param([quota("a"), quota("b", gpu(3)), quota("idle", gpu(1))], id="the pool"),
        pytest.param(
            [
                quota("org", gpu(3), gpu(4), children="*"),
                quota("a", parent="org/quota"),
                quota("b", gpu(3), parent="org/quota"),
                quota("idle", gpu(9)),
            ],
            id="a parent's max",
        ),
    ],
)
def test_a_shared_limit_is_counted_once_and_entitled_pods_come_first(limits):
    world = World().apply(node("n1"), *limits, *pods("a/p", 5, gpu=1)).run().apply(*pods("b/p", 3, gpu=1))
    assert asking(world) == ["a/p0", "b/p0", "b/p1", "b/p2"]


@pytest.mark.parametrize(
    ("size", "min_member", "expected"),
    [
        (3, 3, ["a/job-0", "a/job-1", "a/job-2", "a/p"]),
        (5, 5, ["a/p"]),
        (6, 2, ["a/job-0", "a/job-1", "a/job-2", "a/job-3"]),
        (5, 9, ["a/p"]),
    ],
)
def test_a_gangs_minimum_counts_whole_and_further_members_singly(size, min_member, expected):
    world = World(configuration([GANG, QUOTA])).apply(node("n1"), quota("a", max=gpu(4)))
    assert asking(world.apply(*gang("a/job", size, min_member, gpu=1), pod("a/p", gpu=1))) == expected


def test_every_member_of_a_large_gang_gets_its_new_reason():
    world = World(configuration([GANG, QUOTA])).apply(node("n1"), quota("a"), *gang("a/job", 300, gpu=1))
    assert len(asking(world)) == 300
    assert asking(world.apply(quota("a", max=gpu(299))).advance(60)) == []


def test_a_min_that_is_not_for_lending_is_kept_for_its_owner():
    world = World().apply(node("n1"), quota("a"), quota("b", gpu(3), lending_limit='{"nvidia.com/gpu": 1}'))
    assert asking(world.apply(*pods("a/p", 3, gpu=1), *pods("b/p", 2, gpu=1))) == ["a/p0", "b/p0", "b/p1"]


@pytest.mark.parametrize(("reclaim", "expected"), [(True, ["b/p"]), (False, [])])
def test_an_entitled_pod_asks_for_a_node_although_borrowers_fill_the_pool(reclaim, expected):
    world = World(configuration(args={QUOTA: {"reclaim": reclaim}}))
    world.apply(node("n1", gpu=1), quota("a"), quota("b", gpu(1)), pod("a/p", on="n1", gpu=1))
    assert asking(world.apply(pod("b/p", gpu=1, spec={"nodeSelector": {"new": "kind"}}))) == expected


def test_pods_that_are_not_preemptible_ask_only_up_to_the_min():
    kept = pods("a/p", 3, gpu=1, labels={"berth.scheduler/preemptible": "false"})
    assert asking(World().apply(node("n1"), quota("a", gpu(1)), quota("b", gpu(9)), *kept)) == ["a/p0"]


def test_no_node_helps_under_a_quota_that_cannot_be_read():
    world = World().apply(node("n1"), quota("a", gpu(2), gpu(1)), pod("a/p"), pod("free/p", gpu=1))
    assert (asking(world), with_reason(world, "QuotaExceeded")) == (["free/p"], ["a/p"])


def test_the_max_of_a_flavor_counts_the_pods_that_select_it():
    flavor = {"name": "example.com/h100", "resource": GPU, "nodeLabels": {"model": "H100"}}
    world = World(configuration(args={QUOTA: {"resourceFlavors": [flavor]}}))
    world.apply(node("n1"), quota("a", max={"example.com/h100": 1}), pod("a/any", gpu=1))
    selecting = pods("a/p", 3, gpu=1, spec={"nodeSelector": {"model": "H100"}})
    assert asking(world.apply(*selecting)) == ["a/any", "a/p0"]


def test_a_nominee_stays_unschedulable():
    slow = {"terminationGracePeriodSeconds": 60}
    world = World().apply(node("n1", gpu=1), quota("a", max=gpu(1)), pod("a/low", on="n1", gpu=1, spec=slow))
    assert asking(world.apply(pod("a/p", gpu=1, priority=1))) == ["a/p"]
    assert world.record("a/p").nominated_node_name == "n1"


def test_a_review_runs_in_slices():
    world = World().apply(node("n1"), quota("a", max=gpu(999)), *pods("a/p", 500, gpu=1)).advance(5)
    world.apply(quota("a", max=gpu(0))).run().now += 5
    written = []
    while world.decisions.clear() or world.step():
        written.append(len(marks(world)))
    assert (sum(written), max(written)) == (500, REVIEWED_PER_STEP)
