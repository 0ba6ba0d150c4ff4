"""A search for victims that takes several attempts misses nothing that happens between them."""

from common.framework.decisions import Bind
from tests.builders import node, pod
from tests.world import World


def with_port(ref, cpu, **options):
    manifest = pod(ref, cpu=cpu, **options)
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return manifest


def many_nodes_to_try_in_vain(*tried_last):
    world = World().apply(*tried_last).advance(5)
    for n in range(300):
        blocker = with_port(f"high{n}", 1, on=f"n{n}", priority=100)
        world.apply(node(f"n{n}", cpu=3), blocker, pod(f"low{n}", on=f"n{n}", cpu=2))
    return world.run()


def search_for(world, *names):
    world.apply(*(with_port(name, 2, priority=9) for name in names))
    while world.attempts < len(names):
        world.step()
    assert "still going on" in world.message(names[0])
    return world


def test_a_node_that_was_tried_is_tried_again_when_a_pod_leaves_it():
    world = search_for(many_nodes_to_try_in_vain(), "a")
    assert world.delete("Pod", "default/high299").run().node_of("a") == "n299"


def test_a_replica_takes_the_search_over_from_deleted_ones():
    world = many_nodes_to_try_in_vain(node("good", cpu=2), with_port("victim", 2, on="good"))
    search_for(world, "a", "b", "c").delete("Pod", "default/a").delete("Pod", "default/b")
    assert world.run().node_of("c") == "good"


def test_a_replica_that_is_being_bound_is_not_handed_the_search():
    world = many_nodes_to_try_in_vain(node("good", cpu=2), with_port("victim", 2, on="good"))
    search_for(world, "a", "b", "c").hold = lambda decision: isinstance(decision, Bind)
    world.apply(node("new", cpu=2))
    while not world.held:
        world.step()
    world.delete("Pod", "default/a").run()
    assert [bind.pod.name for bind in world.held] == ["b", "c"]


def test_a_replica_searches_as_soon_as_the_first_has_its_victims():
    slow = {"terminationGracePeriodSeconds": 3600}
    good = (one for n in "12" for one in (node(n, cpu=2), with_port(f"v{n}", 2, on=n, spec=slow)))
    assert len(search_for(many_nodes_to_try_in_vain(*good), "a", "b").run().evicted) == 2
