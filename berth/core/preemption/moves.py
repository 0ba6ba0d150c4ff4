"""Checks that the victims that are only moved, and not deprived of their room, would run again at once."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from berth.core.groups.classes import ClassRoom
from berth.core.placement import find_node
from berth.core.profile import Profile
from common.accounting.holding import Holding
from common.accounting.ledger import Ledger
from common.framework.groups import Counts
from common.framework.status import CycleState
from common.objects.pod import Pod

MOST_MOVED = 64  # for one pod or group. Each costs as much as scheduling a pod.


class Replacements:
    """Places pods like the victims in a trial: each by its own profile, or failing that the preemptor's."""

    def __init__(self, ledger: Ledger, profiles: Mapping[str, Profile]) -> None:
        self._ledger, self._profiles = ledger, profiles

    def can_be_checked(self, victim: Holding, preemptor: Pod) -> bool:
        """Not if its replacement would wait for a group, or need a new claim."""
        profile = self._profiles.get(victim.pod.scheduler_name) or self._profiles[preemptor.scheduler_name]
        return not (profile.group_key(victim.pod) or victim.pod.shape.has_resource_claims)

    def room_for(self, victim: Holding, preemptor: Pod) -> Counts:
        """At most how many more pods like the victim each node could take now."""
        like = self._replacement(victim.pod, preemptor)
        with self._ledger.trial() as trial:
            trial.remove(victim)  # for its quota's sake
            room = ClassRoom(self._profiles[like.scheduler_name], like, self._ledger.nodes).now
        room[victim.node.row] = max(room[victim.node.row] - 1, 0)
        return room

    def without_room(self, moved: Iterable[Holding], preemptor: Pod) -> list[Holding]:
        """With the victims off the ledger and the preemptors on it: those whose replacements would wait."""
        largest_first = sorted(moved, key=lambda h: -sum(h.pod.request.on_node.values()))
        stranded = largest_first[MOST_MOVED:]
        with self._ledger.trial() as trial:
            for victim in largest_first[:MOST_MOVED]:
                like = self._replacement(victim.pod, preemptor)
                profile = self._profiles[like.scheduler_name]
                if node_name := find_node(profile, like, CycleState(), self._ledger.nodes, None).node:
                    trial.add(like, node_name)
                else:
                    stranded.append(victim)
        return stranded

    def _replacement(self, pod: Pod, preemptor: Pod) -> Pod:
        """The pod as its controller would make it again."""
        return replace(
            pod,
            metadata=replace(pod.metadata, uid=f"replacement of {pod.uid}"),
            scheduler_name=(pod if pod.scheduler_name in self._profiles else preemptor).scheduler_name,
            request=pod.shape.request,
            node_name="",
            phase="Pending",
            start_time=None,
        )
