"""A min comes back whatever stands in the way, and nobody clears an overdraft."""

import pytest

from elasticquota.cache import QuotaCache
from elasticquota.tree.arithmetic import is_entitled
from tests.builders import GANG, GPU, QUOTA, configuration, container, gang, member, node, pod, pods, quota
from tests.elasticquota.helpers import PINNED, cluster, cpu, gpu, running
from tests.world import World

ON_A_PORT = {"containers": [container(gpu=1) | {"ports": [{"containerPort": 22, "hostPort": 22}]}]}
APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"labelSelector": {}, "namespaceSelector": {}, "topologyKey": "kubernetes.io/hostname"}
        ]
    }
}


@pytest.mark.parametrize(
    ("room", "shape"),
    [
        ({"cpu": 4}, {"gpu": 1, "cpu": 4}),
        ({"pods": 1}, {"gpu": 1}),
        ({}, {"spec": ON_A_PORT}),
        ({}, {"gpu": 1, "spec": {"affinity": APART}}),
    ],
    ids=["cpus", "pod slots", "a host port", "anti-affinity"],
)
@pytest.mark.parametrize(("their_min", "evictions"), [(0, 1), (1, 0)], ids=["borrower", "owner"])
def test_a_loan_comes_back_whatever_the_obstacle(room, shape, their_min, evictions):
    world = cluster(node("n1", gpu=8, **room), quota("a", gpu(their_min)), quota("b", gpu(4)))
    world.apply(pod("a/old", on="n1", priority=9, **shape), pod("b/p", **shape)).run()
    assert (len(world.evicted), running(world, "b")) == (evictions, [evictions])


@pytest.mark.parametrize("cpu_pool", [16, 4], ids=["full", "overdrawn"])
def test_a_gpu_comes_back_where_the_pool_of_cpus_is_short(cpu_pool):
    world = cluster(quota("a", cpu(cpu_pool)), quota("b", gpu(8)), *pods("a/p", 4, on="n1", gpu=1, cpu=4))
    assert running(world.apply(pod("b/p", gpu=1, cpu=4)).run(), "a", "b") == [3, 1]


def test_borrowed_cpus_come_back_only_for_a_pod_that_borrows_no_gpu():
    quotas = quota("a", gpu(8)), quota("b", {"cpu": 8, "gpu": 1})
    world = cluster(*quotas, pod("a/p", on="n1", cpu=8), pod("b/borrower", cpu=1, gpu=2))
    assert not world.evicted
    assert world.apply(pod("b/owner", cpu=1, gpu=1)).run().evicted == ["a/p"]


@pytest.mark.parametrize(("gpus", "evicted"), [(1, ["a/etl", "a/train"]), (2, [])])
def test_a_borrowers_other_pods_go_only_together_with_a_shortage_of_the_loan(gpus, evicted):
    world = cluster(node("n1", cpu=4, gpu=gpus), quota("a"), quota("b", gpu(2)))
    world.apply(pod("a/train", on="n1", gpu=1), pod("a/etl", on="n1", cpu=4), pod("b/p", gpu=1, cpu=1))
    assert sorted(world.run().evicted) == evicted


def test_priority_does_not_take_a_guaranteed_gpu_for_its_cpus():
    world = cluster(node("n1", cpu=4, gpu=1), quota("a", gpu(1)))
    world.apply(pod("a/train", on="n1", cpu=2, gpu=1), pod("a/etl", on="n1", cpu=2))
    assert world.apply(*pods("free/p", 2, cpu=2, priority=9)).run().evicted == ["a/etl"]


def department(*manifests):
    children = (quota(name, gpu(least), parent="dept/quota") for name, least in (("a", 0), ("b", 2)))
    return cluster(quota("dept", gpu(4), children="*"), *children, quota("other", gpu(0)), *manifests)


def test_a_child_without_a_min_reclaims_its_parents_from_outsiders_only():
    world = department(*pods("other/p", 1, on="n1", gpu=1), *pods("b/p", 3, on="n1", gpu=1))
    assert running(world.apply(*pods("a/p", 2, gpu=1)).run(), "a", "b", "other") == [1, 3, 0]


def test_a_child_is_woken_when_its_sibling_leaves_it_entitled():
    world = department(node("n2", gpu=4), pod("other/p", on="n1", gpu=4), pod("b/p", on="n2", gpu=4))
    assert not world.apply(pod("a/p", gpu=1)).run().evicted
    assert world.delete("Pod", "b/p").run().evicted == ["other/p"]


@pytest.mark.parametrize(
    ("namespace", "gpus", "entitled"), [("a", 3, True), ("a", 4, False), ("other", 1, False), ("x", 1, False)]
)
def test_whether_a_request_is_entitled(namespace, gpus, entitled):
    tree = department(pod("b/p", on="n1", gpu=1)).scheduler.handle.shared(QuotaCache).tree
    assert is_entitled(tree, namespace, {GPU: gpus * 1000, "cpu": 1000}) is entitled


