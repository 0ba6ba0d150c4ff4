"""Two replicas and one lease."""

import signal
import threading

import pytest

from tests.builders import configuration, pod
from tests.cluster import contended
from tests.cluster.cluster import wait
from tests.cluster.proxy import BINDING, answer, delay

WRITE = "(POST|PATCH|DELETE) /api"
BRIEF = {"leaseDuration": "5s", "renewDeadline": "4s", "retryPeriod": "300ms"}


def leading(berth):
    return berth.metric("leader_election_master_status") == 1


def holder(cluster):
    return cluster.get("Lease", "kube-system/berth")["spec"]["holderIdentity"]


@pytest.fixture
def pair(cluster, proxy):
    """Starts a leader behind the proxy, and a standby that is not."""

    def start(election=BRIEF, **more):
        contended.create_room(cluster)
        kubeconfig = cluster.kubeconfig(server=proxy.url)
        leader = cluster.start(configuration(leaderElection=election, **more), kubeconfig=kubeconfig)
        standby = cluster.start(configuration(leaderElection=election))
        assert (leading(leader), leading(standby)) == (True, False)
        return leader, standby

    return start


def test_kill_9_in_mid_burst(cluster, proxy, pair):
    leader, standby = pair()
    held = proxy.on(BINDING, delay(release := threading.Event()), every=4)
    contended.create_pods(cluster)
    wait(lambda: held.hits and cluster.placed(), "the burst has not begun")
    leader.kill()
    release.set()  # Bindings that were on the wire land after the leader has died
    contended.assert_invariants(cluster)
    assert leading(standby)


def test_a_paused_leader_wakes_to_write_nothing_and_can_lead_again(cluster, proxy, pair):
    leader, standby = pair()
    # It is stopped while it waits for replies, with more Bindings lined up behind them.
    proxy.on(BINDING, delay(threading.Event()))
    contended.create_pods(cluster)
    wait(lambda: leader.metric("scheduler_schedule_attempts_total", result="unschedulable") >= 8, "too few")
    wait(lambda: leader.metric("berth_pending_writes") == 25, lambda: leader.get("/metrics")[1])
    leader.popen.send_signal(signal.SIGSTOP)
    contended.assert_invariants(cluster)
    proxy.heal()
    proxy.cut(BINDING)
    writes = proxy.count(WRITE)
    leader.popen.send_signal(signal.SIGCONT)
    leader.wait_logged("Standing by")
    assert proxy.count(WRITE) == writes
    contended.assert_invariants(cluster)

    standby.popen.send_signal(signal.SIGTERM)
    assert standby.exit_status() == 0
    cluster.delete("Pod", next(iter(cluster.placed("a/"))))
    contended.assert_invariants(cluster)


def test_a_leader_that_cannot_renew_stops_before_the_standby_starts(cluster, proxy, pair):
    leader, standby = pair()
    proxy.on(".*/leases", answer(500))
    wait(lambda: leading(standby), "no takeover")
    assert not leading(leader)
    contended.create_pods(cluster)
    contended.assert_invariants(cluster)
    assert proxy.count(WRITE + ".*/pods") == 0
    assert leader.get("/readyz") == (503, "cannot reach the lease\n")


def test_sigterm_hands_the_lease_over_without_waiting_for_it_to_end(cluster, pair):
    leader, standby = pair({"leaseDuration": "10m", "renewDeadline": "5m", "retryPeriod": "300ms"})
    first = holder(cluster)
    leader.popen.send_signal(signal.SIGTERM)
    assert leader.exit_status() == 0
    cluster.create(pod("p"))
    cluster.bound("p")
    assert holder(cluster) not in ("", first)
    assert cluster.get("Lease", "kube-system/berth")["spec"]["leaseTransitions"] == 1
    assert leading(standby)
