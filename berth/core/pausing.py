"""Lets an attempt that places or evicts very many pods span several steps.

Such work is a generator that yields how much it has just done, and returns its result. While it is paused its
trial is open, so events wait and no other group is tried. The event loop is free, though: it
renews the lease, answers probes, and sends the writes that are queued.
"""

from collections.abc import Callable, Generator, Iterable
from itertools import accumulate
from typing import TypeVar

from common.accounting.ledger import Trial

T = TypeVar("T")
Pausable = Generator[int, None, T]

# Work is counted in questions to the victim rules. A slice is some tens of milliseconds.
WORK_PER_SLICE = 4000
WORK_OF_A_CHANGE = 8  # to the ledger
WORK_OF_ONE_NODE, WORK_OF_ALL_NODES = 16, 100  # a run of the filters; on all nodes, with the scores


def advance(work: Pausable[None]) -> bool:
    """Does one slice of the work. True if it has ended."""
    return all(done < WORK_PER_SLICE for done in accumulate(work))


def finish(work: Pausable[T]) -> T:
    """Does all of the work, without a pause."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


def for_each(change: Callable[[T], object], items: Iterable[T]) -> Pausable[None]:
    """Makes one change to the ledger for each item."""
    for item in items:
        change(item)
        yield WORK_OF_A_CHANGE


def undo(trial: Trial) -> Pausable[None]:
    """Leaves nothing for the end of the trial's `with` block to undo, since that cannot pause."""
    while trial.changes:
        trial.undo_last()
        yield WORK_OF_A_CHANGE
