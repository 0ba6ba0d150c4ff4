import pytest

from elasticquota.cache import QuotaCache
from tests.builders import namespace, pod, pods, quota
from tests.elasticquota.helpers import cluster, cpu, gpu, running, used


def parent(name, min=None, max=None, **annotations):
    return quota(name, min, max, children="*/quota", **annotations)


def child(name, of, min=None, max=None, **annotations):
    return quota(name, min, max, parent=f"{of}/quota", **annotations)


def charged_to(name, key):
    return namespace(name, annotations={"berth.scheduler/quota": key})


def test_namespaces_share_a_quota_unless_they_have_their_own():
    world = cluster(
        quota("dept", max=cpu(4)), quota("z"), *(charged_to(name, "dept/quota") for name in "xyz")
    )
    world.apply(*pods("x/p", 3, cpu=1), *pods("y/p", 3, cpu=1), *pods("z/p", 3, cpu=1)).run()
    assert running(world, "x", "y", "z") == [3, 1, 3]
    assert used(world, "dept/quota") == {"cpu": "4"}
    assert running(world.apply(namespace("x")).run(), "y") == [3]
    assert used(world, "dept/quota") == {"cpu": "3"}


def test_a_namespace_that_names_no_quota_waits():
    world = cluster(charged_to("x", "dept/quota"), pod("x/p"))
    assert "'dept/quota', which is not in force" in world.message("x/p")
    assert world.apply(quota("dept")).run().node_of("x/p")


def test_a_parents_max_caps_its_children_and_its_status_sums_them():
    world = cluster(parent("dept", max=cpu(5)), child("a", "dept"), child("b", "dept"))
    world.apply(*pods("a/p", 3, cpu=1), *pods("b/p", 3, cpu=1), pod("dept/p")).run()
    assert "quota dept/quota, above b/quota, would exceed its max" in world.message("b/p2")
    assert "pods run only in leaves" in world.message("dept/p")
    assert used(world, "dept/quota") == {"cpu": "5"}
    assert world.delete("Pod", "a/p0").run().node_of("b/p2")


def test_moving_a_subtree_moves_its_usage_and_wakes_pods():
    world = cluster(parent("dept", max=cpu(2)), parent("team", parent="dept/quota"), child("a", "team"))
    world.apply(child("b", "dept"), pod("a/p", cpu=2), pod("b/p", cpu=1)).run()
    assert world.apply(parent("team")).run().node_of("b/p")
    assert used(world, "dept/quota") == {"cpu": "1"}


def test_only_the_top_level_adds_to_the_pool():
    assert running(
        cluster(parent("dept", cpu(4)), child("a", "dept", cpu(3)), *pods("a/p", 9, cpu=1)), "a"
    ) == [4]


def test_a_tenant_whose_max_is_its_min_lends_only_inside_itself():
    world = cluster(
        parent("t", gpu(4), gpu(4)), child("a", "t", gpu(2)), child("b", "t", gpu(2)), quota("u", gpu(4))
    )
    assert running(world.apply(*pods("a/p", 8, gpu=1)).run(), "a") == [4]
    assert running(world.apply(*pods("b/p", 8, gpu=1)).run(), "a", "b") == [2, 2]


def test_what_a_sibling_lends_is_safe_from_outsiders():
    world = cluster(parent("dept", cpu(4)), child("a", "dept", cpu(1)), quota("b", cpu(2)), quota("c"))
    world.apply(
        *pods("a/p", 4, on="n1", cpu=1), *pods("c/p", 2, on="n1", cpu=1, priority=9), pod("b/p", cpu=2)
    )
    assert running(world.run(), "a", "b", "c") == [4, 1, 0]


def test_mins_that_exceed_the_parents_are_scaled_down():
    world = cluster(parent("dept", cpu(4)), child("a", "dept", cpu(6)), child("b", "dept", cpu(2)))
    world.apply(*pods("a/p", 4, on="n1", cpu=1), *pods("b/p", 2, cpu=1)).advance(1)
    assert running(world, "a", "b") == [3, 1]
    assert len(world.events("MinScaledDown")) == 2


def test_a_lending_limit_keeps_part_of_an_idle_min():
    world = cluster(
        quota("a", cpu(1)), quota("b", cpu(6), lending_limit='{"cpu": 2}'), *pods("a/p", 9, cpu=1)
    )
    assert running(world, "a") == [3]
    assert (running(world.apply(*pods("b/p", 4, cpu=1)).run(), "a", "b"), world.evicted) == ([3, 4], [])


@pytest.mark.parametrize(
    "edit",
    [
        lambda world: world.delete("ElasticQuota", "dept/quota"),
        lambda world: world.apply(quota("dept", max=cpu(2))),
        lambda world: world.apply(parent("dept", parent="a/quota")),
    ],
    ids=["parent deleted", "consent withdrawn", "cycle"],
)
def test_a_broken_link_lifts_no_limit(edit):
    world = cluster(parent("dept", max=cpu(2)), child("a", "dept", children="*")).advance(1)
    assert running(edit(world).apply(*pods("a/p", 5, cpu=1)).advance(1), "a") == [2]
    assert world.events("InvalidQuota")


def test_a_cycle_that_was_there_at_the_start_is_named():
    world = cluster(parent("a", parent="b/quota"), parent("b", parent="a/quota"), pod("a/p"))
    assert "a/quota -> b/quota -> a/quota is a cycle" in world.message("a/p")


@pytest.mark.parametrize(
    ("fair", "weight", "split"), [(False, 1, [7, 1]), (True, 1, [4, 4]), (True, 2, [3, 5])]
)
def test_spare_gpus_are_shared_by_weight(fair, weight, split):
    world = cluster(
        quota("a", gpu(1)), quota("b", gpu(1), weight=weight), quota("c", gpu(6)), fairSharing=fair
    )
    world.apply(*pods("a/p", 16, gpu=1)).run().apply(*pods("b/p", 8, gpu=1)).advance(1000)
    assert (running(world, "a", "b"), len(world.evicted)) == (split, split[1])


def test_fair_shares_are_restored_after_an_owner_takes_its_min_back():
    world = cluster(quota("a", gpu(1)), quota("b", gpu(1)), quota("c", gpu(6)), fairSharing=True)
    world.apply(*pods("a/p", 16, gpu=1)).run().apply(*pods("b/p", 8, gpu=1, priority=1)).run()
    assert running(world.apply(*pods("c/p", 4, gpu=1)).advance(100), "a", "b", "c") == [2, 2, 4]


@pytest.mark.parametrize(("under", "levels"), [("a1", 32), ("a2", 30)])
def test_a_move_may_not_make_a_tree_too_deep(under, levels):
    world = cluster(parent("a0"), parent("b0"))
    for name in "ab":
        world.apply(*(parent(f"{name}{n}", parent=f"{name}{n - 1}/quota") for n in range(1, 30)))
    world.advance(1).apply(parent("b0", parent=f"{under}/quota")).advance(1)
    assert len(world.scheduler.handle.shared(QuotaCache).tree.quotas["b29/quota"].path) == levels
