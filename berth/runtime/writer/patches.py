"""The plugins' own writes: statuses, when there is time, and patches, which a pod waits for."""

import asyncio
import logging
from collections.abc import Callable

from berth.runtime.writer.context import Context
from berth.runtime.writer.outbox import Outbox
from common.framework.decisions import Patch, WriteStatus
from common.kube.client import MERGE_PATCH
from common.kube.errors import ApiError

log = logging.getLogger(__name__)

_STATUS_INTERVAL = 1.0  # for one object
# Between any two while Bindings wait: patching a custom resource costs the server more than a Binding.
_STATUS_SPACING = 0.25
_PATCHES_IN_FLIGHT = 8


def _path(decision: Patch | WriteStatus) -> str:
    return decision.kind.path(decision.object.namespace, decision.object.name)


class Statuses:
    def __init__(self, context: Context, in_a_burst: Callable[[], bool]) -> None:
        self._client, self._in_a_burst = context.client, in_a_burst
        self._outbox = Outbox(
            "a status", context.tasks, self._send, lambda: 1 if in_a_burst() else 4, _STATUS_INTERVAL
        )

    def __len__(self) -> int:
        return len(self._outbox)

    def add(self, decision: WriteStatus) -> None:
        self._outbox.put(_path(decision), decision)

    async def _send(self, decision: WriteStatus) -> None:
        # The UID keeps a late write from reaching a new object of the same name.
        body = {"metadata": {"uid": decision.object.uid}, "status": decision.status}
        try:
            await self._client.request("PATCH", f"{_path(decision)}/status", body, MERGE_PATCH)
        except ApiError as error:
            if error.transient or error.status == 403:
                raise
            if error.status not in (404, 409):
                log.warning(
                    "Cannot write the status of %s %s: %s", decision.kind.name, decision.object.key, error
                )
        if self._in_a_burst():
            await asyncio.sleep(_STATUS_SPACING)


class Patches:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._slots = asyncio.Semaphore(_PATCHES_IN_FLIGHT)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, decision: Patch) -> None:
        self._count += 1
        self._context.tasks.create_task(self._send(decision))

    async def _send(self, decision: Patch) -> None:
        try:
            async with self._slots:
                await self._context.insist("PATCH", _path(decision), decision.body, MERGE_PATCH)
        except ApiError as error:
            log.warning("Cannot patch %s %s: %s", decision.kind.name, decision.object.key, error)
            self._report(decision, str(error))
        self._count -= 1

    def _report(self, decision: Patch, cause: str) -> None:
        try:
            decision.failed(cause)
        except Exception:
            log.exception("A plugin raised when told that its patch had failed")
        self._context.wake()
