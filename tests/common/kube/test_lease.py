"""The election's rules, on a clock that the script moves."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web

from common.kube.lease import Lease, LeaseLost
from tests.common.kube.scripted import in_loop, scripted, status

ELECTION = SimpleNamespace(
    resource_namespace="ns", resource_name="berth", lease_duration=150, renew_deadline=100, retry_period=0.01
)


class Stage:
    def __init__(self):
        self.now, self.written = 1000.0, []

    def lease(self, client):
        return Lease(client, ELECTION, lambda: self.now)

    def after(self, seconds, answer=None):
        """Time passes while the request is answered. Without an answer, a write is stored."""

        async def reply(request):
            self.now += seconds
            if answer is not None:
                return web.json_response(answer) if isinstance(answer, dict) else answer
            self.written.append(stored := await request.json())
            return web.json_response(stored | {"metadata": {"resourceVersion": f"w{len(self.written)}"}})

        return reply

    async def read_back(self, request):
        return web.json_response(self.written[-1] | {"metadata": {"resourceVersion": "later"}})


def held_by(holder, renewed="1999-01-01T00:00:00.000000Z"):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 60, "renewTime": renewed, "leaseTransitions": 3}
    return {"metadata": {"resourceVersion": "1"}, "spec": spec}


@in_loop
async def test_a_lease_is_taken_only_after_it_was_seen_unchanged_for_its_own_duration():
    stage, renewed = Stage(), held_by("other", "1999-01-01T00:00:50.000000Z")
    reads = held_by("other"), stage.after(50, renewed), stage.after(59, renewed), stage.after(1, renewed)
    async with scripted(*reads, stage.after(0)) as (client, script):
        await (lease := stage.lease(client)).acquire()
    assert [request.method for request in script.requests] == ["GET"] * 4 + ["PUT"]
    [written] = stage.written
    assert written["metadata"]["resourceVersion"] == "1"
    assert (written["spec"]["holderIdentity"], written["spec"]["leaseTransitions"]) == (lease.identity, 4)


@in_loop
async def test_deleting_the_lease_does_not_make_a_second_leader():
    stage = Stage()
    reads = held_by("other"), stage.after(59, status(404)), stage.after(1, status(404))
    async with scripted(*reads, stage.after(0)) as (client, script):
        await stage.lease(client).acquire()
    assert [request.method for request in script.requests] == ["GET"] * 3 + ["POST"]


@in_loop
async def test_the_deadline_counts_from_when_the_renewal_was_sent():
    stage = Stage()
    async with scripted(status(404), stage.after(99)) as (client, _):
        await (lease := stage.lease(client)).acquire()
    lease.check()
    stage.now += 1
    with pytest.raises(LeaseLost):
        lease.check()


@in_loop
async def test_failed_renewals_end_the_term_at_the_deadline():
    stage = Stage()
    failures = [stage.after(40, status(500)) for _ in range(3)]
    async with scripted(held_by(""), stage.after(0), *failures) as (client, script):
        await (lease := stage.lease(client)).acquire()
        with pytest.raises(LeaseLost, match="not renewed in time"):
            await lease.keep()
    assert len(script.requests) == 5


@in_loop
async def test_a_renewal_that_hangs_ends_the_term_too():
    stage = Stage()
    async with scripted(held_by(""), stage.after(0)) as (client, _):
        await (lease := stage.lease(client)).acquire()
        stage.now += 99.9
        keeping = asyncio.create_task(lease.keep())
        await asyncio.wait([keeping], timeout=0.2)
        stage.now += 0.1
        with pytest.raises(LeaseLost):
            await asyncio.wait_for(keeping, 20)  # sooner than the request's own time-out


@in_loop
async def test_a_conflict_with_its_own_lost_write_is_mended_and_one_with_another_holder_is_not():
    stage = Stage()
    mended = status(409), stage.read_back, stage.after(0)
    async with scripted(held_by(""), stage.after(0), *mended, status(409), held_by("other")) as (client, _):
        await (lease := stage.lease(client)).acquire()
        with pytest.raises(LeaseLost, match="held by other"):
            await lease.keep()
    assert stage.written[1]["metadata"]["resourceVersion"] == "later"
    assert not lease.held
