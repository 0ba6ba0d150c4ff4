"""A gang starts whole or not at all, and says why it waits."""

import pytest

from common.framework.decisions import MarkUnschedulable
from crds.podgroup import POD_GROUP
from tests.berth.gangs.helpers import cluster, gpus, nodes, set_phase
from tests.builders import (
    GANG,
    GPU,
    container,
    gang,
    manifest,
    member,
    node,
    pod,
    pod_group,
    pods,
    quota,
    topology,
)

HOST = "kubernetes.io/hostname"


def test_of_two_interleaved_gangs_one_starts_and_then_the_other():
    members = [member(name, index, gpu=8) for index in range(3) for name in "xy"]
    world = cluster(*nodes(4), pod_group("x", 3), pod_group("y", 3), *members).run()
    assert (len(world.placed("default/x")), len(world.placed("default/y"))) == (3, 0)
    for key in world.placed():
        world.delete("Pod", key)
    assert len(world.run().placed("default/y")) == 3


def test_members_wait_for_their_pod_group_and_for_each_other():
    world = cluster(*nodes(3), member("x", 0, gpu=8), member("x", 1, gpu=8)).run()
    assert world.message("x-1") == "gang default/x: there is no PodGroup default/x"
    assert "1 of its 3 members do not exist yet" in world.apply(pod_group("x", 3)).run().message("x-0")
    assert len(world.apply(member("x", 2, gpu=8)).run().placed()) == 3


def test_a_gang_that_cannot_fit_holds_nothing_and_says_how_many_do():
    world = cluster(*nodes(3), *gang("x", 4, gpu=8)).run()
    assert not world.ledger.holdings
    assert world.message("x-3").startswith(
        "gang default/x: 3 of 4 members fit; for the next, 0/3 nodes are available: 3 Insufficient nvidia"
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.patch("PodGroup", "default/x", {"spec": {"minMember": 2}}),
        lambda world: world.apply(node("new", gpu=8)),
        lambda world: world.delete("Pod", "default/old"),
    ],
)
def test_what_helps_a_gang_wakes_it(change):
    world = cluster(*nodes(3), pod("old", on="n0", gpu=8), *gang("x", 3, gpu=8)).run()
    assert len(change(world).run().placed("default/x")) >= 2


def test_what_cannot_help_a_gang_does_not_wake_it():
    world = cluster(*nodes(3), pod("old", on="n0", gpu=8), pod("small", on="n0", cpu=1), *gang("x", 3, gpu=8))
    attempts = world.run().attempts
    world.delete("Pod", "default/small").apply(node("cpus"), pod_group("other", 1))
    world.patch("PodGroup", "default/x", {"status": {"phase": "Pending"}})
    assert world.run().attempts == attempts


def test_members_above_the_minimum_follow_one_by_one():
    world = cluster(*nodes(3), *gang("x", 5, 2, gpu=8)).run()
    assert len(world.placed()) == 3
    assert len(world.apply(node("new", gpu=8)).run().placed()) == 4


def test_a_gang_that_falls_short_starts_its_waiting_members_together():
    world = cluster(*nodes(2), *gang("x", 4, 2, gpu=8)).run()
    world.patch("Node", "n0", {"spec": {"unschedulable": True}})
    for key in world.placed():
        world.delete("Pod", key)
    assert not world.run().placed()
    assert len(world.apply(node("new", gpu=8)).run().placed()) == 2


def test_a_member_that_can_never_fit_is_left_out_if_others_make_the_minimum():
    world = cluster(
        *nodes(2), pod_group("x", 2), member("x", 0, gpu=9), member("x", 1, gpu=8), member("x", 2, gpu=8)
    )
    assert world.run().placed().keys() == {"default/x-1", "default/x-2"}


def test_a_gated_member_does_not_count_until_its_gate_is_lifted():
    gated = member("x", 1, spec={"schedulingGates": [{"name": "later"}]})
    world = cluster(*nodes(1), pod_group("x", 2), member("x", 0), gated).run()
    assert not world.placed()
    assert len(world.patch("Pod", "default/x-1", {"spec": {"schedulingGates": []}}).run().placed()) == 2


