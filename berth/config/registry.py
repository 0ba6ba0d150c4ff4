"""Finds plugins by name: the standard ones, and all in the entry-point group `berth.plugins`."""

from collections.abc import Iterable
from importlib.metadata import entry_points

from berth.config.validation import FieldError, suggestion
from berth.plugins.defaults import DEFAULT_PLUGINS
from common.framework.plugin import Plugin


class Registry:
    def __init__(self, more: Iterable[type[Plugin]] = ()) -> None:
        self._loaded = {plugin.name: plugin for plugin in (*(plugin for plugin, _ in DEFAULT_PLUGINS), *more)}
        # Loaded on demand, so that a broken package troubles only those who enable it.
        self._entry_points = {entry.name: entry for entry in entry_points(group="berth.plugins")}

    @property
    def names(self) -> set[str]:
        return self._loaded.keys() | self._entry_points.keys()

    def get(self, name: str, field: str) -> type[Plugin]:
        if name not in self.names:
            raise FieldError(field, f"there is no plugin {name!r:.80}; {suggestion(name, self.names)}")
        if name not in self._loaded:
            entry = self._entry_points[name]
            try:
                plugin = entry.load()
            except Exception as error:
                raise FieldError(field, f"cannot load {name} from {entry.value}: {error!r}") from error
            is_plugin = isinstance(plugin, type) and issubclass(plugin, Plugin)
            if not is_plugin or getattr(plugin, "name", None) != name:
                raise FieldError(field, f"{entry.value} must be a Plugin class whose `name` is {name!r}")
            self._loaded[name] = plugin
        return self._loaded[name]
