"""Reviews of resizes, from the webhook's handler down to the lists that they cause."""

import asyncio
import json
from collections import Counter
from copy import deepcopy

import kopf
import prometheus_client
import pytest

from berth.operator.cache import OperatorCache
from berth.operator.server import _without_uid
from berth.operator.webhooks import Webhooks
from common.kube import fairness
from common.kube.errors import ApiError
from common.kube.informer import InformerState
from tests.builders import pod, quota
from tests.common.kube.scripted import in_loop


def running(ref, cpu, version="1", generation=1, status=None):
    manifest = pod(ref, on="n1", cpu=cpu) | {"status": status or {}}
    manifest["metadata"] |= {"uid": ref, "resourceVersion": version, "generation": generation}
    return manifest


def infeasible(**condition):
    """The status of a pod that holds one CPU."""
    return {
        "containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "1"}}}],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"} | condition],
    }


class Api:
    """Answers lists from what it holds when they begin. It stores no resize by itself."""

    def __init__(self, quotas, pods):
        self.objects, self.lists, self.gates = {"elasticquotas": quotas, "pods": pods}, Counter(), {}
        cache = OperatorCache(self)
        kind = cache.informers[0].kind
        for each in quotas:
            cache.put(kind, kind.decode(json.dumps(each).encode()))
        for informer in cache.informers:
            informer.state = InformerState.WATCHING
        cache.remember_versions()
        self.webhooks = Webhooks(cache, ["berth"], prometheus_client.Counter("d", "", ["w"], registry=None))

    async def request(self, method, path, **_):
        namespace, plural = path.partition("?")[0].split("/")[-2:]
        self.lists[plural] += 1
        items = [each for each in self.objects[plural] if each["metadata"]["namespace"] == namespace]
        await (self.gates.pop((namespace, plural), None) or asyncio.sleep(0))
        return json.dumps({"metadata": {}, "items": items}).encode()

    async def resize(self, old, cpu, dryrun=False):
        """The HTTP status of the answer."""
        new = deepcopy(old) | {"spec": pod("any", on="n1", cpu=cpu)["spec"]}
        _without_uid({"request": {"object": new}})  # as the server does before any handler
        try:
            await self.webhooks._resize(body=new, old=old, dryrun=dryrun)
        except kopf.AdmissionError as error:
            return error.code
        return 200

    async def held_at_its_list(self, old, cpu):
        """Begins a review, and returns it with the future that its list of pods waits for."""
        gate = self.gates[old["metadata"]["namespace"], "pods"] = asyncio.Future()
        review = asyncio.create_task(self.resize(old, cpu))
        while self.gates:  # noqa: ASYNC110
            await asyncio.sleep(0)
        return review, gate


@pytest.mark.parametrize("count", [30, 300])
@in_loop
async def test_a_burst_lists_each_namespace_once_and_shares_no_room(count):
    quotas = [
        quota("org", max={"cpu": count + 7}, children="*"),
        *(quota(n, parent="org/quota") for n in "ab"),
    ]
    pods = [running(f"{'ab'[n % 2]}/p{n}", 1) for n in range(count)]
    api = Api(quotas, pods)
    assert Counter(await asyncio.gather(*(api.resize(each, 2) for each in pods))) == {200: 7, 403: count - 7}
    assert api.lists == {"pods": 3, "elasticquotas": 3}


@in_loop
async def test_batches_that_take_turns_under_one_max_share_no_room(monkeypatch):
    """Two batches have one max for a moment when a change of the tree gives a namespace another key."""
    monkeypatch.setattr(fairness, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(OperatorCache, "limited_with", lambda _, namespace: namespace)
    quotas = [quota("org", max={"cpu": 27}, children="*"), *(quota(n, parent="org/quota") for n in "ab")]
    pods = [running(f"{'ab'[n % 2]}/p{n}", 1) for n in range(20)]
    api = Api(quotas, pods)
    answers = await asyncio.gather(*(api.resize(each, 2) for each in pods))
    assert Counter(answers) == {200: 7, 403: 13}
    assert 200 in answers[::2]
    assert 200 in answers[1::2]


@in_loop
async def test_a_review_never_uses_a_list_that_began_before_it_arrived():
    p, q = running("a/p", 1), running("a/q", 1)
    api = Api([quota("a", max={"cpu": 4})], [p, q])
    first, gate = await api.held_at_its_list(p, 2)
    api.objects["pods"].append(running("a/bound-meanwhile", 1))
    second = asyncio.create_task(api.resize(q, 2))
    await asyncio.sleep(0)
    gate.set_result(None)
    assert (await first, await second) == (200, 403)


@in_loop
async def test_a_slow_or_failing_list_affects_only_its_own_batch():
    p, q = running("a/p", 1), running("b/q", 1)
    api = Api([quota(name, max={"cpu": 4}) for name in "ab"], [p, q])
    slow, gate = await api.held_at_its_list(p, 2)
    assert await api.resize(q, 2) == 200
    gate.set_exception(ApiError(403, "no"))
    assert (await slow, await api.resize(p, 2)) == (503, 200)


@in_loop
async def test_of_two_resizes_of_one_version_the_larger_counts_once():
    p, q = running("a/p", 1), running("a/q", 1)
    api = Api([quota("a", max={"cpu": 4})], [p, q])
    assert await api.resize(q, 3, dryrun=True) == 200
    assert [await api.resize(*each) for each in [(p, 3), (p, 3), (p, 2), (q, 2)]] == [200, 200, 200, 403]


@in_loop
async def test_a_resize_after_an_infeasible_one_counts_before_the_kubelet_has_seen_it():
    p, q = running("a/p", 9, status=infeasible()), running("a/q", 1)
    api = Api([quota("a", max={"cpu": 4})], [p, q])
    assert (await api.resize(p, 4), await api.resize(p, 3)) == (403, 200)
    api.objects["pods"][0] = running("a/p", 3, version="2", status=infeasible())
    assert await api.resize(q, 2) == 403


@pytest.mark.parametrize(("observed", "answer"), [(2, 403), (3, 200)])
@in_loop
async def test_infeasible_counts_only_for_the_generation_that_it_names(observed, answer):
    p, q = running("a/p", 3, generation=3, status=infeasible(observedGeneration=observed)), running("a/q", 1)
    assert await Api([quota("a", max={"cpu": 4})], [p, q]).resize(q, 2) == answer
