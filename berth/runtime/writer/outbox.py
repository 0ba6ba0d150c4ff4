"""A queue of writes in which a newer one for an object takes the place of an older."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from common.kube.errors import ApiError, Backoff

log = logging.getLogger(__name__)

V = TypeVar("V")

_LONGEST_RETRY = 30.0


class Outbox(Generic[V]):
    """For each key, one write at a time and then `rest` seconds without any.

    Whatever `send` raises is retried later, unless a newer write has come. `width` gives the
    number of writes that may be in flight now.
    """

    def __init__(
        self,
        name: str,
        tasks: asyncio.TaskGroup,
        send: Callable[[V], Awaitable[None]],
        width: Callable[[], int],
        rest: float = 0.0,
    ) -> None:
        self.pending: dict[Hashable, V] = {}
        self._name, self._tasks, self._send, self._width, self._rest = name, tasks, send, width, rest
        self._ready: deque[Hashable] = deque()
        self._busy: set[Hashable] = set()  # in `_ready`, in flight or resting
        self._backoffs: dict[Hashable, Backoff] = {}
        self._workers = 0

    def __len__(self) -> int:
        return len(self.pending) + self._workers

    def put(self, key: Hashable, value: V) -> None:
        self.pending[key] = value
        if key not in self._busy:
            self._busy.add(key)
            self._ready.append(key)
            self._hire()

    def _hire(self) -> None:
        if self._ready and self._workers < self._width():
            work = self._work()
            try:
                self._tasks.create_task(work)
                self._workers += 1
            except RuntimeError:  # a rest has outlasted the term
                work.close()

    async def _work(self) -> None:
        while self._ready and self._workers <= self._width():
            key = self._ready.popleft()
            self._hire()
            if key in self.pending and (rest := await self._try(key)):
                asyncio.get_running_loop().call_later(rest, self._rested, key)
            else:
                self._rested(key)
        self._workers -= 1

    async def _try(self, key: Hashable) -> float:
        """Returns how long the key must rest."""
        value = self.pending.pop(key)
        try:
            await self._send(value)
        except ApiError as error:
            self.pending.setdefault(key, value)
            if error.status != 409 and key not in self._backoffs:
                log.warning("Retrying %s: %s", self._name, error)
            if error.transient:  # the trouble is probably the server's, so the next key waits too
                await asyncio.sleep(error.retry_after or 0.2)
            return self._backoffs.setdefault(key, Backoff(longest=_LONGEST_RETRY)).delay()
        self._backoffs.pop(key, None)
        return self._rest

    def _rested(self, key: Hashable) -> None:
        if key in self.pending:
            self._ready.append(key)
            self._hire()
        else:
            self._busy.remove(key)
            self._backoffs.pop(key, None)
