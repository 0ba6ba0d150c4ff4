"""Which devices a claim gets."""

import pytest

from berth.plugins.dynamic_resources.fits import DeviceFits
from tests.berth.devices.helpers import DeviceWorld
from tests.berth.devices.specs import ATTRIBUTES as A
from tests.berth.devices.specs import (
    allocated,
    claim,
    claimant,
    device,
    device_class,
    first_of,
    gpu_node,
    label_selector,
    request,
    resource_slice,
    results_of,
    using,
    values,
)
from tests.builders import node, pod

ROOT = "resource.kubernetes.io/pcieRoot"
MATCH, DISTINCT = {"matchAttribute": ROOT}, {"distinctAttribute": ROOT}
NIC = device_class("nic")


def on_roots(prefix, roots):
    return [
        device(f"{prefix}{index}", **{ROOT: root} if root != "-" else {}) for index, root in enumerate(roots)
    ]


def one_node(*devices, **spec):
    return DeviceWorld(node("n"), resource_slice("n", *devices, **spec))


def test_a_pod_gets_all_its_devices_on_one_node_or_none():
    world = DeviceWorld(
        *gpu_node("a", 2), *gpu_node("b", 3), *gpu_node("c", 2), *claimant("three", request(3))
    ).run()
    world.apply(claim("x", request(2)), claim("y"), pod("both", spec=using("x", "y"))).run()
    assert (world.placed(), world.devices("three")) == ({"default/three": "b"}, ["g0", "g1", "g2"])
    assert world.devices("x") == world.devices("y") == []


def test_devices_are_taken_from_the_end_where_kube_scheduler_does_not_start():
    assert DeviceWorld(*gpu_node("n", 4), *claimant("p")).run().devices("p") == ["g3"]


def test_a_refusal_names_the_request_and_counts_the_devices():
    world = DeviceWorld(*gpu_node("a", 8), *gpu_node("b", 1), allocated("other", "a", "g0", "g1", "g7"))
    message = world.apply(*claimant("p", request(4, f"{A}.index < 5", name="big"))).run().message("p")
    assert "1 node(s) have too few free devices for request big of ResourceClaim p" in message
    assert "(4 wanted; at best 5 matched and 3 free)" in message


def test_all_needs_every_match_free_and_at_least_one():
    world = DeviceWorld(node("bare"), *gpu_node("used", 2), allocated("other", "used", "g0"), node("n"), NIC)
    world.apply(
        *(resource_slice("n", f"g{i}", part=i, of=2) for i in range(2)),
        resource_slice("n", "e", driver="nic"),
    )
    world.apply(*claimant("first", request("All")), *claimant("second", request("All"))).run()
    assert (world.placed(), world.devices("first")) == ({"default/first": "n"}, ["g0", "g1"])


def test_match_attribute_spans_the_requests_of_a_claim():
    world = one_node(*on_roots("g", "--aacbcdd")).apply(
        NIC, resource_slice("n", *on_roots("e", "-bce"), driver="nic")
    )
    for name in ("first", "second"):
        world.apply(*claimant(name, request(2), request(name="nic", of="nic"), constraints=[MATCH])).run()
    assert world.devices("first") == ["e2", "g4", "g6"]
    assert "that suit its constraints and the other requests" in world.message("second")


def test_distinct_attribute():
    world = one_node(*on_roots("g", "a-bb"))
    world.apply(
        *claimant("three", request(3), constraints=[DISTINCT]),
        *claimant("two", request(2), constraints=[DISTINCT]),
    )
    assert (world.run().devices("three"), world.devices("two")) == ([], ["g0", "g3"])


def test_an_earlier_request_gives_way_to_a_narrower_one():
    world = DeviceWorld(
        *gpu_node("n", 16), *claimant("p", request(8), request(8, f"{A}.index >= 8", name="high"))
    )
    chosen = {one["device"] for one in results_of(world.run().claim("p")) if one["request"] == "high"}
    assert chosen == {f"g{index}" for index in range(8, 16)}


