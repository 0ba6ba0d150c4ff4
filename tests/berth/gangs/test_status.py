import pytest

from berth.plugins.coscheduling.status import GROUPS_PER_SLICE, PodGroupStatus
from common.framework.decisions import WriteStatus
from common.framework.plugin import PreEnqueuePlugin
from crds.podgroup import POD_GROUP_LABEL
from tests.builders import configuration, manifest, pod
from tests.world import World


class Statuses(PreEnqueuePlugin):
    """Writes the statuses and schedules no gang, so that the tests set every phase."""

    name = "Statuses"

    def __init__(self, args, handle):
        super().__init__(args, handle)
        handle.shared(PodGroupStatus)

    def pre_enqueue(self, pod):
        return None


def group(name="g", min_member=2):
    return manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", f"a/{name}", spec={"minMember": min_member})


def members(*phases, of="g"):
    return [
        pod(f"a/p{index}", on="n", labels={POD_GROUP_LABEL: of}) | {"status": {"phase": phase}}
        for index, phase in enumerate(phases)
    ]


@pytest.fixture
def world():
    return World(configuration([Statuses.name]), [Statuses])


def status(world):
    written = world.advance(1).get("PodGroup", "a/g")["status"]
    return tuple(written[field] for field in ("phase", "running", "succeeded", "failed"))


def writes(world):
    return sum(isinstance(decision, WriteStatus) for decision in world.decisions)


@pytest.mark.parametrize(
    ("phases", "expected"),
    [
        ("", ("Pending", 0, 0, 0)),
        ("Running", ("Pending", 1, 0, 0)),
        ("Running Pending", ("Scheduling", 1, 0, 0)),
        ("Failed Pending", ("Scheduling", 0, 0, 1)),
        ("Running Succeeded Pending", ("Running", 1, 1, 0)),
        ("Running Failed", ("Failed", 1, 0, 1)),
        ("Succeeded Succeeded Failed", ("Finished", 0, 2, 1)),
    ],
)
def test_the_status_follows_from_the_members_phases(world, phases, expected):
    assert status(world.apply(*members(*phases.split()), group())) == expected


def test_a_member_that_is_relabelled_or_deleted_stops_counting(world):
    world.apply(group(), *members("Running", "Running", "Running"))
    assert status(world.apply(*members("Running", of="other"))) == ("Running", 2, 0, 0)
    assert status(world.delete("Pod", "a/p1")) == ("Pending", 1, 0, 0)
    assert status(world.patch("PodGroup", "a/g", {"spec": {"minMember": 1}})) == ("Running", 1, 0, 0)


def test_an_evicted_gang_has_not_failed(world):
    world.apply(group(), *members("Running", "Running")).advance(1)
    stopped = {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}, "status": {"phase": "Failed"}}
    assert status(world.patch("Pod", "a/p0", stopped).patch("Pod", "a/p1", stopped))[0] == "Pending"


def test_a_final_status_stays_until_the_group_is_made_again(world):
    world.hold = lambda decision: True
    world.apply(group(), *members("Succeeded", "Succeeded")).advance(1).delete("Pod", "a/p0").advance(1)
    world.hold = lambda decision: False
    world.carry_out(*world.held)
    assert status(world.delete("Pod", "a/p1")) == ("Finished", 0, 2, 0)
    world.restart()
    assert status(world) == ("Finished", 0, 2, 0)
    assert status(world.delete("PodGroup", "a/g").apply(group())) == ("Pending", 0, 0, 0)


def test_a_burst_is_one_write_and_a_restart_none(world):
    world.apply(group(), *members(*["Pending"] * 50), *members(*["Running"] * 50)).advance(5)
    world.restart()
    assert (status(world), writes(world)) == (("Running", 50, 0, 0), 1)


def test_a_step_writes_a_slice_of_the_groups(world):
    world.apply(*(group(f"g{index}") for index in range(GROUPS_PER_SLICE + 1)))
    world.now += 1
    assert (writes(world.run()), writes(world.advance(1))) == (GROUPS_PER_SLICE, GROUPS_PER_SLICE + 1)


def test_a_queued_status_is_withdrawn_when_the_counts_return_to_what_is_stored(world):
    world.apply(group(), *members("Running", "Running")).advance(1)
    world.hold = lambda decision: isinstance(decision, WriteStatus)
    world.delete("Pod", "a/p1").advance(1).apply(members("Running", "Running")[1]).advance(1)
    assert [one.status for one in world.held] == [
        {"phase": "Pending", "running": 1, "succeeded": 0, "failed": 0},
        {},
    ]
