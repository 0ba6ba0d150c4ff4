"""Keeps the pauses of Python's garbage collector short, however many objects the caches hold.

What survives a full collection is frozen, so the next one scans only what has been made since. Frozen
objects are still freed when their last reference goes. Only those in a reference cycle are left behind.
"""

import gc
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

log = logging.getLogger(__name__)

# A full collection after about 200,000 new objects. The young ones are frequent, since a cycle of a few
# objects can hold large buffers.
_THRESHOLDS = 10_000, 3, 3
_OLDEST_GENERATION = 2
_BLOCKS_PER_RECORD = 200  # of memory: several times what a typical pod takes


@contextmanager
def short_collections() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    gc.callbacks.append(_freeze_survivors)
    try:
        yield
    finally:
        gc.callbacks.remove(_freeze_survivors)
        gc.set_threshold(*before)


def _freeze_survivors(phase: str, info: Mapping[str, int]) -> None:
    if phase == "stop" and info["generation"] == _OLDEST_GENERATION:
        gc.freeze()


class FrozenGarbage:
    """Collects frozen cycles. That scans every object, so it waits until memory has at least doubled."""

    def __init__(self) -> None:
        self._blocks = sys.getallocatedblocks()

    def collect_if_large(self, records: int) -> None:
        """`records` is the number of cached objects, whose memory is not garbage."""
        if sys.getallocatedblocks() > 2 * self._blocks + _BLOCKS_PER_RECORD * records:
            gc.unfreeze()
            log.info("A full garbage collection freed %d objects", gc.collect())
            self._blocks = sys.getallocatedblocks()