def test_pairs_are_found_where_most_gpus_have_no_nic():
    world = one_node(*on_roots("g", "abcdefghijklmnop")).apply(
        NIC, resource_slice("n", *on_roots("e", "abcd"), driver="nic")
    )
    requests = [request(name=f"{kind}{i}", of=kind) for kind in ("gpu", "nic") for i in range(4)]
    pairs = [MATCH | {"requests": [f"gpu{i}", f"nic{i}"]} for i in range(4)]
    assert len(world.apply(*claimant("p", *requests, constraints=pairs)).run().devices("p")) == 8


@pytest.mark.parametrize(
    ("requests", "saying"),
    [
        ([request(13)], "(13 wanted; at best 12 matched and 12 free)"),
        ([request(7), request(6, name="more")], "that suit its constraints and the other requests"),
        ([request(2**63 - 1)], "and a claim holds at most 32"),
    ],
)
def test_more_devices_than_a_node_has_are_refused_without_trying_each_combination(requests, saying):
    assert saying in DeviceWorld(*gpu_node("n", 12), *claimant("p", *requests)).run().message("p")


def test_selectors_that_are_too_long_in_all_are_refused_before_they_are_compiled():
    requests = [request(where=f'device.driver != "{str(n) * 10_000}"', name=f"r{n}") for n in range(7)]
    world = DeviceWorld(*gpu_node("n", 12), *claimant("p", *requests[:6]), *claimant("q", *requests)).run()
    assert world.node_of("p") == "n"
    assert "characters in the device selectors" in world.message("q")


def test_a_search_that_is_too_long_gives_up_and_says_so():
    world = one_node(*on_roots("g", "abcdefghijklmnopqrstuvw"))
    requests = request(12), request(12, name="more")
    assert "too many combinations" in world.apply(
        *claimant("p", *requests, constraints=[DISTINCT])
    ).run().message("p")


def test_first_available_falls_back_in_order_and_all_keeps_its_meaning():
    choice = first_of(
        request(1, f"{A}.index == 4", "best"), request("All", f"{A}.index < 3", "low"), request(name="any")
    )
    world = DeviceWorld(
        *gpu_node("n", 5), *(one for i in range(4) for one in claimant(f"p{i}", choice))
    ).run()
    found = [world.devices(f"p{i}", "request") for i in range(4)]
    assert found == [["gpu/best"], ["gpu/low"] * 3, ["gpu/any"], []]


def test_the_node_with_the_earlier_alternative_is_preferred():
    choice = first_of(request(4, name="many"), request(1, name="one"))
    assert (
        DeviceWorld(*gpu_node("a", 2, cpu=64), *gpu_node("b", 4), *claimant("p", choice, cpu=2))
        .run()
        .node_of("p")
        == "b"
    )


def test_admin_access_uses_taken_devices_and_takes_none():
    world = DeviceWorld(*gpu_node("n", 2), allocated("other", "n", "g0"))
    world.apply(*claimant("admin", request("All", adminAccess=True)), *claimant("p")).run()
    assert (world.devices("admin", "adminAccess"), world.devices("p")) == ([True, True], ["g1"])


def test_configuration_is_the_classes_and_then_the_claims_for_the_chosen_alternatives():
    def entry(note, **more):
        return {"opaque": {"driver": "gpu.example.com", "parameters": {"note": note}}, **more}

    choice = first_of(request(9, name="many"), request(name="one"))
    config = [entry("all"), entry("lost", requests=["gpu/many"]), entry("parent", requests=["gpu"])]
    world = DeviceWorld(*gpu_node("n", 2), device_class(config=[entry("class")]))
    world.apply(claim("c", choice, request(name="second"), config=config), pod("p", spec=using("c"))).run()
    assert world.claim("c")["status"]["allocation"]["devices"]["config"] == [
        entry("class", source="FromClass", requests=["gpu/one", "second"]),
        entry("all", source="FromClaim"),
        entry("parent", source="FromClaim", requests=["gpu"]),
    ]


