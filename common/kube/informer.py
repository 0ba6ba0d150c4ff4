"""Lists and watches one kind, and tells a handler of every change.

    LISTING --list--> WATCHING --closed by the server--> WATCHING
                      WATCHING --error or silence--> RESUMING --watch--> WATCHING
    any --410--> LISTING          any --404--> MISSING --list--> WATCHING

An optional kind has one more state, which it leaves only when both requests have succeeded:

    any --403 or 404--> UNAVAILABLE --list, then watch--> WATCHING

Only in WATCHING does the handler hold a consistent view. A list is delivered page by page, without
the versions that the handler already has, and ends with the deletes that were missed.
"""

import asyncio
import logging
import random
import time
from contextlib import aclosing
from enum import Enum
from typing import Any, Generic, Protocol

from common.kube.client import Client, status_error
from common.kube.errors import ApiError, Backoff
from common.kube.fairness import in_slices
from common.kube.listing import decode_or_skip, pages
from common.kube.wire import WatchEvent, decode_reply, identify
from common.objects.record import Json, Kind, R, Wire

log = logging.getLogger(__name__)

_LONGEST_UNAVAILABLE_RETRY = 30.0


class InformerState(Enum):
    """See the diagram at the top. `/readyz` shows the values."""

    LISTING = "listing"
    WATCHING = "watching"
    RESUMING = "resuming"
    MISSING = "missing"
    UNAVAILABLE = "unavailable"


class Handler(Protocol):
    """Receives an informer's events. No method may block."""

    def put(self, kind: Kind[Any], record: Any) -> None:
        """An object was added or updated."""

    def delete(self, kind: Kind[Any], record: Any) -> None:
        """An object was deleted. This precedes the `put` of another that takes its name."""

    def state_changed(self) -> None:
        """The informer's `state` or `problem` has changed."""

    def watch_ended(self, kind: Kind[Any], reason: str) -> None:
        """The reason is `closed`, `expired`, `silent`, `error` or `stale`."""

    def undecodable(self, kind: Kind[Any]) -> None:
        """A version of an object was skipped because it could not be decoded."""


class _Resource(Wire, frozen=True):
    name: str
    verbs: tuple[str, ...] = ()


class _Discovery(Wire, frozen=True):
    """An APIResourceList: the resources of one API group and version."""

    resources: tuple[_Resource, ...] = ()


