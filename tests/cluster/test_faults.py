"""The API server, or the way to it, misbehaves. Each test ends with the three invariants."""

import os
import threading

import pytest

from tests.builders import NUMA, QUOTA, configuration, manifest, pod, quota
from tests.cluster import contended
from tests.cluster.cluster import wait
from tests.cluster.contended import assert_invariants, create_pods
from tests.cluster.proxy import BINDING, WATCH, answer, expired, land_late, lose_reply, lose_request

QUOTA_CRD = "elasticquotas.scheduling.x-k8s.io"
BIG = {"nodeSelector": {"pool": "big"}}


@pytest.fixture
def berth(cluster, proxy):
    contended.create_room(cluster)
    return cluster.start(kubeconfig=cluster.kubeconfig(server=proxy.url))


def delete_some(cluster):
    """Which makes room for as many that wait."""
    for ref in [*list(cluster.placed("a/"))[:3], *list(cluster.placed("free/"))[:2]]:
        cluster.delete("Pod", ref)


def test_the_api_server_restarts(cluster):
    contended.create_room(cluster)
    create_pods(cluster)
    berth = cluster.start(configuration(clientConnection={"qps": 10, "burst": 5}))
    wait(cluster.placed, "the burst has not begun")
    cluster.plane.apiserver.kill()
    try:
        wait(lambda: berth.get("/readyz")[0] == 503, "it is ready without an API server")
    finally:
        cluster.plane.start_apiserver()
    assert_invariants(cluster)
    delete_some(cluster)
    assert_invariants(cluster)


def test_410_with_deletes_and_a_new_pod_of_an_old_name_in_the_gap(cluster, proxy, berth):
    create_pods(cluster)
    assert_invariants(cluster)
    proxy.silence(WATCH)
    delete_some(cluster)
    cluster.delete("Pod", "b/p0")
    cluster.create(pod("b/p0", cpu=1, spec=BIG))
    proxy.on(r"GET /api/v1/pods\?watch", expired, times=1)
    proxy.cut(WATCH)
    assert_invariants(cluster)
    assert berth.metric("berth_watch_restarts_total", resource="pods", reason="expired") == 1


def test_429_and_5xx_on_every_kind_of_request(cluster, proxy):
    contended.create_room(cluster)
    create_pods(cluster)
    faults = answer(429, **{"Retry-After": "1"}), answer(500), answer(503), answer(504), lose_request
    rules = [proxy.on("", fault, every=n) for fault, n in zip(faults, (11, 13, 17, 19, 23), strict=True)]
    cluster.start(kubeconfig=cluster.kubeconfig(server=proxy.url))
    assert_invariants(cluster)
    assert all(rule.hits for rule in rules)
    wait(
        lambda: cluster.get("ElasticQuota", "a/quota")["status"]["used"]["cpu"] == "10", "the status is stale"
    )
    wait(
        lambda: sum(event["reason"] == "Scheduled" for event in cluster.list("Event")) == 25,
        "events are lost",
    )


def test_every_connection_goes_silent(cluster, proxy, berth):
    proxy.silence()
    cluster.patch("ElasticQuota", "a/quota", quota("a", {"cpu": 7}, {"cpu": 7}))
    create_pods(cluster)
    assert_invariants(cluster, contended.FITS | {"a": 7})
    assert berth.metric("berth_watch_restarts_total", reason="silent") >= 1


def test_bindings_land_while_their_replies_are_lost(cluster, proxy, berth):
    lost = proxy.on(BINDING, lose_reply)
    create_pods(cluster)
    assert_invariants(cluster)
    assert lost.hits >= 25
    assert berth.metric("scheduler_schedule_attempts_total", result="error") == 0


def test_a_binding_that_may_still_land_keeps_its_room(cluster, proxy, berth):
    proxy.on("POST .*/late/binding", land_late(release := threading.Event()), times=1)
    proxy.on("POST .*/late/binding", answer(403))
    cluster.create(pod("a/late", cpu=1, spec=BIG))
    wait(lambda: proxy.count("GET .*/pods/late$") >= 2, "it was not looked up")
    create_pods(cluster)
    wait(lambda: len(cluster.placed("a/")) >= 9, "the others wait too")
    release.set()
    cluster.bound("a/late")
    assert_invariants(cluster)


