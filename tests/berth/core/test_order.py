"""The order between tenants: in the queue, across wait lists, and under one tenant's flood."""

from collections import Counter
from random import Random

import pytest

from berth.core.queue.overtaking import PATIENCE
from common.framework.decisions import Bind
from common.framework.events import Action, Registration
from common.framework.plugin import PreFilterPlugin, QueueSortPlugin
from common.framework.status import Unschedulable
from common.objects.node import NODE
from common.objects.pod import POD, SYSTEM_CRITICAL_PRIORITY
from elasticquota.accounts import QuotaAccounts
from elasticquota.cache import QuotaCache
from elasticquota.tree.arithmetic import is_entitled
from tests.builders import GANG, GPU, QUOTA, configuration, gang, node, pod, pods, quota
from tests.world import World

NEVER = {"preemptionPolicy": "Never"}


def gpu(amount):
    return {"gpu": amount}


def bound_in_order(world):
    return [d.pod.key for d in world.run().decisions if isinstance(d, Bind)]


def by_namespace(world):
    return Counter(key.partition("/")[0] for key in world.run().placed())


def test_critical_pods_go_first_then_entitled_ones_then_borrowers_by_priority_and_share():
    world = World().apply(
        node("n1", gpu=16),
        *(quota(name, gpu(least)) for name, least in {"owner": 16, "heavy": 0, "light": 0}.items()),
        pod("heavy/old", on="n1", gpu=3),
        pod("heavy/p", gpu=1),
        pod("light/p", gpu=1),
        pod("heavy/urgent", gpu=1, priority=5),
        pod("owner/p", gpu=1, priority=-5),
        pod("system/p", priority=SYSTEM_CRITICAL_PRIORITY),
    )
    expected = ["system/p", "owner/p", "heavy/urgent", "light/p", "heavy/p"]
    assert [group.first.key for group in world.inspector.waiting_groups()] == expected
    assert bound_in_order(world) == expected


def test_the_rest_of_a_gang_that_has_begun_goes_before_entitled_pods_and_after_critical_ones():
    world = World(configuration([GANG, QUOTA])).apply(node("n1", gpu=9), quota("a"), quota("b", gpu(9)))
    world.apply(pod("b/p", gpu=1, priority=9), *gang("a/job", 2, on=["n1"], gpu=1))
    world.apply(pod("system/p", priority=SYSTEM_CRITICAL_PRIORITY))
    assert bound_in_order(world) == ["system/p", "a/job-1", "b/p"]


def test_a_pod_is_entitled_by_the_flavor_that_it_selects():
    flavor = {"name": "example.com/h100", "resource": GPU, "nodeLabels": {"model": "H100"}}
    world = World(configuration(args={QUOTA: {"resourceFlavors": [flavor]}}))
    world.apply(node("n1", {"model": "H100"}, gpu=1), quota("a"), quota("b", {"example.com/h100": 1}))
    world.apply(pod("a/p", gpu=1, priority=9), pod("b/p", gpu=1, spec={"nodeSelector": {"model": "H100"}}))
    assert bound_in_order(world) == ["b/p"]


def test_a_gang_is_entitled_by_its_sum():
    world = World(configuration([GANG, QUOTA])).apply(
        node("n1", gpu=4), quota("a", gpu(2)), quota("b", gpu(2))
    )
    world.apply(*gang("a/job", 3, gpu=1, priority=9), pod("b/p", gpu=2))
    assert bound_in_order(world) == ["b/p"]


@pytest.mark.parametrize("b_cpu", [1, 2], ids=["one wait list", "two wait lists"])
@pytest.mark.parametrize("one_by_one", [False, True])
def test_waiting_borrowers_share_new_room_by_weight(b_cpu, one_by_one):
    world = World().apply(node("n", gpu=0), quota("a", gpu(0), weight=2), quota("b"), quota("c", gpu(99)))
    world.apply(*pods("a/p", 20, gpu=1, cpu=1), *pods("b/p", 20, gpu=1, cpu=b_cpu)).run()
    for index in range(12):
        world.apply(node(f"n{index}", gpu=1))
        if one_by_one:
            world.run()
    assert by_namespace(world) == {"a": 8, "b": 4}


def test_shares_are_compared_between_siblings():
    world = World().apply(node("n1", gpu=8), quota("idle", gpu(8)), quota("b"), quota("org", children="*"))
    for team in ("x", "y"):
        world.apply(quota(team, parent="org/quota"), *pods(f"{team}/p", 8, gpu=1))
    assert by_namespace(world.apply(*pods("b/p", 8, gpu=1))) == {"b": 4, "x": 2, "y": 2}


