import pytest

from common.framework.decisions import Bind, WriteStatus
from tests.builders import container, node, pod, pods, quota
from tests.elasticquota.helpers import PINNED, cluster, cpu, gpu, running, used


@pytest.mark.parametrize(
    ("own", "borrow_from", "count"),
    [
        (quota("a", cpu(2), cpu(3)), "Quotas", 3),
        (quota("a", cpu(2)), "Quotas", 6),
        (quota("a"), "Quotas", 4),
        (quota("a", cpu(2), cpu(8)), "Cluster", 8),
        (quota("a", max={"requests.cpu": 3}), "Quotas", 3),
        (quota("a", max={"pods": 2}), "Quotas", 2),
        (quota("a", cpu(2), gpu(0)), "Quotas", 6),
        (quota("c", cpu(0)), "Quotas", 10),
    ],
)
def test_how_many_pods_are_admitted(own, borrow_from, count):
    world = cluster(own, quota("b", cpu(4)), *pods("a/p", 10, cpu=1, memory="1Gi"), borrowFrom=borrow_from)
    assert running(world, "a") == [count]


def test_pods_count_while_their_bindings_are_in_flight():
    world = cluster(quota("a", max=cpu(25)))
    world.hold = lambda decision: isinstance(decision, Bind)
    assert len(world.apply(*pods("a/p", 60, cpu=1)).run().held) == 25


def test_pods_count_whoever_bound_them_and_until_they_are_gone():
    world = cluster(
        pod("a/old", on="n1", cpu=4, spec={"terminationGracePeriodSeconds": 9}), quota("a", max=cpu(4))
    )
    assert not world.terminate("a/old").apply(pod("a/new", cpu=1)).advance(100).node_of("a/new")
    assert world.delete("Pod", "a/old").run().node_of("a/new")


def test_sidecars_count():
    mesh = {"initContainers": [container("mesh", sidecar=True, cpu="1m")]}
    assert running(cluster(quota("a", max=cpu(8)), *pods("a/p", 2, cpu=4, spec=mesh)), "a") == [1]


def test_arithmetic_is_exact():
    assert running(cluster(quota("a", max={"memory": "1Gi"}), *pods("a/p", 11, memory="0.1Gi")), "a") == [10]


def test_a_refusal_gives_the_figures():
    world = cluster(quota("a/vision", max=gpu(7)), pod("a/old", on="n1", gpu=5), pod("a/p", gpu=3))
    assert (
        "quota a/vision would exceed its max for nvidia.com/gpu: used 5, requested 3, max 7"
        in world.message("a/p")
    )


def test_a_pod_that_is_not_preemptible_stays_inside_the_min():
    world = cluster(quota("a", cpu(2)), quota("b", cpu(8)), *pods("a/p", 4, cpu=1, labels=PINNED))
    assert running(world, "a") == [2]
    assert "not preemptible" in world.message("a/p3")
    assert world.patch("Pod", "a/p3", {"metadata": {"labels": None}}).run().node_of("a/p3")


def test_the_oldest_quota_governs_and_the_other_is_told():
    world = (
        cluster(quota("a/z", max=cpu(1))).advance(5).apply(quota("a/a", max=cpu(3)), *pods("a/p", 4, cpu=1))
    )
    assert running(world.advance(1), "a") == [1]
    assert [(event.object.key, event.type) for event in world.events("InvalidQuota")] == [("a/a", "Warning")]
    assert running(world.delete("ElasticQuota", "a/z").run(), "a") == [3]


UNREADABLE = [
    (quota("a", cpu(9), cpu(8)), "min cpu 9 is above max 8"),
    (quota("a", max=cpu(-1)), "spec.max: cpu is negative"),
    (quota("a", max=cpu("lots")), "spec.max: cpu: 'lots' is not a quantity"),
    (quota("a", max={"limits.cpu": 9}), "limits.cpu cannot be enforced"),
    (quota("a", max={"cpu": 9, "requests.cpu": 8}), "cpu and requests.cpu differ"),
    (quota("a") | {"spec": {"max": ["cpu"]}}, "spec.max: must map"),
    (quota("a") | {"spec": "big"}, "spec: must be a mapping"),
    (quota("a", weight=0), "weight: '0' must be a number above zero"),
    (quota("a", weight="NaN"), "must be a number above zero"),
    (quota("a", lending_limit="cpu: 1"), "lending-limit: must be JSON"),
    (quota("a", children="team"), "children: 'team' must be NAMESPACE/NAME"),
    (quota("a", parent="b"), "parent: 'b' must be NAMESPACE/NAME"),
    (quota("a", parent="x/quota"), "there is no quota x/quota"),
    (quota("a", parent="b/quota"), "b/quota does not consent"),
    (quota("a", parent="a/quota", children="*"), "a/quota -> a/quota is a cycle"),
]


@pytest.mark.parametrize(("broken", "fault"), UNREADABLE)
def test_an_unreadable_quota_holds_its_own_pods_alone(broken, fault):
    world = cluster(broken, quota("b", max=cpu(1)), pod("a/p", cpu=1), pod("b/p", cpu=1))
    assert fault in world.message("a/p")
    assert list(world.placed()) == ["b/p"]
    assert world.apply(quota("a")).run().node_of("a/p")


@pytest.mark.parametrize(("broken", "fault"), UNREADABLE)
def test_the_last_good_version_stays_in_force(broken, fault):
    world = cluster(quota("a", max=cpu(3)), quota("b"))
    world.apply(quota("a", max=cpu(2)), broken, *pods("a/p", 4, cpu=1)).advance(1)
    assert running(world, "a") == [2]
    assert fault in world.events("InvalidQuota")[0].message


def test_status_is_coalesced_and_written_only_on_change():
    world = cluster(quota("a", {"cpu": 8, "gpu": 1}), *pods("a/p", 5, cpu="500m", memory="1Gi"))
    assert used(world, "a/quota") == {"cpu": "2500m", "memory": "5Gi", "nvidia.com/gpu": "0"}
    world.restart()
    world.apply(node("n2")).advance(100).scheduler.resync()
    assert sum(isinstance(decision, WriteStatus) for decision in world.advance(1).decisions) == 1
    for key in world.placed():
        world.delete("Pod", key)
    assert used(world, "a/quota") == {"cpu": "0", "nvidia.com/gpu": "0"}


def test_a_status_that_someone_else_spoils_is_mended():
    world = cluster(quota("a", cpu(8)), pod("a/p", cpu=1)).advance(1)
    world.patch("ElasticQuota", "a/quota", {"status": {"used": {"cpu": "??", "other": 1}}})
    assert used(world, "a/quota") == {"cpu": "1"}


def test_metrics():
    world = cluster(node("n1", cpu=4), quota("a", cpu(1), cpu(9)), quota("b", cpu(8)), pod("a/p", cpu=3))
    world.apply(pod("b/p", cpu=5)).run()

    def cpus(name, namespace):
        return world.metric(f"berth_quota_{name}", namespace=namespace, quota="quota", resource="cpu")

    assert [cpus(name, "a") for name in ("min", "max", "used", "borrowed", "unmet_min")] == [1, 9, 3, 2, 0]
    assert [cpus(name, "b") for name in ("max", "unmet_min")] == [None, 5]
