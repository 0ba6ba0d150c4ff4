"""Random histories of a small cluster, with every decision held against the plain model.

A seed gives a history. For a long run: python -m tests.elasticquota.histories FIRST_SEED SECONDS
"""

import sys
import time
from collections import Counter
from itertools import count
from unittest.mock import patch

from elasticquota.capacity import SHRINK_AFTER
from tests.elasticquota.checked_cluster import CheckedCluster
from tests.elasticquota.model import FLAVORED_NODE, Pod
from tests.elasticquota.model_manifests import manifest_of
from tests.elasticquota.modelled_cluster import LEAVES, NODES, PARENTS

STEPS, MOST_PODS = 100, 16


class History(CheckedCluster):
    """What can happen to the cluster, in a random order."""

    def play(self):
        steps = {
            self.submit: 5,
            self.another_scheduler_binds: 1,
            self.pod_ends: 4,
            self.termination_ends: 2,
            self.resize: 1,
            self.edit_quota: 2,
            self.edit_node: 2,
            self.bindings_answer: 1,
            self.time_passes: 2,
            self.restart: 0.3,
            self.things_settle: 1,
        }
        middle = self.random.choices(list(steps), list(steps.values()), k=STEPS - 4)
        for step in (*[self.submit] * 3, *middle, self.things_settle):
            step()
            self._run()
            self.seen["steps"] += 1
        if self.has_holds:
            self.small_pods_keep_coming()

    # The steps.

    def submit(self):
        rng, pod = self.random, self._a_pod()
        pod = pod._replace(priority=rng.choice([0, 0, 1, 2]), preemptible=not self.chance(0.1))
        members = [pod] * rng.randint(1, 3)
        if self.has_gangs and self.chance(0.4):
            pod = pod._replace(gang=(f"gang{next(self.names)}", rng.randint(2, 3)))
            launcher = pod._replace(request={"cpu": 1}) if self.chance(0.3) else pod
            members = [launcher, *[pod] * (pod.gang[1] - self.chance(0.7))]
        self._withdraw_some()
        for member in members if len(self.pods) < MOST_PODS else ():
            self._create(member)

    def another_scheduler_binds(self):
        if len(self.pods) < MOST_PODS:
            self._create(self.model.on(self._a_pod(), self.random.choice(NODES)))

    def pod_ends(self):
        if not (pod := self._pick(lambda pod: not pod.terminating)):
            return
        whole_gang = pod.gang and self.chance(0.7)
        for one in [other for other in self.pods.values() if other.gang == pod.gang] if whole_gang else [pod]:
            if one.node and not one.terminating and self.chance(0.3):
                self._terminate(one)
            else:
                self._remove(one.key, finished=one.node and not one.gang and self.chance(0.5))
        if pod.gang:
            self.excused.add(pod.gang)
            if not whole_gang:
                self._replace(pod)

    def termination_ends(self):
        if pod := self._pick(lambda pod: pod.terminating):
            self._remove(pod.key)

    def resize(self):
        if pod := self._pick(lambda pod: pod.node and "cpu" in pod.request):
            pod = self.pods[pod.key] = pod._replace(request=pod.request | {"cpu": self.random.randint(1, 3)})
            self.world.patch("Pod", pod.key, {"spec": {"containers": manifest_of(pod)["spec"]["containers"]}})

    def edit_quota(self):
        name = self.random.choice([*LEAVES, *PARENTS * self.has_tree])
        if name in LEAVES and self.chance(0.2) and self.quotas.pop(name, None):
            self.world.delete("ElasticQuota", f"{name}/quota")
            self._model = None
        else:
            self._set_quota(name)

    def edit_node(self):
        name = self.random.choice(NODES)
        if name != FLAVORED_NODE and self.chance(0.2) and self.nodes.pop(name, None):
            self.world.delete("Node", name)
        else:
            self._set_node(name, cordoned=self.chance(0.15))
        self.capacities[-1][1] = self.world.now + SHRINK_AFTER
        self._count_capacity()

    def bindings_answer(self):
        self.slow_bindings = self.chance(0.4)
        self._answer_bindings(0.5)

    def time_passes(self):
        self._run(self.random.choice([1, 10, 60, 300]))

    def restart(self):
        self._answer_bindings(0.5)
        self.world.restart()
        self._started()
        self.seen["restarts"] += 1

    def things_settle(self):
        """Victims are made again, so demand is steady."""
        self.slow_bindings = False
        for _ in range(40):
            before = len(self.world.evicted)
            self._answer_bindings(1)
            for pod in [pod for pod in self.pods.values() if pod.terminating]:
                self._remove(pod.key)
            self._run(400)
            if len(self.world.evicted) == before:
                break
        else:
            raise AssertionError(f"evictions do not stop: {self.world.evicted[-8:]}")
        self._check_rest()

    def small_pods_keep_coming(self):
        """A large job waits, while the oldest running pod ends again and again.

        The small pods are of its own namespace or have no quota. Held room is open to those of a tenant that
        is within its min, so these may keep a borrower waiting. Nor is room held under a flavor's limits
        from pods that have no nodeSelector for it.
        """
        rng, namespace = self.random, self.random.choice([*LEAVES, "free"])
        small = Pod(
            rng.choice(["free" if self.args["resourceFlavors"] else namespace, "free"]), {"gpu": 1}, 0
        )
        for _ in range(sum(room["gpu"] for room in self.nodes.values()) if self.chance(0.7) else 0):
            if not self._waiting(lambda pod: pod.request == small.request):
                self._create(small)
                self._run()
        large = Pod(namespace, {"gpu": rng.randint(2, 4), "cpu": 1}, 0)
        if self.has_gangs and self.chance(0.5):
            large = large._replace(request={"gpu": rng.randint(1, 2)}, gang=("large", 2))
        job = [self._create(large) for _ in range(2 if large.gang else 1)]
        before = set(self.pods)
        for _ in range(300):
            if not self.model.can_place(job, []):
                return
            if job[0].key not in self.pods or self.pods[job[0].key].node:
                self.seen["large jobs run"] += 1
                return
            for _ in range(2 - len(self._waiting(lambda pod: pod._replace(key="") == small))):
                self._create(small)
            self._run(20)
            self._oldest_ends()
            self._run(20)
            self.seen["steps"] += 1
        # Victims are made again, so pods of a higher priority can keep arriving.
        outranked = any(pod.priority > large.priority for key, pod in self.pods.items() if key not in before)
        assert outranked, f"a job starves: {job}"

    def _oldest_ends(self):
        """So do the victims. Keys are in order of creation."""
        oldest = next((pod for pod in self.pods.values() if pod.node and not pod.terminating), None)
        for pod in list(self.pods.values()):
            if pod.terminating or pod is oldest or (oldest and oldest.gang and pod.gang == oldest.gang):
                self._remove(pod.key)


def play(seed, seen, **args):
    """`args` replace the plugin's random ones. The flush is off: it would hide a pod that nothing wakes."""
    with patch("berth.core.queue.scheduling_queue.FLUSH_AFTER", 1e12):
        try:
            History(seed, seen, args).play()
        except AssertionError as error:
            error.add_note(f"in the history of seed {seed}")
            raise


def main(first_seed, seconds):
    seen, failures, end = Counter(), 0, time.process_time() + seconds
    for seed in count(first_seed):
        if time.process_time() > end:
            break
        try:
            play(seed, seen)
        except AssertionError as error:
            failures += 1
            print(f"seed {seed}: {error}")
    print(f"seeds {first_seed} to {seed - 1}: {failures} failed; {dict(seen)}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), float(sys.argv[2])))
