"""PodTopologySpread: matching pods stay evenly spread over topology domains.

A nominated pod adds to the skew of its own domain, but never raises the minimum.
"""

from collections.abc import Sequence
from math import log
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from berth.plugins.indexes.arrays import refuse
from berth.plugins.indexes.node_matching import HOSTNAME, ZONE, placement_of, suits
from berth.plugins.indexes.pod_selectors import MatchingPods, PodSelector
from berth.plugins.indexes.taints import bars
from berth.plugins.indexes.tallies import Domains, Topology, TopologySpec
from berth.plugins.indexes.workloads import CONTROLLERS, SERVICE, Workloads
from common.accounting.columns import Mask
from common.framework.args import Args
from common.framework.events import Action, ClusterEvent, Registration
from common.framework.handle import Handle
from common.framework.plugin import FilterPlugin, ScorePlugin
from common.framework.status import MAX_SCORE, CycleState, Refusal, Scores
from common.objects.constraints import TopologySpreadConstraint
from common.objects.node import NODE, Node
from common.objects.pod import POD, Pod
from common.objects.selectors import Requirement

_SKEWED = "node(s) didn't match pod topology spread constraints"
_UNLABELLED = f"{_SKEWED} (missing required label)"
_SOFT = "ScheduleAnyway"
_SYSTEM_DEFAULTS = (TopologySpreadConstraint(3, HOSTNAME, _SOFT), TopologySpreadConstraint(5, ZONE, _SOFT))


class _DefaultConstraint(Args):
    """It has no labelSelector: that comes from each pod's Services and controller."""

    ignored = ("match_label_keys",)

    max_skew: int = Field(gt=0)
    topology_key: str = Field(min_length=1)
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    min_domains: int = Field(default=1, gt=0)
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class PodTopologySpreadArgs(Args):
    default_constraints: tuple[_DefaultConstraint, ...] = ()
    defaulting_type: Literal["System", "List"] = "System"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        constraints = self.default_constraints
        if constraints and self.defaulting_type == "System":
            raise ValueError("defaultConstraints needs defaultingType: List")
        if len({(c.topology_key, c.when_unsatisfiable) for c in constraints}) < len(constraints):
            raise ValueError("two defaultConstraints have the same topologyKey and whenUnsatisfiable")
        return self


class _Rule(NamedTuple):
    """A constraint as it applies to one pod."""

    constraint: TopologySpreadConstraint
    selector: PodSelector
    topology: TopologySpec
    own: bool  # whether the pod itself adds to the skew


def _requirements(constraint: TopologySpreadConstraint, pod: Pod) -> frozenset[Requirement] | None:
    if constraint.label_selector is None:
        return None
    requirements = constraint.label_selector.requirements()
    for key in constraint.match_label_keys:
        if key in pod.labels:
            requirements |= {Requirement(key, "In", (pod.labels[key],))}
    return requirements


