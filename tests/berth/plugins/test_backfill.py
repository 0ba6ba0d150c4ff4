"""Backfill holds room for a pod or gang that has waited too long."""

from random import Random

import pytest

from berth.plugins.backfill.backlog import Backlog
from berth.plugins.backfill.hold import HeldNode, HeldRoom
from berth.plugins.backfill.plugin import Backfill
from common.framework.decisions import MarkUnschedulable
from tests.berth.gangs.helpers import RACK, gpus, racks, within
from tests.builders import (
    GANG,
    GPU,
    NUMA,
    QUOTA,
    configuration,
    container,
    gang,
    member,
    node,
    pod,
    pod_group,
    pods,
    quota,
    topology,
)
from tests.world import World

WAIT = 60


def cluster(*manifests, plugins=(GANG, QUOTA, NUMA), **args):
    config = configuration([*plugins, "Backfill"], {"Backfill": {"holdAfterSeconds": WAIT} | args})
    return World(config).apply(*manifests)


def for_at_most(seconds):
    return {"spec": {"activeDeadlineSeconds": seconds}}


def drain(world, *keys):
    for key in keys:
        world.delete("Pod", key if "/" in key else f"default/{key}").advance(1)
    return world


def busy_node(namespace="default", *more, **args):
    """Four small pods fill the node. A large pod has waited long, and eight small ones wait behind it."""
    world = cluster(node("n1", gpu=4), *pods(f"{namespace}/old", 4, on="n1", gpu=1), *more, **args)
    world.apply(pod(f"{namespace}/large", gpu=4)).advance(1)
    return world.apply(*pods(f"{namespace}/small", 8, gpu=1)).advance(WAIT)


@pytest.mark.parametrize(("namespace", "plugins"), [("a", [QUOTA]), ("free", [QUOTA]), ("free", [])])
def test_a_large_pod_does_not_starve(namespace, plugins):
    world = busy_node(namespace, quota("a", gpus(4)), plugins=plugins)
    drain(world, *(f"{namespace}/old{index}" for index in range(4)))
    assert (world.placed().keys(), world.evicted) == ({f"{namespace}/large"}, [])
    assert (
        world.metric("berth_holds_ended_total", outcome="started"),
        world.metric("berth_held_nodes") <= 1,
    ) == (1, True)
    assert len(drain(world, f"{namespace}/large").placed()) == 4


def test_nothing_is_held_before_the_time():
    world = cluster(
        node("n1", gpu=2), *pods("old", 2, on="n1", gpu=1), pod("large", gpu=2), pod("small", gpu=1)
    )
    assert drain(world.advance(WAIT - 2), "old0").node_of("small")


def test_the_holder_and_those_kept_out_are_told_and_autoscalers_still_see_it():
    world = drain(busy_node().apply(pod("other/p", gpu=1)), "old0")
    assert world.message("large").endswith("Meanwhile room is held for it on n1.")
    assert "1 node(s) were held for default/large" in world.message("small7")
    assert "held for a job that has waited long" in world.message("other/p")
    marks = [d for d in world.decisions if isinstance(d, MarkUnschedulable) and d.pod.name == "large"]
    assert (marks[-1].reason, marks[-1].nominated_node) == ("Unschedulable", "")
    assert world.metric("berth_hold_request", tenant="default", resource="nvidia.com/gpu") == 4


def test_room_that_frees_under_a_hold_does_not_wake_those_kept_out_again():
    attempts = (world := drain(busy_node(), "old0")).attempts
    assert drain(world, "old1", "old2").attempts == attempts


def test_only_what_the_holder_needs_is_held():
    assert busy_node().apply(pod("no-gpu", cpu=1)).run().node_of("no-gpu")


def test_those_kept_out_run_at_once_when_the_holder_is_deleted():
    world = drain(busy_node(), "old0", "old1").delete("Pod", "default/large").run()
    assert len(world.placed("default/small")) == 2


def test_a_hold_is_made_again_before_the_first_attempt_after_a_restart():
    world = drain(busy_node(), "old0", "old1")
    world.restart()
    assert not world.run().placed("default/small")
    assert drain(world, "old2", "old3").node_of("large")


