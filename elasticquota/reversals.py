"""The memory that brings evictions to rest.

Each rule is sound alone, but together they can pass the same room round for ever: a pod wins it
by priority or fairness, which takes its quota above its min, where an owner reclaims it. So pods
that keep losing what they have just won stop evicting on those grounds, until demand changes.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from common.objects.pod import Pod

MOST_REVERSALS = 3


@dataclass
class _History:
    """Of one namespace, by likeness, since a victim's replacement is another pod."""

    winners: set[Hashable] = field(default_factory=set)
    reversals: Counter[Hashable] = field(default_factory=Counter)


def _likeness(pod: Pod) -> Hashable:
    return pod.priority, frozenset(pod.request.exact.items())


class Reversals:
    def __init__(self) -> None:
        self._histories: dict[str, _History] = {}
        self._lost_to: dict[str, set[str]] = {}  # by the namespace of the pod that took the room

    def restrains(self, pod: Pod) -> bool:
        history = self._histories.get(pod.namespace)
        return history is not None and history.reversals[_likeness(pod)] >= MOST_REVERSALS

    def record(self, preemptor: Pod, victim: Pod) -> None:
        history = self._histories.get(victim.namespace)
        if history and (likeness := _likeness(victim)) in history.winners:
            history.winners.remove(likeness)
            history.reversals[likeness] += 1
            self._lost_to.setdefault(preemptor.namespace, set()).add(victim.namespace)
        self._histories.setdefault(preemptor.namespace, _History()).winners.add(_likeness(preemptor))

    def pod_ended(self, namespace: str) -> None:
        for concerned in (namespace, *self._lost_to.pop(namespace, ())):
            self._histories.pop(concerned, None)