def test_a_namespace_without_a_quota_has_a_share_too():
    world = World().apply(node("n1", gpu=8), quota("idle", gpu(8)), quota("a"))
    assert by_namespace(world.apply(*pods("free/p", 8, gpu=1), *pods("a/p", 8, gpu=1))) == {"a": 4, "free": 4}


def test_tenants_that_tie_take_turns_at_freed_room_across_wait_lists():
    world = World().apply(node("n1", cpu=2), pod("old", on="n1", cpu=2))
    world.apply(*pods("a/p", 3, cpu=2), *pods("b/p", 3, cpu="1500m")).run()
    for _ in range(4):
        world.delete("Pod", *world.placed()).run()
    assert bound_in_order(world) == ["a/p0", "b/p0", "a/p1", "b/p1"]


def test_inside_a_tenant_priority_and_age_count_although_a_later_pod_is_entitled():
    world = World().apply(node("n1", gpu=4), quota("a", gpu(2)), quota("b", gpu(2)))
    world.apply(pod("b/small", gpu=1), pod("b/large", gpu=4, priority=1))
    assert (bound_in_order(world), world.evicted) == (["b/large"], [])


def test_an_entitled_pod_behind_its_tenants_borrowers_goes_before_other_borrowers():
    world = World().apply(node("n1", gpu=2), quota("a", gpu(0)), quota("b", gpu(2)))
    world.apply(pod("a/p", gpu=2, priority=9), *(pod(f"b/large{n}", gpu=n) for n in range(3, 40)))
    assert (bound_in_order(world.apply(pod("b/small", gpu=1))), world.evicted) == (["b/small"], [])


def test_a_min_that_is_raised_moves_pods_that_are_already_ready():
    world = World().apply(node("n1", gpu=9), quota("a", gpu(0)), quota("idle", gpu(9)))
    world.apply(*pods("a/p", 3, gpu=1, priority=1), pod("b/p", gpu=1)).step()
    assert bound_in_order(world.apply(quota("b", gpu(1))))[:2] == ["a/p0", "b/p"]


@pytest.fixture
def owner_waits():
    """b is entitled to 2 GPUs, and has just been refused: there are none, and nobody to evict."""
    world = World(configuration([QUOTA, "Holds"]), [Holds])
    return world.apply(node("n1"), quota("a", gpu(0)), quota("b", gpu(2)), pod("b/p", gpu=2, cpu=1)).run()


class Holds(PreFilterPlugin):
    """Refuses the pods named `held`, each of which is then asked about every new node."""

    name = "Holds"

    def events_to_register(self):
        return [Registration(NODE, Action.ALL, lambda pod, event: False)]

    def pre_filter(self, pod, state):
        return Unschedulable("held") if pod.name.startswith("held") else None


def test_an_entitled_pod_in_backoff_goes_before_a_fresh_borrower(owner_waits):
    owner_waits.apply(node("n2", gpu=2), pod("a/p", gpu=2, priority=9))
    assert bound_in_order(owner_waits) == ["b/p"]


def test_a_borrower_that_arrives_waits_until_the_events_have_been_offered(owner_waits):
    owner_waits.apply(*pods("held", 600)).run()
    owner_waits.apply(*(node("n1", cpu=n) for n in range(1, 6)), node("n2", gpu=2), pod("a/p", gpu=2))
    assert bound_in_order(owner_waits) == ["b/p"]


def test_events_that_never_end_do_not_stop_attempts(owner_waits):
    owner_waits.apply(*pods("held", 600)).run().apply(pod("a/p"))
    for step in range(110):
        owner_waits.apply(node("n1", cpu=1 + step), node("n3", cpu=1 + step)).step()
    assert owner_waits.node_of("a/p")


def test_an_entitled_pod_whose_binding_failed_keeps_its_room_from_a_borrower_once(owner_waits):
    world = owner_waits.apply(pod("a/p", gpu=2)).run()
    world.hold = lambda decision: isinstance(decision, Bind)
    world.apply(node("n2", gpu=2))
    for _ in range(2):
        world.run().scheduler.bind_failed(world.held.pop().pod, "no")
    assert bound_in_order(world) == ["b/p", "b/p", "a/p"]


