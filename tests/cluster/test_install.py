"""The chart: what it renders, what helm does with it, and Berth under the rights that it grants."""

import re
import signal
import tomllib

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

import crds
from berth.config import parse_configuration
from berth.core.scheduler import Scheduler
from tests.builders import QUOTA, manifest, namespace, node, pod, pods, quota
from tests.cluster.chart import CHART, NAMESPACE, Installation, dry_run, enforce, helm, pod_spec, render
from tests.cluster.cluster import wait

MONITORED = {"monitoring": {"alerts": True, "serviceMonitor": True, "labels": {"release": "prometheus"}}}


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return render(tmp_path_factory.mktemp("helm"), MONITORED)


def configuration_of(objects):
    return parse_configuration(yaml.safe_load(objects["ConfigMap", "berth-scheduler"]["data"]["config.yaml"]))


def profile(name, *plugins):
    return {"schedulerName": name, "plugins": {"multiPoint": {"enabled": [{"name": p} for p in plugins]}}}


def test_the_chart_has_the_packages_crds_and_version():
    copies = [path.read_text() for path in sorted((CHART / "crds").iterdir())]
    assert copies == crds.manifests(), "run: cp crds/*.yaml deploy/berth/crds/"
    project = tomllib.loads((CHART.parents[1] / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


def test_the_scheduler_may_watch_exactly_the_kinds_that_it_needs(objects):
    rules = objects["ClusterRole", "berth-scheduler"]["rules"]
    watched = {
        (g, r)
        for rule in rules
        if "watch" in rule["verbs"]
        for g in rule["apiGroups"]
        for r in rule["resources"]
    }
    kinds = Scheduler(configuration_of(objects), lambda: 0).kinds
    assert watched == {(kind.api_version.rpartition("/")[0], kind.plural) for kind in kinds}


@pytest.mark.parametrize("component", ["scheduler", "operator"])
def test_a_component_is_replicated_guarded_and_scraped(objects, component):
    name = f"berth-{component}"
    deployment = objects["Deployment", name]["spec"]
    labels = deployment["template"]["metadata"]["labels"]
    assert deployment["replicas"] == 2
    assert pod_spec(objects, component)["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert objects["PodDisruptionBudget", name]["spec"]["selector"]["matchLabels"] == labels
    service, monitor = objects["Service", name], objects["ServiceMonitor", "berth"]
    assert service["spec"]["selector"] == labels
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"


def test_the_configuration_sets_the_lease_the_enforced_names_and_the_restart(objects, tmp_path):
    profiles = [profile("plain", QUOTA), profile("batch", QUOTA), profile("serving", QUOTA)]
    profiles[0]["plugins"]["preFilter"] = {"disabled": [{"name": QUOTA}]}
    profiles.append(profile("bare"))
    election = {"resourceName": "mine", "resourceNamespace": "leases"}
    changed = render(tmp_path, {"scheduler": {"config": {"profiles": profiles, "leaderElection": election}}})
    assert [each.name for each in configuration_of(changed).profiles] == ["plain", "batch", "serving", "bare"]
    names = [arg for arg in pod_spec(changed, "operator")["containers"][0]["args"] if "scheduler-name" in arg]
    assert names == ["--scheduler-name=batch", "--scheduler-name=serving"]
    role = changed["Role", "berth-scheduler"]
    assert (role["metadata"]["namespace"], role["rules"][0]["resourceNames"]) == ("leases", ["mine"])
    before, after = (each["Deployment", "berth-scheduler"]["spec"]["template"] for each in (objects, changed))
    assert before["metadata"]["annotations"] != after["metadata"]["annotations"]


def test_without_the_operator_nothing_of_it_is_left(tmp_path):
    assert "berth-operator" not in str(render(tmp_path, MONITORED | {"operator": {"enabled": False}}))


def test_cert_manager_fills_the_same_secret(tmp_path):
    objects = render(tmp_path, {"operator": {"certManager": True}})
    certificate = objects["Certificate", "berth-operator"]["spec"]
    assert ("Secret", "berth-operator") not in objects
    assert certificate["secretName"] == pod_spec(objects, "operator")["volumes"][0]["secret"]["secretName"]
    assert certificate["dnsNames"] == [f"berth-operator.{NAMESPACE}.svc"]
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        annotations = objects[kind, "berth-operator"]["metadata"]["annotations"]
        assert annotations == {"cert-manager.io/inject-ca-from": f"{NAMESPACE}/berth-operator"}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"scheduler": {"replica": 3}}, "replica"),
        ({"scheduler": {"config": {"leaderElection": {"leaderElect": False}}}}, "must stay true"),
        ({"scheduler": {"config": {"profiles": [{"schedulerName": "plain"}]}}}, "no profile enables"),
    ],
)
def test_values_that_cannot_work_are_refused(tmp_path, values, cause):
    result = helm(tmp_path, "template", "berth", CHART, values=values)
    assert result.returncode != 0
    assert cause in result.stderr


def test_the_pods_meet_the_restricted_security_standard(cluster, objects):
    cluster.create(namespace("strict", {"pod-security.kubernetes.io/enforce": "restricted"}))
    wait(lambda: dry_run(cluster, pod("strict/lax"))[0] == 403, "the standard is not enforced")
    for component in ("scheduler", "operator"):
        status, reply = dry_run(cluster, manifest("v1", "Pod", "strict/p", spec=pod_spec(objects, component)))
        assert status == 201, reply


