"""NUMA placement on a real API server."""

import json

from noderesourcetopology.annotation import ZONES_ANNOTATION
from tests.builders import node
from tests.cluster.cluster import wait
from tests.noderesourcetopology.helpers import cpus, pinned


def test_reservations_outlive_a_restart_and_end_with_the_pod(cluster):
    cluster.create(node("n1", cpu=64), cpus(8, 8), *(pinned(f"a/p{i}", 5) for i in range(2)))
    cluster.start()
    cluster.settled("a/", 2)
    annotations = [pod["metadata"]["annotations"][ZONES_ANNOTATION] for pod in cluster.list("Pod", "a")]
    assert sorted(zone for text in annotations for zone in json.loads(text)["zones"]) == ["node-0", "node-1"]

    cluster.stop()
    cluster.create(pinned("a/third", 5))
    berth = cluster.start()
    cluster.refused("a/third", "the most that a NUMA zone has free is 3")
    cluster.delete("Pod", "a/p0")
    assert cluster.bound("a/third") == "n1"

    cluster.patch(
        "Pod", "a/third", {"status": {"phase": "Failed", "reason": "TopologyAffinityError"}}, "status"
    )
    wait(lambda: berth.metric("berth_numa_kubelet_rejections_total") == 1, "the rejection was not counted")
    cluster.create(pinned("a/fourth", 5))
    cluster.refused("a/fourth", "recently rejected")


def test_preemption_frees_a_zone_before_the_next_report(cluster):
    cluster.priority_class("numa-urgent", 1000)
    cluster.create(node("n1"), cpus(0, 3, counts=["victim"]), pinned("victim", 4, on="n1"))
    cluster.create(pinned("urgent", 4, priority="numa-urgent"))
    cluster.start()
    assert cluster.bound("urgent") == "n1"
    assert cluster.get("Pod", "victim") is None


def test_the_schema_refuses_an_amount_that_is_no_quantity(cluster):
    status, reply = cluster.try_create(cpus("lots"))
    assert status == 422
    assert "zones[0].resources[0].available" in reply["message"]
