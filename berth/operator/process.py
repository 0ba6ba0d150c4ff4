"""Starts and stops the operator: list the cluster, then let kopf serve the webhooks until a signal."""

import asyncio
import logging
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import aiohttp
import kopf
import uvloop
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from berth.errors import UserError
from berth.operator.cache import OperatorCache
from berth.operator.conditions import ValidConditions
from berth.operator.server import Server
from berth.operator.webhooks import Webhooks
from berth.runtime.metrics import render
from berth.runtime.probes import serve
from common.kube.client import Client, RateLimiter
from common.kube.credentials import Authenticator, Credentials

log = logging.getLogger(__name__)

_WRITES_A_SECOND = 50
_IDENTITY: Any = "berth-operator"  # or kopf would look up the host's and the user's names


class OperatorMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.denials = Counter("berth_operator_denials", "Requests denied.", ["webhook"], registry=registry)
        self.invalid = Gauge(
            "berth_operator_invalid_quotas", "Quotas that are not in force as written.", registry=registry
        )


def run(
    server: Server,
    schedulers: Sequence[str],
    *,
    kubeconfig: Path | None,
    context: str | None,
    metrics_bind_address: str | None,
) -> int:
    """Serve until SIGTERM or SIGINT, and return the exit status."""
    authenticator = Authenticator(kubeconfig, context)
    # kopf reports each denial as a handler's failure. Real failures come with a traceback.
    logging.getLogger("kopf.objects").addFilter(lambda record: bool(record.exc_info))
    log.info("Enforcing for %s at %s", ", ".join(schedulers), authenticator.credentials.server)
    try:
        uvloop.run(_operate(authenticator, server, schedulers, metrics_bind_address))
    except asyncio.CancelledError:
        log.info("Stopped")
    except ExceptionGroup as failures:
        if isinstance(failures.exceptions[0], UserError):
            raise failures.exceptions[0] from None
        log.exception("Stopped by an internal error")
        return 1
    return 0


async def _operate(
    authenticator: Authenticator, server: Server, schedulers: Sequence[str], address: str | None
) -> None:
    main = asyncio.current_task()
    assert main is not None
    for number in (signal.SIGTERM, signal.SIGINT):  # until kopf takes them over
        asyncio.get_running_loop().add_signal_handler(number, main.cancel)
    metrics, registry = OperatorMetrics(), kopf.OperatorRegistry()
    async with AsyncExitStack() as stack:
        cache = OperatorCache(await stack.enter_async_context(Client(authenticator)))
        limiter = RateLimiter(_WRITES_A_SECOND, _WRITES_A_SECOND)
        writer = await stack.enter_async_context(Client(authenticator, limiter))
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        conditions = ValidConditions(cache, writer, tasks)
        metrics.invalid.set_function(lambda: sum(not each.valid for each in conditions.validity.values()))
        Webhooks(cache, schedulers, metrics.denials).register(registry)

        def not_ready() -> str:
            # A watch that breaks later is no reason to leave the Service: routing needs none.
            return "" if server.ready else cache.behind() or "starting"

        await stack.enter_async_context(server.listening())
        if address:
            await stack.enter_async_context(
                serve(address, not_ready, lambda: render(metrics.registry.collect()))
            )
        tasks.create_task(conditions.run())
        for informer in cache.informers:
            tasks.create_task(informer.run())
        await cache.synced.wait()  # kopf discovers resources once, so the CRD must be there by then
        await _run_kopf(registry, server, await authenticator.current())
        main.cancel()  # and with it the watches, and any writes that are being retried


async def _run_kopf(registry: kopf.OperatorRegistry, server: Server, credentials: Credentials) -> None:
    """Runs kopf only to answer reviews: no watches, peering, events or webhook configurations."""
    settings = kopf.OperatorSettings()
    settings.admission.server = server
    settings.posting.enabled = False
    settings.scanning.disabled = True
    async with _session(credentials) as session:

        @kopf.on.login(registry=registry)
        async def login(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server=credentials.server, aiohttp_session=session)

        await kopf.operator(
            registry=registry, settings=settings, identity=_IDENTITY, standalone=True, clusterwide=True
        )


def _session(credentials: Credentials) -> aiohttp.ClientSession:
    """An HTTP session for kopf. It is used only for discovery at the start, so it needs no refresh."""

    async def name_server(request: aiohttp.ClientRequest, send: Any) -> Any:
        request.server_hostname = credentials.tls_server_name
        return await send(request)

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=credentials.tls),
        headers=credentials.headers,
        proxy=credentials.proxy,
        middlewares=(name_server,),
    )