@pytest.mark.parametrize(
    "hopeless",
    [
        [pod("p", gpu=5)],
        [pod("a/p", gpu=4), quota("a", gpus(2), gpus(2))],
        [pod("a/p", gpu=4), quota("a", gpus(3))],
        [
            pod("a/p", gpu=4, labels={"berth.scheduler/preemptible": "false"}),
            quota("a", gpus(2)),
            quota("b", gpus(2)),
        ],
        [pod("p", gpu=4), topology("n1", gpus(2), gpus(2))],
        [pod("p", gpu=4, spec={"nodeSelector": {"no": "such"}})],
        [pod("p", gpu=4, spec={"schedulingGates": [{"name": "later"}]})],
        [pod("p", gpu=4, spec={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "none"}}]})],
        gang("x", 2, gpu=4),
        gang("x", 1, 2, gpu=4),
    ],
)
def test_nothing_is_held_for_what_could_never_run(hopeless):
    world = cluster(node("n1", gpu=4), pod("old", on="n1", gpu=1), *hopeless).advance(2 * WAIT)
    assert world.metric("berth_holds") == 0
    assert len(world.apply(*pods("small", 3, gpu=1)).run().placed("default/small")) == 3


def test_a_pod_behind_one_that_can_never_run_gets_its_hold():
    world = cluster(node("n1", gpu=4), pod("old", on="n1", gpu=1), pod("never", gpu=5)).advance(1)
    assert "room is held for it" in world.apply(pod("large", gpu=4)).advance(WAIT).message("large")


def test_a_short_pod_may_use_held_room():
    world = cluster(node("n1", gpu=4), pod("old", on="n1", gpu=2, **for_at_most(3600)), pod("large", gpu=4))
    others = (
        pod("endless", gpu=1),
        pod("long", gpu=1, **for_at_most(7200)),
        pod("short", gpu=1, **for_at_most(600)),
    )
    assert world.advance(WAIT).apply(*others).run().placed().keys() == {"default/old", "default/short"}


def test_a_short_pod_waits_until_every_awaited_pod_has_a_deadline():
    running = pod("old", on="n1", gpu=2, **for_at_most(3600)), pod("endless", on="n1", gpu=1)
    world = cluster(node("n1", gpu=4), *running, pod("large", gpu=4)).advance(WAIT)
    assert not world.apply(pod("short", gpu=1, **for_at_most(600))).run().node_of("short")
    assert drain(world, "endless").node_of("short")


def test_a_pod_of_higher_priority_may_use_held_room_but_takes_other_room_first():
    world = drain(busy_node(), "old0", *(f"small{index}" for index in range(8))).apply(node("n2", gpu=1))
    world.apply(*pods("urgent", 2, gpu=1, priority=5)).run()
    assert (world.node_of("urgent0"), world.node_of("urgent1"), world.evicted) == ("n2", "n1", [])


def test_a_borrowers_hold_does_not_keep_a_min_waiting():
    quotas = quota("a", gpus(2)), quota("b", gpus(2))
    world = cluster(node("n1", gpu=4), *quotas, pod("a/old", on="n1", gpu=2), pod("a/large", gpu=4)).advance(
        WAIT
    )
    assert world.metric("berth_holds") == 1
    assert world.apply(pod("b/p", gpu=2)).run().node_of("b/p")


def test_a_pod_that_becomes_entitled_takes_held_room_at_once():
    quotas = quota("a", gpus(2)), quota("b", gpus(1)), quota("c", gpus(2))
    running = pod("a/old", on="n1", gpu=2), pod("b/old", on="n2", gpu=1)
    world = cluster(node("n1", gpu=4), node("n2", gpu=1), *quotas, *running, pod("a/large", gpu=4)).advance(
        WAIT
    )
    assert not world.apply(pod("b/p", gpu=1)).run().node_of("b/p")
    assert world.apply(quota("b", gpus(2))).run().node_of("b/p") == "n1"


@pytest.mark.parametrize("quotas", [[quota("a", max=gpus(4))], [quota("a", gpus(0)), quota("b", gpus(4))]])
def test_room_is_held_under_a_max_and_in_the_pool(quotas):
    world = cluster(
        node("n1", gpu=16), *quotas, *pods("a/old", 4, on="n1", gpu=1), pod("a/large", gpu=4)
    ).advance(1)
    world.apply(*pods("a/small", 4, gpu=1)).advance(WAIT)
    assert "is held for a/large" in drain(world, "a/old0").message("a/small0")
    assert drain(world, "a/old1", "a/old2", "a/old3").placed().keys() == {"a/large"}


