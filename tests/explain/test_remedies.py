"""Remedies for gangs, whom they are for, what they may not do to other tenants, and waiting as an answer."""

import pytest

from berth.explain import remedies as search
from berth.explain.view import ordinal
from tests.berth.gangs.helpers import RACK, nodes, racks, within
from tests.builders import GPU, gang, member, node, pod, pod_group, pods, quota
from tests.commands import over

TAINT = {"taints": [{"key": "team", "effect": "NoSchedule"}]}


def explain(*objects, what="a/p"):
    return over([objects], "explain", what, "-n", "a", "-o", "json").json


def offered(found, by):
    return [" + ".join(remedy["changes"]) for remedy in found["remedies"] if remedy["by"] == by]


def test_a_gang_is_put_to_its_quota_as_a_whole():
    running = gang("a/old", 2, on=["n0", "n0"], gpu=1)
    found = explain(*nodes(2), quota("a", max={"gpu": 8}), *running, *gang("a/x", 4, gpu=2), what="pg/x")
    assert [(one["used"], one["requested"], one["fits"]) for one in found["limits"]] == [("2", "8", False)]
    assert offered(found, "tenant") == [
        "stop the gang a/old",
        "lower the minMember of PodGroup a/x from 4 to 3",
        f"lower container app's {GPU} from 2 to 1, in each of the gang's 4 pods",
    ]
    assert offered(found, "owner") == [f"raise a/quota's max {GPU} from 8 to 10"]
    assert [remedy["by"] for remedy in found["remedies"]] == ["tenant"] * 3 + ["owner"]


def test_a_gang_is_offered_as_many_nodes_as_it_lacks_in_its_nearest_domain():
    found = explain(*racks(2, 3, 1), *gang("a/x", 6, gpu=8, **within(RACK)), what="podgroup/x")
    assert offered(found, "owner") == ["add 3 nodes like r1n0"]
    assert f"let the gang prefer one {RACK}, and not require one {RACK}" in offered(found, "tenant")
    assert found["wait"] is None  # no rack would do even if it were empty


def test_every_member_gets_the_toleration_whatever_its_template():
    members = [member("a/x", 0, cpu=1), *(member("a/x", index, gpu=8) for index in (1, 2))]
    cluster = [node(f"n{index}", spec=TAINT, gpu=8) for index in range(2)]
    found = explain(*cluster, pod_group("a/x", 3), *members, what="a/x-0")
    assert offered(found, "tenant") == ["let the pod tolerate team:NoSchedule, in each of the gang's 3 pods"]


def test_a_gang_by_annotation_can_be_made_smaller():
    annotations = {"berth.scheduler/min-member": "3", "berth.scheduler/group-by": "job"}
    found = explain(
        *nodes(2), *pods("a/p", 3, labels={"job": "x"}, annotations=annotations, gpu=8), what="p2"
    )
    assert "lower the gang's berth.scheduler/min-member from 3 to 2" in offered(found, "tenant")


def test_the_gates_of_another_member_are_found():
    gated = member("a/x", 1, spec={"schedulingGates": [{"name": "g"}]})
    found = explain(node("n"), pod_group("a/x", 2), member("a/x", 0), gated, what="podgroup/x")
    assert "remove the pod's scheduling gates (g), in 1 of the gang's 2 pods" in offered(found, "tenant")


def test_a_tainted_node_is_found_behind_many_full_ones():
    full = [pod(f"b/old{index}", on=f"n{index}", gpu=8) for index in range(6)]
    found = explain(*nodes(6), *full, node("spare", spec=TAINT, gpu=8), pod("a/p", gpu=1))
    assert offered(found, "tenant") == ["let the pod tolerate team:NoSchedule"]


def test_the_mins_may_not_come_to_more_than_the_cluster_has():
    teams = [quota("a", {"gpu": 0}), quota("b", {"gpu": 1}), quota("c", {"gpu": 1})]
    found = explain(node("n", gpu=2), *teams, *pods("b/old", 2, on="n", gpu=1), pod("a/p", gpu=1))
    assert offered(found, "owner") == [f"raise a/quota's min {GPU} from 0 to 1 + add a node like n"]


