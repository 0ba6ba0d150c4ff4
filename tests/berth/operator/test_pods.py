"""Verdicts on the pods of an enforced namespace."""

import json

import pytest

from berth.operator.pods import User, deny_creation, deny_update, route
from common.objects.pod import SYSTEM_CRITICAL_PRIORITY, decode_pod
from tests.builders import pod

SCHEDULERS = ["batch", "berth"]
TENANT = User("system:serviceaccount:a:default", ("system:serviceaccounts:a",))
KUBELET = User("system:node:n1", ("system:nodes",))
MIRROR = {"kubernetes.io/config.mirror": "hash"}
SHIELD = {"berth.scheduler/preemptible": "false"}


def record(scheduler="berth", owner=None, **options):
    manifest = pod("a/p", spec={"schedulerName": scheduler}, **options)
    if owner:
        manifest["metadata"]["ownerReferences"] = [{"kind": owner, "controller": True}]
    return decode_pod(json.dumps(manifest).encode())


@pytest.mark.parametrize(
    ("named", "schedulers", "routed"),
    [
        ("default-scheduler", SCHEDULERS, "batch"),
        ("berth", SCHEDULERS, "berth"),
        ("volcano", SCHEDULERS, "volcano"),
        ("default-scheduler", ["berth", "default-scheduler"], "default-scheduler"),
    ],
)
def test_only_a_pod_that_names_no_scheduler_is_routed(named, schedulers, routed):
    assert route(record(named), schedulers, TENANT) == routed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"on": "n1"}, "spec.nodeName"),
        ({"on": "n1", "annotations": MIRROR}, "spec.nodeName"),
        ({"scheduler": "volcano"}, "use batch or berth"),
        ({"priority": SYSTEM_CRITICAL_PRIORITY}, "priorityClassName"),
        ({"owner": "DaemonSet"}, "ownerReference"),
    ],
)
def test_each_way_past_the_quota_is_denied(options, cause):
    assert cause in deny_creation(record(**options), SCHEDULERS, TENANT)


@pytest.mark.parametrize("options", [{"scheduler": "batch"}, {"owner": "Job"}, {"labels": SHIELD}])
def test_ordinary_pods_are_allowed(options):
    assert deny_creation(record(**options), SCHEDULERS, TENANT) == ""


def test_a_kubelet_may_create_mirror_pods_and_no_others():
    mirror = record("default-scheduler", on="n1", annotations=MIRROR, priority=SYSTEM_CRITICAL_PRIORITY)
    assert route(mirror, SCHEDULERS, KUBELET) == "default-scheduler"
    assert deny_creation(mirror, SCHEDULERS, KUBELET) == ""
    assert deny_creation(record(on="n1"), SCHEDULERS, KUBELET)


@pytest.mark.parametrize(
    "controller",
    [
        User("system:kube-controller-manager"),
        User(
            "system:serviceaccount:kube-system:daemon-set-controller", ("system:serviceaccounts:kube-system",)
        ),
    ],
)
def test_the_controller_may_create_and_adopt_a_daemon(controller):
    assert deny_creation(record(owner="DaemonSet"), SCHEDULERS, controller) == ""
    assert deny_update(record(), record(owner="DaemonSet"), controller) == ""


@pytest.mark.parametrize(
    ("old", "new", "denied"),
    [
        ({"on": "n1"}, {"on": "n1", "labels": SHIELD}, True),
        ({}, {"labels": SHIELD}, False),
        ({"on": "n1", "labels": SHIELD}, {"on": "n1", "labels": SHIELD}, False),
        ({"on": "n1", "labels": SHIELD}, {"on": "n1"}, False),
        ({"on": "n1", "scheduler": "volcano"}, {"on": "n1", "scheduler": "volcano"}, False),
        ({"owner": "Job"}, {"owner": "DaemonSet"}, True),
        ({"owner": "DaemonSet"}, {"owner": "DaemonSet"}, False),
    ],
)
def test_an_update_is_denied_only_if_it_shields_the_pod(old, new, denied):
    assert bool(deny_update(record(**old), record(**new), TENANT)) == denied
