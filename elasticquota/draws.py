"""The limits that a request counts against, for a plugin that holds room under them."""

from collections.abc import Iterator

from common.framework.holds import Draw, LimitKey
from common.objects.pod import Pod
from common.objects.resources import Resources
from elasticquota.admission import Admission
from elasticquota.tree.arithmetic import limit_name, preemptible


def draws(admission: Admission, pod: Pod, request: Resources) -> Iterator[tuple[LimitKey, Draw]]:
    tree = admission.cache.tree
    if (quota := tree.by_namespace.get(pod.namespace)) is None:
        return
    for resource, amount in admission.cache.charges.wherever_it_runs(pod, request).items():
        if resource in tree.pool:
            left = quota.min.get(resource, 0) - quota.held(resource)
            yield (f"the min of quota {quota.key}", resource), Draw(amount, left, binds=not preemptible(pod))
        unlent = 0  # idle, but counted as occupied by the levels above, so only this subtree can use it
        for level in (*quota.path, tree.root):
            occupied = level.occupied.get(resource, 0)
            if (most := admission.limit(level, resource)) is not None:
                left = most - occupied + unlent
                yield (limit_name(level), resource), Draw(amount, left, is_pool=level is tree.root)
            unlent += max(level.unlent.get(resource, 0) - occupied, 0)


def could_ever_admit(admission: Admission, pod: Pod, request: Resources) -> bool:
    """With no pod running, each quota still occupies the part of its min that it does not lend."""
    tree = admission.cache.tree
    if (quota := tree.by_namespace.get(pod.namespace)) is None or pod.namespace in tree.blocked:
        return pod.namespace not in tree.blocked
    for resource, amount in admission.cache.charges.wherever_it_runs(pod, request).items():
        if resource in tree.pool and not preemptible(pod) and amount > quota.min.get(resource, 0):
            return False
        rise = amount  # in what each level occupies: less, where the request draws on an unlent min
        for level in (*quota.path, tree.root):
            occupied, most = level.occupied_when_idle.get(resource, 0), admission.limit(level, resource)
            if most is not None and (occupied + rise if rise else amount) > most:
                return False
            rise = level.passes_up(resource, occupied, rise)
    return True
