import json

import pytest

from common.objects.pod import decode_pod
from tests.builders import container, pod


def decode(manifest):
    return decode_pod(json.dumps(manifest).encode())


def init(cpu):
    return container(f"init{cpu}", cpu=cpu)


def sidecar(cpu):
    return container(f"side{cpu}", sidecar=True, cpu=cpu)


@pytest.mark.parametrize(
    ("spec", "cpus"),
    [
        ({"containers": [container("a", cpu=1), container("b", cpu=3)]}, 4),
        ({"initContainers": [init(5), init(3)]}, 5),
        ({"initContainers": [sidecar(1)]}, 3),
        ({"initContainers": [sidecar(1), init(5)]}, 6),
        ({"initContainers": [init(5), sidecar(1)]}, 5),
        ({"initContainers": [init(5)], "overhead": {"cpu": "1"}}, 6),
        ({"resources": {"requests": {"cpu": "7"}}, "overhead": {"cpu": "1"}}, 8),
    ],
)
def test_effective_request(spec, cpus):
    assert decode(pod("p", cpu=2, spec=spec)).request.exact == {"cpu": cpus * 1000, "pods": 1000}


@pytest.mark.parametrize(
    ("desired", "actual", "pending", "cpus"),
    [(4, 2, None, 4), (1, 2, None, 2), (4, 2, "Deferred", 4), (4, 2, "Infeasible", 2)],
)
def test_request_during_a_resize(desired, actual, pending, cpus):
    status = {
        "containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": actual}}}],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": pending}] if pending else [],
    }
    assert decode(pod("p", cpu=desired) | {"status": status}).request.exact["cpu"] == cpus * 1000


def test_nodes_count_whole_bytes_and_quotas_count_exactly():
    request = decode(pod("p", memory="1500m")).request
    assert (request.exact["memory"], request.on_node["memory"]) == (1500, 2)


def test_replicas_share_a_shape_despite_their_token_volumes():
    one, other = (decode(pod(n, on=n, cpu=1, spec={"volumes": [{"name": n, "projected": {}}]})) for n in "xy")
    assert one.shape is other.shape
    assert decode(pod("z", cpu=1, spec={"volumes": [{"name": "v", "ephemeral": {}}]})).shape is not one.shape


def test_guaranteed_needs_limits_on_every_container():
    assert decode(pod("p", guaranteed=True)).shape.guaranteed
    assert not decode(pod("p", guaranteed=True, spec={"initContainers": [init(1)]})).shape.guaranteed
