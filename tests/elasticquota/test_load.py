"""The work for an edit, a reclaim or a scrape does not grow with what it does not concern."""

import gc

import pytest

from common.framework.decisions import WriteStatus
from elasticquota import status
from elasticquota.admission import Admission
from elasticquota.cache import QuotaCache
from elasticquota.preemption.loop_guard import MOST_REMEMBERED, PreemptionLoopGuard
from elasticquota.preemption.policy import PreemptionPolicy
from elasticquota.preemption.rules import MOST_AWAITED
from elasticquota.tree import versions
from elasticquota.tree.quotas import Tree
from tests.builders import namespace, node, pod, pods, quota
from tests.elasticquota.helpers import SLOW, cluster, cpu, gpu, running

TENANTS = 30


@pytest.fixture
def calls(monkeypatch):
    """`calls(owner, name)` is a list that gets the arguments of each call from then on."""

    def watch(owner, name):
        seen, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **more: seen.append(args) or real(*args, **more))
        return seen

    return watch


@pytest.fixture(params=[{}, {"parent": "org/quota"}], ids=["flat", "one tree"])
def place(request):
    return request.param


@pytest.fixture
def crowded(place):
    """Each tenant has five pods that its max refuses."""
    tenants = [quota(f"t{i}", cpu(1), cpu(1), **place) for i in range(TENANTS)]
    waiting = [one for i in range(TENANTS) for one in pods(f"t{i}/w", 5, cpu=2)]
    return cluster(quota("org", cpu(1000), children="*/*"), *tenants, *waiting).advance(1)


@pytest.mark.parametrize(
    "edit",
    [
        lambda world, place: world.apply(quota("t7", cpu(1), cpu(1) | gpu(1), **place)),
        lambda world, place: world.apply(quota("t7", cpu(0), cpu(1), **place)),
        lambda world, place: world.apply(quota("t7", cpu(2), cpu(1), **place)),
        lambda world, place: world.apply(quota("new", cpu(1), **place)),
        lambda world, place: world.delete("ElasticQuota", "t7/quota"),
        lambda world, place: world.apply(namespace("x", annotations={"berth.scheduler/quota": "t7/quota"})),
    ],
    ids=["max", "min", "fault", "create", "delete", "annotate"],
)
def test_an_edit_touches_only_its_own_quota_and_pods(crowded, place, edit, calls):
    asked, checked = calls(Admission, "shortages"), calls(versions, "_fault")
    sized, assigned = calls(Tree, "_set_min"), calls(Tree, "_assign")
    edit(crowded, place).advance(1)
    assert {one.namespace for _, one, *_ in asked} <= {"t7"}
    assert 1 <= len(checked) + len(sized) + len(assigned) <= 4


def test_an_edit_that_does_not_help_asks_only_the_head_of_a_wait_list(crowded, place, calls):
    asked = calls(Admission, "shortages")
    crowded.apply(quota("t7", cpu(1), cpu(1) | gpu(1), **place)).run()
    assert {one.key for _, one, *_ in asked} == {"t7/w0"}


@pytest.mark.parametrize("least", [lambda i: cpu(2), lambda i: {"cpu": 1, f"example.com/r{i}": 1}])
def test_a_burst_of_edits_to_the_pool_asks_each_pod_as_one_edit_would(least, calls):
    def asked_after(edits):
        world = cluster(*(quota(f"t{i}", cpu(1)) for i in range(TENANTS)), *pods("t0/w", 5, cpu=99))
        asked = calls(Admission, "shortages")
        world.apply(*(quota(f"t{i + 1}", least(i)) for i in range(edits))).run()
        return len(asked)

    assert 0 < asked_after(1) == asked_after(20)


def test_a_pod_that_its_max_refuses_does_not_look_at_other_trees_borrowers(calls):
    borrowers = [one for i in range(TENANTS) for one in (quota(f"t{i}"), pod(f"t{i}/p", on="n1", cpu=1))]
    world = cluster(quota("a", cpu(90), {"pods": 0}), *borrowers)
    looked_at = calls(PreemptionPolicy, "_might_reclaim_from")
    assert "max" in world.apply(pod("a/p", cpu=1)).run().message("a/p")
    assert not looked_at


