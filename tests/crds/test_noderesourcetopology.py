import json

import pytest

from crds.noderesourcetopology import MOST_ZONES, NODE_RESOURCE_TOPOLOGY
from tests.builders import topology


def decode(**fields):
    manifest = topology("n1", {"cpu": (3, 8)}) | {"attributes": None} | fields
    return NODE_RESOURCE_TOPOLOGY.decode(json.dumps(manifest).encode())


def zone(name="node-0", type="Node", resource="cpu", **amounts):
    amounts = {"capacity": 8, "allocatable": 8, "available": 8} | amounts
    return {"name": name, "type": type, "resources": [{"name": resource, **amounts}]}


def attributes(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def test_numa_zones_come_in_the_order_of_their_ids():
    zones = [
        zone("node-10", resource="memory", capacity="2Gi", allocatable="1Gi", available="1024"),
        zone("socket-0", "Socket"),
        zone("node-3", "Cache"),
        zone("node-2", available="3"),
    ]
    report = decode(zones=zones).report
    assert report.layout.zone_names == ["node-2", "node-10"]
    assert report.available == {"cpu": (3, 0), "memory": (0, 1024)}
    assert (report.layout.capacity["memory"], report.layout.allocatable["memory"]) == ((0, 2**31), (0, 2**30))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ("none", "container")),
        ({"topologyPolicies": ["Restricted"]}, ("restricted", "container")),
        ({"topologyPolicies": ["SingleNUMANodePodLevel"]}, ("single-numa-node", "pod")),
        (
            {
                "topologyPolicies": ["BestEffortPodLevel"],
                "attributes": attributes(topologyManagerPolicy="none"),
            },
            ("none", "pod"),
        ),
    ],
)
def test_policy_and_scope(fields, expected):
    layout = decode(**fields).report.layout
    assert (layout.policy, layout.scope) == expected


def test_the_fingerprint_attribute_overrides_the_annotation():
    metadata = {"name": "n1", "annotations": {"topology.node.k8s.io/fingerprint": "old"}}
    assert decode(metadata=metadata).report.fingerprint == "old"
    assert (
        decode(metadata=metadata, attributes=attributes(nodeTopologyPodsFingerprint="new")).report.fingerprint
        == "new"
    )


@pytest.mark.parametrize(
    ("amounts", "expected"),
    [({"available": 20}, (8, 8, 8)), ({"capacity": 0, "allocatable": 0, "available": 5}, (5, 5, 5))],
)
def test_amounts_are_put_in_order(amounts, expected):
    report = decode(zones=[zone(**amounts)]).report
    assert (
        *report.layout.capacity["cpu"],
        *report.layout.allocatable["cpu"],
        *report.available["cpu"],
    ) == expected


def test_nodes_that_are_alike_share_a_layout():
    assert decode(zones=[zone(available=1)]).report.layout is decode(zones=[zone()]).report.layout


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"zones": None}, "zones: "),
        ({"zones": [{"name": "node-0"}]}, "zones[0].type: Field required"),
        ({"zones": [zone(available="lots")]}, "zones[0].resources[0].available: 'lots' is not a quantity"),
        ({"zones": [zone(available=-1)]}, "-1 is not between"),
        ({"zones": [zone(capacity="1e30")]}, "is not between"),
        ({"zones": [zone(), zone()]}, "node-0 is listed twice"),
        ({"zones": [zone() | {"resources": zone()["resources"] * 2}]}, "lists a resource twice"),
        ({"zones": [zone(f"node-{i}") for i in range(MOST_ZONES + 1)]}, "the limit is 64"),
        ({"attributes": attributes(topologyManagerScope="node")}, "not one of container, pod"),
        ({"attributes": "policy"}, "attributes: "),
        ({"topologyPolicies": ["Strict"]}, "unknown value 'Strict'"),
    ],
)
def test_a_malformed_report_carries_its_fault(fields, words):
    record = decode(**fields)
    assert (record.name, record.report) == ("n1", None)
    assert words in record.fault
