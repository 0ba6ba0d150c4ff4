"""What one decision, and one event, cost the core."""

import gc

import pytest

from common.framework.decisions import Bind, Evict
from tests import builders
from tests.benchmarks.fleet import CPUS, Core, fleet, job, report

SMALL, LARGE = (500, 50, 3000), (5000, 50, 3000)
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def built(manifests):
    core = Core(manifests)
    gc.collect()
    gc.freeze()  # as `berth run` does once its lists are in
    return core


def unique(serial, teams):
    return job(serial, teams, memory=f"{1024 + serial}Mi")


def spread_out(serial, teams):
    labels = {"app": f"app{serial % 7}"}
    selector = {"labelSelector": {"matchLabels": labels}}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOST, **selector}]}
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", **selector}
    spec = {"affinity": {"podAntiAffinity": apart}, "topologySpreadConstraints": [spread]}
    return job(serial, teams, labels=labels, spec=spec)


@pytest.mark.benchmark(group="decision")
@pytest.mark.parametrize(
    ("size", "make"),
    [
        pytest.param(SMALL, job, id="plain"),
        pytest.param((500, 50, 30000), job, id="10x running pods"),
        pytest.param((500, 500, 3000), job, id="10x quotas"),
        pytest.param(LARGE, job, id="10x nodes"),
        pytest.param(SMALL, unique, id="all shapes differ"),
        pytest.param(SMALL, spread_out, id="anti-affinity and spread"),
        pytest.param(LARGE, unique, id="10x nodes, all shapes differ"),
        pytest.param(LARGE, spread_out, id="10x nodes, anti-affinity and spread"),
    ],
)
def test_decision(benchmark, size, make):
    """From the pod's arrival to its Bind. `place` fails if there is none."""
    core = built(fleet(*size))
    benchmark.pedantic(
        core.place, setup=lambda: (core.decode(make(next(core.serial), size[1])), {}), rounds=2000
    )


@pytest.mark.benchmark(group="decision")
def test_reclaim_on_5000_full_nodes(benchmark):
    """Half of the teams have borrowed every CPU of the other half."""
    hogs = (builders.pod(f"t{i % 250}/hog{i}", on=f"n{i % 5000}", cpu=CPUS // 8) for i in range(40000))
    core = built(manifest for source in (fleet(5000, 500, 0), hogs) for manifest in source)

    def owner():
        serial = next(core.serial)
        return core.decode(builders.pod(f"t{250 + serial}/owner", cpu=12)), {}

    def reclaim(kind, pod):
        core.scheduler.put(kind, pod)
        victims = [decision.victim for decision in core.drain() if isinstance(decision, Evict)]
        for victim in victims:
            core.scheduler.delete(kind, victim)
        assert victims
        assert any(isinstance(decision, Bind) for decision in core.drain())

    benchmark.pedantic(reclaim, setup=owner, rounds=100)


def behind_full_quotas(waiting):
    """Each team runs ten pods, which fill its max."""
    backlog = (
        builders.pod(f"t{i % 100}/waits{i}", cpu="500m", memory=f"{1 + i // 100 % 8}Gi")
        for i in range(waiting)
    )
    return built(m for source in (fleet(500, 100, 1000, {"cpu": 5}), backlog) for m in source)


@pytest.mark.benchmark(group="pod delete")
@pytest.mark.parametrize("waiting", [1000, 10000])
def test_pod_delete_with_pods_waiting(benchmark, waiting):
    """Includes the decision for the one pod that it helps."""
    core = behind_full_quotas(waiting)

    def delete(kind, pod):
        core.scheduler.delete(kind, pod)
        assert any(isinstance(decision, Bind) for decision in core.drain())

    def running_pod():
        serial = next(core.serial)
        return core.decode(builders.pod(f"t{serial % 100}/old{serial}")), {}

    benchmark.pedantic(delete, setup=running_pod, rounds=200)


@pytest.mark.benchmark(group="topology report")
@pytest.mark.parametrize("waiting", [1000, 10000])
def test_report_with_pods_waiting(benchmark, waiting):
    core = behind_full_quotas(waiting)

    def receive(kind, record):
        core.scheduler.put(kind, record)
        assert not core.drain()

    benchmark.pedantic(receive, setup=lambda: (core.decode(report(next(core.serial), 9)), {}), rounds=500)
