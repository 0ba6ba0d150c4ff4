from tests.builders import QUOTA, configuration, node
from tests.world import World

SLOW = {"terminationGracePeriodSeconds": 60}
PINNED = {"berth.scheduler/preemptible": "false"}


def cpu(amount):
    return {"cpu": amount}


def gpu(amount):
    return {"gpu": amount}


def cluster(*manifests, **args):
    """With one roomy node, n1, unless the manifests replace it."""
    return World(configuration([QUOTA], {QUOTA: args})).apply(node("n1", cpu=100, gpu=100), *manifests).run()


def running(world, *namespaces):
    return [len(world.placed(f"{namespace}/")) for namespace in namespaces]


def used(world, key):
    return world.advance(1).get("ElasticQuota", key)["status"]["used"]