def test_a_min_is_not_raised_at_the_cost_of_a_siblings():
    tree = [quota("top", {"gpu": 2}, children="*"), quota("b", {"gpu": 2}, parent="top/quota")]
    protected = pod("a/p", labels={"berth.scheduler/preemptible": "false"}, gpu=1)
    found = explain(node("n", gpu=8), *tree, quota("a", parent="top/quota"), protected)
    assert offered(found, "owner") == [
        f"raise a/quota's min {GPU} from 0 to 1, and raise top/quota's min {GPU} from 2 to 3"
    ]


def test_an_eviction_that_leaves_a_borrower_below_its_min_is_said_so():
    objects = [
        node("n", gpu=4),
        quota("a"),
        quota("b", {"gpu": 2}),
        pod("b/old", on="n", gpu=4),
        pod("a/p", gpu=1),
    ]
    (evicting,) = (remedy for remedy in explain(*objects)["remedies"] if remedy["evicts"])
    assert evicting["warnings"] == [f"b/quota would be left with 0 {GPU}, below its min of 2"]
    assert evicting["warnings"][0] in over([objects], "explain", "a/p").out


def test_its_place_in_line_is_the_one_that_the_queue_shows():
    objects = [node("n", gpu=1), pod("b/old", on="n", priority=9, gpu=1), pod("b/first", priority=5, gpu=1)]
    objects += pod("a/second", gpu=1), pod("a/p", gpu=1)
    wait = explain(*objects)["wait"]
    assert (wait["place"], wait["placeInTenant"], wait["held"]) == (3, 2, False)
    assert over([objects], "queue", "-o", "json").json["jobs"][2]["name"] == "p"
    assert "- wait: it is third in line" in over([objects], "explain", "a/p").out


@pytest.mark.parametrize("hopeless", [{"gpu": 9}, {"cpu": 3}, {"spec": {"nodeSelector": {"a": "b"}}}])
def test_waiting_is_no_answer_for_what_could_never_run(hopeless):
    assert explain(*nodes(1), quota("a", max={"cpu": 2}), pod("a/p", **hopeless))["wait"] is None


def test_places_are_spelt():
    assert list(map(ordinal, (9, 10, 11, 21, 102, 113))) == [
        "ninth",
        "10th",
        "11th",
        "21st",
        "102nd",
        "113th",
    ]


def test_a_search_that_runs_out_of_time_says_so(monkeypatch):
    monkeypatch.setattr(search, "_SECONDS", 0)
    found = explain(*nodes(1), pod("a/p", gpu=9))
    assert (found["remedies"], "ran out of time" in found["unseen"][0]) == ([], True)


def test_the_waking_events_are_shown_only_when_asked_for():
    plain, verbose = (over([[node("n"), pod("p", gpu=1)]], "explain", "p", *v).out for v in ((), ("-v",)))
    assert ("tried again on" in plain, "tried again on" in verbose) == (False, True)


def test_a_pod_that_is_larger_than_every_node_is_told_so_on_a_full_cluster_too():
    found = explain(*nodes(1), pod("b/full", on="n0", gpu=8), pod("a/p", gpu=16))
    assert found["suggestions"] == [f"request at most 8 {GPU} in one pod, as no node has more"]


@pytest.mark.parametrize("others", [0, 1])
def test_stopping_a_pod_warns_if_other_jobs_wait(others):
    own = quota("a", max={"gpu": 8}), pod("a/old", on="n0", gpu=8), pod("a/p", gpu=8)
    stop, *_ = explain(*nodes(1), *own, *pods("b/w", others, gpu=1))["remedies"]
    assert stop["changes"] == ["stop a/old"]
    assert stop["warnings"] == ["other waiting jobs may take this room first"] * others
