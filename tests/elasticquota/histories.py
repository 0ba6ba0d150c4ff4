"""Random histories of a small cluster, with every decision held against the plain model.

A seed gives a history. For a long run: python -m tests.elasticquota.histories FIRST_SEED SECONDS
"""

import json
import sys
import time
from collections import Counter
from itertools import count
from random import Random
from unittest.mock import patch

from common.framework.decisions import Bind, Evict, MarkUnschedulable
from elasticquota.cache import QuotaCache
from elasticquota.capacity import SHRINK_AFTER
from tests import builders
from tests.builders import QUOTA
from tests.elasticquota import invariants
from tests.elasticquota.model import FLAVORED_NODE, RANKED, Model, Pod, Quota, without
from tests.elasticquota.model_manifests import FLAVOR, FULL_NAME, in_full, manifest_of
from tests.world import World

LEAVES, PARENTS, NODES = ("a", "b", "c"), ("dept", "team"), (FLAVORED_NODE, "n2", "n3")
STEPS, MOST_PODS, MOST_WAITING = 100, 16, 3
BACKFILL = {"holdAfterSeconds": 10, "holdTimeoutSeconds": 600}
# The others have nothing to say of these pods, and would only slow each step.
PLUGINS = (
    "PrioritySort",
    "NodeUnschedulable",
    "NodePorts",
    "NodeResourcesFit",
    "DefaultBinder",
    "Coscheduling",
)