def test_nominees_await_few_of_the_departing_pods_and_all_run_in_the_end():
    count = 3 * MOST_AWAITED
    old = pods("a/old", count, on="n1", cpu=1, spec=SLOW)
    world = cluster(quota("a", max=cpu(count)), *old, *pods("a/new", count, cpu=1, priority=1))
    awaited = [world.scheduler.handle.awaited(world.record(f"a/new{i}")) for i in range(count)]
    assert max(map(len, awaited)) <= MOST_AWAITED + 1
    for i in reversed(range(count)):
        world.delete("Pod", f"a/old{i}").advance(0.5)
        assert sum(not holding.nominated for holding in world.ledger.holdings.values()) <= count
    assert running(world.advance(20), "a") == [count]
    assert len(world.evicted) == count


def test_statuses_are_written_in_slices():
    count = 2 * status.QUOTAS_PER_SLICE + 1
    world = cluster(*(quota(f"t{i}", cpu(1)) for i in range(count)))
    written = []
    for _ in range(3):
        world.now = world.scheduler.next_deadline()
        world.scheduler.step()
        written.append(sum(isinstance(one, WriteStatus) for one in world.scheduler.take_decisions()))
    assert written == [status.QUOTAS_PER_SLICE, status.QUOTAS_PER_SLICE, 1]


def test_a_quota_has_series_for_what_it_names_or_uses_of_the_pool():
    others = quota("b", {"gpu": 4, "example.com/idle": 1})
    world = cluster(quota("a", cpu(0), {"memory": "1Gi"}), others, pod("a/p", gpu=1))
    [used] = [family for family in world.scheduler.metrics.collect() if family.name == "berth_quota_used"]
    series = {one.labels["resource"]: one.value for one in used.samples if one.labels["namespace"] == "a"}
    assert series == {"cpu": 0, "memory": 0, "nvidia.com/gpu": 1}


def test_a_step_of_a_scrape_reads_one_quota_or_pod_and_survives_edits_between_steps(calls):
    world = cluster(*(quota(f"t{i}", cpu(1), cpu(1)) for i in range(20)), *pods("t0/p", 20, cpu=2))
    scrape, most, families = world.scheduler.metrics.collect_in_steps(), 0, {}
    counted = [calls(status, "add"), calls(status, "Sample")]
    for step, family in enumerate(scrape):
        most = max(most, sum(map(len, counted)))
        if step % 20 == 10:
            world.apply(quota(f"new{step}", cpu(1)), pod(f"t0/more{step}", cpu=2))
            world.delete("ElasticQuota", f"t{1 + step // 20}/quota")
        for each in counted:
            each.clear()
        if family:
            families[family.name] = family
    assert most == 5  # the series of one resource
    unmet = {one.labels["namespace"]: one.value for one in families["berth_quota_unmet_min"].samples}
    assert (unmet["t0"], unmet["t19"]) == (1, 0)


def test_a_scrape_reads_no_waiting_pod_while_every_min_is_met(calls):
    world = cluster(quota("a", cpu(1), cpu(1)), *pods("a/p", 3, cpu=1))
    walks = calls(world.scheduler.handle, "waiting_pods")
    assert world.metric("berth_quota_unmet_min", namespace="a", quota="quota", resource="cpu") == 0
    assert not walks


def test_nothing_remains_of_the_priorities_and_resource_names_of_pods_that_have_gone():
    world = cluster(quota("a", cpu(1), cpu(1)))
    for i in range(20):
        odd = {f"example.com/r{i}": 1}
        world.apply(pod("a/ran", on="n1", spec=SLOW, **odd), pod("a/waits", cpu=2, priority=i)).run()
        world.terminate("a/ran").run().delete("Pod", "a/ran").delete("Pod", "a/waits").advance(1)
    gc.collect()
    cache = world.scheduler.handle.shared(QuotaCache)
    assert not cache.refused_priorities
    assert not cache._departing
    for level in (cache.tree.root, cache.tree.quotas["a/quota"]):
        assert [*level.occupied, *level.occupied_later, *level.borrowers, *level.above_min] == []


def test_the_loop_guard_remembers_a_bounded_number_of_request_sizes_and_no_deleted_namespace():
    world = cluster(node("n1"), *(pod(f"a/p{i}", cpu=100 + i) for i in range(MOST_REMEMBERED + 9)))
    other, guard = world.apply(pod("b/p", cpu=1)).record("b/p"), PreemptionLoopGuard()
    for i in range(MOST_REMEMBERED + 9):
        guard.record(world.record(f"a/p{i}"), other)
        guard.record(other, world.record(f"a/p{i}"))
    assert len(guard._histories["a"].reversals) == MOST_REMEMBERED
    guard.forget("a")
    assert "'a'" not in repr(guard._histories)