@pytest.mark.parametrize(
    ("limits", "labels"),
    [([quota("a", max=cpu(3))], None), ([quota("a", cpu(3)), quota("b", cpu(50))], PINNED)],
    ids=["max", "min"],
)
def test_nobody_clears_an_overdraft(limits, labels):
    world = cluster(*limits, *pods("a/p", 5, on="n1", cpu=1), pod("a/high", cpu=1, priority=9, labels=labels))
    assert not world.evicted
    assert "already over by 2" in world.message("a/high")
    world.delete("Pod", "a/p0").run().delete("Pod", "a/p1").run()
    assert world.node_of("a/high")
    assert len(world.evicted) == 1


def test_nobody_clears_the_overdraft_of_a_parents_max():
    world = department(*pods("a/p", 6, on="n1", gpu=1), quota("dept", gpu(4), gpu(4), children="*"))
    assert not world.apply(pod("b/p", gpu=1)).run().evicted


def two_borrowers(*manifests, **args):
    quotas = quota("a", gpu(2)), quota("b", gpu(2)), quota("idle", gpu(4))
    return cluster(*quotas, *manifests, **args)


@pytest.mark.parametrize(
    ("args", "priority", "split"),
    [
        ({}, 9, [6, 2]),
        ({"borrowerPriority": True}, 9, [2, 6]),
        ({"borrowerPriority": True}, 5, [6, 2]),
        ({"borrowerPriority": True, "reclaim": False}, 9, [6, 2]),
        ({"fairSharing": True}, 0, [4, 4]),
        ({"fairSharing": True, "borrowerPriority": True}, 0, [6, 2]),
        ({"fairSharing": True, "borrowerPriority": True}, 5, [4, 4]),
    ],
)
def test_priority_between_borrowers(args, priority, split):
    old = *pods("a/p", 6, on="n1", gpu=1, priority=5), *pods("b/old", 2, on="n1", gpu=1, priority=priority)
    assert running(two_borrowers(*old, *pods("b/p", 8, gpu=1, priority=priority), **args), "a", "b") == split


def test_priority_spares_a_pod_whose_replacement_would_reclaim():
    world = two_borrowers(quota("idle", {"gpu": 4, "cpu": 4}), borrowerPriority=True)
    assert (
        not world.apply(pod("a/p", on="n1", gpu=1, cpu=4), pod("b/p", gpu=3, cpu=4, priority=9)).run().evicted
    )
    assert world.apply(pod("b/etl", cpu=4, priority=9)).run().evicted == ["a/p"]


def with_gangs(*manifests):
    return World(configuration([QUOTA, GANG])).apply(*manifests).run()


def test_a_gang_frees_only_its_sum_in_an_overdrawn_pool():
    loans = pods("a/p", 4, on="n1", gpu=4)
    world = with_gangs(node("n1", gpu=99), quota("a"), quota("b", gpu(4)), *loans, *gang("b/job", 4, gpu=1))
    assert running(world, "a", "b") == [3, 4]


def test_a_gang_is_not_entitled_by_evicting_pods_of_its_own_quota():
    old = pod("a/loan", on="n1", gpu=1, priority=9), pod("b/low", on="n1", gpu=1)
    new = gang("b/job", 2, gpu=1, priority=1)
    assert not with_gangs(node("n1", gpu=2), quota("a"), quota("b", gpu(2)), *old, *new).evicted


@pytest.mark.parametrize(("launcher", "evictions"), [({}, 3), ({"labels": PINNED}, 0)])
def test_a_launcher_goes_with_its_workers_unless_it_is_protected(launcher, evictions):
    job = *gang("a/job", 2, 3, on=["n1", "n1"], gpu=1), member("a/job", 2, on="n1", **launcher)
    world = with_gangs(node("n1", gpu=2), quota("a", gpu(1)), quota("b", gpu(1)), *job, pod("b/p", gpu=1))
    assert len(world.evicted) == evictions


def test_a_small_loan_elsewhere_is_taken_before_the_large_one_that_ends_the_right():
    quotas = quota("a", {"gpu": 4, "cpu": 2}), quota("b", gpu(1))
    loans = pod("b/small", on="n2", gpu=1, cpu=2), pod("b/large", on="n1", gpu=3)
    world = cluster(
        node("n1", gpu=3, cpu=9), node("n2", gpu=1, cpu=9), *quotas, *loans, pod("a/p", gpu=2, cpu=2)
    )
    assert (sorted(world.evicted), world.placed()) == (["b/large", "b/small"], {"a/p": "n1"})


def test_the_one_set_of_victims_that_the_loan_allows_is_found():
    """The loan is 5 GPUs, so 4 may go before the last victim. Only 2, 2 and then 5 free enough."""
    loans = [pod(f"b/p{index}", on="n1", gpu=size) for index, size in enumerate([3, 2, 2, 5])]
    world = cluster(node("n1", gpu=12), quota("a", gpu(9)), quota("b", gpu(7)), *loans, pod("a/p", gpu=9))
    assert sorted(world.evicted) == ["b/p1", "b/p2", "b/p3"]
