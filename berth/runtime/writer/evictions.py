"""Evictions: the DisruptionTarget condition, which tells a Job's failure policy why, and then the delete."""

import asyncio
import logging
from contextlib import suppress

from berth.runtime.writer.context import WriterContext, path_of, timestamp
from common.framework.decisions import Evict
from common.kube.client import STRATEGIC_MERGE_PATCH
from common.kube.errors import ApiError
from common.kube.fairness import FairSemaphore
from common.objects.pod import PREEMPTED, Pod

log = logging.getLogger(__name__)

_IN_FLIGHT = 16


class EvictionWriter:
    """Carries out Evict decisions, and tells the core of those that fail."""

    def __init__(self, context: WriterContext) -> None:
        self._context = context
        self._slots = FairSemaphore(_IN_FLIGHT)
        self.in_flight: dict[str, asyncio.Task[None]] = {}  # by the victim's UID

    def add(self, decision: Evict) -> None:
        if decision.victim.uid not in self.in_flight:
            self.in_flight[decision.victim.uid] = self._context.tasks.create_task(self._evict(decision))

    async def _evict(self, decision: Evict) -> None:
        victim, tenant = decision.victim, self._context.tenant_of(decision.preemptor)
        async with self._slots.slot(tenant):
            try:
                await self._mark(tenant, victim, "True", PREEMPTED, decision.message)
                await self._delete(tenant, victim)
                log.info("Evicted %s for %s. %s", victim.key, decision.preemptor.key, decision.message)
            except ApiError as error:
                if not await self._is_going_anyway(victim, error):
                    log.warning("Cannot evict %s: %s", victim.key, error)
                    self._context.scheduler.eviction_failed(victim)
                    self._context.wake()
            finally:
                del self.in_flight[victim.uid]

    async def _is_going_anyway(self, victim: Pod, error: ApiError) -> bool:
        """Whether the victim is gone or terminating, although a request of its eviction failed."""
        if error.status == 404 or error.wrong_uid:
            return True
        # The error may be about a new pod of the same name, or hide a delete that landed.
        try:
            current = await self._context.get_pod(victim)
        except ApiError:
            return False
        return current is None or current.terminating

    async def _delete(self, tenant: str, victim: Pod) -> None:
        try:
            await self._context.request_with_retries(
                tenant, "DELETE", path_of(victim), {"preconditions": {"uid": victim.uid}}
            )
        except ApiError as error:
            if error.status == 409:  # the UID precondition failed: another pod has its name now
                return
            if error.status != 404 and not error.uncertain:
                with suppress(ApiError):
                    await self._mark(tenant, victim, "False", "PreemptionFailed", error.message[:1024])
            raise

    async def _mark(self, tenant: str, victim: Pod, status: str, reason: str, message: str) -> None:
        condition = {"type": "DisruptionTarget", "status": status, "reason": reason, "message": message}
        condition["lastTransitionTime"] = timestamp()
        # A UID cannot be changed, so this fails on another pod of the same name.
        body = {"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}}
        await self._context.request_with_retries(
            tenant, "PATCH", f"{path_of(victim)}/status", body, STRATEGIC_MERGE_PATCH
        )
