"""The base of an informer's handler, for readers that look at the state when they need it."""

from typing import Any

from common.objects.record import Kind


class Listener:
    def put(self, kind: Kind[Any], record: Any) -> None: ...

    def delete(self, kind: Kind[Any], record: Any) -> None: ...

    def state_changed(self) -> None: ...

    def watch_ended(self, kind: Kind[Any], reason: str) -> None: ...

    def undecodable(self, kind: Kind[Any]) -> None: ...
