"""From the ways of naming a target to its validated settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from outhaul.errors import BadInput
from outhaul.spec.document import SUFFIXES, read_document, validate
from outhaul.spec.files import Folder, is_url
from outhaul.spec.names import show, suggest
from outhaul.spec.targets import KINDS, Target
from outhaul.spec.tree import Null, Place
from outhaul.spec.urls import redact
from outhaul.spec.yaml_reader import read_yaml

_GIVEN = Place("the target")


def load_target(value: object) -> Mapping[str, Any] | str:
    """A target's settings, or the name of a saved block. Relative paths start at the current folder."""
    return resolve_target(value, Folder.at(), _GIVEN)


def parse_target(mapping: Mapping[str, Any]) -> Target:
    """The model of the kind of target that the mapping names."""
    return _parse(mapping, _GIVEN)


def resolve_target(value: object, folder: Folder, place: Place) -> Mapping[str, Any] | str:
    """Settings are JSON values, but for credentials, which stay `SecretStr`."""
    if isinstance(value, Target):
        given = [name for name in type(value).model_fields if name in value.model_fields_set]
        settings = {name: _plain(getattr(value, name), folder, place.at(name)) for name in given}
        return {"kind": value.kind, **settings}
    if isinstance(value, Mapping):
        return resolve_target(_parse(value, place), folder, place)
    if not isinstance(value, str | os.PathLike) or not (text := str(value).strip()):
        raise BadInput(
            "this is not a target",
            place=str(place),
            remedy="Give a kind, a mapping, a file holding one, or a saved block's name.",
        )
    if value in KINDS:
        return resolve_target({"kind": text}, folder, place)
    if text.startswith(("{", "kind:")):
        return resolve_target(read_yaml(text, str(place)), folder, place)
    location = folder.resolve(text)
    is_path = isinstance(value, os.PathLike) or text.startswith(("/", ".", "~")) or is_url(text)
    if not (is_path or text.lower().endswith(SUFFIXES) or os.path.isfile(location)):
        return text
    top = read_document(location, redact(text), "target file", [], str(place))
    if "kind" not in top.node and isinstance(top.node.get("target"), Mapping):
        top = top.at("target")
    return resolve_target(top.node, Folder.holding(location), top)


def _parse(mapping: Mapping[str, Any], place: Place) -> Target:
    kind = mapping.get("kind")
    if not isinstance(kind, str) or not kind:
        raise BadInput(
            "the target has no kind", place=str(place), remedy=f"Add kind: one of {', '.join(KINDS)}."
        )
    if kind not in KINDS:
        raise BadInput(
            f"unknown kind of target {show(kind)}",
            place=str(place.at("kind")),
            remedy=suggest(kind, KINDS, "kinds"),
        )
    model = KINDS[kind]
    unset = {key for key in model.model_fields if isinstance(mapping.get(key), Null)}
    return validate(model, {key: value for key, value in mapping.items() if key not in unset}, place)


def _plain(value: Any, folder: Folder, place: Place) -> Any:
    if isinstance(value, Path):
        if is_url(path := folder.resolve(str(value))):
            raise BadInput(
                f"{show(str(value))} is a relative path, in a file that came from a URL",
                place=str(place),
                remedy="Give an absolute path on the machine that starts the run.",
            )
        return path
    return value if isinstance(value, SecretStr) else to_jsonable_python(value)
