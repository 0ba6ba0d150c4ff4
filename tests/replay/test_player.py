"""What becomes of jobs in a replay, and the figures that follow from it."""

import json

import pytest

from tests.builders import GPU, NUMA, QUOTA, configuration, manifest, node, pod, quota, topology
from tests.commands import EXAMPLES, berth
from tests.replay.helpers import HEADER, HOUR, figures, replay, spans, two_tenants

RECLAIM = [f"own,a,0,{9 * HOUR},1,8", f"loan,a,60,{2 * HOUR},1,8", f"owner,b,4000,{HOUR},1,8"]


def runs_of(result, name):
    return [span[1:] for span in spans(result) if span[0] == name]


def test_a_job_waits_until_another_ends():
    result = replay(
        [node("n", gpu=8)], ["first,a,100,600,1,8", "second,a,160.25,60,1,2", "empty,a,900,0,1,1"]
    )
    assert [list(run.values()) for run in result.runs] == [
        ["first", "a", "100", "700", "finished", "n"],
        ["second", "a", "700", "760", "finished", "n"],
        ["empty", "a", "900", "900", "finished", "n"],
    ]
    assert list(result.runs[0]) == ["name", "namespace", "start", "end", "outcome", "nodes"]


@pytest.mark.parametrize(("checkpoint", "kept"), [("30m", 3600), ("1h5m", 3900), ("2h", 0), ("never", 0)])
def test_an_evicted_job_works_30_seconds_more_and_keeps_its_last_checkpoint(checkpoint, kept):
    result = replay(two_tenants(), RECLAIM, "--checkpoint", checkpoint)
    assert runs_of(result, "owner") == [(4030, 7630, "finished")]
    assert runs_of(result, "loan") == [(60, 4030, "evicted"), (7630, 7630 + 2 * HOUR - kept, "finished")]


def test_a_victim_whose_work_ends_in_its_grace_period_has_finished():
    result = replay(two_tenants(), [RECLAIM[0], "loan,a,60,3950,1,8", RECLAIM[2]])
    assert runs_of(result, "loan") == [(60, 4010, "finished")]
    assert runs_of(result, "owner") == [(4010, 7610, "finished")]


def test_the_figures_of_a_reclaim():
    policy = figures(replay(two_tenants(), RECLAIM))
    lost = 8 * (4030 - 60 - 3600) / HOUR
    assert policy["tenants"]["a"] == pytest.approx(
        {
            "jobs": 2,
            "finished": 2,
            "gpuHours": 8 * 11 + lost,
            "meanWaitSeconds": HOUR / 2,
            "p99WaitSeconds": 0.99 * HOUR,
            "withinMin": 1,
            "withinMinWaited": 0,
            "idleGpuHours": 0,
            "evictions": 1,
            "lostGpuHours": lost,
        },
        abs=0.001,
    )
    assert (policy["tenants"]["b"]["meanWaitSeconds"], policy["total"]["meanWaitSeconds"]) == (30, 1210)
    assert policy["sizes"] == {"5-8": policy["total"]}


def test_without_reclaim_a_job_within_its_min_waits_beside_idle_gpus():
    cluster = [*two_tenants(), pod("system/probe", on="n0", gpu=1)]
    jobs = [f"own,a,0,{2 * HOUR},1,7", f"loan,a,0,{2 * HOUR},1,2", f"owner,b,{HOUR},60,1,8"]
    policy = figures(replay(cluster, jobs, config=configuration(args={QUOTA: {"reclaim": False}})))
    a, b = policy["tenants"].values()
    assert (b["withinMin"], b["withinMinWaited"]) == (1, 1)
    assert (a["idleGpuHours"], b["idleGpuHours"], policy["total"]["idleGpuHours"]) == (0, 6, 6)