def test_a_launcher_does_not_take_a_workers_node():
    workers = (member("x", index, gpu=8, cpu=14) for index in (1, 2))
    large = (node(name, gpu=8, cpu=16) for name in ("n0", "n1"))
    world = cluster(*large, node("small", cpu=4), pod_group("x", 3), member("x", 0, cpu=4), *workers).run()
    assert (world.node_of("x-0"), len(world.placed())) == ("small", 3)


def selecting(kind, labels):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": labels}}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def test_workers_with_affinity_for_their_head_are_placed_after_it():
    workers = (member("x", index, gpu=2, spec=selecting("podAffinity", {"role": "head"})) for index in (0, 1))
    world = cluster(*nodes(2), pod_group("x", 3), *workers, member("x", 2, {"role": "head"})).run()
    assert (len(world.placed()), len(set(world.placed().values()))) == (3, 1)


@pytest.mark.parametrize(
    "spec",
    [
        selecting("podAntiAffinity", {"scheduling.x-k8s.io/pod-group": "x"}),
        {"containers": [container() | {"ports": [{"containerPort": 22, "hostPort": 22}]}]},
    ],
)
def test_members_that_repel_each_other_get_a_node_each(spec):
    world = cluster(*nodes(6), *gang("x", 7, spec=spec)).run()
    assert "6 of 7 members fit" in world.message("x-0")
    assert len(set(world.apply(node("new")).run().placed().values())) == 7


def test_a_stated_preference_to_spread_is_scored_for_each_member():
    selector = {"matchLabels": {"scheduling.x-k8s.io/pod-group": "x"}}
    spread = {
        "maxSkew": 1,
        "topologyKey": HOST,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": selector,
    }
    world = cluster(*nodes(4), *gang("x", 4, spec={"topologySpreadConstraints": [spread]})).run()
    assert len(set(world.placed().values())) == 4


def test_a_quota_admits_whole_gangs():
    world = cluster(
        *nodes(6), quota("a", gpus(32), gpus(32)), *gang("a/x", 3, gpu=8), *gang("a/y", 3, gpu=8)
    ).run()
    assert len(world.placed("a/x")) == len(world.placed()) == 3
    assert "1 of 3 members fit in the quota" in world.message("a/y-0")
    assert "used 24, requested 24, max 32" in world.message("a/y-0")
    attempts = world.apply(quota("a", gpus(40), gpus(40))).run().attempts
    assert (len(world.placed()), attempts) == (3, world.attempts)
    assert len(world.apply(quota("a", gpus(48), gpus(48))).run().placed()) == 6


@pytest.mark.parametrize(("sizes", "placed"), [((3, 3, 2), 0), ((3, 3, 1), 3)])
def test_members_are_aligned_together(sizes, placed):
    members = (member("x", index, gpu=size) for index, size in enumerate(sizes))
    world = cluster(*nodes(1), topology("n0", gpus(4), gpus(4)), pod_group("x", 3), *members).run()
    assert len(world.placed()) == placed


def test_min_resources_must_fit_the_cluster_before_the_first_member_starts():
    group = pod_group("x", 1, minResources={"nvidia.com/gpu": 12})
    world = cluster(*nodes(2), pod("old", on="n0", gpu=8), group, member("x", 0, gpu=1)).run()
    assert "it needs 11 more nvidia.com/gpu, and the cluster has 7 free" in world.message("x-0")
    assert world.delete("Pod", "default/old").run().node_of("x-0")
    assert world.apply(pod("new", gpu=8), member("x", 1, gpu=1)).run().node_of("x-1")


def test_min_resources_must_fit_the_quota():
    group = pod_group("a/x", 1, minResources={"cpu": 5})
    world = cluster(*nodes(1), quota("a", max={"cpu": 4}), group, member("a/x", 0, cpu=1)).run()
    assert "not the rest of its minResources" in world.message("a/x-0")
    assert world.apply(quota("a", max={"cpu": 5})).run().placed()


def test_a_replacement_counts_finished_members_after_a_restart():
    world = cluster(*nodes(3), *gang("x", 3, gpu=8)).run()
    set_phase(world, "default/x-0", "Succeeded").delete("Pod", "default/x-1").restart()
    assert world.apply(member("x", 3, gpu=8)).run().node_of("x-3")


def annotated(name, count, owner=None, labels=None, **keys):
    annotations = {f"berth.scheduler/{key.replace('_', '-')}": value for key, value in keys.items()}
    made = pods(name, count, gpu=8, labels=labels, annotations=annotations)
    for one in made if owner else ():
        one["metadata"]["ownerReferences"] = [
            {"kind": "Job", "name": owner, "uid": owner, "controller": True}
        ]
    return made