def test_only_the_newest_generation_counts_and_its_devices_stay_taken():
    world = one_node("gone", "kept", generation=9).apply(resource_slice("n", "kept", "new", generation=10))
    world.apply(allocated("other", "n", "kept"), *claimant("p"), *claimant("q")).run()
    assert (world.devices("p"), world.devices("q")) == (["new"], [])


@pytest.mark.parametrize(
    ("slices", "saying"),
    [
        ([resource_slice("n", "g0", of=2)], "the pool gpu.example.com/n has 1 of its 2 slices"),
        ([resource_slice("n", "g0", of=2, part=part) for part in (0, 1)], "has two devices named g0"),
        ([resource_slice("n", device("g0", {"newField": 1}))], "a device has newField, which Berth does not"),
        ([resource_slice("n", {"name": "g0", "attributes": {"a": {"ints": [1]}}})], "has attributes[a].ints"),
        ([resource_slice("n", "g0", newField=True)], "a device has spec.newField"),
    ],
)
def test_devices_that_cannot_be_trusted_are_passed_over_by_name(slices, saying):
    assert saying in DeviceWorld(node("n"), *slices, *claimant("p")).run().message("p")


def test_a_device_with_an_unknown_field_does_not_hold_up_its_neighbours():
    assert one_node("g0", device("g1", {"newField": 1})).apply(*claimant("p")).run().devices("p") == ["g0"]


@pytest.mark.parametrize(
    ("manifests", "saying"),
    [
        (claimant("p", request(newField=1)), "has spec.devices.requests[0].exactly.newField, which Berth"),
        (claimant("p", constraints=[{"sameRack": "x"}]), "has spec.devices.constraints[0].sameRack"),
        (claimant("p", request(allocationMode="Some")), "whose allocationMode Some Berth does not support"),
        (claimant("p", request(of="tpu")), "whose DeviceClass tpu does not exist"),
        ([device_class(newField=1), *claimant("p")], "whose DeviceClass gpu has spec.newField"),
    ],
)
def test_a_claim_that_asks_for_something_unknown_is_refused_by_name(manifests, saying):
    assert saying in DeviceWorld(*gpu_node("n", 1), *manifests).run().message("p")


def test_the_allocation_selects_the_nodes_that_reach_all_its_devices():
    rack = label_selector("rack", "r2")
    world = DeviceWorld(node("a", {"rack": "r1"}), node("b", {"rack": "r2"}), NIC)
    world.apply(resource_slice("r2", "g0", reach={"nodeSelector": rack}))
    world.apply(resource_slice("all", "e0", "e1", driver="nic", reach={"allNodes": True}))
    world.apply(
        *claimant("both", request(), request(name="nic", of="nic")), *claimant("nic", request(of="nic"))
    ).run()
    selectors = [world.claim(name)["status"]["allocation"].get("nodeSelector") for name in ("both", "nic")]
    assert (world.node_of("both"), selectors) == ("b", [rack, None])


