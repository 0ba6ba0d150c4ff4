"""What a configuration resolves to."""

from typing import Any

from berth.config import Configuration
from berth.core.scheduler import Scheduler
from berth.explain.explanation import WakeUp, wake_ups
from berth.explain.view import View


class ProfileView(View):
    """One profile, with its defaults filled in."""

    scheduler_name: str
    plugins: dict[str, list[str]]  # by extension point, in running order
    weights: dict[str, int]
    args: dict[str, dict[str, Any]]
    events: list[WakeUp]


class ConfigurationView(View):
    """The output of `berth config check`."""

    profiles: list[ProfileView]
    watches: list[str]
    ignored: list[str]


def configuration_view(configuration: Configuration) -> ConfigurationView:
    """Creates the plugins as `berth run` would, since only they know which events they register."""
    scheduler, profiles = Scheduler(configuration, lambda: 0.0), []
    for profile in configuration.profiles:
        registrations = scheduler.inspector.profiles[profile.name].registrations
        args = {
            plugin.name: values.model_dump(mode="json", by_alias=True, exclude=set(values.ignored))
            for plugin, values in profile.args.items()
        }
        view = ProfileView(
            scheduler_name=profile.name,
            plugins={point: [plugin.name for plugin in plugins] for point, plugins in profile.points.items()},
            weights={plugin.name: weight for plugin, weight in profile.points["score"].items()},
            args={name: values for name, values in args.items() if values},
            events=[one for plugin, own in registrations.items() for one in wake_ups(plugin.name, own)],
        )
        profiles.append(view)
    watches = sorted({kind.resource for kind in scheduler.kinds})
    return ConfigurationView(profiles=profiles, watches=watches, ignored=list(configuration.ignored))