class PodTopologySpread(FilterPlugin, ScorePlugin):
    name = "PodTopologySpread"
    args_type = PodTopologySpreadArgs
    idle_at = ("preFilter", "preScore")

    def __init__(self, args: PodTopologySpreadArgs, handle: Handle) -> None:
        super().__init__(args, handle)
        self._system = args.defaulting_type == "System"
        listed = [TopologySpreadConstraint(**given.model_dump()) for given in args.default_constraints]
        self._defaults = _SYSTEM_DEFAULTS if self._system else tuple(listed)
        self._hard_defaults = any(c.when_unsatisfiable != _SOFT for c in self._defaults)
        self._workloads = handle.shared(Workloads) if self._defaults else None
        self._pods = handle.shared(MatchingPods)
        self._domains = handle.shared(Domains)

    def events_to_register(self) -> Sequence[Registration[Any]]:
        node_changes = Action.UPDATE_NODE_LABEL | Action.UPDATE_NODE_TAINT
        workloads = (SERVICE, *CONTROLLERS) if self._hard_defaults else ()
        return [
            Registration(POD, Action.ALL, self._pod_helps, when=_changes_counts),
            Registration(NODE, Action.ADD | Action.DELETE | node_changes, self._node_helps),
            *(Registration(kind, Action.ALL, _workload_helps) for kind in workloads),
        ]

    def filter(self, pod: Pod, state: CycleState, rows: slice) -> Sequence[Refusal]:
        if not pod.shape.topology_spread_constraints and not self._hard_defaults:
            return ()
        skewed = unlabelled = None
        for rule in self._rules(pod, soft=False):
            topology = self._domains.topologies[rule.topology]
            mask = self._skewed(rule, topology, rows)
            skewed = mask if skewed is None else skewed | mask
            unlabelled = _either(unlabelled, topology.unlabelled)
        if skewed is None:
            return ()
        if unlabelled is None:
            return refuse(skewed, _SKEWED)
        unlabelled = unlabelled[rows]
        return refuse(unlabelled, _UNLABELLED, unresolvable=True) + refuse(skewed & ~unlabelled, _SKEWED)

    def score(self, pod: Pod, state: CycleState, feasible: Mask) -> Scores | None:
        rules = self._rules(pod, soft=True)
        if not rules:
            return None
        topologies = [self._domains.topologies[rule.topology] for rule in rules]
        left_out = None
        if self._needs_every_key(pod):
            for topology in topologies:
                left_out = _either(left_out, topology.unlabelled)
        ranked = feasible if left_out is None else feasible & ~left_out
        crowding = self._crowding(rules[0], topologies[0], ranked)
        for rule, topology in zip(rules[1:], topologies[1:], strict=True):
            crowding += self._crowding(rule, topology, ranked)
        among = np.rint(crowding, out=crowding)[ranked]
        if not len(among):
            return None
        lowest, highest = among.min(), among.max()
        if lowest == highest:
            return None if left_out is None else ranked * float(MAX_SCORE)
        scores: Scores = (highest + lowest - crowding) * (MAX_SCORE / highest)
        return scores if left_out is None else scores * ranked

    def _needs_every_key(self, pod: Pod) -> bool:
        """The system defaults must work in a cluster without zones."""
        return bool(pod.shape.topology_spread_constraints) or not self._system

    def _rules(self, pod: Pod, *, soft: bool) -> list[_Rule]:
        shape, peers = pod.shape, None
        constraints = shape.topology_spread_constraints
        if not constraints:
            if not self._workloads or not (peers := self._workloads.peers(pod)):
                return []
            constraints = self._defaults
        chosen = [c for c in constraints if (c.when_unsatisfiable == _SOFT) == soft]
        keys = tuple(c.topology_key for c in chosen) if self._needs_every_key(pod) else ()
        rules = []
        for constraint in chosen:
            requirements = peers or _requirements(constraint, pod)
            # kube-scheduler counts no pods for an empty selector, although the pod itself matches it.
            namespaces = frozenset((pod.namespace,) if requirements else ())
            selector = PodSelector(namespaces, requirements or frozenset(), skip_terminating=True)
            topology = TopologySpec(
                constraint.topology_key,
                keys,
                placement_of(shape) if constraint.node_affinity_policy == "Honor" else None,
                shape.tolerations if constraint.node_taints_policy == "Honor" else None,
            )
            own = not soft and requirements is not None and (not requirements or selector.matches(pod))
            rules.append(_Rule(constraint, selector, topology, own))
        return rules

    def _skewed(self, rule: _Rule, topology: Topology, rows: slice) -> Mask:
        tally = self._pods.tally(rule.selector)
        most = rule.constraint.max_skew - rule.own
        # Pods on fewer nodes than there are domains leave a domain empty.
        if len(tally.pods) >= len(topology.domains) >= max(rule.constraint.min_domains, 1):
            most += self._domains.settled(tally, topology).take(topology.domains).min()
        counts, codes = self._domains.counts(tally, topology), topology.codes[rows]
        mask: Mask = counts.take(codes) > most if len(codes) < len(counts) else (counts > most).take(codes)
        return mask

    def _crowding(self, rule: _Rule, topology: Topology, ranked: Mask) -> Scores:
        """By row. A pod weighs more where there are more domains to choose from."""
        if rule.topology.key == HOSTNAME:
            choices = np.count_nonzero(ranked)
        else:
            choices = np.count_nonzero(np.bincount(topology.codes[ranked]))
        by_domain = self._domains.counts(self._pods.tally(rule.selector), topology) * log(choices + 2)
        by_domain[1:] += rule.constraint.max_skew - 1
        return by_domain.take(topology.codes)

    def _pod_helps(self, pod: Pod, event: ClusterEvent[Pod]) -> bool:
        old, new = event.old, event.new
        if event.object.namespace != pod.namespace:
            return False
        selectors = [rule.selector for rule in self._rules(pod, soft=False)]
        return any(bool(old and s.matches(old)) != bool(new and s.matches(new)) for s in selectors)

    def _node_helps(self, pod: Pod, event: ClusterEvent[Node]) -> bool:
        rules = self._rules(pod, soft=False)
        return _part_in(rules, pod, event.old) != _part_in(rules, pod, event.new)


def _changes_counts(event: ClusterEvent[Pod]) -> bool:
    # Not UPDATE_POD_TERMINATING, which a victim gets before the API shows it terminating.
    old, new = event.old, event.new
    return not (old and new) or old.labels != new.labels or old.terminating != new.terminating


def _either(one: Mask | None, other: Mask | None) -> Mask | None:
    return other if one is None else one if other is None else one | other


def _part_in(rules: Sequence[_Rule], pod: Pod, node: Node | None) -> list[tuple[str, bool]] | None:
    """For each rule, the node's domain and whether its pods count. None if it lacks a label."""
    if node is None or any(rule.constraint.topology_key not in node.labels for rule in rules):
        return None
    suited, tolerated = suits(pod.shape, node), not bars(node.taints, pod.shape.tolerations)
    return [
        (
            node.labels[constraint.topology_key],
            (suited or spec.placement is None) and (tolerated or spec.tolerations is None),
        )
        for constraint, _, spec, _ in rules
    ]


def _workload_helps(pod: Pod, event: ClusterEvent[Any]) -> bool:
    if pod.shape.topology_spread_constraints or event.object.namespace != pod.namespace:
        return False
    return not (event.old and event.new and event.old.spec == event.new.spec)