def test_helm_installs_a_missing_crd_and_an_upgrade_keeps_the_certificate(cluster, tmp_path):
    def run(*words, values=None):
        result = helm(tmp_path, *words, values=values, kubeconfig=cluster.plane.kubeconfig)
        assert result.returncode == 0, result.stderr

    def certificate():
        secret = cluster.get("Secret", f"{NAMESPACE}/berth-operator")["data"]
        kinds = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
        webhooks = [webhook for kind in kinds for webhook in cluster.get(kind, "berth-operator")["webhooks"]]
        assert {webhook["clientConfig"]["caBundle"] for webhook in webhooks} == {secret["ca.crt"]}
        return secret

    cluster.create(namespace(NAMESPACE))
    crd = "CustomResourceDefinition", "noderesourcetopologies.topology.node.k8s.io"
    cluster.delete(*crd)
    try:
        wait(lambda: cluster.get(*crd) is None, "the CRD stays")
        run("install", "berth", CHART)
        assert cluster.get(*crd)
        first = certificate()
        run("upgrade", "berth", CHART, values={"scheduler": {"replicas": 3}})
        assert cluster.get("Deployment", f"{NAMESPACE}/berth-scheduler")["spec"]["replicas"] == 3
        assert certificate() == first
    finally:
        cluster.plane.install_crds()
        run("uninstall", "berth", "--ignore-not-found")
    assert cluster.list("ValidatingWebhookConfiguration") == []


def test_berth_does_all_its_work_with_the_charts_rights(cluster):
    installation = Installation(cluster)
    operator, leader = installation.launch("operator"), installation.launch("scheduler")
    leader.wait_logged("Leading as")
    standby = installation.launch("scheduler")
    operator.wait_ready()
    enforce(cluster, "a")
    cluster.create(node("n1", gpu=2), quota("a", {"gpu": 1}, {"gpu": 2}), quota("b", {"gpu": 1}))

    cluster.create(*pods("a/p", 2, gpu=1, spec={"schedulerName": None}))
    cluster.settled("a/", 2)
    cluster.create(pod("b/owner", gpu=1))
    cluster.bound("b/owner")
    (victim,) = {"a/p0", "a/p1"} - cluster.placed("a/").keys()
    wait(lambda: cluster.events(victim, "Preempted"), "no event tells of the eviction")
    used = {"nvidia.com/gpu": "1"}
    wait(lambda: cluster.get("ElasticQuota", "b/quota").get("status", {}).get("used") == used, "no usage")
    wait(lambda: cluster.condition("b/quota", "Valid", "ElasticQuota").get("status") == "True", "not Valid")

    cluster.create(pod("b/large", cpu=20, spec={"nodeSelector": {"size": "large"}}))
    cluster.refused("b/large")
    wait(lambda: cluster.events("b/large", "FailedScheduling"), "no event tells of the refusal")
    cluster.create(node("n2", {"size": "large"}, cpu=1))
    wait(lambda: cluster.events("b/large", "FailedScheduling")[0]["count"] > 1, "the event is not repeated")

    _bind_a_volume_and_provision_another(cluster)
    _alerts_use_metrics_that_exist(cluster, {"berth-scheduler": leader, "berth-operator": operator})

    standby.wait_ready()
    leader.popen.send_signal(signal.SIGTERM)
    assert leader.exit_status() == 0
    assert "Released the lease" in leader.output()
    cluster.create(pod("b/later"))
    cluster.bound("b/later")
    for replica in (operator, leader, standby):
        assert "403" not in re.findall(r"HTTP (\d+)", replica.output())


def _bind_a_volume_and_provision_another(cluster):
    storage = {"accessModes": ["ReadWriteOnce"]}
    for name, provisioner in (("local", "kubernetes.io/no-provisioner"), ("cloud", "example.com/disk")):
        late = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
        claim = storage | {"storageClassName": name, "resources": {"requests": {"storage": "1Gi"}}}
        cluster.create(manifest("storage.k8s.io/v1", "StorageClass", name, **late))
        cluster.create(manifest("v1", "PersistentVolumeClaim", f"b/{name}", spec=claim))
    disk = storage | {
        "storageClassName": "local",
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": "/data"},
    }
    cluster.create(manifest("v1", "PersistentVolume", "disk", spec=disk))
    cluster.patch("PersistentVolume", "disk", {"status": {"phase": "Available"}}, "status")
    for name in ("local", "cloud"):
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        cluster.create(pod(f"b/{name}", spec={"volumes": volumes}))
    wait(lambda: "claimRef" in cluster.get("PersistentVolume", "disk")["spec"], "the volume is not claimed")
    wait(
        lambda: "selected-node" in str(cluster.get("PersistentVolumeClaim", "b/cloud")), "no node is selected"
    )


def _alerts_use_metrics_that_exist(cluster, replicas):
    (group,) = render(cluster.plane.folder, MONITORED)["PrometheusRule", "berth"]["spec"]["groups"]
    for rule in group["rules"]:
        series = re.findall(r'(\w+)\{job="([\w-]+)"\}', rule["expr"])
        assert len(series) == len(re.findall(r"\w+_\w+", rule["expr"])) > 0, rule
        for metric, job in series:
            families = text_string_to_metric_families(replicas[job].get("/metrics")[1])
            assert metric in {sample.name for family in families for sample in family.samples}