def test_namespaces_that_share_a_quota_are_one_tenant():
    joined = manifest("v1", "Namespace", "a2", annotations={"berth.scheduler/quota": "a/quota"})
    policy = figures(replay([*two_tenants(), joined], ["x,a,0,60,1,8", "y,a2,1,60,1,1", "z,c,1,60,1,1"]))
    assert {name: (one["jobs"], one["withinMin"]) for name, one in policy["tenants"].items()} == {
        "a": (2, 1),
        "c": (1, 0),
    }


def test_jobs_that_can_never_run_are_named_and_count_in_no_wait():
    cluster = [
        node("n", gpu=8),
        quota("a", {"gpu": 8}),
        quota("b", {"gpu": 8}, {"gpu": 8}),
        quota("c", max={"gpu": 1}),
    ]
    jobs = ["wide,a,0,60,1,9", "capped,c,0,60,1,2", "crowd,a,0,60,5000,1", "fine,b,10,3600,1,1"]
    result = replay(cluster, jobs)
    policy = figures(result)
    reasons = {job["name"]: job["reason"] for job in policy["unfinished"]}
    assert f"Insufficient {GPU}" in reasons["wide"]
    assert "would exceed its max" in reasons["capped"]
    assert reasons["crowd"] == "a gang may have at most 1024 pods"
    assert spans(result) == [("fine", 10, 3610, "finished")]
    assert [policy["total"][key] for key in ("jobs", "finished", "meanWaitSeconds", "idleGpuHours")] == [
        4,
        1,
        0,
        0,
    ]
    assert "a/wide can never run: 0/1 nodes" in replay(cluster, jobs, output="table").out


def test_a_job_may_wait_for_weeks_behind_one_that_runs():
    result = replay([node("n", gpu=8)], ["long,a,0,2000000,1,8", "next,a,1,60,1,8"])
    assert runs_of(result, "next") == [(2_000_000, 2_000_060, "finished")]


def test_priority_is_a_number_or_a_class():
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100)
    jobs = f"{HEADER},priority\nlow,a,0,600,1,8,\nmid,a,100,600,1,8,50\ntop,a,200,600,1,8,high"
    result = replay([node("n", gpu=8), high], jobs)
    assert [span[:2] for span in spans(result)] == [
        ("low", 0),
        ("mid", 130),
        ("top", 230),
        ("mid", 830),
        ("low", 1430),
    ]


def test_gpu_pods_tolerate_the_taint_of_gpu_nodes():
    tainted = node("n", spec={"taints": [{"key": GPU, "value": "present", "effect": "NoSchedule"}]}, gpu=8)
    assert spans(replay([tainted], ["job,a,0,60,1,1"])) == [("job", 0, 60, "finished")]


def test_numa_zones_fill_and_empty_as_jobs_come_and_go():
    cluster = [node("n", gpu=8), topology("n", {"gpu": 4}, {"gpu": 4})]
    result = replay(cluster, ["a,t,0,600,1,3", "b,t,100,900,1,3", "c,t,200,60,1,2"])
    ((start, _, _),) = runs_of(result, "c")
    assert 600 <= start <= 610  # the zone shows as free in the next report


def test_a_job_that_the_kubelet_always_rejects_is_given_up():
    cluster = [node("n", gpu=8), topology("n", {"gpu": 4}, {"gpu": 4})]
    only_scores = configuration()
    only_scores["profiles"][0]["plugins"]["filter"] = {"disabled": [{"name": NUMA}]}
    (job,) = figures(replay(cluster, ["wide,t,0,60,1,6"], config=only_scores))["unfinished"]
    assert job["reason"].endswith("rejected by a kubelet with TopologyAffinityError")


def test_without_gang_scheduling_two_jobs_can_each_hold_half_of_the_cluster():
    jobs = ["one,a,0,60,2,8", "two,b,0,60,2,8"]
    result = replay(two_tenants(), jobs, config=configuration())
    assert "Coscheduling is not enabled" in result.err
    assert [job["reason"][:28] for job in figures(result)["unfinished"]] == [
        "only 1 of its 2 pods started"
    ] * 2