def test_an_entitled_pod_that_searches_goes_before_a_borrower():
    def port_80(name, **options):
        built = pod(name, **options)
        built["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        return built

    world = World().apply(quota("a", gpu(0)), quota("b", gpu(999)))
    for n in range(150):
        world.apply(
            node(f"n{n}", gpu=2), port_80(f"free/p{n}", on=f"n{n}"), pod(f"a/p{n}", on=f"n{n}", gpu=1)
        )
    world.apply(port_80("b/p", gpu=2)).step()
    assert "still going on" in world.message("b/p")
    world.apply(pod("a/new", gpu=1, priority=9)).step()
    assert (world.attempts, world.node_of("a/new")) == (2, None)


def test_the_head_of_a_wait_list_gives_way_once_its_tenant_has_used_its_min():
    world = World().apply(node("n1"), quota("a", gpu(1)), quota("b", gpu(1)), quota("c"))
    world.apply(pod("a/one", gpu=1, cpu=1, priority=2), pod("a/two", gpu=1, cpu=2, priority=1))
    world.apply(pod("b/p", gpu=1, cpu=2, spec=NEVER), pod("c/p", gpu=1, cpu=3, priority=9)).run()
    assert bound_in_order(world.apply(node("n2", gpu=2))) == ["a/one", "b/p"]


@pytest.mark.parametrize("tree", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_no_borrower_is_bound_while_another_tenants_entitled_pod_fits(seed, tree):
    rng, world = Random(seed), World()
    mins = {name: rng.randint(0, 4) for name in "abcd"}
    if tree:
        world.apply(quota("org", gpu(mins["a"] + mins["b"] + 3), children="*"))
    for name, least in mins.items():
        world.apply(quota(name, gpu(least), **({"parent": "org/quota"} if tree and name < "c" else {})))
    world.apply(node("empty"))
    for n in range(20):
        size = {"gpu": rng.choice([1, 1, 2, 4]), "cpu": rng.randint(1, 2)}
        world.apply(pod(f"{rng.choice('abcd')}/p{n}", priority=rng.randint(0, 2), **size))
        if seed % 2:
            world.run()
    world.apply(node("n1", cpu=99, gpu=rng.randint(4, 12)))
    quotas, n1 = world.scheduler.handle.shared(QuotaCache).tree, world.ledger.nodes.by_name["n1"]
    while True:
        room = min(n1.free(GPU) * 1000, quotas.pool[GPU] - quotas.root.occupied.get(GPU, 0))
        waiting = [p for p in world.inspector.lister(POD).values() if p.uid not in world.ledger.holdings]
        entitled = [p for p in waiting if is_entitled(quotas, p.namespace, p.request.exact)]
        world.decisions.clear()
        if not world.step():
            break
        for bound in (d.pod for d in world.decisions if isinstance(d, Bind)):
            if bound in waiting and bound not in entitled:
                assert {p.namespace for p in entitled if p.request.exact[GPU] <= room} <= {bound.namespace}
    assert world.placed()


class Reversed(QueueSortPlugin):
    name = "Reversed"

    def sort_key(self, pod):
        return (-int(pod.name[1:]),)


def test_an_outside_sort_plugin_decides_the_whole_order():
    config = configuration([QUOTA, "Reversed"])
    config["profiles"][0]["plugins"]["multiPoint"]["disabled"] = [{"name": "PrioritySort"}]
    world = World(config, [Reversed]).apply(node("n1", gpu=9), quota("a", gpu(0)), quota("b", gpu(9)))
    world.apply(pod("b/p1", gpu=1), pod("a/p2", gpu=1), pod("a/p3", gpu=1))
    assert bound_in_order(world) == ["a/p3", "a/p2", "b/p1"]


def test_the_inspector_lists_refused_pods_as_they_would_take_turns_and_gated_ones_last():
    world = World().apply(node("n1"), quota("a", gpu(0), weight=2), quota("b", gpu(1)), quota("c", gpu(9)))
    world.apply(pod("a/gated", spec={"schedulingGates": [{"name": "g"}]}))
    world.apply(*pods("a/p", 4, gpu=1), *pods("b/p", 3, gpu=1)).run()
    listed = [group.first.key for group in world.inspector.waiting_groups()]
    assert listed == [*bound_in_order(world.apply(node("n2", gpu=9))), "a/gated"]
    assert listed[:4] == ["b/p0", "a/p0", "b/p1", "a/p1"]


FLOOD = 60


@pytest.mark.parametrize("bystander", ["free/p", "borrower/p"])
def test_a_flood_of_entitled_pods_does_not_stall_a_bystander_for_which_there_is_room(bystander):
    world = World().apply(node("n1", cpu=99), quota("a", {"cpu": 99}), quota("borrower"))
    world.apply(*pods("a/p", FLOOD, cpu=1), pod(bystander, cpu=1))
    assert bound_in_order(world).index(bystander) == PATIENCE + 2


def test_a_pod_that_fits_nowhere_does_not_keep_its_tenant_behind_a_flood():
    world = World().apply(node("n1", cpu=99), quota("a", {"cpu": 99}))
    world.apply(*pods("a/p", FLOOD, cpu=1), pod("free/huge", cpu=999), pod("free/p", cpu=1))
    assert bound_in_order(world).index("free/p") < FLOOD


def test_a_flood_counts_only_as_far_as_it_is_entitled():
    world = World().apply(node("n1", cpu=50), quota("a", {"cpu": 40}))
    world.apply(*pods("a/p", FLOOD, cpu=1), pod("free/p", cpu=1))
    assert bound_in_order(world).index("free/p") == PATIENCE + 2


@pytest.mark.parametrize(
    ("nodes", "least", "each"),
    [
        pytest.param([node("n1", gpu=FLOOD)], 999, {"gpu": 1}, id="the nodes"),
        pytest.param([node("n1", gpu=999)], FLOOD, {"gpu": 1}, id="the pool"),
        pytest.param([node(f"n{n}", gpu=3) for n in range(FLOOD)], 999, {"gpu": 3}, id="whole nodes"),
        pytest.param(
            [node("n1", {"fast": "yes"}, gpu=FLOOD), node("n2", gpu=99)],
            999,
            {"gpu": 1, "spec": {"nodeSelector": {"fast": "yes"}}},
            id="the nodes that it selects",
        ),
    ],
)
def test_a_bystander_waits_for_a_flood_that_needs_all_of(nodes, least, each):
    world = World().apply(*nodes, quota("a", gpu(least)), quota("b"), pod("b/p", gpu=1), pod("b/cpu", cpu=1))
    assert all(
        key.startswith("a/") for key in bound_in_order(world.apply(*pods("a/p", FLOOD, **each)))[:FLOOD]
    )
    assert world.evicted == []


def test_a_mass_reclaim_does_not_stall_a_bystander_that_needs_no_gpu():
    slow = {"terminationGracePeriodSeconds": 60}
    world = World().apply(node("n1", gpu=FLOOD, pods=999), quota("a"), quota("b", gpu(FLOOD)))
    world.apply(
        *pods("a/p", FLOOD, on="n1", gpu=1, spec=slow), *pods("b/p", FLOOD, gpu=1), pod("a/cpu", cpu=1)
    )
    while not world.node_of("a/cpu"):
        world.step()
    assert len(world.evicted) == PATIENCE + 2


@pytest.mark.parametrize("under_one_parent", [False, True])
def test_choosing_a_tenant_is_the_same_work_with_10_quotas_and_with_2000(monkeypatch, under_one_parent):
    shares, share = [], QuotaAccounts.share
    monkeypatch.setattr(QuotaAccounts, "share", lambda *args: shares.append(1) or share(*args))

    def shares_worked_out(quotas):
        parent = {"parent": "org/quota"} if under_one_parent else {}
        world = World(configuration([QUOTA])).apply(node("n1", cpu=9999, pods=9999))
        world.apply(quota("org", {"cpu": 9999}, children="*"))
        world.apply(*(quota(f"t{n}", weight=1 + n % 3, **parent) for n in range(quotas)))
        world.apply(*(pod(f"t{n % quotas}/p{n}", cpu=1) for n in range(2 * quotas + 500)))
        while world.attempts < quotas:  # after which some tenants have waited long enough to overtake
            world.step()
        shares.clear()
        while world.attempts < quotas + 400:
            world.step()
        return len(shares)

    assert 0 < shares_worked_out(2000) <= 1.2 * shares_worked_out(10)


def bound_while_busy(world, tenant):
    """The pods that get a Binding while the tenant has writes queued."""
    for _ in range(200):
        world.scheduler.step({tenant})
    return [decision.pod.key for decision in world.scheduler.take_decisions() if isinstance(decision, Bind)]


@pytest.mark.parametrize(("gpus", "bound"), [(3, ["b/p"]), (2, [])])
def test_a_tenant_passes_a_busy_one_only_if_it_takes_no_room_that_that_needs(gpus, bound):
    quotas = quota("a", {"gpu": 2}), quota("b"), quota("idle", {"gpu": 9})
    world = World(configuration([QUOTA])).apply(node("n", gpu=gpus), *quotas, *pods("a/p", 2, gpu=1))
    assert bound_while_busy(world.apply(pod("b/p", gpu=1)), "a/quota") == bound
