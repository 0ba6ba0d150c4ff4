"""A loopback proxy in front of the test API server, which misbehaves on request.

A fault is `async def fault(proxy, request, body)` and returns the response.
"""

import asyncio
import json
import re
import threading
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from berth.sandbox.control_plane import LOOPBACK, free_port

BINDING, WATCH = "POST .*/binding", r"GET .*\?watch=1"


@dataclass
class Rule:
    pattern: str
    fault: object
    times: float
    every: int
    matched: int = 0
    hits: int = 0


class Proxy:
    def __init__(self, plane):
        self._plane, self._port = plane, free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"
        self.requests = []  # "METHOD /path?query"
        self._rules, self._silent = [], set()
        self._connections = {}  # each one's latest request
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def on(self, pattern, fault, times=float("inf"), every=1):
        """Apply the fault to every `every`th request that matches, `times` times. Returns the rule."""
        self._rules.append(rule := Rule(pattern, fault, times, every))
        return rule

    def heal(self):
        self._rules = []

    def count(self, pattern):
        return sum(bool(re.match(pattern, request)) for request in list(self.requests))

    def silence(self, pattern=""):
        """The connections whose latest request matches stay open, and carry nothing more."""
        self._silent |= self._matching(pattern)

    def cut(self, pattern):
        for transport in self._matching(pattern):
            self._loop.call_soon_threadsafe(transport.abort)

    def _matching(self, pattern):
        return {transport for transport, line in self._connections.copy().items() if re.match(pattern, line)}

    async def forward(self, request, body):
        """The API server's response, unread."""
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        url = self._plane.url + request.raw_path
        return await self._session.request(request.method, url, data=body, headers=headers)

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        connector = aiohttp.TCPConnector(ssl=self._plane.ssl_context, limit=0)
        self._session = aiohttp.ClientSession(connector=connector)
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self._port).start()

    async def _stop(self):
        await self._runner.cleanup()
        rest = asyncio.all_tasks() - {asyncio.current_task()}
        for task in rest:
            task.cancel()
        await asyncio.gather(*rest, return_exceptions=True)
        await self._session.close()

    async def _handle(self, request):
        transport, line = request.transport, f"{request.method} {request.raw_path}"
        self._connections[transport] = line
        try:
            body = await request.read()
            await self._unless_silent(transport)
            self.requests.append(line)
            for rule in self._rules:
                if rule.hits < rule.times and re.match(rule.pattern, line):
                    rule.matched += 1
                    if rule.matched % rule.every == 0:
                        rule.hits += 1
                        return await rule.fault(self, request, body)
            return await self.relay(request, body)
        except (aiohttp.ClientError, OSError):
            return hang_up(request)

    async def relay(self, request, body):
        transport = request.transport
        async with await self.forward(request, body) as upstream:
            await self._unless_silent(transport)
            response = web.StreamResponse(status=upstream.status)
            await response.prepare(request)
            async for chunk in upstream.content.iter_any():
                await self._unless_silent(transport)
                await response.write(chunk)
            await self._unless_silent(transport)
            return response

    async def _unless_silent(self, transport):
        if transport in self._silent:
            await asyncio.Event().wait()


def hang_up(request):
    if request.transport:
        request.transport.abort()
    return web.Response()


def answer(status, **headers):
    """Answer in the API server's place."""

    async def fault(proxy, request, body):
        reply = {"kind": "Status", "code": status, "message": "the proxy says so"}
        return web.json_response(reply, status=status, headers=headers)

    return fault


def delay(until):
    """Forward the request once the threading.Event is set."""

    async def fault(proxy, request, body):
        while not until.is_set():  # noqa: ASYNC110 (the event belongs to another thread)
            await asyncio.sleep(0.02)
        return await proxy.relay(request, body)

    return fault


def land_late(until):
    """Hang up at once, and forward the request all the same once the threading.Event is set."""

    async def fault(proxy, request, body):
        response = hang_up(request)
        while not until.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        (await proxy.forward(request, body)).release()
        return response

    return fault


async def lose_reply(proxy, request, body):
    (await proxy.forward(request, body)).release()
    return hang_up(request)


async def lose_request(proxy, request, body):
    return hang_up(request)


async def expired(proxy, request, body):
    status = {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old resource version"}
    return web.Response(text=json.dumps({"type": "ERROR", "object": status}) + "\n")
