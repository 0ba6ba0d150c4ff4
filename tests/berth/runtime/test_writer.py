"""The writer's queues, against a client that records what it is asked and fails on request."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from prometheus_client import Counter

from berth.runtime.writer import Writer, bindings, events, patches
from berth.runtime.writer.context import WriterContext
from common.framework.decisions import Bind, Evict, MarkUnschedulable, Patch, RecordEvent, WriteStatus
from common.kube.errors import ApiError, Backoff
from common.kube.informer import InformerState
from common.objects.pod import POD
from tests import builders
from tests.common.kube.scripted import in_loop


def manifest(name, version="1", **options):
    built = builders.pod(name, **options)
    built["metadata"] |= {"uid": f"uid-{name}", "resourceVersion": version}
    return built


def pod(name, **options):
    return POD.decode(json.dumps(manifest(name, **options)).encode())


REPLACED = manifest("p") | {"metadata": {"name": "p", "uid": "another"}}
TERMINATING = manifest("p")
TERMINATING["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(Backoff, "delay", lambda *_: 0.001)
    monkeypatch.setattr(events, "_REPEAT_SECONDS", 0.001)
    monkeypatch.setattr(patches, "_STATUS_INTERVAL", 0.001)
    monkeypatch.setattr(bindings, "_SERVER_SECONDS", 0.05)
    monkeypatch.setattr(bindings, "_CONFIRM_SECONDS", 0.05)


class Rig(asyncio.TaskGroup):
    """`replies` answers the first requests: a status to fail with, or an object."""

    def __init__(self, *replies):
        super().__init__()
        self.replies, self.sent, self.failed, self.restarts = list(replies), [], [], []
        self.dropped = Counter("dropped", "", registry=None)
        self.pods = SimpleNamespace(records={}, state=InformerState.WATCHING)
        self.pods.restart = lambda relist: self.restarts.append(relist)
        scheduler = SimpleNamespace(bind_failed=lambda pod, message: self.failed.append(message))
        scheduler.eviction_failed = lambda victim: self.failed.append(victim.name)
        self.awaited, self.paths = {}, []
        scheduler.inspector = SimpleNamespace(
            profiles={}, awaited=lambda pod: frozenset(self.awaited.get(pod.key, ()))
        )
        self.writer = Writer(
            WriterContext(scheduler, self, {POD: self.pods}, self, lambda: None), self, -1, self.dropped
        )

    async def request(self, method, path, body=None, *_, **__):
        self.paths.append(path)
        self.sent.append((method, json.loads(json.dumps(body))))
        await asyncio.sleep(0)
        reply = self.replies.pop(0) if self.replies else manifest("p")
        if isinstance(reply, int):
            raise ApiError(reply, "no", retry_after=0.001)
        return json.dumps(reply).encode()

    async def write(self, *decisions):
        self.writer.submit(decisions)
        await self.until(lambda: not any(self.writer.backlog().values()))

    async def until(self, condition):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.001)

    @property
    def methods(self):
        return [method for method, _ in self.sent]


@pytest.mark.parametrize(
    ("replies", "methods", "fails"),
    [
        ([429] * 9, ["POST"] * 10, False),
        ([403], ["POST"], True),
        ([409, manifest("p", on="elsewhere")], ["POST", "GET"], False),
        ([404, 404], ["POST", "GET"], False),
        ([409, 500], ["POST", "GET", "GET"], True),
        ([0, 403, manifest("p"), manifest("p", on="n1")], ["POST", "POST", "GET", "GET"], False),
    ],
)
@in_loop
async def test_only_a_certain_failure_frees_the_room(replies, methods, fails, monkeypatch):
    monkeypatch.setattr(bindings, "_SERVER_SECONDS", 600)
    async with Rig(*replies) as rig:
        await rig.write(Bind(pod("p"), "n1", {"zone": "0"}))
    assert (rig.methods, bool(rig.failed)) == (methods, fails)
    assert rig.sent[0][1]["metadata"] == {"name": "p", "uid": "uid-p", "annotations": {"zone": "0"}}


@in_loop
async def test_a_binding_that_always_errs_fails_once_it_can_no_longer_land():
    async with Rig(*[500] * 6) as rig:
        await rig.write(Bind(pod("p"), "n1", {}))
    assert rig.methods[:7] == ["POST"] * 6 + ["GET"]
    assert rig.failed == ["cannot bind the pod to n1: no (HTTP 500)"]


@in_loop
async def test_a_binding_that_was_accepted_and_did_not_land_is_found_out():
    async with Rig() as rig:
        chase = rig.create_task(rig.writer.run())
        await rig.write(Bind(pod("p"), "n1", {}))
        await rig.until(lambda: rig.failed)
        chase.cancel()
    assert (rig.methods, rig.restarts) == (["POST", "GET"], [])


@in_loop
async def test_a_watch_that_misses_a_binding_is_restarted_and_then_replaced_by_a_list():
    async with Rig({}, *[manifest("p", on="n1")] * 1000) as rig:
        chase = rig.create_task(rig.writer.run())
        await rig.write(Bind(pod("p"), "n1", {}))
        await rig.until(lambda: len(rig.restarts) >= 2)
        chase.cancel()
    assert (rig.restarts[:2], rig.failed) == ([False, True], [])


@in_loop
async def test_a_verdict_is_compared_with_the_last_patch_when_the_watch_is_behind():
    def marked(message, version):
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        return manifest("p", version) | {"status": {"conditions": [condition]}}

    async with Rig(marked("B", "2"), marked("A", "3")) as rig:
        stale = rig.pods.records["default/p"] = POD.decode(json.dumps(marked("A", "1")).encode())
        for messages in ("A", "XYB", "A", "A"):
            await rig.write(*(MarkUnschedulable(stale, "Unschedulable", message, "") for message in messages))
    written = [
        (b["metadata"]["resourceVersion"], b["status"]["conditions"][0]["message"]) for _, b in rig.sent
    ]
    assert written == [("1", "B"), ("2", "A")]


@in_loop
async def test_a_status_is_retried_with_its_latest_value():
    async with Rig(500, 403) as rig:
        rig.pods.records["default/p"] = pod("p")
        rig.writer.submit([WriteStatus(POD, pod("p"), {"n": n}) for n in (1, 2)])
        await asyncio.sleep(0)
        await rig.write(WriteStatus(POD, pod("p"), {"n": 3}))
    assert [body["status"]["n"] for _, body in rig.sent] == [2, 3, 3]


@in_loop
async def test_an_empty_status_withdraws_the_one_that_is_queued():
    async with Rig() as rig:
        rig.pods.records["default/p"] = pod("p")
        await rig.write(WriteStatus(POD, pod("p"), {"n": 1}), WriteStatus(POD, pod("p"), {}))
    assert rig.sent == []


@pytest.mark.parametrize(
    ("replies", "fails"),
    [
        ([403, manifest("p")], True),
        ([422, manifest("p")], True),
        ([403, 500], True),
        ([403, 404], False),
        ([403, REPLACED], False),
        ([{}, 409], False),
        ([{}, *[0] * 6, TERMINATING], False),
        ([{}, *[0] * 6, manifest("p")], True),
    ],
)
@in_loop
async def test_an_eviction_fails_only_if_the_victim_may_be_staying(replies, fails):
    async with Rig(*replies) as rig:
        await rig.write(Evict(pod("p"), "n1", pod("q"), "preempted"))
    assert (rig.failed, rig.replies) == (["p"] * fails, [])


@in_loop
async def test_a_patch_is_retried_but_not_after_a_conflict():
    async with Rig(503, 409) as rig:
        await rig.write(Patch(POD, pod("p"), {"spec": {}}, rig.failed.append))
    assert (rig.methods, rig.failed) == (["PATCH"] * 2, ["no (HTTP 409)"])


@in_loop
async def test_a_repeated_event_is_counted_and_is_made_again_once_it_has_expired():
    repeat = RecordEvent(POD, pod("p" * 253), "Warning", "FailedScheduling", "é" * 2000)
    async with Rig({}, {}, 404) as rig:
        for count in (2, 1, 1):
            await rig.write(*[repeat] * count)
    assert [(method, body["count"]) for method, body in rig.sent] == [
        ("POST", 2),
        ("PATCH", 3),
        ("PATCH", 4),
        ("POST", 4),
    ]
    assert len(rig.sent[0][1]["message"].encode()) == 1024
    assert len(rig.sent[0][1]["metadata"]["name"]) <= 253


@in_loop
async def test_a_burst_of_events_is_posted_whole_and_a_flood_is_bounded(monkeypatch):
    burst = [RecordEvent(POD, pod(f"p{n}"), "Normal", "Scheduled", "done") for n in range(3000)]
    async with Rig() as rig:
        await rig.write(*burst)
    assert len(rig.sent) == 3000
    monkeypatch.setattr(events, "_MOST_PENDING", 100)
    async with Rig() as rig:
        await rig.write(*burst)
    assert len(rig.sent) <= 100
    assert rig.dropped.collect()[0].samples[0].value == 3000 - len(rig.sent)


@pytest.mark.parametrize(("in_a_burst", "most"), [(True, 1), (False, bindings._IN_FLIGHT)])
@in_loop
async def test_events_give_way_in_a_burst_and_otherwise_use_all_connections(monkeypatch, in_a_burst, most):
    monkeypatch.setattr(events, "_SPACING", 0)
    answer = asyncio.Event()
    async with Rig() as rig:

        async def request(method, path, *_, **__):
            rig.paths.append(path)
            await answer.wait()

        rig.request, rig.writer.more_to_come = request, in_a_burst
        rig.writer.submit(RecordEvent(POD, pod(f"p{n}"), "Normal", "Scheduled", "done") for n in range(100))
        await asyncio.sleep(0)
        in_flight = len(rig.paths)
        answer.set()
    assert (in_flight, len(rig.paths)) == (most, 100)
