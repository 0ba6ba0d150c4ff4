"""Keep-alive connections for the frequent writes: Bindings, events, conditions, statuses and claims.

aiohttp spends more CPU on those than the scheduler spends on choosing the node. This sends a request in
one write, and has httptools parse the reply. It knows no proxies, redirects or streams.
"""

import asyncio
import time
from collections import deque
from typing import NamedTuple, cast
from urllib.parse import quote, urlsplit

import httptools

from common.kube.credentials import Credentials
from common.kube.errors import ApiError

# Close idle connections early: reusing one that a firewall dropped costs a whole time-out.
IDLE_SECONDS = 10
TIMED_OUT = "the API server did not answer in time"
CUT = "the connection to the API server was cut"
_AS_THEY_ARE = "/?&=%:"


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str


class _Connection(asyncio.Protocol):
    """Carries one request at a time. The `on_` methods are httptools' callbacks."""

    def __init__(self, credentials: Credentials) -> None:
        self._tls = credentials.tls, credentials.tls_server_name
        self.reusable = False
        self.idle_since = 0.0
        self._reply: asyncio.Future[Reply] | None = None
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self.on_header, self.on_body = self._headers.__setitem__, self._body.append
        self._parser = httptools.HttpResponseParser(self)
        self._ends_with_connection = False

    def is_usable(self, now: float) -> bool:
        return self.reusable and now - self.idle_since < IDLE_SECONDS and not self._transport.is_closing()

    def has_tls_of(self, credentials: Credentials) -> bool:
        return self._tls == (credentials.tls, credentials.tls_server_name)

    def send(self, request: bytes) -> asyncio.Future[Reply]:
        if self._transport.is_closing():
            self.reusable = False
            raise ApiError(0, CUT, sent=False)
        self.reusable, self._reply = False, asyncio.get_running_loop().create_future()
        self._transport.write(request)
        return self._reply

    def fail(self, message: str) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(ApiError(0, message))
        self.close()

    def close(self) -> None:
        self.reusable = False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._reply is None or self._reply.done():  # such as a proxy's 408 before it hangs up
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.fail(f"the API server's reply is not HTTP: {error}")

    def connection_lost(self, error: Exception | None) -> None:
        if self._ends_with_connection and error is None:
            self.on_message_complete()
        self.fail(CUT)
        del self._parser  # it refers back to this, which would keep the TLS buffers until a collection

    def on_message_begin(self) -> None:
        self.reusable = False
        self._headers.clear()
        self._body.clear()

    def on_headers_complete(self) -> None:
        self._ends_with_connection = not (
            self._parser.should_keep_alive()
            or self._header(b"content-length")
            or self._header(b"transfer-encoding")
        )

    def on_message_complete(self) -> None:
        self._ends_with_connection = False
        if (status := self._parser.get_status_code()) >= 200 and self._reply and not self._reply.done():
            self.reusable = self._parser.should_keep_alive()
            retry_after = self._header(b"retry-after") if status >= 300 else ""
            self._reply.set_result(Reply(status, b"".join(self._body), retry_after))

    def _header(self, wanted: bytes) -> str:
        values = (value for name, value in self._headers.items() if name.lower() == wanted)
        return next(values, b"").decode("latin-1")


class Connections:
    """Opens a connection whenever none is idle, so its callers decide how many there are."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._url = urlsplit(credentials.server)
        self._headers = self._headers_for(credentials)
        self._idle: deque[_Connection] = deque()  # the longest idle first
        self._closed = False
        self._sweep: asyncio.TimerHandle | None = None

    @staticmethod
    def can_reach(credentials: Credentials) -> bool:
        """Not through a proxy, and not with a password in the URL or a host name that needs encoding."""
        return not credentials.proxy and "@" not in credentials.server and credentials.server.isascii()

    def use(self, credentials: Credentials) -> None:
        """Later requests carry these. A connection is not used again once the TLS settings change."""
        if credentials is not self._credentials:
            self._credentials, self._headers = credentials, self._headers_for(credentials)

    def _headers_for(self, credentials: Credentials) -> str:
        headers = (("Host", self._url.netloc), ("User-Agent", "berth"), ("Accept", "application/json"))
        return "\r\n".join(f"{name}: {value}" for name, value in (*headers, *credentials.headers))

    async def request(self, method: str, path: str, body: bytes, content_type: str, seconds: float) -> Reply:
        """One attempt, within `seconds`. Raises ApiError if there is no reply."""
        target = quote(self._url.path + path, _AS_THEY_ARE)
        head = (
            f"{method} {target} HTTP/1.1\r\n{self._headers}\r\n"
            f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        began, loop = time.monotonic(), asyncio.get_running_loop()
        connection = self._take_idle(began) or await self._connect(seconds)
        timer = loop.call_later(began + seconds - time.monotonic(), connection.fail, TIMED_OUT)
        try:
            return await connection.send(head.encode() + body)
        finally:
            timer.cancel()
            self._put_back(connection)

    def close(self) -> None:
        """Requests that are in flight still finish."""
        self._closed = True
        while self._idle:
            self._idle.pop().close()
        if self._sweep:
            self._sweep.cancel()

    def _take_idle(self, now: float) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.is_usable(now) and connection.has_tls_of(self._credentials):
                return connection
            connection.close()
        return None

    def _put_back(self, connection: _Connection) -> None:
        if self._closed or not connection.reusable:
            connection.close()
            return
        connection.idle_since = time.monotonic()
        self._idle.append(connection)
        self._sweep = self._sweep or asyncio.get_running_loop().call_later(IDLE_SECONDS, self._close_old)

    def _close_old(self) -> None:
        while self._idle and time.monotonic() - self._idle[0].idle_since >= IDLE_SECONDS:
            self._idle.popleft().close()
        loop = asyncio.get_running_loop()
        self._sweep = loop.call_later(IDLE_SECONDS, self._close_old) if self._idle else None

    async def _connect(self, seconds: float) -> _Connection:
        secure, credentials = self._url.scheme == "https", self._credentials
        host, port = self._url.hostname or "", self._url.port or (443 if secure else 80)
        try:
            async with asyncio.timeout(seconds):
                _, connection = await asyncio.get_running_loop().create_connection(
                    lambda: _Connection(credentials),
                    host,
                    port,
                    ssl=credentials.tls if secure else None,
                    server_hostname=(credentials.tls_server_name or host.rstrip(".")) if secure else None,
                )
        except OSError as error:
            raise cannot_connect(host, port, error) from error
        return connection


def cannot_connect(host: str, port: int | None, error: OSError) -> ApiError:
    # asyncio gives only the number of the first, and nothing for the second.
    causes = {ConnectionRefusedError: "connection refused", TimeoutError: "timed out"}
    return ApiError(0, f"cannot connect to {host}:{port}: {causes.get(type(error), error)}", sent=False)
