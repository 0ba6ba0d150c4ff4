"""The arg resourceFlavors: a pod's charge depends on its node."""

import json

import pytest

from berth.config import parse_configuration
from berth.config.validation import FieldError
from tests.builders import GANG, GPU, QUOTA, configuration, gang, node, pod, pods, quota
from tests.commands import berth
from tests.elasticquota.helpers import PINNED, SLOW, cluster, gpu, running, used
from tests.world import World

H100 = "example.com/h100"
FLAVOR = {"name": H100, "resource": GPU, "nodeLabels": {"model": "H100"}}
FAST = {"nodeSelector": {"model": "H100"}}


def fast(name, gpus=4):
    return node(name, {"model": "H100"}, gpu=gpus)


def mixed(*manifests, **args):
    """n1 has four GPUs without a flavor, and fast1 has four H100s."""
    return cluster(node("n1", gpu=4), fast("fast1"), *manifests, resourceFlavors=[FLAVOR], **args)


def test_a_flavor_at_its_max_closes_only_its_own_nodes():
    world = mixed(quota("a", max={H100: 1}), *pods("a/p", 6, gpu=1))
    assert sorted(world.placed().values()) == ["fast1"] + ["n1"] * 4
    assert f"1 node(s) where quota a/quota would exceed its max for {H100}" in world.message("a/p5")
    assert used(world, "a/quota") == {H100: "1", GPU: "5"}


@pytest.mark.parametrize(
    "help_it",
    [
        lambda world: world.delete("Pod", "a/old"),
        lambda world: world.apply(quota("a", {H100: 2})),
        lambda world: world.apply(node("n2", gpu=1)),
        lambda world: world.apply(node("fast1", gpu=4)),
    ],
    ids=["a pod ends", "the limit is raised", "another node comes", "the node is relabelled"],
)
@pytest.mark.parametrize("limit", ["min", "max"])
def test_a_pod_that_a_flavor_holds_is_woken(help_it, limit):
    world = mixed(quota("a", **{limit: {H100: 1}}), pod("a/old", on="fast1", gpu=1)).delete("Node", "n1")
    assert not world.apply(pod("a/p", gpu=1)).run().node_of("a/p")
    assert help_it(world).run().node_of("a/p")


def test_a_pod_that_is_not_preemptible_stays_within_the_flavors_min():
    world = mixed(
        quota("a", {H100: 1}), quota("b", {H100: 3}), *pods("a/p", 2, gpu=1, labels=PINNED, spec=FAST)
    )
    assert running(world, "a") == [1]


def test_a_flavor_is_reclaimed_from_a_quota_within_its_min_of_gpus():
    quotas = quota("a", gpu(4)), quota("b", {"gpu": 4, H100: 4})
    world = mixed(*quotas, *pods("a/p", 4, on="fast1", gpu=1), pod("b/p", gpu=2, spec=FAST))
    assert (world.node_of("b/p"), len(world.evicted)) == ("fast1", 2)


def test_a_min_of_gpus_gives_no_right_to_a_flavor():
    quotas = quota("a", gpu(4)), quota("b", {H100: 4})
    world = mixed(*quotas, pod("b/fast", on="fast1", gpu=4), pod("b/slow", on="n1", gpu=4, priority=9))
    assert not world.apply(pod("a/picky", gpu=1, spec=FAST)).run().evicted
    assert world.apply(pod("a/p", gpu=1)).run().evicted == ["b/slow"]


def test_victims_for_a_flavors_pool_may_be_on_another_node():
    world = mixed(fast("fast2", 8), quota("a"), quota("b", {H100: 8}), pod("a/old", on="fast1", gpu=1))
    assert world.apply(pod("b/p", gpu=8)).run().placed() == {"b/p": "fast2"}


