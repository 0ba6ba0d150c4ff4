"""The kopf handlers: each decodes a review, gathers what the decision needs, and answers.

Which requests come here is up to the webhook configurations, which the chart installs.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import kopf
import msgspec
from msgspec.structs import replace
from prometheus_client import Counter

from berth.operator import pods, quotas, resizes
from berth.operator.cache import OperatorCache
from berth.operator.resize_reviews import ResizeReviews
from berth.operator.warnings import warnings_of
from common.kube.errors import ApiError
from common.objects.pod import decode_pod
from crds.elasticquota import ELASTIC_QUOTA, decode_quota

log = logging.getLogger(__name__)

_Object = Mapping[str, Any]


def _json(body: _Object) -> bytes:
    return msgspec.json.encode(dict(body))


def _user(userinfo: _Object) -> pods.User:
    return pods.User(userinfo.get("username", ""), tuple(userinfo.get("groups") or ()))


class Webhooks:
    """The handlers of /route, /pods, /resizes and /quotas."""

    def __init__(self, cache: OperatorCache, schedulers: Sequence[str], denials: Counter) -> None:
        self._cache, self._schedulers, self._denials = cache, schedulers, denials
        self._resizes = ResizeReviews(cache)

    def register(self, registry: kopf.OperatorRegistry) -> None:
        quota = *ELASTIC_QUOTA.api_version.split("/"), ELASTIC_QUOTA.plural
        pod = "", "v1", "pods"
        kopf.on.mutate(*pod, id="route", registry=registry)(self._route)
        kopf.on.validate(*pod, id="pods", registry=registry)(self._pod)
        kopf.on.validate(*pod, id="resizes", subresource="resize", registry=registry)(self._resize)
        kopf.on.validate(*quota, id="quotas", registry=registry)(self._quota)

    async def _route(self, *, body: _Object, userinfo: _Object, patch: kopf.Patch, **_: Any) -> None:
        pod = decode_pod(_json(body))
        if (name := pods.route(pod, self._schedulers, _user(userinfo))) != pod.scheduler_name:
            patch.spec["schedulerName"] = name

    async def _pod(self, *, body: _Object, userinfo: _Object, warnings: list[str], **request: Any) -> None:
        warnings += warnings_of(dict(body))
        pod, user = decode_pod(_json(body)), _user(userinfo)
        if request["old"] is None:
            denial = pods.deny_creation(pod, self._schedulers, user)
        else:
            denial = pods.deny_update(decode_pod(_json(request["old"])), pod, user)
        if denial:
            self._deny("pods", pod.key, denial)

    async def _resize(self, *, body: _Object, dryrun: bool, **request: Any) -> None:
        old, new = decode_pod(_json(request["old"])), resizes.as_if_feasible(_json(body))
        new = replace(new, metadata=replace(new.metadata, uid=old.uid))  # the server has removed it
        if not (more := resizes.growth(old, new)):
            return
        if behind := self._cache.behind():
            self._deny_for_now("resizes", old.key, behind)
        try:
            denial = await self._resizes.deny(old, new, more, dry_run=dryrun)
        except ApiError as error:
            self._deny_for_now("resizes", old.key, error)
        if denial:
            self._deny("resizes", old.key, denial)

    async def _quota(self, *, body: _Object, warnings: list[str], **request: Any) -> None:
        warnings += warnings_of(dict(body))
        new = decode_quota(_json(body))
        old = None if request["old"] is None else decode_quota(_json(request["old"]))
        try:
            stored = await self._cache.fresh_quotas(new.key, new.spec.parent if new.spec else None)
        except ApiError as error:
            self._deny_for_now("quotas", new.key, error)
        result = quotas.review(old, new, stored, self._cache.allocatable)
        warnings += result.warnings
        if result.denial:
            self._deny("quotas", new.key, result.denial)

    def _deny_for_now(self, webhook: str, key: str, cause: object) -> NoReturn:
        self._deny(webhook, key, f"the operator cannot read the cluster ({cause}); try again", 503)

    def _deny(self, webhook: str, key: str, message: str, code: int = 403) -> NoReturn:
        log.info("Denied %s (%s): %s", key, webhook, message)
        self._denials.labels(webhook).inc()
        raise kopf.AdmissionError(message, code)
