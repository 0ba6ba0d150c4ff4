"""Runs the scheduler on a modelled cluster, and holds each of its decisions against the invariants."""

from common.framework.decisions import Bind, Evict, MarkUnschedulable
from elasticquota.cache import QuotaCache
from tests.elasticquota import invariants
from tests.elasticquota.model import RANKED, without
from tests.elasticquota.model_manifests import FULL_NAME
from tests.elasticquota.modelled_cluster import ModelledCluster


class CheckedCluster(ModelledCluster):
    def __init__(self, seed, seen, args):
        super().__init__(seed, seen, args)
        self.world.hold = self._held_back
        self._started()

    # Running the scheduler.

    def _started(self):
        """Notes what each attempt begins with, since timers may have changed it earlier in the same step."""
        scheduler = self.world.scheduler
        evaluate, cache = scheduler._evaluate, scheduler.handle.shared(QuotaCache)

        def watched(group, *args, **options):
            self._before = list(self.world.ledger.holdings.values())
            self._tried = {pod.key for pod in group.members.values()}
            self._freed, self._had_victims = set(), set()
            for pod in group.members.values():
                if scheduler.handle.awaited(pod) == frozenset():
                    self._had_victims.add(pod.key)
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
        # A member that has joined since has had no victims, so the pool is not waived for it.
        waived = freed if all(pod.key in self._had_victims for pod in job) else set()
        invariants.check_no_victim_is_needless(self.model, job, victims, others, waived)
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
