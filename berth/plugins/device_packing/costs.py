"""What a request would strand in each room. Only rooms that are new since it last came are worked out."""

from dataclasses import dataclass, field

import numpy as np

from berth.plugins.device_packing.demand import Ask
from berth.plugins.device_packing.rooms import Floats, Rooms
from berth.plugins.device_packing.stranding import AskArrays, Stranding, place

_MOST_CACHED = 256


@dataclass(slots=True)
class _ByRoom:
    values: Floats = field(default_factory=lambda: np.zeros(0))
    version: int = -1  # of the rooms, when it was last complete

    def grow_to(self, rooms: Rooms) -> None:
        if len(self.values) < len(rooms):
            self.values = np.concatenate((self.values, np.zeros(len(rooms))))
        self.version = rooms.version


class Costs:
    """Valid for one `Stranding`, so for as long as the usual pods stay the same."""

    def __init__(self, rooms: Rooms, stranding: Stranding) -> None:
        self.rooms, self.stranding = rooms, stranding
        self._now = _ByRoom()
        self._by_ask: dict[Ask, tuple[AskArrays, _ByRoom]] = {}

    def by_row(self, ask: Ask) -> Floats:
        """A new array of the devices that the request would strand, on the nodes where it fits."""
        rooms, numbers = self.rooms, self.rooms.by_row()
        cached = self._by_ask.pop(ask, None)
        arrays, costs = cached or (self.stranding.arrays_of(ask), _ByRoom())
        if len(self._by_ask) == _MOST_CACHED:
            del self._by_ask[next(iter(self._by_ask))]
        self._by_ask[ask] = arrays, costs
        if costs.version != rooms.version:
            self._update(costs, arrays)
        return costs.values.take(numbers)

    def _update(self, costs: _ByRoom, ask: AskArrays) -> None:
        # In one call for both, since on a few rooms NumPy's time goes by the call.
        rooms, now = self.rooms, self._now
        new, unseen = rooms.newer_than(costs.version), rooms.newer_than(now.version)
        costs.grow_to(rooms)
        now.grow_to(rooms)
        amounts = rooms.amounts(np.concatenate((new, unseen)))
        of_the_pod = place(ask, amounts[..., : len(new)])
        stranded = self.stranding.of(amounts)
        now.values[unseen] = stranded[len(new) :]
        costs.values[new] = stranded[: len(new)] - now.values[new] + of_the_pod