def test_the_pods_of_one_controller_are_a_gang():
    world = cluster(
        *nodes(4), *annotated("x", 3, "x", min_member="3"), *annotated("y", 3, "y", min_member="3")
    )
    assert len(world.run().placed()) == len(world.placed("default/x")) == 3


def test_a_label_makes_one_gang_of_several_controllers():
    keys = {"labels": {"set": "s"}, "min_member": "4", "group_by": "set"}
    world = cluster(*nodes(3), *annotated("x", 2, "x", **keys), *annotated("y", 2, "y", **keys)).run()
    assert "gang default/s: 3 of 4 members fit" in world.message("y1")


@pytest.mark.parametrize(
    ("manifests", "cause"),
    [
        (annotated("x-", 1, "x", min_member="three"), "min-member: 'three' must be a whole number"),
        (annotated("x-", 1, min_member="1"), "the pod has no controller"),
        (annotated("x-", 1, min_member="1", group_by="set"), "the pod has no label set"),
        (annotated("x-", 1, "x", min_member="5000"), "above the limit of 1024"),
        (annotated("x-", 1, "x", min_member="1", topology_required="a b"), "must be the key of a label"),
        ([pod_group("x", "many"), member("x", 0)], "its PodGroup is malformed: spec.minMember"),
        ([pod_group("x", 1025), member("x", 0)], "above the limit of 1024"),
        ([pod_group("x", 1, minResources={"cpu": "lots"}), member("x", 0)], "spec.minResources: cpu"),
    ],
)
def test_what_is_malformed_holds_only_its_own_pods(manifests, cause):
    world = cluster(*nodes(1), *manifests, pod("other")).run()
    assert cause in world.message("x-0")
    assert world.placed().keys() == {"default/other"}


def test_without_the_crd_only_the_pods_that_name_a_pod_group_wait():
    world = cluster(*nodes(1))
    world.scheduler.set_available(POD_GROUP, "install it")
    world.apply(*gang("x", 1), *annotated("y", 1, "y", min_member="1")).run()
    assert (world.message("x-0"), len(world.placed())) == (
        "gang default/x: its PodGroup cannot be read: install it",
        1,
    )
    world.scheduler.set_available(POD_GROUP, None)
    assert world.run().node_of("x-0")


def test_a_pod_of_a_volcano_group_is_bound_with_a_warning():
    world = cluster(*nodes(1), pod("p", annotations={"scheduling.k8s.io/group-name": "g"})).run()
    assert (world.node_of("p"), len(world.events("GangIgnored"))) == ("n0", 1)


def test_a_large_gang_that_arrives_slowly_is_not_rewritten_for_each_member():
    world = cluster(*nodes(1), pod_group("x", 400))
    for index in range(399):
        world.apply(member("x", index)).advance(0.05)
    marks = [decision for decision in world.advance(60).decisions if isinstance(decision, MarkUnschedulable)]
    assert len(marks) < 20 * 399
    assert {world.message(f"x-{index}") for index in range(399)} == {world.message("x-0")}


def test_the_metrics_follow_a_gang():
    world = cluster(*nodes(1), *gang("x", 2, gpu=8), plugins=[GANG]).run()
    assert world.metric("berth_gangs", state="waiting") == 1
    world.advance(30).apply(node("new", gpu=8)).run()
    assert [world.metric("berth_gangs", state=state) for state in ("waiting", "partial", "whole")] == [
        0,
        0,
        1,
    ]
    assert world.metric("berth_gang_wait_seconds_sum") == 30


def test_min_resources_of_a_resource_that_a_device_class_backs_do_not_need_it_on_nodes():
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "d", "nodeName": "n", "pool": pool, "devices": [{"name": f"g{i}"} for i in range(4)]}
    world = cluster(node("n"), manifest("resource.k8s.io/v1", "ResourceSlice", "s", spec=spec))
    world.apply(manifest("resource.k8s.io/v1", "DeviceClass", "c", spec={"extendedResourceName": GPU}))
    world.apply(pod_group("a/g", 1, minResources={GPU: "3"}), member("a/g", 0, gpu=1))
    assert world.advance(1).node_of("a/g-0") == "n"
