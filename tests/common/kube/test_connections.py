"""POSTs against a loopback server that sends exactly the given bytes."""

import asyncio
import re
import ssl
import time
import weakref
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import pytest

from common.kube import connections
from common.kube.client import MERGE_PATCH, Client, RateLimiter
from common.kube.credentials import Authenticator
from common.kube.errors import ApiError
from tests.common.kube.scripted import in_loop, write_kubeconfig

HANG_UP = None


def ok(body):
    return b"HTTP/1.1 201 Created\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class Server:
    """An answer is a list of parts, which are sent a moment apart."""

    def __init__(self, answers):
        self.answers, self.requests, self.connections = list(answers), [], 0
        self.asked, self.closed = asyncio.Event(), asyncio.Event()

    async def serve(self, reader, writer):
        self.connections += 1
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while await self._answer(reader, writer):
                    pass
        finally:
            writer.close()
            self.closed.set()

    async def _answer(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.requests.append(head + await reader.readexactly(int(re.search(rb"Length: (\d+)", head)[1])))
        self.asked.set()
        for index, part in enumerate(self.answers.pop(0)):
            await asyncio.sleep(0.01 if index else 0)
            if part is HANG_UP:
                return False
            writer.write(part)
        return True


@asynccontextmanager
async def serving(tmp_path, *answers, prefix=""):
    server = Server(answers)
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}{prefix}"
        async with Client(Authenticator(write_kubeconfig(tmp_path / "config", url, token="t"))) as client:
            yield client, server


@in_loop
async def test_requests_keep_the_path_of_the_server_and_share_a_connection(tmp_path):
    async with serving(tmp_path, [ok(b"1")], [ok(b"2")], prefix="/clusters/c") as (client, server):
        assert [await client.request("POST", "/a b?timeout=1s", {"é": 1}) for _ in "12"] == [b"1", b"2"]
    assert server.connections == 1
    assert server.requests[0].startswith(b"POST /clusters/c/a%20b?timeout=1s HTTP/1.1\r\n")
    assert b"bearer t\r\n" in server.requests[0].lower()
    assert server.requests[0].endswith('\r\n\r\n{"é":1}'.encode())


@in_loop
async def test_a_patch_takes_the_connection_of_a_post(tmp_path):
    async with serving(tmp_path, [ok(b"1")], [ok(b"2")]) as (client, server):
        await client.request("POST", "/binding", {})
        assert await client.request("PATCH", "/status", {}, MERGE_PATCH) == b"2"
    assert server.connections == 1
    assert f"Content-Type: {MERGE_PATCH}\r\n".encode() in server.requests[1]


@pytest.mark.parametrize(
    "answer",
    [
        [ok(b"whole")[:20], ok(b"whole")[20:-2], b"le"],
        [b"HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nwh\r\n", b"3\r\nole\r\n0\r\n\r\n"],
        [b"HTTP/1.1 100 Continue\r\n\r\n", ok(b"whole")],
        [b"HTTP/1.0 201 Created\r\n\r\nwho", b"le", HANG_UP],
        [b"HTTP/1.1 201 Created\r\nConnection: close\r\nContent-Length: 5\r\n\r\nwhole", HANG_UP],
    ],
)
@in_loop
async def test_every_framing_of_a_reply(tmp_path, answer):
    async with serving(tmp_path, answer, [ok(b"next")]) as (client, _):
        assert [await client.request("POST", "/x", {}) for _ in "12"] == [b"whole", b"next"]


@pytest.mark.parametrize("answer", [[ok(b"whole")[:-1], HANG_UP], [b"SSH-2.0\r\n"], [b"", b""]])
@in_loop
async def test_a_broken_or_missing_reply_is_uncertain_and_spoils_no_other(tmp_path, answer):
    async with serving(tmp_path, answer, [ok(b"next")]) as (client, server):
        with pytest.raises(ApiError) as caught:
            await client.request("POST", "/x", {}, seconds=0.5)
        assert caught.value.uncertain
        assert await client.request("POST", "/x", {}) == b"next"
    assert server.connections == 2


@in_loop
async def test_the_reply_to_a_cancelled_request_goes_to_no_other(tmp_path):
    async with serving(tmp_path, [b"", b"", ok(b"late")], [b"", b"", b"", ok(b"next")]) as (client, server):
        first = asyncio.create_task(client.request("POST", "/x", {}))
        await server.asked.wait()
        first.cancel()
        await asyncio.wait([first])
        assert await client.request("POST", "/x", {}) == b"next"


@pytest.mark.parametrize("last", [HANG_UP, b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"])
@in_loop
async def test_a_connection_that_the_server_gave_up_is_not_used_again(tmp_path, last):
    async with serving(tmp_path, [ok(b"first"), last], [ok(b"next")]) as (client, server):
        await client.request("POST", "/x", {})
        await server.closed.wait()
        await asyncio.sleep(0.02)
        assert await client.request("POST", "/x", {}) == b"next"


@in_loop
async def test_idle_connections_are_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.02)
    async with serving(tmp_path, [ok(b"first")]) as (client, server):
        await client.request("POST", "/x", {})
        await asyncio.wait_for(server.closed.wait(), 10)


@in_loop
async def test_a_client_with_another_limiter_shares_the_connections_and_not_the_limit(tmp_path):
    async with serving(tmp_path, *[[ok(b"")]] * 3) as (client, server):
        limiter = RateLimiter(0.001, 2)
        for one in (client, client.with_limiter(limiter), client):
            await one.request("POST", "/")
    assert server.connections == 1
    assert [limiter.reserve(time.monotonic()) > 0 for _ in "12"] == [False, True]


@in_loop
async def test_a_new_token_keeps_the_connection_and_new_tls_settings_do_not(tmp_path):
    async with serving(tmp_path, *[[ok(b"")]] * 4) as (client, server):
        authenticator, opened = client._authenticator, []
        token, tls = (("Authorization", "Bearer new"),), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for change in ({}, {"headers": token}, {"tls": tls}, {"tls_server_name": "other"}):
            authenticator.credentials = replace(authenticator.credentials, **change)
            await client.request("POST", "/")
            opened.append(server.connections)
    assert opened == [1, 1, 2, 3]
    assert [b"Bearer new" in request for request in server.requests] == [False, True, True, True]


@in_loop
async def test_a_closed_connection_is_freed_without_a_collection(tmp_path):
    async with serving(tmp_path, [ok(b"")]) as (client, server):
        await client.request("POST", "/")
        connection = weakref.ref(client._connections._idle[0])
        client._connections.close()
        await server.closed.wait()
    assert connection() is None