def test_a_refused_binding_gives_its_room_back(cluster, proxy, berth):
    proxy.on("POST .*/denied/binding", answer(403))
    cluster.create(pod("a/denied", cpu=1, spec=BIG))
    cluster.refused("a/denied", "the proxy says so")
    create_pods(cluster)
    assert_invariants(cluster)


def test_the_token_is_rotated(cluster, proxy, tmp_path):
    async def check_token(proxy, request, body):  # the API server would honour a revoked one for 10 s more
        revoked = request.headers["Authorization"] == f"Bearer {old}"
        return await (answer(401)(proxy, request, body) if revoked else proxy.relay(request, body))

    admin = {"kind": "ClusterRole", "name": "cluster-admin"}
    rights = {"subjects": [{"kind": "ServiceAccount", "namespace": "a", "name": "berth"}], "roleRef": admin}
    cluster.create(manifest("v1", "ServiceAccount", "a/berth"))
    cluster.create(manifest("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "rotated", **rights))
    contended.create_room(cluster)
    (token := tmp_path / "token").write_text(old := cluster.token("a/berth"))
    berth = cluster.start(kubeconfig=cluster.kubeconfig(server=proxy.url, tokenFile=str(token)))
    proxy.on("", check_token)
    create_pods(cluster)
    wait(lambda: berth.metric("rest_client_requests_total", code="401"), "the old token still works")
    token.write_text(cluster.token("a/berth") + "\n")
    assert_invariants(cluster)


@pytest.fixture
def remove_crd(cluster):
    def remove():
        cluster.delete("CustomResourceDefinition", QUOTA_CRD)
        cluster.gone(QUOTA_CRD, "CustomResourceDefinition")

    yield remove
    cluster.plane.install_crds()


def reinstall(cluster, proxy):
    """The quotas come back before Berth can look: it has no way to know that they are meant to."""
    proxy.on("GET .*/elasticquotas", answer(404))
    cluster.plane.install_crds()
    for name, cpus in contended.MAX_CPUS.items():
        wait(lambda n=name, c=cpus: cluster.try_create(quota(n, {"cpu": c}, {"cpu": c}))[0] == 201, "no CRD")
    proxy.heal()


def test_a_crd_is_missing_at_start(cluster, proxy, remove_crd):
    contended.create_room(cluster)
    remove_crd()
    create_pods(cluster)
    berth = cluster.launch(kubeconfig=cluster.kubeconfig(server=proxy.url))
    berth.wait_logged("does not serve elasticquotas.v1alpha1.scheduling.x-k8s.io. Install its CRD.")
    wait(
        lambda: berth.get("/readyz") == (503, "elasticquotas.v1alpha1.scheduling.x-k8s.io: missing\n"),
        "ready",
    )
    assert not cluster.placed()
    reinstall(cluster, proxy)
    assert_invariants(cluster)


def test_a_crd_is_removed_later(cluster, proxy, berth, remove_crd):
    create_pods(cluster)
    assert_invariants(cluster)
    remove_crd()
    berth.wait_logged("Install its CRD.")
    assert berth.get("/readyz")[0] == 503
    assert_invariants(cluster)
    delete_some(cluster)
    reinstall(cluster, proxy)
    assert_invariants(cluster)


BROKEN_PLUGIN = """
from common.framework.plugin import Plugin, ReservePlugin

class Broken(ReservePlugin):
    name = "Broken"
    spared = set()

    def reserve(self, pod, state, node):
        if pod.name.endswith(("0", "3")) and pod.uid not in self.spared:
            self.spared.add(pod.uid)
            raise ZeroDivisionError("\\x1b[2J")

    def unreserve(self, pod, state, node):
        raise KeyError(pod.name)
"""


def test_a_plugin_raises(cluster, tmp_path):
    (tmp_path / "broken.py").write_text(BROKEN_PLUGIN)
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[berth.plugins]\nBroken = broken:Broken\n")
    contended.create_room(cluster)
    create_pods(cluster)
    berth = cluster.start(
        configuration([QUOTA, NUMA, "Broken"]), env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    assert_invariants(cluster)
    assert berth.metric("berth_plugin_errors_total") >= 4
    assert "ZeroDivisionError: \\x1b[2J" in berth.output()
