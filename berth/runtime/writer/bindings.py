"""Bindings: many at once, but to each node one at a time, since its kubelet admits pods in that order.

    queued -> sent -> accepted -> closed by the watch
                   -> refused -> `bind_failed`
                   -> uncertain -> sent again, and at last looked up -> accepted, or `bind_failed`

A second Binding of a pod is harmless, but `bind_failed` frees its room. So that is called only
when no Binding of the pod has landed and none still can.
"""

import asyncio
import logging
import time
from collections import deque
from dataclasses import dataclass

from berth.runtime.writer.context import WriterContext, path_of, queue_limit
from common.framework.decisions import Bind
from common.kube.errors import ApiError, Backoff
from common.kube.fairness import FairQueue
from common.kube.informer import InformerState
from common.objects.pod import POD
from common.objects.resources import add

log = logging.getLogger(__name__)

_IN_FLIGHT = 32
_BATCH_SECONDS = 0.2  # the longest pause of attempts while the queue has room
_SERVER_SECONDS = 10  # the server is told to give up after this long, so a lost request cannot land later
_UNCERTAIN_TRIES = 6
_CONFIRM_SECONDS = 10.0


@dataclass(eq=False, slots=True)
class _Binding:
    """A Bind decision, and what is known so far of its outcome."""

    decision: Bind
    tenant: str
    may_land_until: float = 0.0  # set after a request whose outcome is unknown
    confirm_by: float = 0.0  # set once it is accepted: when the watch should have shown it
    missed: bool = False  # the watch has once been restarted for it


