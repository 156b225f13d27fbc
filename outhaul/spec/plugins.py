"""Naming and finding the plugins of a file and its steps."""

import os
import re
from collections.abc import Sequence

from outhaul.errors import BadInput
from outhaul.spec import files, model
from outhaul.spec.names import check_folder_name, slug
from outhaul.spec.plan import PluginSource
from outhaul.spec.tree import Place
from outhaul.spec.urls import last_part


def find_plugins(
    given: Sequence[model.Plugin], folder: files.Folder, place: Place
) -> dict[str, PluginSource]:
    """Plugins by the variable that will hold their folder."""
    found: dict[str, PluginSource] = {}
    for index, plugin in enumerate(given):
        where = str(place.at(index))
        source = folder.resolve(plugin.source)
        if not files.is_url(source) and not os.path.exists(source):
            raise files.missing(source, "plugin", where)
        name = plugin.name or _default_name(source)
        check_folder_name(name, "plugin", where)
        variable = "OUTHAUL_PLUGIN_" + re.sub(r"[^A-Za-z0-9]", "_", name).upper()
        if variable in found:
            raise BadInput(
                f"two plugins would both be at ${variable}",
                place=where,
                remedy="Give one another name: {name: ..., source: ...}.",
            )
        found[variable] = PluginSource(name, source, plugin.setup, where)
    return found


def register(plugin: PluginSource, step: str, plugins: dict[str, PluginSource]) -> str:
    """The plugin's key. Steps may use different plugins of one name."""
    for key, other in plugins.items():
        if other._replace(place=plugin.place) == plugin:
            return key
    key = f"{plugin.name}@{step}" if plugin.name in plugins else plugin.name
    plugins[key] = plugin
    return key


def _default_name(source: str) -> str:
    name = last_part(source)
    return slug(name if os.path.isdir(source) else re.sub(r"(?i)(?<=.)(\.tar)?\.[a-z]\w*$", "", name))
