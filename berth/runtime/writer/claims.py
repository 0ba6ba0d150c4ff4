"""The writes to ResourceClaims that come before a Binding. Each is safe to repeat."""

import asyncio
import logging
from typing import Any

import msgspec

from berth.runtime.writer.context import WriterContext, queue_limit
from berth.runtime.writer.protobuf import with_finalizers, with_reservations
from common.framework.decisions import ClaimWrite
from common.kube.client import JSON, MERGE_PATCH, PROTOBUF
from common.kube.errors import ApiError, Backoff
from common.kube.fairness import FairSemaphore
from common.objects.pod import POD
from common.objects.record import Record, decoder
from common.objects.resource_claim import RESOURCE_CLAIM
from common.objects.resources import add

log = logging.getLogger(__name__)

_IN_FLIGHT = 32
_TRIES = 6

_decode = decoder(Record)


class ClaimWriter:
    """Sends each ClaimWrite, and calls its `failed` unless the watch will show what came of it."""

    def __init__(self, context: WriterContext, qps: float) -> None:
        self._context, self._slots = context, FairSemaphore(_IN_FLIGHT)
        self._limit = queue_limit(qps)
        self._count = self._retrying = 0
        self.queued_by_tenant: dict[str, int] = {}

    def __len__(self) -> int:
        return self._count

    @property
    def congested(self) -> bool:
        """Writes that keep failing do not count, or one tenant's claims could stop all scheduling."""
        return self._count - self._retrying >= self._limit

    def add(self, decision: ClaimWrite) -> None:
        self._count += 1
        add(self.queued_by_tenant, {(tenant := self._context.tenant_of(decision.object)): 1})
        self._context.tasks.create_task(self._carry_out(decision, tenant))

    async def _carry_out(self, decision: ClaimWrite, tenant: str) -> None:
        backoff, may_land = Backoff(), False
        for tries_left in reversed(range(_TRIES)):
            try:
                async with self._slots.slot(tenant):
                    await self._send(decision)
                break
            except ApiError as error:
                may_land |= error.uncertain
                if error.status == 409 and decision.action != "update pod":
                    break  # the claim has changed, perhaps by an earlier try
                if not error.transient or not tries_left:
                    self._report(decision, str(error), may_land)
                    break
                self._retrying += 1
                self._context.wake()
                await asyncio.sleep(backoff.delay(error))
                self._retrying -= 1
        if self.congested:
            self._context.wake()
        self._count -= 1
        add(self.queued_by_tenant, {tenant: -1})

    async def _send(self, decision: ClaimWrite) -> None:
        record, body = decision.object, decision.body
        path = RESOURCE_CLAIM.path(record.namespace, record.name)
        match decision.action:
            case "create":
                await self._request(decision, "POST", RESOURCE_CLAIM.path(record.namespace), body, JSON)
                return
            case "update pod":
                path = f"{POD.path(record.namespace, record.name)}/status"
                reply = await self._request(decision, "PATCH", path, body, MERGE_PATCH)
            case "allocate":
                # The status is empty until now. A PUT costs the server less, and keeps nulls in parameters.
                head = {"apiVersion": RESOURCE_CLAIM.api_version, "kind": RESOURCE_CLAIM.name}
                whole = head | {
                    "metadata": {"name": record.name, **body["metadata"]},
                    "status": body["status"],
                }
                reply = await self._request(decision, "PUT", f"{path}/status", whole, JSON)
            case "protect":
                reply = await self._patch(decision, path, "")
            case "update":
                reply = await self._patch(decision, path, "/status")
        if _version_of(reply) == record.metadata.resource_version:  # so no event will come
            raise ApiError(422, "the API server dropped the change, as it does where a feature gate is off")

    async def _patch(self, decision: ClaimWrite, path: str, subresource: str) -> bytes:
        body = decision.body
        try:
            return await self._request(decision, "PATCH", path + subresource, body, MERGE_PATCH)
        except ApiError as error:
            if error.status != 422 or "allocation" in body.get("status", ()):
                raise
            claim = await self._request(decision, "GET", path, None, PROTOBUF)
            version = body["metadata"]["resourceVersion"]
            try:
                if subresource:
                    claim = with_reservations(claim, version, body["status"]["reservedFor"] or ())
                else:
                    claim = with_finalizers(claim, version, body["metadata"]["finalizers"])
            except ValueError:
                raise error from None
        return await self._request(decision, "PUT", path + subresource, msgspec.Raw(claim), PROTOBUF)

    async def _request(self, decision: ClaimWrite, method: str, path: str, body: Any, form: str) -> bytes:
        tenant = self._context.tenant_of(decision.object)
        return await self._context.client.request(method, path, body, form, flow=tenant, urgent=True)

    def _report(self, decision: ClaimWrite, cause: str, may_land: bool) -> None:
        log.warning("Cannot write to %s for its devices: %s", decision.object.key, cause)
        try:
            decision.failed(cause, may_land)
        except Exception:
            log.exception("A plugin raised when told that its write had failed")
        self._context.wake()


def _version_of(reply: bytes) -> str | None:
    try:
        return _decode(reply).metadata.resource_version
    except msgspec.DecodeError:
        return None
