"""Random histories of a small cluster keep the invariants. `histories.py` says how to run more of them."""

import re
from collections import Counter

import pytest

from berth.core.preemption.greedy_pass import GreedyPass
from berth.plugins.backfill.plugin import Backfill
from berth.plugins.coscheduling.partial import PartialGangs
from berth.plugins.coscheduling.plugin import Coscheduling
from elasticquota import admission
from elasticquota.preemption.loop_guard import PreemptionLoopGuard
from elasticquota.preemption.policy import PreemptionPolicy
from elasticquota.preemption.rules import QuotaRules
from elasticquota.tree.arithmetic import Limit, shortages
from tests.elasticquota.histories import play


def test_random_histories():
    seen = Counter()
    for seed in range(30):
        play(seed, seen)
    exercised = "evictions for gangs", "evictions of gang members", "holds at rest", "large jobs run"
    assert all(seen[name] >= 5 for name in exercised), seen


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(7000014, id="a hold does not move to a node whose flavor its quota may not use"),
        pytest.param(7000066, id="members within an unlent min draw nothing from the pool"),
        pytest.param(8000108, id="a member is judged with what the earlier ones are charged"),
        pytest.param(9000028, id="a gang spares a victim if departing pods free enough"),
        pytest.param(9000248, id="an entitled nominee keeps its room when the pool shrinks"),
        pytest.param(9000339, id="a gang's own victims do not entitle it"),
        pytest.param(9100787, id="a victim within an unlent min frees nothing in the pool"),
        pytest.param(9102030, id="a reprieve changes no sum of a flavor"),
        pytest.param(9200130, id="pods that are entitled in different resources stop taking turns"),
        pytest.param(9202373, id="a pod on the node goes with a member of its gang that holds the pool"),
        pytest.param(10001312, id="the room of all a gang's nominees counts when one is displaced"),
        pytest.param(10001330, id="a victim of the holder's quota does not close a hold"),
        pytest.param(10002817, id="a nominee that is entitled only in a flavor keeps to the pool elsewhere"),
        pytest.param(10003759, id="two tenants whose holds lapse do not keep a third from its turn"),
        pytest.param(12002471, id="a gang with spare members does not clear an overdraft"),
        pytest.param(13000387, id="a gang's own victims do not lower its share in another resource"),
        pytest.param(13000808, id="a pod that holds the pool goes with a borrower of its gang elsewhere"),
        pytest.param(9201234, id="a gang that is entitled only in a flavor frees its sum once"),
        pytest.param(27101528, id="a departing pod within an unlent min leaves nothing over in the pool"),
        pytest.param(27103156, id="a later member counts the nominees that earlier ones displaced"),
        pytest.param(27103415, id="a member may use a flavor that its gang's victims happen to free"),
        pytest.param(27200546, id="a pod that reclaims the pool leaves what is held under its max"),
        pytest.param(27200757, id="a gang is entitled only with the spares that stand in"),
        pytest.param(27202474, id="a hold keeps its members' sum within a flavor's limit"),
        pytest.param(27203086, id="a hold counts the unlent mins deep in another tree"),
        pytest.param(28103744, id="a gang is woken by a victim that its member could not take alone"),
        pytest.param(29200647, id="room that a lapse frees is held for the tenant whose turn it is"),
        pytest.param(29201631, id="a pod that holds the pool goes with a borrowing gang that has a surplus"),
        pytest.param(29203749, id="a flavor does not entitle the members that run on other nodes"),
        pytest.param(30100808, id="a gang is woken when a hold opens on a node that it could clear"),
        pytest.param(30101926, id="a gang is woken when the pods that it would move get room"),
        pytest.param(30103638, id="a gang is woken when an earlier member's victim would be enough"),
        pytest.param(30103829, id="the pool is not waived for a member that joins a nominated gang"),
        pytest.param(31204891, id="a gang keeps no victim for the sake of another job's hold"),
        pytest.param(32204936, id="members may swap flavors so that a victim is spared"),
        pytest.param(33202553, id="a pod is woken when a nominee in its way is bound, and so can be moved"),
    ],
)
def test_a_history_that_is_too_rare_for_the_short_run(seed):
    play(seed, Counter())


def ignore_the_max(plant):
    plant(admission, "shortages", lambda *a, **k: (s for s in shortages(*a, **k) if s.limit is not Limit.MAX))


def reprieve_nobody(plant):
    plant(GreedyPass, "_reprieve", lambda self: False)


def reclaim_only_what_is_contested(plant):
    def reclaimed(self, victim, taken, levels, mine, contested):
        return self._borrowed(victim, contested.intersection(self._entitlement[mine]), levels)

    plant(PreemptionPolicy, "_reclaimed", reclaimed)


def take_what_comes_straight_back(plant):
    plant(PreemptionPolicy, "_would_return", lambda *_: False)
    plant(PreemptionLoopGuard, "restrains", lambda *_: False)


def open_every_hold(plant):
    plant(Backfill, "_is_open", lambda *_: True)


def start_members_one_by_one(plant):
    plant(Coscheduling, "group_of", lambda *_: None)
    plant(PartialGangs, "_set_timeout", lambda *_: None)


def forget_the_limits_in_a_search(plant):
    plant(QuotaRules, "shortfall", lambda *_: {})


FAULTS = {
    ignore_the_max: "a max is passed",
    reprieve_nobody: "a victim could be spared",
    reclaim_only_what_is_contested: "an entitled pod waits",
    take_what_comes_straight_back: "evictions do not stop|does not come to rest",
    open_every_hold: "a job starves",
    start_members_one_by_one: "a gang rests in part",
    forget_the_limits_in_a_search: "an eviction is in vain",
}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
def test_each_invariant_can_fail(fault, monkeypatch):
    fault(monkeypatch.setattr)
    for seed in range(300):
        try:
            play(seed, Counter(), podsWithoutQuota="Reclaim", borrowerPriority=True, fairSharing=True)
        except AssertionError as error:
            if re.search(FAULTS[fault], str(error)):
                return
    pytest.fail("no history showed the fault")