def test_a_taint_bars_a_device_unless_it_is_tolerated():
    def tainted(name, effect):
        return device(name, {"taints": [{"key": "broken", "effect": effect}]})

    toleration = {"key": "broken", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
    world = one_node(tainted("g0", "None"), tainted("g1", "NoExecute"), tainted("g2", "NoSchedule"))
    world.apply(*claimant("p"), *claimant("q"), *claimant("r", request(tolerations=[toleration]))).run()
    assert [world.devices(name) for name in "pqr"] == [["g0"], [], ["g1"]]
    assert world.devices("r", "tolerations") == [[toleration]]
    assert "a taint that the request does not tolerate" in world.message("q")


def test_partitions_share_their_pools_counters():
    def partition(name, memory):
        return device(
            name,
            {"consumesCounters": [{"counterSet": "card", "counters": values(memory=memory)}]},
            size=memory,
        )

    counters = resource_slice(
        "n", part=1, of=2, sharedCounters=[{"name": "card", "counters": values(memory=8)}]
    )
    world = one_node(partition("whole", 8), partition("half0", 4), partition("half1", 4), of=2).apply(
        counters
    )
    whole, half = (request(where=f"{A}.size == {size}") for size in (8, 4))
    world.apply(*claimant("three", request(3)), *claimant("half", half), *claimant("whole", whole)).run()
    assert world.placed().keys() == {"default/half"}
    assert world.delete("Pod", "default/half").free("half").run().placed().keys() == {"default/whole"}


def test_devices_of_one_slice_may_choose_their_own_nodes():
    devices = (
        device("g0", {"nodeName": "a"}),
        device("g1", {"nodeName": "b"}),
        device("g2", {"nodeName": "b"}),
    )
    world = DeviceWorld(
        node("a"), node("b"), resource_slice("pool", *devices, reach={"perDeviceNodeSelection": True})
    )
    world.apply(*claimant("two", request(2)), *claimant("one")).run()
    assert world.placed() == {"default/two": "b", "default/one": "a"}


@pytest.mark.parametrize(
    ("policy", "asked", "consumed"),
    [
        (None, [3, 3, 3, 1], ["3", "3", "3", "1"]),
        (None, [None, 1], ["10", None]),
        ({"default": "4", "validValues": ["4", "6"]}, [7, 5, None, 1], [None, "6", "4", None]),
        (
            {"default": "2", "validRange": {"min": "2", "step": "3", "max": "5"}},
            [6, 1, 3, 3],
            [None, "2", "5", None],
        ),
    ],
)
def test_a_device_with_consumable_capacity_serves_several_claims(policy, asked, consumed):
    capacity = {"cores": {"value": "10"} | ({"requestPolicy": policy} if policy else {})}
    world = one_node(device("g0", {"allowMultipleAllocations": True, "capacity": capacity}))
    for index, amount in enumerate(asked):
        wanted = {"capacity": {"requests": {"cores": str(amount)}}} if amount else {}
        world.apply(*claimant(f"p{index}", request(**wanted))).run()
    results = [results_of(world.claim(f"p{index}")) for index in range(len(asked))]
    assert [one[0]["consumedCapacity"]["cores"] if one else None for one in results] == consumed
    assert len({one[0]["shareID"] for one in results if one}) == sum(map(bool, consumed))


def test_a_capacity_request_selects_among_devices_that_are_not_shared():
    world = one_node(*(device(f"g{size}", {"capacity": values(memory=size)}) for size in (80, 16)))
    world.apply(*claimant("p", request(capacity={"requests": {"memory": "40"}}))).run()
    assert results_of(world.claim("p")) == [
        {"driver": "gpu.example.com", "pool": "n", "device": "g80", "request": "gpu"}
    ]


def test_a_search_over_many_devices_takes_several_steps_and_lets_other_pods_pass():
    slices = (
        resource_slice(f"n{n}", *(device(f"g{i}", uuid=f"{n}-{i}") for i in range(32))) for n in range(150)
    )
    world = DeviceWorld(*(node(f"n{n}") for n in range(150)), *slices)
    world.apply(*claimant("picky", request(where=f"{A}.uuid == '149-3'")), pod("plain"))
    while not world.node_of("plain"):
        world.step()
    assert (world.node_of("picky"), world.message("picky")) == (None, None)
    assert world.run().node_of("picky") == "n149"
    assert not world.events("FailedScheduling")


def test_only_the_nodes_that_changed_are_searched_again(monkeypatch):
    world = DeviceWorld(*(one for n in range(20) for one in gpu_node(f"n{n}", 2)), *claimant("first")).run()
    searched, outcome = [], DeviceFits._outcome
    monkeypatch.setattr(DeviceFits, "_outcome", lambda *args: searched.append(args) or outcome(*args))
    assert world.apply(*claimant("second")).run().node_of("second")
    assert len(searched) == 1