def test_no_node_is_held_for_a_pod_that_its_own_max_keeps_waiting():
    world = cluster(
        node("n1", gpu=4), node("n2", gpu=4), quota("a", max=gpus(4)), pod("a/old", on="n1", gpu=4)
    )
    assert "under the max of quota a/" in world.apply(pod("a/large", gpu=4)).advance(WAIT).message("a/large")
    assert world.apply(pod("p", gpu=4)).run().node_of("p")


def test_a_hold_leaves_the_rest_of_the_pool_to_others():
    site = node("n1", gpu=4), node("n2", gpu=2), quota("a", gpus(0)), quota("b", gpus(6))
    world = cluster(*site, pod("a/old", on="n1", gpu=3), pod("a/large", gpu=4)).advance(WAIT)
    assert set(world.apply(*pods("a/p", 3, gpu=1)).run().placed("a/p").values()) == {"n2"}
    assert len(world.placed("a/p")) == 2


def test_the_node_whose_pods_end_soonest_is_held():
    running = pod("endless", on="n1", gpu=1), pod("timed", on="n2", gpu=4, **for_at_most(900))
    world = cluster(node("n1", gpu=4), node("n2", gpu=4), *running, pod("large", gpu=4)).advance(WAIT)
    assert world.message("large").endswith("on n2.")


def two_racks():
    site = racks(2, 2)
    running = [
        pod(f"{one['metadata']['name']}-{i}", on=one["metadata"]["name"], gpu=4)
        for one in site
        for i in (0, 1)
    ]
    return *site, *running


def test_a_gang_exchanges_a_held_node_for_one_that_frees_sooner():
    world = (
        cluster(*two_racks(), *gang("x", 2, gpu=8)).advance(1).apply(*pods("small", 8, gpu=4)).advance(WAIT)
    )
    assert world.message("x-0").endswith("on r0n0, r0n1.")
    drain(world, "r1n0-0", "r1n0-1", "r1n1-0", "r1n1-1")
    assert sorted(world.placed("default/x").values()) == ["r1n0", "r1n1"]


def test_a_gang_holds_room_in_one_rack():
    world = cluster(*two_racks(), *gang("x", 2, gpu=8, **within(RACK))).delete("Pod", "default/r1n0-0")
    assert world.advance(WAIT).message("x-0").endswith("on r1n0, r1n1.")


def test_a_hold_leaves_a_node_that_is_cordoned():
    world = busy_node("default", node("n2", gpu=4), *pods("more", 4, on="n2", gpu=1))
    world.patch("Node", "n1", {"spec": {"unschedulable": True}}).run()
    assert drain(world, *(f"more{index}" for index in range(4))).node_of("large") == "n2"


def test_a_node_is_closed_to_all_while_something_other_than_an_amount_is_in_the_way():
    port = {"spec": {"containers": [container() | {"ports": [{"containerPort": 80, "hostPort": 80}]}]}}
    world = cluster(node("n1"), pod("old", on="n1", **port), pod("b/first", **port)).advance(WAIT)
    assert "were held for" in world.apply(pod("a/any", cpu=1)).run().message("a/any")
    assert drain(world, "old").placed().keys() == {"b/first", "a/any"}


def test_a_hold_without_progress_lapses_and_comes_back_for_longer():
    world = cluster(
        node("n1", gpu=4), pod("old", on="n1", gpu=2), pod("large", gpu=4), holdTimeoutSeconds=1000
    )
    assert not world.advance(WAIT).apply(pod("small", gpu=1)).advance(999).node_of("small")
    assert world.advance(2).node_of("small")
    assert "room is held" not in world.message("large")
    assert world.advance(1000 + 1990).metric("berth_holds") == 1
    assert world.advance(20).metric("berth_holds_ended_total", outcome="lapsed") == 2


@pytest.mark.parametrize(("percent", "holds"), [(10, 1), (50, 2), (100, 4)])
def test_holds_keep_to_their_share_but_for_the_first(percent, holds):
    site = [one for n in range(4) for one in (node(f"n{n}", gpu=4), pod(f"old{n}", on=f"n{n}", gpu=1))]
    world = cluster(*site, *(pod(f"t{n}/large", gpu=4) for n in range(4)), maxHeldPercent=percent)
    assert world.advance(WAIT).metric("berth_holds") == holds


