"""What the parts of the writer share."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeGuard

from berth.core.scheduler import Scheduler
from common.kube.client import JSON, Client
from common.kube.errors import ApiError, Backoff
from common.kube.informer import Informer
from common.kube.listing import decode_or_skip
from common.objects.pod import POD, Pod
from common.objects.record import Kind, R, Record

_TRIES = 6

_MOST_QUEUED = 256
_QUEUED_SECONDS = 0.5  # of qps


def path_of(pod: Pod) -> str:
    return POD.path(pod.namespace, pod.name)


def is_waiting(pod: Pod | None) -> TypeGuard[Pod]:
    return pod is not None and pod.awaits_binding


def queue_limit(qps: float) -> int:
    """How many writes of one type may wait. Another tenant's may have to follow them all to one node."""
    return int(min(max(qps * _QUEUED_SECONDS, 2), _MOST_QUEUED)) if qps > 0 else _MOST_QUEUED


def timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


@dataclass(frozen=True)
class WriterContext:
    """The core, the API client and the caches of the leader session that a writer belongs to."""

    scheduler: Scheduler
    client: Client
    informers: Mapping[Kind[Any], Informer[Any]]
    tasks: asyncio.TaskGroup  # the session's: all of them stop when the lease is lost
    wake: Callable[[], None]  # call it after telling the scheduler anything

    def tenant_of(self, record: Record) -> str:
        """Whose turn a write about this object takes: a pod's tenant in the queue, or else the namespace."""
        if isinstance(record, Pod) and (
            profile := self.scheduler.inspector.profiles.get(record.scheduler_name)
        ):
            with suppress(Exception):  # the core logs and counts a plugin that raises here
                return profile.tenant_of(record)
        return record.namespace

    def cached(self, kind: Kind[R], record: R) -> R | None:
        """The object as the watch last showed it. None if it is gone, even if another has its name."""
        found: R | None = self.informers[kind].records.get(record.key)
        return found if found is not None and found.uid == record.uid else None

    async def get_pod(self, pod: Pod) -> Pod | None:
        """The pod as the API server has it now. None if it is gone, even if another has its name."""
        try:
            reply = await self.client.request("GET", path_of(pod), flow=self.tenant_of(pod))
            found = decode_or_skip(POD, reply)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        if found is None:
            raise ApiError(0, f"the pod {pod.key} is not readable")
        return found if found.uid == pod.uid else None

    async def request_with_retries(
        self, tenant: str, method: str, path: str, body: object, content_type: str = JSON
    ) -> None:
        """Sends a write, and repeats it a few times after transient errors. It must be safe to repeat."""
        backoff = Backoff()
        for tries_left in reversed(range(_TRIES)):
            try:
                await self.client.request(method, path, body, content_type, flow=tenant)
                return
            except ApiError as error:
                if not error.transient or not tries_left:
                    raise
                await asyncio.sleep(backoff.delay(error))
