"""What all the users of informers share."""

from collections.abc import Iterable
from typing import Any

from common.kube.informer import Informer, State
from common.objects.record import Kind


def behind(informers: Iterable[Informer[Any]]) -> str:
    """The kinds whose watches are not running, and why. Empty if all hold a consistent view."""
    stalled = (informer for informer in informers if informer.state is not State.WATCHING)
    return "; ".join(f"{informer.kind.resource}: {informer.state.value}" for informer in stalled)


class Listener:
    """An informer's handler that does nothing. The informer has logged its own troubles."""

    def put(self, kind: Kind[Any], record: Any) -> None: ...

    def delete(self, kind: Kind[Any], record: Any) -> None: ...

    def state_changed(self) -> None: ...

    def watch_ended(self, kind: Kind[Any], reason: str) -> None: ...

    def undecodable(self, kind: Kind[Any]) -> None: ...
