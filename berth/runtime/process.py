"""The main loop of `berth run`: wait for the lease, schedule while holding it, and wait again if it is lost.

Each time it becomes the leader it starts with a new core and new lists, so no stale state carries over.
"""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import uvloop

from berth.config import Configuration
from berth.config.published import publication
from berth.config.quota_warnings import enforces_quotas
from berth.core.scheduler import Scheduler
from berth.errors import UserError
from berth.runtime.garbage import short_collections
from berth.runtime.leader_session import Clients, LeaderSession
from berth.runtime.metrics import Metrics, read
from berth.runtime.publisher import publishing
from berth.runtime.quota_watch import warning_of_quotas
from common.kube.client import Client, RateLimiter
from common.kube.credentials import Authenticator
from common.kube.lease import Lease, LeaseLost

log = logging.getLogger(__name__)


def run(
    configuration: Configuration,
    *,
    kubeconfig: str | Path | None = None,
    context: str | None = None,
    resync_period: float = 0,
    metrics_bind_address: str | None = None,
) -> int:
    """Schedule until SIGTERM or SIGINT, and return the exit status. Call it from the main thread."""
    for field in configuration.ignored:
        log.warning("The configuration's %s has no effect", field)
    authenticator = Authenticator(kubeconfig or configuration.client_connection.kubeconfig, context)
    process = _Process(configuration, authenticator, resync_period)
    try:
        with short_collections():
            uvloop.run(process.run(metrics_bind_address))
    except UserError:
        raise
    except asyncio.CancelledError:
        log.warning("Stopped by a second signal, with writes in flight")
        return 1
    except Exception:
        log.exception("Stopped by an internal error")
        return 1
    return 0


class _Process:
    """Owns what outlasts a change of leader: the signals, the probes, the metrics and the lease."""

    def __init__(
        self, configuration: Configuration, authenticator: Authenticator, resync_period: float
    ) -> None:
        self._configuration, self._authenticator = configuration, authenticator
        self._resync_period = resync_period
        self._scheduler = Scheduler(configuration, time.time)
        self._metrics = Metrics(configuration.leader_election.resource_name)
        self._stopping = asyncio.Event()
        self._lease: Lease | None = None
        self._session: LeaderSession | None = None

    async def run(self, address: str | None) -> None:
        main = asyncio.current_task()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._signalled, main)
        profiles = ", ".join(profile.name for profile in self._configuration.profiles)
        log.info("Scheduling for %s at %s", profiles, self._authenticator.credentials.server)
        async with AsyncExitStack() as stack:
            if address:
                from berth.runtime.probes import serve

                await stack.enter_async_context(serve(address, self._not_ready, self._exposition))
                stack.callback(asyncio.create_task(self._metrics.longest_step.measure()).cancel)
            election = self._configuration.leader_election
            if election.leader_elect:
                self._lease = Lease(await stack.enter_async_context(self._client()), election)
                await self._lead_while_elected(self._lease)
            else:
                await self._lead(None)
        log.info("Stopped")

    async def _lead_while_elected(self, lease: Lease) -> None:
        while not self._stopping.is_set():
            await self._until_stopped(lease.acquire())
            if not lease.held:
                continue
            log.info("Leading as %s", lease.identity)
            try:
                if await self._lead(lease):
                    await lease.release()
            except* LeaseLost as lost:
                log.error("No longer leading: %s", lost.exceptions[0])
                self._scheduler = Scheduler(self._configuration, time.time)
            if not self._stopping.is_set():  # the old core has reference cycles, and was frozen
                gc.unfreeze()
                gc.collect()

    async def _lead(self, lease: Lease | None) -> bool:
        """Schedules until stopped. True if the outcome of every Binding is known at the end."""
        connection, guard = self._configuration.client_connection, lease.check if lease else None
        async with (
            self._client() as reader,
            self._client(RateLimiter(connection.qps, connection.burst), guard) as writer,
            warning_of_quotas(reader, enforced=enforces_quotas(self._configuration)),
            publishing(reader, publication(self._configuration, lease.identity if lease else "")),
        ):
            events = writer.with_limiter(RateLimiter(connection.qps, connection.burst))
            clients = Clients(reader, writer, events, connection.qps)
            self._session = LeaderSession(self._scheduler, clients, self._metrics, self._resync_period)
            self._metrics.leading.set(1)
            try:
                return await self._session.run(lease, self._stopping)
            finally:
                self._session = None
                self._metrics.leading.set(0)

    def _client(self, limiter: RateLimiter | None = None, guard: Callable[[], None] | None = None) -> Client:
        return Client(self._authenticator, limiter, guard, self._metrics.requested)

    async def _until_stopped(self, work: Coroutine[Any, Any, None]) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = group.create_task(work), group.create_task(self._stopping.wait())
            for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[1]:
                task.cancel()

    def _signalled(self, main: asyncio.Task[Any] | None) -> None:
        if main and self._stopping.is_set():
            main.cancel()
        log.info("Stopping")
        self._stopping.set()

    def _not_ready(self) -> str:
        if self._stopping.is_set():
            return "stopping"
        if self._session:
            return self._session.not_ready()
        # A standby is ready. If it were not, a rolling update would wait for it for ever.
        return "" if self._lease and self._lease.reachable else "cannot reach the lease"

    async def _exposition(self) -> bytes:
        core = await read(self._scheduler.metrics, self._until_not_paused)
        return await self._metrics.exposition(core, self._session.backlog() if self._session else {})

    async def _until_not_paused(self) -> None:
        """A paused attempt has its trial in the ledger, which no metric may show."""
        if self._session:
            await self._session.not_paused.wait()
