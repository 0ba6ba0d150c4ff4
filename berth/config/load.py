"""Loads and validates a KubeSchedulerConfiguration, or builds the default one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from pydantic.alias_generators import to_camel

from berth.config.discovery import KIND, find_configuration
from berth.config.profiles import ResolvedProfile, resolve_profile
from berth.config.registry import Registry
from berth.config.schema import ClientConnection, ConfigurationFile, LeaderElection, ProfileSection
from berth.config.validation import FieldError, ignored_fields, validate
from berth.errors import UserError
from berth.manifests.documents import path_of
from berth.plugins.volumes.binder import Binder
from common.framework.handle import Handle
from common.framework.plugin import Plugin, TurnTakingSortPlugin
from common.framework.volumes import VolumeBinder

_EMPTY_FILE = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": KIND}
_OWN_PLUGINS = [
    {"name": name}
    for name in ("CapacityScheduling", "NodeResourceTopologyMatch", "Coscheduling", "DevicePacking")
]
DEFAULT_PROFILE = {"schedulerName": "berth", "plugins": {"multiPoint": {"enabled": _OWN_PLUGINS}}}


@dataclass(frozen=True)
class Configuration:
    """A valid configuration, with its defaults applied and its plugins looked up."""

    profiles: tuple[ResolvedProfile, ...]
    leader_election: LeaderElection
    client_connection: ClientConnection
    initial_backoff: float
    max_backoff: float
    ignored: tuple[str, ...]  # fields that are set and have no effect
    profile_sections: tuple[ProfileSection, ...]  # the profiles as they were written
    # Makes `Handle.volume_binder`. It is named here so that the core imports no plugin.
    volume_binder: Callable[[Handle], VolumeBinder] = Binder
    flush_after: float | None = None  # replaces the queue's FLUSH_AFTER in a replay; no file can set it


def load_configuration(path: Path | None) -> Configuration:
    """Without a path, the default configuration. An error names the file and the line."""
    if path is None:
        return parse_configuration(_EMPTY_FILE)
    document = find_configuration(path)
    try:
        return parse_configuration(document.content)
    except FieldError as error:
        raise UserError(f"{document.where(path_of(error.field))}: {error}") from None


def parse_configuration(content: object, more_plugins: Iterable[type[Plugin]] = ()) -> Configuration:
    if isinstance(content, dict) and content.get("kind", KIND) != KIND:
        raise FieldError("kind", f"expected {KIND}, not {content['kind']!r:.80}")
    file, registry = validate(ConfigurationFile, content), Registry(more_plugins)
    sections = file.profiles or [ProfileSection.model_validate(DEFAULT_PROFILE)]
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
        if profiles and _sort_order(profile) != _sort_order(profiles[0]):
            raise FieldError(f"{path}.plugins.queueSort", "all profiles share one queue, so they must agree")
        _check_shared_args(profile, section, path, profiles)
        profiles.append(profile)
    return Configuration(
        tuple(profiles),
        file.leader_election,
        file.client_connection,
        file.pod_initial_backoff_seconds,
        file.pod_max_backoff_seconds,
        (*_old_version(file), *ignored_fields(file), *(field for one in profiles for field in one.ignored)),
        tuple(sections),
    )


def _check_shared_args(
    profile: ResolvedProfile, section: ProfileSection, path: str, earlier: list[ResolvedProfile]
) -> None:
    places = {entry.name: f".pluginConfig[{index}].args" for index, entry in enumerate(section.plugin_config)}
    for plugin, args in profile.args.items():
        for name, other in product(args.same_in_all_profiles, earlier):
            if getattr(other.args.get(plugin, args), name) != getattr(args, name):
                raise FieldError(
                    path + places.get(plugin.name, ""),
                    f"{to_camel(name)} differs from that of the profile {other.name!r}; "
                    f"give {plugin.name} the same in every profile",
                )


def _sort_order(profile: ResolvedProfile) -> type[Plugin]:
    """Equal for profiles that sort the queue alike."""
    (plugin,) = profile.points["queueSort"]
    return TurnTakingSortPlugin if issubclass(plugin, TurnTakingSortPlugin) else plugin


def _old_version(file: ConfigurationFile) -> list[str]:
    """The fields of these versions mean what v1's do, but their defaults were different."""
    version = file.api_version.rpartition("/")[2]
    if version not in ("v1beta1", "v1beta2"):
        return []
    return [f"apiVersion ({version} is read as v1, with v1's default plugins and weights)"]
