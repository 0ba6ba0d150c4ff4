"""What must hold of each decision and of a cluster at rest, by the plain model.

Each message begins with the name of the invariant, by which a planted fault is recognized.
"""

from collections import Counter
from functools import partial
from itertools import product

from tests.elasticquota.model import without


def check_binding(model, job, pods, was_nominated):
    assert not model.short_on_nodes(job, pods), f"a node is overfilled by {job}"
    assert not model.short_under_limits(job, pods), f"a max is passed by {job}"
    if model.short_in_pool(job, pods):
        assert was_nominated and model.entitled(job, pods), f"the pool is passed by {job}"  # noqa: PT018


def check_evictions(model, job, victims, pods, freed):
    """`job` is what was nominated. `freed` are the pooled resources that its earlier victims freed."""
    story = f"{job} took {victims}"
    if gang := job[0].gang:
        started = [pod for pod in without(pods, victims) if pod.gang == gang and not pod.terminating]
        assert len(job) + len(started) >= gang[1], f"an eviction is in vain, as the gang is short: {story}"
    assert model.fits_without(job, victims, pods, freed), f"an eviction is in vain: {story}"
    assert _permitted(model, job, victims, pods, freed), f"an eviction breaks the rules: {story}"


def check_no_victim_is_needless(model, job, victims, pods, freed):
    # A flavor entitles a gang only on its own nodes, so a member elsewhere is judged without it.
    is_mixed = len({"h100" in pod.request for pod in job if "gpu" in pod.request}) > 1
    views = [job, [pod.unflavored() for pod in job]] if is_mixed else [job]
    for spared in _units(victims, pods):
        is_needless = all(model.fits_without(view, without(victims, spared), pods, freed) for view in views)
        assert not is_needless, f"a victim could be spared: {spared}; {job} took {victims}"


def _permitted(model, job, victims, pods, freed):
    if any(victim.terminating for victim in victims) or _clears_overdraft(model, job, victims, pods, freed):
        return False
    contested = model.contested(job, pods, freed)
    # A gang's later members do not count the nominees that the earlier ones have displaced.
    others = [pods] if len(job) == 1 else [pods, without(pods, [pod for pod in victims if pod.nominated])]

    def may_take(victim, taken):
        views = product(_views(job), others)
        return any(model.may_take(members, victim, contested, rest, taken) for members, rest in views)

    is_entitled = any(model.entitled(members, pods) for members in _views(job))
    for taken in model.sets_of_victims(victims, may_take, pods):
        moved = without(victims, taken)
        may_move = is_entitled and model.may_move(job, moved, victims, pods)
        if not without(taken, victims) and (not moved or may_move):
            return True
    return False


def _clears_overdraft(model, job, victims, pods, freed):
    """A gang's member may use a flavor that comes free, if each victim must go whatever the flavors."""
    if not model.meets_overdraft(job, pods):
        return False
    plain = [pod.unflavored() for pod in job]
    if len(job) == 1 or model.meets_overdraft(plain, pods):
        return True
    fewer = (without(victims, spared) for spared in _units(victims, pods))
    return any(model.fits_without(plain, some, pods, freed) for some in fewer)


def _views(job):
    """A member's entitlement in a flavor counts only the members that were on its nodes before it."""
    if len(job) == 1:
        return [job]
    flavored = sorted(job, key=lambda pod: "h100" not in pod.request)
    counts = range(sum("h100" in pod.request for pod in job), -1, -1)
    return [[*flavored[:count], *(pod.unflavored() for pod in flavored[count:])] for count in counts]


def _units(victims, pods):
    """The victims that could be spared together: one pod, or a gang that goes whole."""
    surviving = {pod.gang for pod in without(pods, victims) if not (pod.terminating or pod.nominated)}
    for victim in victims:
        gang = [pod for pod in victims if victim.gang and pod.gang == victim.gang]
        together = (
            gang if victim.gang not in surviving else [p for p in gang if p.nominated and victim.nominated]
        )
        yield together or [victim]


def check_nobody_waits_in_vain(model, pod, pods, holders, took_turns):
    """For a pod that is in no gang and waits, in a cluster at rest. Room is held for the jobs `holders`.

    Two pods can each be entitled to the other's room, in different resources. Evictions must stop, so one
    that `took_turns` need not run at the cost of another quota's min.
    """

    def may_reclaim(job, victim, taken):
        may = model.may_reclaim(job, victim, pods, taken)
        return may and not (took_turns and model.invites_reclaim(job, victim, pods, taken))

    def is_kept_out(victims):
        return not all(_is_open(model, holder, pod, without(pods, victims)) for holder in holders)

    if is_kept_out([]):
        return
    for node in (name for name, room in model.nodes.items() if not room["cordoned"]):
        job = [model.on(pod, node)]
        assert not model.fits(job, pods), f"a pod waits that fits: {job}"
        if not model.entitled(job, pods) or model.meets_overdraft(job, pods):
            continue
        # A borrower that is not in the way itself is no reason to evict the other members of its gang.
        short = model.short_under_limits(job, pods) | model.short_in_pool(job, pods)
        in_the_way = (other for other in pods if other.node == node or short & other.request.keys())
        borrowers = [other for other in in_the_way if model.may_reclaim(job, other, pods, [])]
        with_gangs = [one for other in borrowers for one in model.goes_with(other, pods)]
        if not borrowers or model.short_on_nodes(job, without(pods, with_gangs)):
            continue
        for victims in model.sets_of_victims(borrowers, partial(may_reclaim, job), pods):
            could_run = model.fits_without(job, victims, pods) and not is_kept_out(victims)
            assert not could_run, f"an entitled pod waits: {job} for {victims}"


def _is_open(model, holder, pod, pods):
    if pod.priority > holder[0].priority or pod.key == holder[0].key:
        return True
    mine, theirs = model.levels([pod], holder[0])
    would_borrow = not any(model.entitled_in(holder, level, pods) for level in theirs)
    return would_borrow and any(model.entitled_in([pod], level, pods) for level in mine)


def check_no_gang_in_part(pods, excused):
    """`excused` are the gangs that lost a member to something other than the scheduler."""
    for gang, running in Counter(pod.gang for pod in pods if pod.gang and pod.gang not in excused).items():
        assert running >= gang[1], f"a gang rests in part: {running} members of {gang} run"
