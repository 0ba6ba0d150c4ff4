import random

from tests.builders import GPU, configuration, node, pod, pods
from tests.world import World


def requested(world, name):
    nodes = world.ledger.nodes
    return nodes.requested("cpu", nodes.by_name[name].rows)[0]


def test_a_pod_may_come_before_its_node_and_outlive_it():
    world = World(configuration([])).apply(
        pod("early", on="n1", cpu=3), node("n1", cpu=4), pod("next", cpu=2)
    )
    assert not world.run().node_of("next")
    world.delete("Node", "n1").apply(node("n1", cpu=4))
    assert not world.run().node_of("next")
    world.delete("Node", "n1").delete("Pod", "default/early")
    assert not world.ledger.nodes.by_name


def test_a_row_is_clean_when_another_node_gets_it():
    world = World(configuration([])).apply(node("old", {"rack": "1"}))
    nodes = world.ledger.nodes
    column, rack = nodes.column(int, fill=7), nodes.label("rack")
    column.values[0] = 1
    world.delete("Node", "old").apply(*(node(f"n{i}") for i in range(100)))
    assert set(column.values[nodes.rows]) == {7}
    assert not rack.codes.values.any()


def test_huge_sums_do_not_wrap():
    world = World(configuration([])).apply(node("n1", memory="1Ei"), *pods("big", 5, on="n1", memory="7Ei"))
    world.apply(pod("small", memory=1)).run()
    assert "Insufficient memory" in world.message("small")
    for index in range(5):
        world.delete("Pod", f"default/big{index}")
    assert world.run().node_of("small")


def test_a_what_if_undoes_itself():
    world = World(configuration([])).apply(node("n1"), *pods("p", 3, on="n1", cpu=1))
    with world.ledger.trial() as trial:
        trial.remove_all(world.ledger.holdings.values())
        assert requested(world, "n1") == 0
    assert requested(world, "n1") == 3000
    assert world.ledger.recount() == []


def test_a_pod_made_again_under_its_name_is_another_pod():
    world = World(configuration([])).apply(node("n1"), node("n2"), pod("p", on="n1", cpu=1))
    again = pod("p", on="n2", cpu=2)
    again["metadata"]["uid"] = "second"
    world.apply(again)
    assert (requested(world, "n1"), requested(world, "n2")) == (0, 2000)


def test_a_resync_mends_drift_and_wakes_what_it_held_back(caplog):
    world = World(configuration([])).apply(node("n1", cpu=4), pod("old", on="n1", cpu=1))
    world.ledger.nodes.charge(world.ledger.holdings[world.record("default/old").uid], 1)
    assert not world.apply(pod("new", cpu=3)).run().node_of("new")
    world.scheduler.resync()
    world.run()
    assert world.run().node_of("new")
    assert "node n1" in caplog.text
    world.scheduler.resync()
    world.run()
    assert world.metric("berth_ledger_drift_total") == 1


def test_a_trial_adds_and_removes_and_only_observers_hear_it():
    world = World().apply(node("n1", cpu=4), pod("old", on="n1", cpu=1), pod("new", cpu=2))
    ledger, observed, heard = world.ledger, [], []
    ledger.observe(lambda old, new: observed.append((old or new).pod.name))
    ledger.listen(lambda old, new: heard.append(new))
    with ledger.trial() as trial:
        trial.remove_all(ledger.holdings.values())
        trial.add(world.record("default/new"), "n1")
        assert ledger.nodes.by_name["n1"].free("cpu") == 2000
    assert ledger.nodes.by_name["n1"].free("cpu") == 3000
    assert (observed, heard, ledger.recount()) == (["old", "new", "new", "old"], [], [])


def test_evaluating_a_pod_does_not_change_later_choices_of_victims():
    def victims(evaluations):
        world = World()
        for n in range(40):  # more than a search compares, so the order in which it meets them matters
            world.apply(
                node(f"n{n}", cpu=2), *(pod(f"t{n % 3}/p{n}-{i}", on=f"n{n}", cpu=1) for i in range(2))
            )
        world.apply(pod("p", cpu=2, priority=9), pod("q", cpu=1, priority=9))
        order = [list(info.holdings) for info in world.ledger.nodes]
        for _ in range(evaluations):
            assert world.inspector.evaluate(world.record("default/q")).plan
        assert [list(info.holdings) for info in world.ledger.nodes] == order
        return world.run().evicted

    assert victims(0) == victims(1) == victims(2)


def test_a_holding_keeps_the_charge_that_it_got_on_its_node():
    world = World()
    world.ledger.add_charge_rule(lambda pod, node: {node.labels["model"]: pod.request.exact[GPU]})
    world.apply(pod("a/p", on="n1", gpu=2), node("n1", {"model": "h100"}, gpu=8))  # the pod is listed first
    world.apply(node("n1", {"model": "t4"}, gpu=8), pod("a/p", on="n1", labels={"new": "label"}, gpu=2))
    world.apply(pod("a/q", on="n1", gpu=1))
    used = world.ledger.namespaces["a"].usage.used
    assert (used["h100"], used["t4"]) == (2000, 1000)
    world.delete("Pod", "a/p")
    assert "h100" not in used


def test_what_is_free_follows_nodes_and_pods_as_they_come_and_go():
    rng, world = random.Random(1), World(configuration([]))
    nodes, seen = world.ledger.nodes, set()
    for number in range(600):
        name, gpus = f"n{rng.randrange(3)}", rng.choice([{}, {}, {"gpu": 1}, {"gpu": 4}])
        if (choice := rng.random()) < 0.3:
            world.apply(node(name, cpu=rng.randint(1, 8), **gpus))
        elif choice < 0.6:
            world.apply(pod(f"p{number}", on=name, cpu=1, **gpus))
        elif choice < 0.65:
            world.ledger.recount()
        elif world.objects:
            world.delete(*rng.choice(sorted(world.objects)))
        for resource in ("cpu", GPU):
            expected = nodes.allocatable(resource, nodes.rows) - nodes.requested(resource, nodes.rows)
            assert nodes.free(resource, nodes.rows).tolist() == expected.tolist()
        seen.add((nodes.is_offered(GPU), bool(nodes.requested(GPU, nodes.rows).any())))
    assert len(seen) == 4
