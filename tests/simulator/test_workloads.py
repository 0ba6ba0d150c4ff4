import pytest

from tests.builders import container, manifest, node, pod
from tests.commands import simulate

LABELS = {"app": "web"}


def workload(kind, name="web", status=None, **spec):
    template = {"metadata": {"labels": LABELS}, "spec": {"containers": [container()]}}
    spec = {"selector": {"matchLabels": LABELS}, "template": template} | spec
    return manifest(
        "batch/v1" if kind == "Job" else "apps/v1", kind, f"default/{name}", spec=spec, status=status
    )


def owned(child, kind, name):
    child["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return child


def names(*objects):
    return [key.removeprefix("default/") for key in simulate([node("n"), *objects]).pods]


@pytest.mark.parametrize(
    ("given", "pods"),
    [
        (workload("Deployment"), 1),
        (workload("Deployment", replicas=0), 0),
        (workload("ReplicaSet", replicas=2), 2),
        (workload("StatefulSet", replicas=3), 3),
        (workload("Job", completions=9), 1),
        (workload("Job", parallelism=4, completions=3), 3),
        (workload("Job", parallelism=4, completions=9, status={"succeeded": 7}), 2),
        (workload("Job", suspend=True), 0),
        (workload("Job", status={"conditions": [{"type": "Failed", "status": "True"}]}), 0),
    ],
)
def test_a_workload_expands_to_the_pods_that_run_at_once(given, pods):
    assert names(given) == [f"web-{index}" for index in range(pods)]


@pytest.mark.parametrize("with_replica_set", [False, True])
def test_a_dump_is_not_counted_twice(with_replica_set):
    replica_set = owned(workload("ReplicaSet", "web-5d4f", replicas=2), "Deployment", "web")
    running = [owned(pod(f"web-5d4f-{s}", on="n", labels=LABELS), "ReplicaSet", "web-5d4f") for s in "ab"]
    dump = [*running, *[replica_set] * with_replica_set]
    assert names(workload("Deployment", replicas=2), *dump) == ["web-5d4f-a", "web-5d4f-b"]
    assert len(names(workload("Deployment", replicas=3), *dump)) == 3


def test_pods_without_references_count_by_name_and_labels():
    ours, others = pod("web-5d4f-a", on="n", labels=LABELS), pod("web-5d4f-b", on="n")
    assert names(workload("Deployment", replicas=2), ours, others) == ["web-0", "web-5d4f-a", "web-5d4f-b"]


def test_a_stateful_set_fills_its_gaps_and_each_pod_has_a_claim():
    template = {"metadata": {"name": "data"}, "spec": {"storageClassName": "absent"}}
    database = workload("StatefulSet", replicas=3, volumeClaimTemplates=[template])
    result = simulate([node("n"), database, owned(pod("web-1", on="n"), "StatefulSet", "web")])
    assert result.nodes == {"default/web-0": None, "default/web-1": "n", "default/web-2": None}
    assert "unbound immediate PersistentVolumeClaims" in result.pods["default/web-2"]["reason"]


def test_a_change_to_a_running_workload_warns_of_what_is_not_simulated():
    running = owned(pod("web-0", on="n"), "StatefulSet", "web")
    running["metadata"]["uid"] = "from-a-cluster"
    assert (
        "rollouts and scale-downs are not" in simulate([running], [workload("StatefulSet", replicas=0)]).err
    )


def dumped(one):
    return one | {"metadata": one["metadata"] | {"uid": f"{one['kind']}-{one['metadata']['name']}"}}


def test_an_edited_dump_warns_too_and_a_plain_one_does_not():
    running = [dumped(owned(pod(f"web-{n}", on="n"), "StatefulSet", "web")) for n in range(2)]
    as_it_is = dumped(workload("StatefulSet", replicas=2))
    larger = {"metadata": {"labels": LABELS}, "spec": {"containers": [container(cpu=2)]}}
    assert simulate([*running, as_it_is], [as_it_is]).err == ""
    assert "2 pod(s) stay" in simulate([*running, dumped(workload("StatefulSet", replicas=1))]).err
    edited = dumped(workload("StatefulSet", replicas=2, template=larger))
    assert "2 pod(s) stay" in simulate([*running, as_it_is], [edited]).err


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet", "Job"])
def test_a_slip_in_a_workload_gets_a_warning(kind):
    slip, meant = ("paralelism", "parallelism") if kind == "Job" else ("replica", "replicas")
    given = workload(kind, **{slip: 3})
    given["spec"]["template"]["metadata"]["annotations"] = {"berth.scheduler/preemptible": "false"}
    warnings = simulate([given]).err
    assert f"spec.{slip}: unknown field, which is ignored; did you mean {meant}?" in warnings
    assert "it belongs in the labels of the Pod" in warnings


@pytest.mark.parametrize(
    ("replicas", "cause"), [(100_000, "more than 150,000 pods"), (-1, "expected int >= 0")]
)
def test_impossible_replicas_are_refused(replicas, cause):
    result = simulate([workload("Deployment", name, replicas=replicas) for name in "ab"])
    assert result.status == 2
    assert "spec.replicas: " in result.err
    assert cause in result.err
