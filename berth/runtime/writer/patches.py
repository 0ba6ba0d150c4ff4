"""Writes that plugins ask for: statuses, which can wait, and patches, which a pod waits for."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any

from berth.runtime.writer.context import WriterContext
from berth.runtime.writer.write_queue import WriteQueue
from common.framework.decisions import Patch, WriteStatus
from common.kube.client import MERGE_PATCH
from common.kube.errors import ApiError
from common.kube.fairness import FairSemaphore

log = logging.getLogger(__name__)

_STATUS_INTERVAL = 1.0  # for one object
# Between any two while Bindings wait: patching a custom resource costs the server more than a Binding.
_STATUS_SPACING = 0.25
_PATCHES_IN_FLIGHT = 8


def _path(decision: Patch | WriteStatus) -> str:
    return decision.kind.path(decision.object.namespace, decision.object.name)


def _with_uid(decision: Patch) -> Mapping[str, Any]:
    """The patch with the object's UID, so that it fails on a new object of the same name."""
    metadata = decision.body.get("metadata", {})
    if not decision.object.uid or not isinstance(metadata, Mapping):
        return decision.body
    return {**decision.body, "metadata": {"uid": decision.object.uid, **metadata}}


class StatusWriter:
    """Sends the latest WriteStatus of each object, until it lands or the object is gone."""

    def __init__(self, context: WriterContext, in_a_burst: Callable[[], bool]) -> None:
        self._context, self._in_a_burst = context, in_a_burst
        self._queue = WriteQueue(
            "a status", context.tasks, self._send, lambda: 1 if in_a_burst() else 4, _STATUS_INTERVAL
        )

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, decision: WriteStatus) -> None:
        self._queue.put(_path(decision), decision, self._context.tenant_of(decision.object))

    async def _send(self, decision: WriteStatus) -> None:
        kind, record = decision.kind, decision.object
        watched = kind in self._context.informers
        current = self._context.cached(kind, record) if watched else record
        if current is None or not decision.status:
            return
        # The status subresource of a custom resource ignores a UID in a patch. It does check the
        # resourceVersion, which a new object of the same name cannot share.
        body = {"metadata": {"resourceVersion": current.metadata.resource_version}, "status": decision.status}
        try:
            await self._context.client.request("PATCH", f"{_path(decision)}/status", body, MERGE_PATCH)
        except ApiError as error:
            # After a 409, the watch will bring the newer version or the deletion.
            if error.transient or error.status == 403 or (error.status == 409 and watched):
                raise
            if error.status != 404:
                log.warning("Cannot write the status of %s %s: %s", kind.name, record.key, error)
        if self._in_a_burst():
            await asyncio.sleep(_STATUS_SPACING)


class PatchWriter:
    """Sends each Patch at once, and calls its `failed` if it is refused."""

    def __init__(self, context: WriterContext) -> None:
        self._context = context
        self._slots = FairSemaphore(_PATCHES_IN_FLIGHT)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, decision: Patch) -> None:
        self._count += 1
        self._context.tasks.create_task(self._send(decision))

    async def _send(self, decision: Patch) -> None:
        tenant = self._context.tenant_of(decision.object)
        try:
            async with self._slots.slot(tenant):
                await self._context.request_with_retries(
                    tenant, "PATCH", _path(decision), _with_uid(decision), MERGE_PATCH
                )
        except ApiError as error:
            cause = "it was deleted, and another object has its name" if error.wrong_uid else str(error)
            log.warning("Cannot patch %s %s: %s", decision.kind.name, decision.object.key, cause)
            self._report(decision, cause)
        self._count -= 1

    def _report(self, decision: Patch, cause: str) -> None:
        try:
            decision.failed(cause)
        except Exception:
            log.exception("A plugin raised when told that its patch had failed")
        self._context.wake()
