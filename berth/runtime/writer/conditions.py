"""Writes a pod's PodScheduled=False condition and its nominatedNodeName.

Each patch names the version of the pod that it was worked out from. So it cannot mark a pod that
has been bound since, and one that would change nothing need not be sent.
"""

import asyncio
from typing import Any

from berth.runtime.writer.bindings import BindingWriter
from berth.runtime.writer.context import WriterContext, is_waiting, path_of, timestamp
from berth.runtime.writer.evictions import EvictionWriter
from berth.runtime.writer.write_queue import WriteQueue
from common.framework.decisions import MarkUnschedulable
from common.kube.client import STRATEGIC_MERGE_PATCH
from common.kube.errors import ApiError
from common.kube.listing import decode_or_skip
from common.objects.pod import POD, Pod


class ConditionWriter:
    """Sends only the latest MarkUnschedulable of each pod."""

    def __init__(self, context: WriterContext, bindings: BindingWriter, evictions: EvictionWriter) -> None:
        self._context, self._evictions = context, evictions
        self._queue = WriteQueue("a pod's condition", context.tasks, self._send, lambda: 2 if bindings else 8)
        self._latest: dict[str, MarkUnschedulable] = {}  # by UID, until it is written or superseded
        # Pods that the watch may be behind on: as the last patch left them, or None if that is unknown.
        self._ahead: dict[str, Pod | None] = {}
        # The nominations that wait for evictions, by the UIDs of the pods whose room they count on.
        self._after_evictions: dict[frozenset[str] | None, list[MarkUnschedulable]] = {}

    def __len__(self) -> int:
        return len(self._latest)

    def add(self, decision: MarkUnschedulable) -> None:
        self._latest[decision.pod.uid] = decision
        # A new leader takes a nomination to mean that the victims are already terminating.
        awaited = self._context.scheduler.inspector.awaited(decision.pod) if decision.nominated_node else None
        if awaited and awaited not in self._after_evictions:
            in_flight = self._evictions.in_flight
            if evictions := [in_flight[uid] for uid in awaited if uid in in_flight]:
                self._after_evictions[awaited] = []
                self._context.tasks.create_task(self._queue_after(evictions, awaited))
        if awaited in self._after_evictions:
            self._after_evictions[awaited].append(decision)
        else:
            self._enqueue(decision)

    def _enqueue(self, decision: MarkUnschedulable) -> None:
        self._queue.put(decision.pod.uid, decision, self._context.tenant_of(decision.pod))

    def forget(self, uid: str) -> None:
        self._latest.pop(uid, None)
        self._ahead.pop(uid, None)

    def observe(self, pod: Pod) -> None:
        """Forgets the reply to the last patch once the watch has shown that version."""
        ahead = self._ahead.get(pod.uid)
        if ahead is not None and ahead.metadata.resource_version == pod.metadata.resource_version:
            del self._ahead[pod.uid]

    async def _queue_after(self, evictions: list[asyncio.Task[None]], awaited: frozenset[str]) -> None:
        await asyncio.wait(evictions)
        for decision in filter(self._is_latest, self._after_evictions.pop(awaited)):
            self._enqueue(decision)

    def _is_latest(self, decision: MarkUnschedulable) -> bool:
        return self._latest.get(decision.pod.uid) is decision

    async def _send(self, decision: MarkUnschedulable) -> None:
        pod = await self._newest(decision.pod) if self._is_latest(decision) else None
        if is_waiting(pod) and self._is_latest(decision) and (status := _changes(pod, decision)):
            await self._patch(pod, status)
        if self._is_latest(decision):
            del self._latest[decision.pod.uid]

    async def _newest(self, pod: Pod) -> Pod | None:
        if pod.uid not in self._ahead:
            return self._context.cached(POD, pod)
        return self._ahead[pod.uid] or await self._context.get_pod(pod)

    async def _patch(self, pod: Pod, status: dict[str, Any]) -> None:
        body = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status}
        written = None
        try:
            reply = await self._context.client.request(
                "PATCH",
                f"{path_of(pod)}/status",
                body,
                STRATEGIC_MERGE_PATCH,
                flow=self._context.tenant_of(pod),
            )
            written = decode_or_skip(POD, reply)
        except ApiError as error:
            if error.status != 404:
                raise
        finally:
            if is_waiting(cached := self._context.cached(POD, pod)):
                self._ahead[pod.uid] = written
                self.observe(cached)


def _changes(pod: Pod, decision: MarkUnschedulable) -> dict[str, Any]:
    """The fields of the pod's status that differ from the decision."""
    status: dict[str, Any] = {}
    if not (shown := pod.unscheduled) or (shown.reason, shown.message) != (decision.reason, decision.message):
        condition = {"type": "PodScheduled", "status": "False"}
        condition |= {"reason": decision.reason, "message": decision.message}
        if pod.unscheduled is None:
            condition["lastTransitionTime"] = timestamp()
        status["conditions"] = [condition]
    if pod.nominated_node_name != decision.nominated_node:
        status["nominatedNodeName"] = decision.nominated_node or None
    return status