def test_two_holders_do_not_keep_each_other_out_of_the_pool():
    site = (
        node("n1", gpu=16),
        node("n2", gpu=16),
        quota("a", gpus(0)),
        quota("b", gpus(0)),
        quota("c", gpus(4)),
    )
    world = cluster(
        *site, pod("a/old", on="n1", gpu=1), pod("a/p", gpu=4), pod("b/p", gpu=4), maxHeldPercent=100
    )
    assert world.advance(WAIT).metric("berth_holds") == 2
    assert len(drain(world, "a/old").placed()) == 1


def test_of_pods_created_in_one_second_the_first_to_arrive_gets_the_hold():
    first, second = pod("first", gpu=4), pod("second", gpu=2)
    first["metadata"]["uid"], second["metadata"]["uid"] = "z", "a"
    world = cluster(node("n1", gpu=4), *pods("old", 4, on="n1", gpu=1), first, second).advance(WAIT)
    assert list(drain(world, "old0", "old1", "old2", "old3").placed()) == ["default/first"]


def test_a_one_gpu_pods_hold_gives_way_to_a_larger_pod_that_was_passed_over():
    gated = pod("large", gpu=4, spec={"schedulingGates": [{"name": "example.com/wait"}]})
    world = cluster(node("n1", gpu=4), *pods("old", 4, on="n1", gpu=1), gated, pod("small", gpu=1))
    assert world.advance(WAIT).metric("berth_holds") == 1
    world.patch("Pod", "default/large", {"spec": {"schedulingGates": None}}).advance(301)
    assert list(drain(world, "old0", "old1", "old2", "old3").placed()) == ["default/large"]


def test_a_backlog_of_one_gpu_pods_gets_one_hold_in_each_period():
    world = cluster(node("n1", gpu=4), *pods("old", 4, on="n1", gpu=1), *pods("small", 8, gpu=1)).advance(
        WAIT
    )
    assert world.metric("berth_holds") == 1
    assert drain(world, "old0").metric("berth_holds") == 0
    assert world.advance(WAIT).metric("berth_holds") == 1


