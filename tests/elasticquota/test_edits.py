"""Edits change the tree in place and wake pods by topic. Both must match what starting afresh would give."""

import json
from random import Random

import pytest

from common.objects.record import NAMESPACE
from crds.elasticquota import ELASTIC_QUOTA, QUOTA
from elasticquota.cache import QuotaCache
from elasticquota.tree.quotas import Tree
from elasticquota.tree.versions import resolve
from tests.builders import namespace, node, pod, pods, quota
from tests.elasticquota.helpers import PINNED, SLOW, cluster, cpu, gpu

NAMES = "abcde"


def some_amounts(rng, most):
    return {resource: rng.randint(0, most) for resource in ("cpu", "gpu") if rng.random() < 0.6}


def edit_at_random(world, rng):
    name, roll = rng.choice(NAMES), rng.random()
    key = f"{name}/{'second' if rng.random() < 0.1 else 'quota'}"
    if roll < 0.15:
        annotations = {QUOTA: f"{rng.choice(NAMES)}/quota"} if rng.random() < 0.7 else {}
        world.apply(namespace(rng.choice("axy"), annotations=annotations))
    elif roll < 0.25:
        if ("ElasticQuota", key) in world.objects:
            world.delete("ElasticQuota", key)
    elif roll < 0.55 and ("ElasticQuota", key) in world.objects:
        world.patch("ElasticQuota", key, {"spec": {rng.choice(["min", "max"]): cpu(str(rng.randint(0, 8)))}})
    else:
        annotations = {"children": "*/*"} if rng.random() < 0.9 else {}
        if rng.random() < 0.4:
            annotations["parent"] = f"{rng.choice(NAMES)}/quota"
        if rng.random() < 0.25:
            annotations["lending_limit"] = json.dumps(cpu(rng.randint(0, 2)))
        if rng.random() < 0.2:
            annotations["weight"] = rng.randint(1, 3)
        world.apply(quota(key, some_amounts(rng, 5), some_amounts(rng, 14), **annotations))


def change_a_pod_at_random(world, rng):
    key = f"{rng.choice(NAMES + 'xy')}/p{rng.randrange(4)}"
    if ("Pod", key) in world.objects:
        world.delete("Pod", key)
    else:
        labels, request = PINNED if rng.random() < 0.1 else None, cpu(1) | some_amounts(rng, 2)
        world.apply(pod(key, priority=rng.randrange(2), labels=labels, **request))


def contents(tree):
    def of(q):
        borrowers = {resource: {one.key for one in quotas} for resource, quotas in q.borrowers.items()}
        links = [level.key for level in q.path], [child.key for child in q.children], sorted(q.namespaces)
        occupied = q.occupied, q.occupied_later, q.occupied_when_idle
        return q.min, q.max, q.weight, q.unlent, q.usage, occupied, borrowers, links

    charged = {name: q.key for name, q in tree.by_namespace.items()}
    return {q.key: of(q) for q in (tree.root, *tree.quotas.values())}, charged, tree.blocked, tree.warnings


@pytest.mark.parametrize("seed", range(20))
def test_an_edited_tree_equals_one_built_afresh(seed):
    rng = Random(seed)
    world = cluster(*(pod(f"{name}/old", on="n1", cpu=2, gpu=1, spec=SLOW) for name in NAMES + "xy"))
    handle = world.terminate("a/old").scheduler.handle
    cache = handle.shared(QuotaCache)
    tree = cache.tree
    for _ in range(100):
        earlier = dict(cache.resolution.in_force)
        edit_at_random(world, rng)
        afresh = resolve(handle.lister(ELASTIC_QUOTA).values(), earlier)
        assert (cache.resolution.in_force, cache.resolution.faults) == (afresh.in_force, afresh.faults)
        namespaces = handle.lister(NAMESPACE).values()
        assigned = {one.name: one.annotations[QUOTA] for one in namespaces if QUOTA in one.annotations}
        assert contents(tree) == contents(Tree(afresh, assigned, world.ledger.namespaces))
        assert cache.without_quota == world.ledger.namespaces.keys() - tree.by_namespace.keys()


@pytest.mark.parametrize("seed", range(24))
def test_no_pod_waits_in_vain_after_a_burst_of_edits(seed, monkeypatch):
    monkeypatch.setattr("berth.core.queue.scheduling_queue.FLUSH_AFTER", 1e12)
    rng = Random(seed)
    args = {"fairSharing": seed % 2 == 0, "podsWithoutQuota": "Priority" if seed % 3 else "Reclaim"}
    world = cluster(node("n1", cpu=12, gpu=8), **args)
    for _ in range(80):
        for _ in range(rng.choice([1, 1, 4])):
            rng.choice([edit_at_random, change_a_pod_at_random])(world, rng)
        for waiting in list(world.advance(60).scheduler.handle.waiting_pods()):
            assert not world.scheduler.inspector.evaluate(waiting).has_node_or_plan, waiting.key


@pytest.mark.parametrize(
    "edit",
    [
        lambda world: world.delete("ElasticQuota", "b/quota"),
        lambda world: world.apply(quota("b", cpu(2), lending_limit='{"cpu": 0}')),
    ],
)
def test_an_edit_reaches_a_pod_behind_another_quotas_pod_in_the_pools_wait_list(edit):
    never = {"preemptionPolicy": "Never"}
    world = cluster(quota("a", cpu(0)), quota("b", cpu(2)), pod("a/old", on="n1", cpu=9))
    world.apply(pod("a/p", cpu=1, spec=never), pod("b/p", cpu=1, spec=never)).run()
    assert not world.node_of("b/p")
    assert edit(world).run().node_of("b/p")


def test_a_pod_moves_on_to_the_max_of_an_ancestor():
    world = cluster(
        quota("top", max=cpu(2), children="*/*"),
        *(quota(name, max=cpu(1), parent="top/quota") for name in "ab"),
        *(pod(f"{name}/old", on="n1", cpu=1) for name in "ab"),
        pod("a/p", cpu=1, spec={"preemptionPolicy": "Never"}),
    )
    assert "top/quota" in world.apply(quota("a", max=cpu(2), parent="top/quota")).advance(20).message("a/p")
    assert world.delete("Pod", "b/old").advance(20).node_of("a/p")


def test_an_owner_is_woken_when_an_edit_makes_its_neighbour_a_borrower():
    world = cluster(node("n1", cpu=2), quota("a", cpu(2)), quota("b", cpu(2)), pod("b/p", on="n1", cpu=2))
    assert not world.apply(pod("a/p", cpu=2)).run().evicted
    assert world.apply(quota("b", cpu(0))).advance(20).node_of("a/p")


def test_a_borrower_is_woken_when_a_larger_pool_makes_its_share_the_smaller():
    quotas = quota("a"), quota("b"), quota("lender", cpu(8) | gpu(4))
    running = pod("a/old", on="n1", gpu=4), *pods("b/p", 4, on="n1", cpu=1)
    world = cluster(node("n1", cpu=4, gpu=4), *quotas, *running, pod("a/p", cpu=1), fairSharing=True)
    assert not world.evicted
    assert world.apply(quota("lender", cpu(8) | gpu(40))).advance(20).node_of("a/p")
