"""Failures are told apart by whether the request may have taken effect."""

import asyncio

import pytest
from aiohttp import web

from berth.sandbox.control_plane import free_port
from common.kube import credentials
from common.kube.client import Client, RateLimiter
from common.kube.errors import ApiError, Backoff
from tests.common.kube.scripted import hang, in_loop, scripted, status, write_kubeconfig


async def hang_up(request):
    request.transport.abort()
    return web.Response()


async def failure(client, **options):
    with pytest.raises(ApiError) as caught:
        await client.request("POST", "/x", {}, **options)
    return caught.value


@pytest.mark.parametrize(
    ("code", "transient", "uncertain"),
    [(302, False, False), (403, False, False), (409, False, False), (429, True, False), (504, True, True)],
)
@in_loop
async def test_refusals(code, transient, uncertain):
    async with scripted(status(code, "because")) as (client, _):
        error = await failure(client)
    assert (str(error), error.transient, error.uncertain) == (f"because (HTTP {code})", transient, uncertain)


@in_loop
async def test_a_lost_reply_is_uncertain_and_is_not_sent_again():
    async with scripted(hang_up, hang) as (client, script):
        assert (await failure(client)).uncertain
        assert len(script.requests) == 1
        assert (await failure(client, seconds=0.1)).uncertain


@in_loop
async def test_a_refused_connection_is_certain(tmp_path):
    kubeconfig = write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{free_port()}")
    async with Client(credentials.Authenticator(kubeconfig)) as client:
        error = await failure(client)
    assert (error.transient, error.uncertain) == (True, False)


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("86400", 60), ("Fri, 31 Dec 1999 23:59:59 GMT", 0)]
)
@in_loop
async def test_retry_after_from_a_proxy(header, seconds):
    async with scripted(web.Response(status=429, text="<busy>", headers={"Retry-After": header})) as (
        client,
        _,
    ):
        error = await failure(client)
    assert (error.retry_after, error.message) == (seconds, "<busy>")
    assert Backoff().delay(error) >= seconds


@in_loop
async def test_the_guard_runs_after_the_wait_for_the_rate_limit():
    allowed = True

    def guard():
        if not allowed:
            raise PermissionError

    limiter = RateLimiter(qps=1, burst=1)
    limiter.reserve = lambda now: 0.01
    async with scripted({}, limiter=limiter, guard=guard) as (client, script):
        waiting = asyncio.create_task(client.request("GET", "/x"))
        await asyncio.sleep(0)
        allowed = False
        with pytest.raises(PermissionError):
            await waiting
    assert script.requests == []


@in_loop
async def test_a_401_loads_the_token_again(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_SHORTEST_LIFE", 0)
    (token := tmp_path / "token").write_text("old")
    async with scripted(status(401), {}, user={"tokenFile": str(token)}) as (client, script):
        token.write_text("new\n")
        assert (await failure(client)).transient
        await client.request("GET", "/x")
    assert [request.headers["Authorization"] for request in script.requests] == ["Bearer old", "Bearer new"]
    assert "Accept-Encoding" not in script.requests[0].headers


def test_the_rate_limit_allows_a_burst_and_then_the_rate():
    limiter = RateLimiter(qps=4, burst=3)
    assert [limiter.reserve(100) for _ in range(5)] == [0, 0, 0, 0.25, 0.5]
    assert [limiter.reserve(200) for _ in range(4)] == [0, 0, 0, 0.25]
    unlimited = RateLimiter(qps=-1, burst=1)
    assert not any(unlimited.reserve(100) for _ in range(5))


def test_backoff_doubles_with_jitter_up_to_its_limit():
    backoff = Backoff(first=1, longest=4)
    assert all(top / 2 <= backoff.delay() <= top for top in (1, 2, 4, 4))
    backoff.reset()
    assert backoff.delay() <= 1
