"""Requests to the API server. Each call is one attempt: only its caller knows if a second is safe."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from copy import copy
from functools import lru_cache
from typing import Any, Self

import aiohttp
import msgspec

from common.kube.connections import CUT, IDLE_SECONDS, TIMED_OUT, Connections, Reply, cannot_connect
from common.kube.credentials import Authenticator, Credentials
from common.kube.errors import ApiError
from common.kube.fairness import Waiters

JSON = "application/json"
PROTOBUF = "application/vnd.kubernetes.protobuf"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"

TIMEOUT = 15.0
_LONGEST_RETRY_AFTER = 60.0
_URGENT_IN_A_ROW = 3  # tokens, before another request gets one
_NETWORK_ERRORS = (aiohttp.ClientError, OSError)  # TimeoutError is an OSError
_encode = msgspec.json.Encoder().encode


class RateLimiter:
    """client-go's token bucket: `burst` at once, then `qps` a second. A negative qps is no limit.

    When requests have to wait, urgent ones get three tokens in four, and the flows take turns.
    """

    def __init__(self, qps: float, burst: int) -> None:
        self._interval = 1 / qps if qps > 0 else 0.0
        self._credit = (max(burst, 1) - 1) * self._interval
        self._full_at = 0.0
        self._urgent, self._others = Waiters(), Waiters()
        self._urgent_in_a_row = 0
        self._token_due = False  # a token is reserved, and a timer will hand it out

    def reserve(self, now: float) -> float:
        """Take a token, and return how long to wait for it."""
        start = max(self._full_at, now)
        self._full_at = start + self._interval
        return max(0.0, start - now - self._credit)

    async def acquire(self, flow: str = "", *, urgent: bool = False) -> None:
        if self._token_due or self._must_wait():
            await (self._urgent if urgent else self._others).join(flow)

    def _must_wait(self) -> bool:
        """Takes a token. If it is not there yet, who gets it is decided when it comes."""
        if delay := self.reserve(time.monotonic()):
            asyncio.get_running_loop().call_later(delay, self._hand_out)
        self._token_due = delay > 0
        return self._token_due

    def _hand_out(self) -> None:
        self._token_due = False
        while True:
            if self._urgent_in_a_row < _URGENT_IN_A_ROW and self._urgent.wake_next():
                self._urgent_in_a_row += 1
            elif self._others.wake_next():
                self._urgent_in_a_row = 0
            else:
                self._urgent.wake_next()
            if not (self._urgent or self._others) or self._must_wait():
                return


class Client:
    """Sends requests over its own HTTP connections. Use it as an async context manager.

    `guard` runs just before each request leaves, and stops it by raising. `observe` gets each
    request's method and status.
    """

    def __init__(
        self,
        authenticator: Authenticator,
        limiter: RateLimiter | None = None,
        guard: Callable[[], None] | None = None,
        observe: Callable[[str, int], None] | None = None,
    ) -> None:
        self._authenticator, self._limiter, self._guard, self._observe = (
            authenticator,
            limiter,
            guard,
            observe,
        )
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            headers={"User-Agent": "berth"},
            skip_auto_headers=("Accept-Encoding",),  # gzip costs both sides more than it saves
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._connections = Connections(authenticator.credentials)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._connections.close()
        await self._session.close()

    def with_limiter(self, limiter: RateLimiter) -> Self:
        """A client with another rate limit. It shares this one's connections, and is closed with it."""
        other = copy(self)
        other._limiter = limiter
        return other

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = JSON,
        seconds: float = TIMEOUT,
        *,
        flow: str = "",
        urgent: bool = False,
    ) -> bytes:
        """Returns the reply's body, or raises ApiError. `flow` and `urgent` are for the rate limit.

        A GET with the content type PROTOBUF asks for its reply in that. A `msgspec.Raw` body goes as it is.
        """
        if self._limiter:
            await self._limiter.acquire(flow, urgent=urgent)
        frequent = method in ("POST", "PATCH") or (urgent and method == "PUT")
        if frequent and Connections.can_reach(self._authenticator.credentials):
            return await self._send(method, path, body, content_type, seconds)
        response = await self._open(method, path, body, content_type, _within(seconds))
        try:
            return await response.read()
        except _NETWORK_ERRORS as error:
            raise _no_reply(error) from error
        finally:
            response.release()

    @asynccontextmanager
    async def stream(self, path: str, silence: float) -> AsyncIterator[AsyncIterator[bytes]]:
        """The body of a GET as it arrives. It fails if nothing comes for `silence` seconds."""
        timeout = aiohttp.ClientTimeout(connect=TIMEOUT, sock_read=silence)
        response = await self._open("GET", path, None, JSON, timeout)
        try:
            yield response.content.iter_any()
        except _NETWORK_ERRORS as error:
            raise _no_reply(error) from error
        finally:
            response.release()

    async def _send(self, method: str, path: str, body: object, content_type: str, seconds: float) -> bytes:
        credentials = await self._authenticator.current()
        self._connections.use(credentials)
        if self._guard:
            self._guard()
        status, data = 0, b"" if body is None else _encode(body)
        try:
            reply = await self._connections.request(method, path, data, content_type, seconds)
            status = reply.status
        finally:
            if self._observe:
                self._observe(method, status)
        if status >= 300:
            raise self._error_from(reply, credentials)
        return reply.body

    async def _open(
        self, method: str, path: str, body: object, content_type: str, limits: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        credentials = await self._authenticator.current()
        if self._guard:
            self._guard()
        status, accept = 0, content_type if method == "GET" else JSON
        try:
            response = await self._session.request(
                method,
                credentials.server + path,
                data=None if body is None else _encode(body),
                headers=(*credentials.headers, ("Content-Type", content_type), ("Accept", accept)),
                ssl=credentials.tls,
                server_hostname=credentials.tls_server_name,
                proxy=credentials.proxy,
                timeout=limits,
                allow_redirects=False,
            )
            status = response.status
            if status >= 300:
                async with response:
                    reply = Reply(status, await response.read(), response.headers.get("Retry-After", ""))
                raise self._error_from(reply, credentials)
        except _NETWORK_ERRORS as error:
            raise _no_reply(error) from error
        finally:
            if self._observe:
                self._observe(method, status)
        return response

    def _error_from(self, reply: Reply, credentials: Credentials) -> ApiError:
        if reply.status == 401:
            self._authenticator.refused(credentials)
        retry_after = int(reply.retry_after) if reply.retry_after.isdecimal() else 0
        return status_error(reply.body, reply.status, retry_after)


@lru_cache
def _within(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=seconds, ceil_threshold=math.inf)


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: dict[str, Any] = {}


def status_error(body: bytes, code: int = 0, retry_after: float = 0) -> ApiError:
    """The error for a Status object, or for whatever a proxy sent in its place."""
    status = _Status(message=body[:200].decode(errors="replace").strip())
    with suppress(ValueError, TypeError, msgspec.DecodeError):
        status = msgspec.json.decode(body, type=_Status)
        retry_after = retry_after or float(status.details.get("retryAfterSeconds", 0))
    message = status.message or "the API server gave no reason"
    return ApiError(code or status.code, message, retry_after=min(retry_after, _LONGEST_RETRY_AFTER))


def _no_reply(error: Exception) -> ApiError:
    """The error for a network failure, in plain words."""
    match error:
        case aiohttp.ClientConnectorError():
            return cannot_connect(error.host, error.port, error.os_error)
        case TimeoutError():
            return ApiError(0, TIMED_OUT)
        case aiohttp.ClientPayloadError() | aiohttp.ServerDisconnectedError():
            return ApiError(0, CUT)
        case _:
            return ApiError(0, f"no reply from the API server: {error}")
