"""`status.limits`: what it says, and how seldom it is written."""

from dataclasses import replace

from common.framework.decisions import WriteStatus
from elasticquota.status_limits import BETWEEN_WRITES, PASS_AFTER
from tests.builders import GPU, QUOTA, configuration, node, pod, quota
from tests.world import World

SETTLED = 3 * PASS_AFTER


def limits(world, key="a/quota"):
    entries = world.advance(SETTLED).get("ElasticQuota", key)["status"].get("limits", ())
    return [(one["limit"], one.get("quota"), one.get("used"), one["allowed"]) for one in entries]


def writes(world):
    keys = [one.object.key for one in world.decisions if isinstance(one, WriteStatus)]
    world.decisions.clear()
    return keys


def churn(world, seconds):
    for second in range(seconds):
        world.apply(pod(f"busy/p{second}", on="n", gpu=1)).advance(1)


def test_it_has_every_limit_over_the_quota_and_their_usage_while_a_pod_waits():
    tree = [quota("top", {"gpu": 4}, {"gpu": 5}, children="*"), quota("c", {"gpu": 4})]
    tree += quota("a", {"gpu": 4}, {"gpu": 6}, parent="top/quota"), quota("b", {"gpu": 4}, parent="top/quota")
    world = World().apply(node("n", gpu=8), *tree, pod("b/old", on="n", gpu=2), pod("c/old", on="n", gpu=1))
    own = [("min", "a/quota", None, "2"), ("max", "a/quota", None, "6")]  # its min is scaled down
    idle = [*own, ("max", "top/quota", None, "5"), ("pool", None, None, "8")]
    assert limits(world) == idle
    assert limits(world.apply(pod("a/p", gpu=4))) == [
        *own,
        ("max", "top/quota", "2", "5"),
        ("pool", None, "3", "8"),
    ]
    assert limits(world.apply(pod("c/more", gpu=1)))[-1] == ("pool", None, "4", "8")
    assert limits(world.delete("Pod", "a/p")) == idle
    assert limits(world.delete("ElasticQuota", "c/quota"))[-1] == ("pool", None, None, "4")


def test_a_quotas_own_unlent_min_does_not_count_against_it_and_a_pool_that_is_off_is_not_shown():
    objects = quota("a", {"gpu": 4}, lending_limit=f'{{"{GPU}": 0}}'), quota("b", {"gpu": 4})
    objects += pod("a/p", gpu=1), pod("b/p", gpu=1)
    world = World().apply(*objects)
    assert (limits(world)[-1], limits(world, "b/quota")[-1]) == (
        ("pool", None, "0", "8"),
        ("pool", None, "4", "8"),
    )
    poolless = World(configuration(args={QUOTA: {"borrowFrom": "Cluster"}})).apply(*objects)
    assert limits(poolless) == [("min", "a/quota", None, "4")]


def test_others_usage_is_written_only_to_waiting_quotas_and_at_a_bounded_rate():
    world = World().apply(node("n", gpu=100), quota("busy", {"gpu": 100}), quota("idle"))
    for index in range(200):
        world.apply(quota(f"t{index}", max={"gpu": 0}), pod(f"t{index}/p", gpu=1))
    writes(world.advance(200))
    churn(world, 20)
    others = [key for key in writes(world) if key != "busy/quota"]
    assert 0 < len(others) <= 20 / BETWEEN_WRITES
    assert "idle/quota" not in others
    assert limits(world.advance(100), "t99/quota")[-1] == ("pool", None, "20", "100")
    writes(world)
    world.restart()
    assert writes(world.advance(1000)) == []


def test_a_crd_that_prunes_it_gets_no_writes_for_it_and_a_newer_one_is_noticed():
    world = World()
    world.hold = lambda decision: isinstance(decision, WriteStatus)

    def advance_and_prune(seconds):
        for _ in range(seconds):
            world.advance(1)
            while world.held:
                held = world.held.pop(0)
                world.carry_out(replace(held, status={"used": held.status["used"]}))
        return writes(world)

    world.apply(
        node("n", gpu=9), quota("a", {"gpu": 1}, {"gpu": 1}), quota("b", {"gpu": 1}), pod("a/p", gpu=2)
    )
    assert advance_and_prune(20) == ["a/quota", "b/quota"]
    world.apply(pod("b/one", gpu=1))
    assert advance_and_prune(20) == ["b/quota"]
    world.restart()
    assert len(advance_and_prune(400)) == 1  # to learn whether the CRD has changed
    world.hold = lambda decision: False
    assert limits(world.apply(pod("b/two", gpu=1)))[-1] == ("pool", None, "2", "2")


def test_a_queued_status_is_withdrawn_when_the_usage_returns_to_what_is_stored():
    world = World().apply(node("n", gpu=9), quota("a", {"gpu": 2})).advance(SETTLED)
    world.hold = lambda decision: isinstance(decision, WriteStatus)
    world.apply(pod("a/p", gpu=1)).advance(1)
    world.delete("Pod", "a/p").advance(SETTLED)
    assert [one.status.get("used") for one in world.held] == [{GPU: "1"}, None]
    assert world.held[-1].status == {}