class History:
    """The cluster as the model knows it, the scheduler beside it, and what can happen to both."""

    def __init__(self, seed, seen, args):
        self.random = rng = Random(seed)
        self.seen = seen
        self.args = {
            "borrowFrom": rng.choice(["Quotas", "Quotas", "Cluster"]),
            "podsWithoutQuota": rng.choice(["Priority", "Reclaim"]),
            "resourceFlavors": [FLAVOR] * self.chance(0.3),
        }
        for name in ("fairSharing", "borrowerPriority", "consolidate", "scaleMinsToCluster"):
            self.args[name] = self.chance(0.35)
        self.args |= {"victimCost": ("Pods", "Devices")[seed % 2]} | args
        # Small mins make the pool the obstacle. With large ones it is the nodes, and how they are divided.
        self.mins = (2, 6) if self.chance(0.7 if self.args["consolidate"] else 0.2) else (0, 4)
        self.has_tree, self.has_gangs = self.chance(0.5), self.chance(0.5)
        self.named = ["h100"] * len(self.args["resourceFlavors"]) + ["gpu"] + ["cpu"] * self.chance(0.6)
        self.has_holds = self.chance(0.4)
        args = {QUOTA: self.args} | ({"Backfill": BACKFILL} if self.has_holds else {})
        configuration = builders.configuration([*PLUGINS, *args], args)
        configuration["profiles"][0]["plugins"]["multiPoint"]["disabled"] = [{"name": "*"}]
        self.world = World(configuration)
        self.world.hold, self.writes_conditions = self._held_back, self.chance(0.2)
        self.pods, self.quotas, self.nodes, self.names = {}, {}, {}, count()
        self.binding, self.slow_bindings = {}, False  # the Bindings that have no answer yet, by key
        self.excused = set()  # the gangs that may rest in part
        self.capacities = []  # each total of the nodes, with the time at which it stops counting
        self._model = None
        for name in (*LEAVES, *PARENTS * self.has_tree):
            self._set_quota(name)
        for name in NODES[:2]:
            self._set_node(name)
        self._started()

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

    def chance(self, probability):
        return self.random.random() < probability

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

    # The checks.

    def _check_rest(self):
        holding = self._holding(self.world.ledger.holdings.values())
        assert not any(pod.nominated for pod in holding), "a nominee rests"
        self._check_sums(holding)
        invariants.check_no_gang_in_part(holding, self.excused)
        waiting = {repr(pod._replace(key="")): pod for pod in self.pods.values() if pod.node is None}
        holders, guard = self._holders(), self.world.scheduler.handle.shared(QuotaCache).loop_guard
        self.seen["holds at rest"] += len(holders)
        for pod in waiting.values():
            verdict = self.world.inspector.evaluate(self.world.record(pod.key))
            assert not verdict.has_node_or_plan, f"a pod was not woken: {pod}"
            if not pod.gang:
                took_turns = guard.restrains(self.world.record(pod.key))
                self.seen["pods that took turns"] += took_turns
                invariants.check_nobody_waits_in_vain(self.model, pod, holding, holders, took_turns)

    def _holders(self):
        """The jobs for which room is held."""
        handle, jobs = self.world.scheduler.handle, {}
        for pod in self._waiting(lambda pod: self.has_holds):
            if (group := handle.waiting_group(self.world.record(pod.key).uid)).holds_room:
                jobs.setdefault(group, []).append(pod)
        return [job[: job[0].gang[1]] if job[0].gang else job for job in jobs.values()]

    def _check_sums(self, holding):
        ledger, tree = self.world.ledger, self.world.scheduler.handle.shared(QuotaCache).tree
        assert {h.pod.key: h.node.name for h in ledger.holdings.values()} == {p.key: p.node for p in holding}
        assert all(ledger.check_sums())
        for r, name in FULL_NAME.items():
            for namespace in self.quotas:
                quota = tree.quotas[f"{namespace}/quota"]
                assert quota.held(name) == 1000 * self.model.used(namespace, r, holding)
                assert quota.min.get(name, 0) == 1000 * self.model.min(namespace, r)
            assert tree.root.occupied.get(name, 0) == 1000 * self.model.occupied(None, r, holding)

    def _check_evictions(self, evictions):
        before, now = self._holding(self._before), self._holding(self.world.ledger.holdings.values())
        job = [pod for pod in now if pod.nominated and pod.key in self._tried]
        others = [pod for pod in before if pod.key not in self._tried]
        evicted = {eviction.victim.key for eviction in evictions}
        displaced = without([pod for pod in others if pod.nominated], now)
        victims = [*(pod for pod in others if pod.key in evicted), *displaced]
        freed = {r for r in RANKED if FULL_NAME[r] in self._freed}
        assert job, f"an eviction is in vain, as nobody is nominated: {victims}"
        invariants.check_evictions(self.model, job, victims, others, freed)
        self.seen["evictions"] += len(evictions)
        self.seen["evictions for gangs"] += len(evictions) * (len(job) > 1)
        self.seen["evictions of gang members"] += sum(bool(pod.gang) for pod in victims)
        self.seen["pods moved"] += sum("fits on another node" in one.message for one in evictions)

    def _check_bindings(self, binds):
        before = self._holding(self._before)
        job = [self.model.on(self.pods[bind.pod.key], bind.node) for bind in binds]
        others = [pod for pod in before if pod.key not in self._tried]
        invariants.check_binding(self.model, job, others, was_nominated=len(others) < len(before))
        self.seen["bindings"] += len(binds)

    # Running the scheduler.

    @property
    def model(self):
        now, capacity = self.world.now, {}
        if self.args["scaleMinsToCluster"]:
            capacity = {r: max(had[r] for had, until in self.capacities if until > now) for r in RANKED}
        if self._model is None or self._model.capacity != capacity:
            self._model = Model(self.args, self.quotas, self.nodes, capacity)
        return self._model

    def _count_capacity(self):
        ready = [room for room in self.nodes.values() if not room["cordoned"]]
        self.capacities.append([{r: sum(room[r] for room in ready) for r in RANKED}, float("inf")])
        self._model = None

    def _started(self):
        """Notes what each attempt begins with, since timers may have changed it earlier in the same step."""
        scheduler = self.world.scheduler
        evaluate, cache = scheduler._evaluate, scheduler.handle.shared(QuotaCache)

        def watched(group, *args, **options):
            self._before = list(self.world.ledger.holdings.values())
            self._tried = {pod.key for pod in group.members.values()}
            self._freed = set()
            for pod in group.members.values():
                if scheduler.handle.awaited(pod) == frozenset():
                    self._freed.update(cache.nominated_resources.get(pod.uid, FULL_NAME.values()))
            return evaluate(group, *args, **options)

        scheduler._evaluate = watched
        self.capacities = []
        self._count_capacity()

    def _held_back(self, decision):
        """Most histories drop the writes that no decision depends on, which cost much."""
        if not isinstance(decision, MarkUnschedulable):
            return True
        return not self.writes_conditions and decision.nominated_node == decision.pod.nominated_node_name

    def _run(self, seconds=0):
        world, end = self.world, self.world.now + seconds
        for _ in range(3000):
            if not self._step():
                due = world.scheduler.next_deadline()
                if due is None or due > end:
                    world.now = end
                    return
                world.now = max(world.now, due)
        raise AssertionError("the scheduler does not come to rest")

    def _step(self):
        world = self.world
        stepped = world.step()
        held, world.held = world.held, []
        evictions = [decision for decision in held if isinstance(decision, Evict)]
        for eviction in (
            one for one in evictions if one.preemptor is one.victim
        ):  # its gang gives its room back
            self.pods[eviction.victim.key] = self.pods[eviction.victim.key]._replace(terminating=True)
        if preemptions := [one for one in evictions if one.preemptor is not one.victim]:
            self._check_evictions(preemptions)
        if binds := [decision for decision in held if isinstance(decision, Bind)]:
            self._check_bindings(binds)
            self.binding |= {bind.pod.key: bind for bind in binds}
        for eviction in evictions:
            self._evict(eviction)
        if not self.slow_bindings:
            self._answer_bindings(1)
        return stepped

    def _holding(self, on_ledger):
        """Nominations and overdue victims are the scheduler's own choices, so its ledger is asked."""
        books, model, found = {holding.pod.key: holding for holding in on_ledger}, self.model, []
        for key, pod in self.pods.items():
            if key in self.binding:
                found.append(model.on(pod, self.binding[key].node))
            elif pod.node:
                found.append(pod._replace(overdue=True) if key in books and books[key].overdue else pod)
            elif key in books and books[key].nominated:
                found.append(model.on(pod, books[key].node.name, nominated=True))
        return found

    def _answer_bindings(self, chance_to_land):
        for key in list(self.binding):
            bind = self.binding.pop(key)
            if self.chance(chance_to_land):
                self.pods[key] = self.model.on(self.pods[key], bind.node)
                self.world.carry_out(bind)
            else:
                self.world.scheduler.bind_failed(bind.pod, "refused")

    def _evict(self, eviction):
        victim = self.pods[eviction.victim.key]
        self.world.carry_out(eviction)
        if victim.node and victim.grace:
            self.pods[victim.key] = victim._replace(terminating=True)
        else:
            self._remove(victim.key)
        self._replace(victim)

    # Changing the cluster.

    def _withdraw_some(self):
        """Otherwise the history fills up with pods that can never run, and nothing more happens."""
        for pod in self._waiting(bool)[:-MOST_WAITING]:
            self._remove(pod.key)
            self.excused.add(pod.gang)

    def _waiting(self, eligible):
        return [p for p in self.pods.values() if not p.node and p.key not in self.binding and eligible(p)]

    def _a_pod(self):
        rng = self.random
        request = self._amounts(("gpu", "cpu"), 0.75, 1, 2) or {"gpu": 3}
        request |= {"gpu": rng.randint(2, 4)} if self.chance(0.15) else {}
        request |= {"port": 1} if self.chance(0.1) else {}
        return Pod(rng.choice([*LEAVES, *LEAVES, "free"]), request, 0, grace=rng.choice([0, 20]))

    def _amounts(self, resources, chance, low, high):
        return {r: self.random.randint(low, high) for r in resources if self.chance(chance)}

    def _pick(self, eligible):
        pods = list(filter(eligible, self.pods.values()))
        return self.random.choice(pods) if pods else None

    def _create(self, pod):
        pod = pod._replace(key=f"{pod.namespace}/p{next(self.names)}")
        self.pods[pod.key] = pod
        self.world.apply(manifest_of(pod))
        return pod

    def _replace(self, pod):
        self._create(pod.unflavored()._replace(node=None, terminating=False))

    def _terminate(self, pod):
        if pod.grace:
            self.pods[pod.key] = pod._replace(terminating=True)
            self.world.terminate(pod.key)
        else:
            self._remove(pod.key)

    def _remove(self, key, finished=False):
        del self.pods[key]
        self.binding.pop(key, None)
        if finished:
            self.world.patch("Pod", key, {"status": {"phase": "Succeeded"}})
        elif ("Pod", key) in self.world.objects:
            self.world.delete("Pod", key)

    def _set_node(self, name, cordoned=False):
        size = {"cpu": self.random.randint(3, 8), "gpu": self.random.randint(1, 5)}
        flavored = name == FLAVORED_NODE
        self.nodes[name] = size | {"h100": size["gpu"] * flavored, "port": 1, "cordoned": cordoned}
        labels = FLAVOR["nodeLabels"] if flavored else None
        self.world.apply(builders.node(name, labels, {"unschedulable": cordoned}, **size))

    def _set_quota(self, name):
        rng, scale = self.random, 1 if name in LEAVES else 2
        least = {r: amount * scale for r, amount in self._amounts(self.named, 0.85, *self.mins).items()}
        headroom = self._amounts(dict.fromkeys([*self.named, "cpu"]), 0.3, 0, 4)
        quota = Quota(least, {r: least.get(r, 0) + more for r, more in headroom.items()})
        annotations = {"children": "*"}
        if self.has_tree:
            quota.parent = rng.choice([None, *{"dept": [], "team": ["dept"]}.get(name, PARENTS)])
            quota.weight, quota.lending_limit = rng.randint(1, 3), self._amounts(self.named, 0.15, 0, 2)
            annotations |= {"weight": quota.weight, "lending_limit": json.dumps(in_full(quota.lending_limit))}
            annotations |= {"parent": f"{quota.parent}/quota"} if quota.parent else {}
        self.quotas[name], self._model = quota, None
        self.world.apply(builders.quota(name, in_full(quota.min), in_full(quota.max), **annotations))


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