def test_priority_frees_a_flavors_max_although_other_nodes_are_full():
    world = mixed(quota("a", max={H100: 1}), pod("a/low", on="fast1", gpu=1), pod("free/p", on="n1", gpu=4))
    assert world.apply(pod("a/high", gpu=1, priority=9)).run().evicted == ["a/low"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_pod_that_is_entitled_only_in_its_flavor_clears_no_overdraft(restart):
    quotas = quota("a", gpu(1)), quota("b", {H100: 1})
    world = mixed(*quotas, *pods("a/p", 3, on="fast1", gpu=1, spec=SLOW), pod("b/p", gpu=1))
    world.delete("Pod", *world.evicted)
    if restart:
        world.restart()
    assert (world.advance(60).node_of("b/p"), len(world.evicted)) == ("fast1", 1)


def test_a_file_that_enables_the_plugin_point_by_point_gets_its_filter():
    plugins = {point: {"enabled": [{"name": QUOTA}]} for point in ("preFilter", "postFilter", "reserve")}
    args = [{"name": QUOTA, "args": {"resourceFlavors": [FLAVOR]}}]
    world = World(
        configuration(profiles=[{"schedulerName": "berth", "plugins": plugins, "pluginConfig": args}])
    )
    assert not world.apply(fast("fast1"), quota("a", max={H100: 0}), pod("a/p", gpu=1)).run().placed()


@pytest.mark.parametrize(
    ("flavors", "error"),
    [
        ([FLAVOR | {"name": "h100"}], r"\[0\].name: h100 needs a domain"),
        ([FLAVOR | {"resource": "requests.cpu"}], r"\[0\].resource: 'requests.cpu' is not a resource name"),
        ([FLAVOR | {"nodeLabels": {}}], r"\[0\].nodeLabels: .* at least 1 item"),
        ([FLAVOR | {"nodeLabels": {"model": "H100 PCIe"}}], "no node can have the label 'model=H100 PCIe'"),
        ([FLAVOR | {"nodeLabel": {}}], "did you mean nodeLabels"),
        ([FLAVOR, FLAVOR], f"two flavors are named {H100}"),
        ([FLAVOR | {"name": GPU}], "is both a flavor and the resource"),
    ],
)
def test_a_wrong_flavor_is_refused(flavors, error):
    with pytest.raises(FieldError, match=error):
        parse_configuration(configuration([QUOTA], {QUOTA: {"resourceFlavors": flavors}}))


@pytest.mark.parametrize("args", [{"resourceFlavors": [FLAVOR]}, {"scaleMinsToCluster": True}])
def test_profiles_must_agree_on_what_shapes_the_tree(args):
    (first,), (second,) = (configuration([QUOTA], {QUOTA: given})["profiles"] for given in (args, {}))
    with pytest.raises(FieldError, match=rf"profiles\[1\].*{next(iter(args))}.*every profile"):
        parse_configuration(configuration(profiles=[first, second | {"schedulerName": "other"}]))


def test_explain_shows_the_flavors_limit_and_proposes_to_raise_it(tmp_path):
    (tmp_path / "config.json").write_text(
        json.dumps(configuration(args={QUOTA: {"resourceFlavors": [FLAVOR]}}))
    )
    (tmp_path / "in.json").write_text(
        json.dumps([fast("fast1"), quota("a", max={H100: 1}), pod("a/p", gpu=2)])
    )
    shown = berth("explain", "a/p", "-f", tmp_path / "in.json", "--config", tmp_path / "config.json").out
    assert f"max {H100} from 1 to 2" in shown
    assert f"{H100}   0 + 2 > 1" in shown


def test_room_is_held_under_a_flavors_max():
    args = {QUOTA: {"resourceFlavors": [FLAVOR]}, "Backfill": {"holdAfterSeconds": 1}}
    world = World(configuration([QUOTA, "Backfill"], args))
    world.apply(fast("fast1"), fast("fast2"), quota("a", max={H100: 2}), *pods("a/old", 2, on="fast1", gpu=1))
    world.apply(pod("a/large", gpu=2, spec=FAST)).advance(1)
    world.apply(*pods("a/small", 2, gpu=1, spec=FAST)).advance(60)
    assert list(world.delete("Pod", "a/old0").advance(1).delete("Pod", "a/old1").advance(1).placed()) == [
        "a/large"
    ]


def test_a_nominee_does_not_borrow_the_flavor_of_its_victim():
    """The victim's replacement would reclaim the flavor, the nominee's the CPUs, and so on."""
    world = mixed(quota("a", {"gpu": 4, "cpu": 1}), quota("b", {"gpu": 4, H100: 4}))
    world.apply(pod("b/p", on="fast1", gpu=4, cpu=1), pod("free/slow", on="n1", gpu=4, spec=SLOW))
    world.terminate("free/slow").apply(pod("a/p", gpu=4, cpu=1)).advance(20)
    assert (world.evicted, world.node_of("a/p")) == (["b/p"], None)
    assert world.delete("Pod", "free/slow").run().node_of("a/p") == "n1"


def test_a_hold_takes_no_more_of_a_flavor_than_its_max_admits():
    args = {QUOTA: {"resourceFlavors": [FLAVOR]}, "Backfill": {"holdAfterSeconds": 1}}
    world = World(configuration([GANG, QUOTA, "Backfill"], args))
    world.apply(fast("fast1"), node("n1", gpu=2), quota("a", max={H100: 3}))
    world.apply(*pods("free/old", 2, on="n1", gpu=1), *gang("a/x", 2, gpu=2)).advance(60)
    assert "room is held for it on fast1, n1" in world.message("a/x-0")
