"""Outside plugins rely on these. Add to the lists; never take from them."""

import inspect

from berth import sdk
from common.framework.plugin import EXTENSION_POINTS

NAMES = """MAX_SCORE NAMESPACE NODE POD Action Args Bind BindPlugin ClusterEvent CycleState FilterPlugin
    Handle Kind Mask Node NodeFilterPlugin NodeScorePlugin Patch PermitPlugin Plan Plugin Pod PostBindPlugin
    PostFilterPlugin PreBindPlugin PreEnqueuePlugin PreFilterPlugin PreScorePlugin QueueSortPlugin Record
    RecordEvent Refusal Registration ReservePlugin ScorePlugin Scores Unschedulable Unstructured Wait
    format_quantity parse_quantity"""

SIGNATURES = """
    Plugin.__init__ args handle
    Plugin.events_to_register
    PreEnqueuePlugin.pre_enqueue pod
    QueueSortPlugin.sort_key pod
    PreFilterPlugin.pre_filter pod state
    FilterPlugin.filter pod state rows
    NodeFilterPlugin.filter_node pod node
    PostFilterPlugin.post_filter pod state
    PreScorePlugin.pre_score pod state feasible
    ScorePlugin.score pod state feasible
    NodeScorePlugin.score_node pod node
    ReservePlugin.reserve pod state node
    ReservePlugin.unreserve pod state node
    PermitPlugin.permit pod state node
    PreBindPlugin.pre_bind pod state node
    BindPlugin.bind pod state node annotations
    PostBindPlugin.post_bind pod state node
    Handle.now
    Handle.lister kind
    Handle.subscribe kind handler
    Handle.shared factory
    Handle.emit decision
    Handle.call_at when callback
    Handle.allow pod plugin
    Handle.reject pod plugin message
    Kind.custom api_version name plural namespaced
    Registration.__init__ kind actions hint when topics
    Refusal.__init__ mask reason unresolvable resources need
    Unschedulable.__init__ message need retry_at
    Wait.__init__ seconds message
"""


def test_the_names_are_pinned_and_cover_every_extension_point():
    assert sorted(sdk.__all__) == sorted(NAMES.split())
    assert set(EXTENSION_POINTS.values()) <= {getattr(sdk, name) for name in sdk.__all__}


def test_the_signatures_are_pinned():
    for path, *expected in map(str.split, SIGNATURES.strip().splitlines()):
        owner, method = path.split(".")
        parameters = inspect.signature(getattr(getattr(sdk, owner), method)).parameters
        assert [name for name in parameters if name != "self"] == expected, path