class BindingWriter:
    """Sends Bindings, and follows each until the watch shows it or it has certainly failed."""

    def __init__(self, context: WriterContext, qps: float) -> None:
        self._context = context
        self._limit = queue_limit(qps)
        self._open: dict[str, _Binding] = {}  # by UID, until the watch or `bind_failed` ends it
        self._by_node: dict[str, deque[_Binding]] = {}
        self._ready: FairQueue[str] = FairQueue()  # nodes with nothing in flight, by their next tenant
        self._workers = self._resolving = self.queued = 0
        self.queued_by_tenant: dict[str, int] = {}
        self.congested = False
        self._congested_since = 0.0

    def __len__(self) -> int:
        return self.queued + self._resolving

    @property
    def unconfirmed(self) -> int:
        return len(self._open)

    def add(self, decision: Bind) -> None:
        binding = self._open[decision.pod.uid] = _Binding(decision, self._context.tenant_of(decision.pod))
        self.queued += 1
        add(self.queued_by_tenant, {binding.tenant: 1})
        if self.queued >= self._limit and not self.congested:
            self.congested, self._congested_since = True, time.monotonic()
        if decision.node in self._by_node:
            self._by_node[decision.node].append(binding)
            return
        self._by_node[decision.node] = deque([binding])
        self._ready.push(binding.tenant, decision.node)
        if self._workers < _IN_FLIGHT:
            self._workers += 1
            self._context.tasks.create_task(self._work())

    def close(self, uid: str) -> None:
        """Stops following a Binding, because the watch shows its pod bound, terminating or gone."""
        self._open.pop(uid, None)

    def _is_open(self, binding: _Binding) -> bool:
        return self._open.get(binding.decision.pod.uid) is binding

    async def _work(self) -> None:
        while self._ready:
            queue = self._by_node[node := self._ready.pop()]
            await self._send(binding := queue.popleft())
            add(self.queued_by_tenant, {binding.tenant: -1})
            if queue:
                self._ready.push(queue[0].tenant, node)
            else:
                del self._by_node[node]
            self.queued -= 1
            if self.congested and self._may_resume():
                self.congested = False
                self._context.wake()
        self._workers -= 1

    def _may_resume(self) -> bool:
        """Attempts run faster in batches, so they wait for half the queue to empty, but not for long."""
        overdue = time.monotonic() - self._congested_since >= _BATCH_SECONDS
        return self.queued <= (self._limit - 1 if overdue else self._limit // 2)

    async def _send(self, binding: _Binding) -> None:
        pod, node, annotations = binding.decision.pod, binding.decision.node, binding.decision.annotations
        path = f"{path_of(pod)}/binding?timeout={_SERVER_SECONDS}s"
        metadata = {"name": pod.name, "uid": pod.uid, "annotations": dict(annotations)}
        target = {"kind": "Node", "name": node}
        body = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}
        backoff, uncertain_tries = Backoff(), 0
        while self._is_open(binding):
            try:
                await self._context.client.request(
                    "POST", path, body, seconds=_SERVER_SECONDS + 2, flow=binding.tenant, urgent=True
                )
                binding.confirm_by = time.monotonic() + _CONFIRM_SECONDS
                return
            except ApiError as error:
                if error.uncertain:
                    uncertain_tries += 1
                    binding.may_land_until = time.monotonic() + _SERVER_SECONDS
                if not error.transient or uncertain_tries == _UNCERTAIN_TRIES:
                    # In a task of its own, so that the node's other Bindings need not wait.
                    self._resolving += 1
                    self._context.tasks.create_task(self._resolve_failure(binding, error))
                    return
                log.warning("Retrying the Binding of %s: %s", pod.key, error)
                await asyncio.sleep(backoff.delay(error))

    async def _resolve_failure(self, binding: _Binding, error: ApiError) -> None:
        # After a 404 or a 409 the pod is probably gone or bound, and the watch is about to say so.
        if binding.may_land_until or error.status in (404, 409):
            await self._poll_until_known(binding, str(error))
        else:
            self._fail(binding, str(error))
        self._resolving -= 1

    async def _poll_until_known(self, binding: _Binding, cause: str) -> None:
        """Reads the pod until it is bound or gone, or until no request of ours can still land."""
        backoff = Backoff()
        while self._is_open(binding):
            asked = time.monotonic()
            try:
                unbound = await self._still_unbound(binding)
            except ApiError as error:
                log.warning("Cannot tell whether %s is bound: %s", binding.decision.pod.key, error)
                await asyncio.sleep(backoff.delay(error))
                continue
            if not unbound:
                binding.confirm_by = time.monotonic() + _CONFIRM_SECONDS
                return
            if asked >= binding.may_land_until:
                self._fail(binding, cause)
            await asyncio.sleep(min(binding.may_land_until - asked, backoff.delay()))

    async def _still_unbound(self, binding: _Binding) -> bool:
        pod = await self._context.get_pod(binding.decision.pod)
        return pod is not None and not pod.node_name

    def _fail(self, binding: _Binding, cause: str) -> None:
        if self._is_open(binding):
            pod, node = binding.decision.pod, binding.decision.node
            del self._open[pod.uid]
            log.warning("Cannot bind %s to %s: %s", pod.key, node, cause)
            self._context.scheduler.bind_failed(pod, f"cannot bind the pod to {node}: {cause}")
            self._context.wake()

    async def verify_unconfirmed(self) -> None:
        """Look up the pods whose Binding was accepted and which the watch does not show bound."""
        while True:
            await asyncio.sleep(_CONFIRM_SECONDS / 5)
            now = time.monotonic()
            overdue = [binding for binding in self._open.values() if 0 < binding.confirm_by < now]
            try:
                if self._context.informers[POD].state is InformerState.WATCHING:
                    await self._verify(overdue)
            except ApiError as error:
                log.warning("Cannot look up an unconfirmed Binding: %s", error)

    async def _verify(self, overdue: list[_Binding]) -> None:
        for binding in overdue:
            if await self._still_unbound(binding):
                self._fail(binding, "the Binding was accepted, but the pod is not bound")
            elif self._is_open(binding):
                # Only the informer tells the core: an older event could overwrite the pod just read.
                log.warning("The watch of pods has not shown the Binding of %s", binding.decision.pod.key)
                self._context.informers[POD].restart(relist=binding.missed)
                for other in overdue:
                    other.confirm_by, other.missed = time.monotonic() + _CONFIRM_SECONDS, True
                return
