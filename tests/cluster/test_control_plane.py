"""The sandbox's control plane."""

from tests.builders import manifest, node, pod


def test_a_service_account_has_only_the_rights_that_it_is_given(cluster):
    cluster.create(manifest("v1", "ServiceAccount", "a/reader"), node("n1"), pod("a/p", on="n1"))
    review = {"spec": {"token": cluster.token("a/reader")}}
    user = cluster.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)["status"]["user"]
    assert user["username"] == "system:serviceaccount:a:reader"
    access = {"spec": {"user": user["username"], "resourceAttributes": {"verb": "list", "resource": "pods"}}}
    verdict = cluster.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", access)
    assert not verdict["status"]["allowed"]


def test_clear_leaves_an_empty_cluster(cluster):
    held = pod("a/held", on="n1")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    cluster.create(node("n1"), held, pod("b/waiting"))
    assert cluster.placed() == {"a/held": "n1"}
    cluster.clear()
    assert cluster.list("Pod") == cluster.list("Node") == []