class Informer(Generic[R]):
    """The cache of one kind, and the loop that keeps it current.

    The server is asked to end each watch within `watch_seconds`, so a longer silence means that the
    connection is dead. For an `optional` kind, a 403 or a 404 is expected and is retried slowly.
    """

    def __init__(
        self,
        client: Client,
        kind: Kind[R],
        handler: Handler,
        watch_seconds: int = 20,
        *,
        optional: bool = False,
    ) -> None:
        self.kind = kind
        self.state = InformerState.LISTING
        self.problem: str | None = None  # while UNAVAILABLE: why, and what to install or grant
        self.records: dict[str, R] = {}  # by key: what the handler has been given
        self._client, self._handler, self._watch_seconds = client, handler, watch_seconds
        self._optional = optional
        self._version = ""
        self._backoff = Backoff()
        self._unavailable_backoff = Backoff(1.0, _LONGEST_UNAVAILABLE_RETRY)
        self._interrupt: asyncio.Timeout | None = None

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            try:
                if self.state not in (InformerState.WATCHING, InformerState.RESUMING):
                    await self._list()
                await self._watch()
            except ApiError as error:
                self._failed(error)
                backoff = self._unavailable_backoff if self.problem else self._backoff
                await asyncio.sleep(backoff.delay(error))

    def restart(self, *, relist: bool) -> None:
        """Ends the current watch and opens another, for a caller who knows that it has missed something."""
        if self._interrupt and self.state is InformerState.WATCHING:
            self._interrupt.reschedule(0)
            self._enter(InformerState.LISTING if relist else InformerState.RESUMING)

    def _enter(self, state: InformerState, problem: str | None = None) -> None:
        if (state, problem) == (self.state, self.problem):
            return
        if problem:
            log.warning("Going on without an optional kind: %s", problem)
        elif (
            self.state in (InformerState.MISSING, InformerState.UNAVAILABLE)
            and state is InformerState.WATCHING
        ):
            log.info("The cluster now serves %s", self.kind.resource)
            self._unavailable_backoff.reset()
        self.state, self.problem = state, problem
        self._handler.state_changed()

    def _failed(self, error: ApiError) -> None:
        resource = self.kind.resource
        if self._optional and error.status == 403:
            remedy = "grant it those verbs in a ClusterRole"
            self._enter(
                InformerState.UNAVAILABLE, f"the scheduler may not list and watch {resource}; {remedy}"
            )
        elif self._optional and error.status == 404:
            remedy = "install its CRD or enable its API"
            self._enter(InformerState.UNAVAILABLE, f"the cluster does not serve {resource}; {remedy}")
        elif error.status == 404:
            if self.state is not InformerState.MISSING:
                log.error("Not ready: the cluster does not serve %s. Install its CRD.", resource)
            self._enter(InformerState.MISSING)
        elif _expired(error) and self.state is not InformerState.UNAVAILABLE:
            log.info("Listing %s again: %s", resource, error)
            self._enter(InformerState.LISTING)
        elif self.state in (InformerState.WATCHING, InformerState.RESUMING):
            log.warning("Cannot watch %s: %s", resource, error)
            self._enter(InformerState.RESUMING)
        else:
            log.warning("Cannot list %s: %s", resource, error)

    async def _list(self) -> None:
        # Nothing is deleted until the list is complete and its CRD is known not to be terminating.
        unseen = set(self.records)
        async with aclosing(pages(self._client, self.kind)) as listing:
            async for page in listing:
                async for item in in_slices(page.items or ()):
                    unseen.discard(self._put(item)[0])
        await self._check_not_being_removed()
        async for key in in_slices(unseen & self.records.keys()):
            self._delete(key)
        self._version = page.metadata.resource_version
        # RBAC may allow the list and forbid the watch, and the kind must not then come and go.
        if self.state is not InformerState.UNAVAILABLE:
            self._enter(InformerState.WATCHING)

    async def _watch(self) -> None:
        """Runs one watch, and reports how it ended."""
        started, reason = time.monotonic(), "closed"
        try:
            async with asyncio.timeout(None) as self._interrupt:
                await self._read_events()
        except TimeoutError:
            reason = "stale"
        except ApiError as error:
            silent = isinstance(error.__cause__, TimeoutError)
            reason = "expired" if _expired(error) else "silent" if silent else "error"
            raise
        finally:
            self._interrupt = None
            self._handler.watch_ended(self.kind, reason)
            if lasted := time.monotonic() - started >= 1:
                self._backoff.reset()
        if not lasted:
            await asyncio.sleep(self._backoff.delay())

    async def _read_events(self) -> None:
        seconds = random.randint(-(-self._watch_seconds * 3 // 4), self._watch_seconds)
        query = f"watch=1&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={self._version}"
        async with self._client.stream(f"{self.kind.path()}?{query}", silence=seconds * 1.25) as chunks:
            if self._interrupt and self._interrupt.when() is None:
                self._enter(InformerState.WATCHING)
            partial = b""
            async for chunk in chunks:
                *lines, partial = (partial + chunk).split(b"\n")
                events = [decode_reply(line, WatchEvent) async for line in in_slices(lines) if line.strip()]
                if any(event.type == "DELETED" for event in events):
                    await self._check_not_being_removed()
                async for event in in_slices(events):
                    self._apply(event)
                await asyncio.sleep(0)

    def _apply(self, event: WatchEvent) -> None:
        if event.type == "ERROR":
            raise status_error(bytes(event.object))
        if event.type in ("ADDED", "MODIFIED"):
            version = self._put(event.object)[1]
        else:
            identity = identify(event.object)
            version = identity.resource_version
            if event.type == "DELETED" and identity.key in self.records:
                self._delete(identity.key, decode_or_skip(self.kind, event.object))
        self._version = version or self._version

    def _put(self, data: Json) -> tuple[str, str]:
        """Delivers an object if it has changed, and returns its key and resourceVersion.

        If it cannot be decoded, the handler keeps the last version that could.
        """
        record = decode_or_skip(self.kind, data)
        if record is None:
            self._handler.undecodable(self.kind)
        identity = identify(data) if record is None else record
        key, old = identity.key, self.records.get(identity.key)
        version = identify(data).resource_version if record is None else record.metadata.resource_version
        if old is not None and old.uid != identity.uid:
            self._delete(key)
            old = None
        if record is not None and (old is None or old.metadata.resource_version != version):
            self.records[key] = record
            self._handler.put(self.kind, record)
        return key, version

    def _delete(self, key: str, last: R | None = None) -> None:
        known = self.records.pop(key)
        self._handler.delete(self.kind, last if last is not None and last.uid == known.uid else known)

    async def _check_not_being_removed(self) -> None:
        """Raises a 404 if the kind's CRD is being deleted.

        That first deletes its objects one by one, which would look like limits being lifted.
        Discovery, which is open to every user by default, shows such a CRD without the verb `create`.
        """
        group = self.kind.api_version.rpartition("/")[0]
        if "." not in group or group in ("resource.k8s.io", "storage.k8s.io"):  # these are built in
            return
        try:
            reply = await self._client.request("GET", f"/apis/{self.kind.api_version}")
        except ApiError as error:
            if error.status == 403:  # a cluster that hides discovery goes without this check
                return
            raise
        verbs = {resource.name: resource.verbs for resource in decode_reply(reply, _Discovery).resources}
        mine = verbs.get(self.kind.plural)
        if mine is None or ("deletecollection" in mine and "create" not in mine):
            raise ApiError(404, "its CRD is being deleted")


def _expired(error: ApiError) -> bool:
    """Whether the resourceVersion is too old, or too new because etcd was restored from a backup."""
    return error.status == 410 or "too large resource version" in error.message.lower()
