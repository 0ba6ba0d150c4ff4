"""From a file, or from nothing, to a checked configuration."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from berth.config.profiles import ResolvedProfile, resolve_profile
from berth.config.registry import Registry
from berth.config.schema import ClientConnection, ConfigurationFile, LeaderElection, ProfileSection
from berth.config.validation import FieldError, ignored_fields, validate
from berth.errors import UserError
from berth.manifests.documents import path_of, read_documents
from common.framework.plugin import Plugin

_EMPTY_FILE = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
_BOTH_PLUGINS = [{"name": "CapacityScheduling"}, {"name": "NodeResourceTopologyMatch"}]
_DEFAULT_PROFILE = {"schedulerName": "berth", "plugins": {"multiPoint": {"enabled": _BOTH_PLUGINS}}}


@dataclass(frozen=True)
class Configuration:
    profiles: tuple[ResolvedProfile, ...]
    leader_election: LeaderElection
    client_connection: ClientConnection
    initial_backoff: float
    max_backoff: float
    ignored: tuple[str, ...]  # fields that are set and have no effect


def load_configuration(path: Path | None) -> Configuration:
    if path is None:
        return parse_configuration(_EMPTY_FILE)
    documents = read_documents(path)
    if len(documents) != 1:
        raise UserError(f"{path}: expected one KubeSchedulerConfiguration, found {len(documents)} documents")
    try:
        return parse_configuration(documents[0].content)
    except FieldError as error:
        raise UserError(f"{documents[0].where(path_of(error.field))}: {error}") from None


def parse_configuration(content: object, more_plugins: Iterable[type[Plugin]] = ()) -> Configuration:
    if isinstance(content, dict) and content.get("kind", _EMPTY_FILE["kind"]) != _EMPTY_FILE["kind"]:
        raise FieldError("kind", f"expected KubeSchedulerConfiguration, not {content['kind']!r:.80}")
    file, registry = validate(ConfigurationFile, content), Registry(more_plugins)
    sections = file.profiles or [ProfileSection.model_validate(_DEFAULT_PROFILE)]
    profiles: list[ResolvedProfile] = []
    for index, section in enumerate(sections):
        path = f"profiles[{index}]"
        if not section.scheduler_name and len(sections) > 1:
            raise FieldError(
                f"{path}.schedulerName", "this field is required where there are several profiles"
            )
        profile = resolve_profile(section, path, registry)
        if any(other.name == profile.name for other in profiles):
            raise FieldError(f"{path}.schedulerName", f"another profile is named {profile.name!r}")
        if profiles and profile.points["queueSort"].keys() != profiles[0].points["queueSort"].keys():
            raise FieldError(f"{path}.plugins.queueSort", "all profiles share one queue, so they must agree")
        profiles.append(profile)
    return Configuration(
        tuple(profiles),
        file.leader_election,
        file.client_connection,
        file.pod_initial_backoff_seconds,
        file.pod_max_backoff_seconds,
        (*ignored_fields(file), *(field for profile in profiles for field in profile.ignored)),
    )