def test_a_plan_for_a_large_gang_takes_many_steps():
    site = [one for n in range(200) for one in (node(f"n{n}", gpu=8), pod(f"old{n}", on=f"n{n}", gpu=1))]
    world = cluster(*site, *gang("x", 200, gpu=8)).run()
    world.now += WAIT
    steps = 0
    while not world.metric("berth_holds"):
        steps += world.step()
    assert (steps >= 400 // 32, world.metric("berth_held_nodes")) == (True, 200)


def test_a_step_does_little_for_a_hold_however_many_pods_wait(monkeypatch):
    world = cluster(node("n1", gpu=4), *pods("old", 4, on="n1", gpu=1), pod("large", gpu=4), plugins=())
    world.advance(1).apply(*pods("small", 1000, gpu=1)).run()
    work = [0]

    def counted(method):
        def count(*args):
            work[-1] += 1
            return method(*args)

        return count

    for owner, name in ((Backlog, "_list"), (Backfill, "filter"), (Backfill, "admits")):
        monkeypatch.setattr(owner, name, counted(getattr(owner, name)))
    world.now += WAIT
    for freed in range(4):
        while world.step():
            work.append(0)
        assert world.metric("berth_holds") == 1
        world.delete("Pod", f"default/old{freed}")
    assert list(world.run().placed()) == ["default/large"]
    assert max(work) <= 300
    assert sum(work) < 2100  # two calls for each pod in all, and not for each GPU that frees


@pytest.mark.parametrize("seed", range(5))
def test_many_held_nodes_refuse_what_each_would_alone(seed):
    rng, names = Random(seed), [f"n{index}" for index in range(20)]
    world = cluster(*(node(name, cpu=8, gpu=8) for name in names))
    world.apply(*(pod(f"on-{name}", on=name, cpu=rng.randint(1, 5), gpu=rng.randint(1, 5)) for name in names))
    member, other = (world.record(f"default/on-{name}") for name in rng.sample(names, 2))
    table, closed = world.ledger.nodes, [frozenset(), frozenset(), frozenset(["pods"])]
    held = {name: HeldNode(table.by_name[name], (member,), (), 0, rng.choice(closed)) for name in names}
    alone = [HeldRoom({name: held[name]}, 0).refused_rows(other.request.on_node, table) for name in names]
    together = HeldRoom(held, 0).refused_rows(other.request.on_node, table)
    assert together.tolist() == [row for rows in alone for row in rows] != []


def busy_nodes(count):
    return [one for n in range(count) for one in (node(f"n{n}", gpu=4), pod(f"z/r{n}", on=f"n{n}", gpu=1))]


@pytest.mark.parametrize("impossible", [[pod("b/typo", gpu=400)], gang("b/g", 5, gpu=3)], ids=["pod", "gang"])
def test_a_job_that_can_never_run_keeps_no_tenant_from_its_hold(impossible):
    world = cluster(*busy_nodes(4), pod("a/big", gpu=4), maxHeldPercent=100).advance(2)
    world.apply(*impossible).advance(2).apply(pod("c/big", gpu=4)).advance(2 * WAIT)
    assert "room is held for it" in world.message("c/big")


@pytest.mark.parametrize(("asked", "most", "holds"), [(4, 4, 1), (8, 4, 0), (400, 400, 0)])
def test_nothing_is_held_for_min_resources_past_the_max_or_the_cluster(asked, most, holds):
    group = pod_group("a/g", 1, minResources={GPU: str(asked)}), member("a/g", 0, gpu=4)
    world = cluster(*busy_nodes(2), quota("a", max={"gpu": most}), *group)
    assert world.advance(2 * WAIT).metric("berth_holds") == holds


def test_a_holder_keeps_its_one_hold_when_its_namespace_gets_a_quota():
    world = cluster(*busy_nodes(4), pod("a/big", gpu=4), maxHeldPercent=100, holdTimeoutSeconds=1000)
    before = world.advance(2 * WAIT).message("a/big").rpartition(" ")[2]
    world.apply(quota("a", {"gpu": 16})).advance(1).apply(pod("c/big", gpu=4)).advance(2 * WAIT)
    assert world.message("a/big").rpartition(" ")[2] == before
    assert world.delete("Pod", "a/big").delete("Pod", "c/big").advance(3000).metric("berth_holds") == 0


def test_gated_pods_are_not_looked_at_every_second(monkeypatch):
    looks, set_aside = [], Backlog.set_aside
    monkeypatch.setattr(Backlog, "set_aside", lambda *args: looks.append(args) or set_aside(*args))
    cluster(*busy_nodes(1), pod("a/p", gpu=4, spec={"schedulingGates": [{"name": "x"}]})).advance(WAIT + 100)
    assert len(looks) == 1


def test_min_resources_are_held_under_the_max():
    small = pods("a/s", 4, on="n", gpu=1)
    driver = pod_group("a/g", 1, minResources={GPU: "4"}), member("a/g", 0, cpu=1)
    world = cluster(node("n", gpu=8), quota("a", max={"gpu": 4}), *small, *driver).advance(2 * WAIT)
    for n in range(4):
        drain(world, f"a/s{n}").apply(pod(f"a/next{n}", gpu=1)).advance(2)
    assert world.node_of("a/g-0") == "n"


def test_a_pod_that_could_reclaim_the_pool_leaves_what_is_held_under_its_max():
    world = cluster(node("n1", gpu=8), quota("a", gpus(4), gpus(4)), quota("b", gpus(0)))
    world.apply(*pods("a/old", 4, on="n1", gpu=1), pod("a/large", gpu=4)).advance(1)
    world.apply(*pods("a/small", 4, gpu=1)).advance(WAIT)
    drain(world.apply(pod("b/borrower", on="n1", gpu=1)), "a/old0")
    assert (world.evicted, world.placed("a/small")) == ([], {})
    assert "a/large" in drain(world, "a/old1", "a/old2", "a/old3").advance(60).placed()


def test_nothing_is_held_for_what_an_unlent_min_deep_in_another_tree_rules_out():
    world = cluster(node("n1", gpu=8), quota("a", gpus(2)), quota("org", gpus(4), children="*"))
    world.apply(quota("b", gpus(4), parent="org/quota", lending_limit=f'{{"{GPU}": 1}}'))
    world.apply(pod("a/old", on="n1", gpu=1), pod("a/large", gpu=4)).advance(WAIT + 1)
    assert world.apply(pod("a/small", gpu=1)).run().node_of("a/small") == "n1"
