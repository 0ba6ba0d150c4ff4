"""Gangs on a real API server: after faults in mid-start, and in an installation from before PodGroups."""

import threading

import pytest

from crds.podgroup import MIN_MEMBER, POD_GROUP, POD_GROUP_LABEL
from tests.builders import configuration, manifest, node, pod, pods
from tests.cluster.chart import NAMESPACE, render
from tests.cluster.cluster import wait
from tests.cluster.proxy import BINDING, answer, delay, lose_reply

CRD = "CustomResourceDefinition", "podgroups.scheduling.x-k8s.io"
GANGS = configuration(["Coscheduling"])
LAST_BINDING = "POST .*/x2/binding"


def group(**spec):
    return manifest(POD_GROUP.api_version, "PodGroup", "a/x", spec={"minMember": 3} | spec)


def members(count=3):
    return pods("a/x", count, gpu=8, labels={POD_GROUP_LABEL: "x"})


def on_node(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def running(cluster, count):
    wait(lambda: len(cluster.placed("a/x")) == count, lambda: f"these are bound: {cluster.placed()}")
    return cluster.placed("a/x")


@pytest.fixture
def start(cluster, proxy):
    """Starts Berth behind the proxy, with room for one gang of three."""
    cluster.create(*(node(f"n{index}", gpu=8) for index in range(3)))
    return lambda config=GANGS: cluster.start(config, kubeconfig=cluster.kubeconfig(server=proxy.url))


def test_a_gang_is_completed_after_a_refused_binding_and_lost_replies(cluster, proxy, start):
    start()
    refused, lost = proxy.on(LAST_BINDING, answer(403), times=1), proxy.on(BINDING, lose_reply)
    cluster.create(group(), *members())
    assert len(set(running(cluster, 3).values())) == 3
    assert (refused.hits, lost.hits >= 3) == (1, True)

    for ref in cluster.placed():
        cluster.patch("Pod", ref, {"status": {"phase": "Running"}}, "status")
    status = {"phase": "Running", "running": 3, "succeeded": 0, "failed": 0}
    wait(lambda: cluster.get("PodGroup", "a/x").get("status") == status, lambda: cluster.list("PodGroup"))


def test_a_gang_gives_its_room_back_if_a_binding_is_always_refused(cluster, proxy, start):
    berth = start()
    proxy.on(LAST_BINDING, answer(403))
    cluster.create(group(scheduleTimeoutSeconds=1), *members())
    cluster.gone("a/x0")
    cluster.gone("a/x1")
    assert (cluster.placed(), berth.metric("berth_gang_timeouts_total")) == ({}, 1)


@pytest.mark.parametrize("room_is_left", [True, False])
def test_the_next_leader_completes_a_gang_or_gives_its_room_back(cluster, proxy, start, room_is_left):
    cluster.create(pod("a/older", gpu=8, spec={"schedulingGates": [{"name": "example.com/wait"}]}))
    leader = start()
    proxy.on(LAST_BINDING, delay(threading.Event()))
    cluster.create(group(scheduleTimeoutSeconds=60 if room_is_left else 1), *members())
    (free,) = {"n0", "n1", "n2"} - {*running(cluster, 2).values()}
    leader.kill()
    if room_is_left:
        cluster.patch("Pod", "a/older", {"spec": {"schedulingGates": None}})
    else:
        cluster.delete("Node", free)
    cluster.start(GANGS)
    running(cluster, 3 if room_is_left else 0)
    assert not cluster.node_of("a/older")


@pytest.mark.parametrize("room_is_left", [True, False])
def test_a_node_goes_while_a_binding_to_it_is_on_its_way(cluster, proxy, start, room_is_left):
    berth = start()
    proxy.on(LAST_BINDING, delay(release := threading.Event()))
    cluster.create(group(scheduleTimeoutSeconds=60 if room_is_left else 1), *members())
    (lost,) = {"n0", "n1", "n2"} - {*running(cluster, 2).values()}
    cluster.delete("Node", lost)
    cluster.create(pod("a/probe", gpu=9))
    cluster.refused("a/probe", "0/2 nodes")  # so Berth knows
    release.set()
    # The API server binds to a node that is gone. Pod GC then deletes the pod, which is replaced.
    assert cluster.bound("a/x2") == lost
    cluster.request("DELETE", cluster.path("Pod", "a/x2"))
    cluster.create(members(4)[-1], *[node("new", gpu=8)] * room_is_left)
    running(cluster, 3 if room_is_left else 0)
    assert berth.metric("berth_gang_timeouts_total") == (not room_is_left)


def test_a_large_gang_s_bindings_hold_up_no_other_tenant(cluster, proxy):
    """Its attempt spans several steps, and its Bindings then fill the queue."""
    cluster.create(node("n", cpu=10, pods=400))
    proxy.on("POST .*/a/pods/.*/binding", delay(release := threading.Event()))
    cluster.create(node("spare"), group(minMember=300))
    cluster.create(*pods("a/x", 300, labels={POD_GROUP_LABEL: "x"}, spec=on_node("n")))
    berth = cluster.start(GANGS, kubeconfig=cluster.kubeconfig(server=proxy.url))
    wait(lambda: berth.metric("berth_pending_writes", type="binding") == 300, berth.output)
    cluster.create(pod("b/p", spec=on_node("spare")))
    assert (cluster.bound("b/p"), cluster.placed("a/")) == ("spare", {})
    release.set()
    running(cluster, 300)


def test_the_released_crds_and_rights_keep_all_but_pod_groups_working(cluster):
    """`helm upgrade` installs no CRD, and whoever only changes the image keeps the old rights too."""
    objects = render(cluster.plane.folder)
    role = objects["ClusterRole", "berth-scheduler"]
    old_rules = [
        rule | {"resources": kept}
        for rule in role["rules"]
        if (kept := [name for name in rule["resources"] if not name.startswith("podgroups")])
    ]
    cluster.create(*(objects[kind, "berth-scheduler"] for kind in ("ServiceAccount", "ClusterRoleBinding")))
    cluster.create(role | {"rules": old_rules}, *(node(f"n{index}", gpu=8) for index in range(3)))
    cluster.delete(*CRD)
    try:
        cluster.gone(CRD[1], CRD[0])
        berth = cluster.start(
            GANGS, kubeconfig=cluster.kubeconfig(cluster.token(f"{NAMESPACE}/berth-scheduler"))
        )
        by_label = {MIN_MEMBER: "2", "berth.scheduler/group-by": "job"}
        cluster.create(*members(), pod("b/plain"), *pods("b/y", 2, labels={"job": "y"}, annotations=by_label))
        cluster.settled("b/", 3)
        cluster.refused("a/x0", f"may not list and watch {POD_GROUP.resource}; grant")
        cluster.patch("ClusterRole", "berth-scheduler", {"rules": role["rules"]})
        cluster.refused("a/x0", f"does not serve {POD_GROUP.resource}; install its CRD")
        assert berth.get("/readyz")[0] == 200
    finally:
        cluster.plane.install_crds()
    cluster.create(group())
    running(cluster, 3)
    wait(lambda: cluster.get("PodGroup", "a/x").get("status", {}).get("phase") == "Scheduling", berth.output)