def test_too_many_pods_at_once_are_refused(monkeypatch):
    monkeypatch.setattr("berth.replay.player.MOST_PODS", 2)
    result = replay(two_tenants(), [f"j{n},a,{n},60,1,1" for n in range(3)])
    assert (result.status, result.err) == (2, "error: at 2 s, the jobs would have more than 2 pods at once\n")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--checkpoint", "30"], "--checkpoint: '30' must be 1s or more"),
        (["--report", "/no/such/folder/report.html"], "no file can be written there"),
        (["--config", "same.yaml", "--report", "same.yaml"], "would be overwritten"),
    ],
)
def test_a_wrong_flag_is_refused_before_the_replay(args, message):
    result = replay(two_tenants(), RECLAIM, *args)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_gang_starts_whole_and_has_a_node_for_each_pod():
    result = replay(two_tenants(), ["small,a,0,600,1,1", "one,a,1,60,2,8", "two,a,2,60,2,8"])
    assert [span[:3] for span in spans(result)] == [("small", 0, 600), ("one", 600, 660), ("two", 660, 720)]
    assert sorted(result.runs[1]["nodes"].split()) == ["n0", "n1"]
    assert figures(result)["gangs"]["meanWaitSeconds"] == (599 + 658) / 2


def test_a_gang_is_evicted_whole_and_starts_again_whole():
    result = replay(two_tenants(), [f"gang,a,0,{HOUR},2,8", "owner,b,2000,100,1,1"])
    assert runs_of(result, "gang") == [(0, 2030, "evicted"), (2130, 3930, "finished")]
    assert figures(result)["total"]["lostGpuHours"] == pytest.approx(16 * 230 / HOUR, abs=0.001)


def test_a_job_keeps_to_one_rack_if_it_asks_to():
    cluster = [node(f"{rack}{n}", {"rack": rack}, gpu=8) for rack, n in ("x0", "y0", "y1")]
    jobs = f"{HEADER},rack\nfirst,a,0,60,2,8,rack\nwide,a,0,60,3,8,rack\nanywhere,a,1,60,3,8,"
    result = replay(cluster, jobs)
    assert [sorted(run["nodes"].split()) for run in result.runs] == [["y0", "y1"], ["x0", "y0", "y1"]]
    (wide,) = figures(result)["unfinished"]
    assert (wide["name"], "rack" in wide["reason"]) == ("wide", True)


def test_errors_of_plugins_are_not_passed_over_in_silence(monkeypatch):
    monkeypatch.setattr("elasticquota.plugin.CapacityScheduling.tenant_of", lambda *_: 1 / 0)
    assert "errors, which may distort the figures" in replay(two_tenants(), ["job,a,0,60,1,1"]).err


def test_the_room_of_an_evicted_pod_of_the_files_counts_as_idle():
    site = [node("n", gpu=8), quota("a", {"gpu": 8}), quota("b", {"gpu": 0})]
    jobs = [f"small,a,0,{HOUR},1,1", f"large,a,60,{HOUR},1,8"]
    idle = [
        figures(replay([*site, *given], jobs))["total"]["idleGpuHours"]
        for given in ([], [pod("b/old", on="n", gpu=8)])
    ]
    assert idle == [pytest.approx(7, abs=0.2)] * 2


def test_a_file_in_a_given_folder_is_not_overwritten(tmp_path):
    (manifest := tmp_path / "cluster.yaml").write_text(text := json.dumps(node("n", gpu=8)))
    result = berth("replay", "-f", tmp_path, "--jobs", EXAMPLES / "replay/jobs.csv", "--runs", manifest)
    assert (result.status, manifest.read_text()) == (2, text)


def test_quotas_that_only_a_later_profile_enforces_get_a_warning():
    config = configuration([QUOTA])
    config["profiles"].insert(0, {"schedulerName": "first"})
    assert "does not enforce the quotas" in replay(two_tenants(), ["j,a,0,60,1,1"], config=config).err
