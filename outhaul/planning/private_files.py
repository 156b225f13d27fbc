"""What a run needs until it ends, and the ledger must not hold, as it may have passwords in it."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from outhaul import records
from outhaul.errors import BadInput, NewerFormat
from outhaul.home import write_private
from outhaul.ledger.database import encode
from outhaul.ledger.handle import RunHandle
from outhaul.planning.file_sets import FileSet
from outhaul.records import Source, decoder
from outhaul.spec.urls import redact

BLUEPRINT_FORMAT = 1
_URLS, _BLUEPRINT, _VALUES = "urls.json", "blueprint.json", "values.json"
_decode_source: Callable[[Any], Source] = decoder(Source)


def _path(handle: RunHandle, name: str) -> Path:
    return handle.ledger.home.folder("runs", handle.id) / name


def _read(handle: RunHandle, name: str) -> Any:
    return json.loads(path.read_text()) if (path := _path(handle, name)).exists() else {}


def forget_private_files(handle: RunHandle) -> None:
    for name in (_URLS, _BLUEPRINT, _VALUES):
        _path(handle, name).unlink(missing_ok=True)


def save_inputs(handle: RunHandle, inputs: Mapping[int, Sequence[Source]]) -> dict[int, Any]:
    """Keep the URLs that have passwords, and return the inputs as the ledger stores them."""
    before = load_urls(handle) if inputs else {}
    # A controller that died before its commit may have left other URLs under the same numbers.
    urls, stored = {number: own for number, own in before.items() if int(number) not in inputs}, {}
    for number, sources in inputs.items():
        shown = [redact(source.url) if "://" in source.url else source.url for source in sources]
        if shown != [source.url for source in sources]:
            urls[str(number)] = [source.url for source in sources]
        stored[number] = [
            {**records.encode(one), "url": url} for one, url in zip(sources, shown, strict=True)
        ]
    if urls != before:
        write_private(_path(handle, _URLS), encode(urls))
    return stored


def load_urls(handle: RunHandle) -> dict[str, list[str]]:
    return dict(_read(handle, _URLS))


def load_input(stored: Sequence[Any], urls: Sequence[str] | None) -> FileSet:
    sources = list(map(_decode_source, stored))
    if urls:
        sources = [source._replace(url=url) for source, url in zip(sources, urls, strict=True)]
    return FileSet.of_input(sources)


def save_blueprint(handle: RunHandle, blueprint: Mapping[str, Any]) -> None:
    write_private(_path(handle, _BLUEPRINT), encode({"format": BLUEPRINT_FORMAT, **blueprint}))


def load_blueprint(handle: RunHandle) -> dict[str, Any]:
    path = _path(handle, _BLUEPRINT)
    try:
        stored: dict[str, Any] = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        remedy = f"End the run with `outhaul cancel {handle.id}`, and run its file again."
        raise BadInput(f"cannot read the run's steps: {error}", place=str(path), remedy=remedy) from None
    if stored["format"] > BLUEPRINT_FORMAT:
        raise NewerFormat(str(path), stored["format"], BLUEPRINT_FORMAT)
    return stored


def save_values(handle: RunHandle, whole: Mapping[str, str]) -> None:
    """Add parameters that have passwords, each under its starred form."""
    if whole:
        write_private(_path(handle, _VALUES), encode(load_values(handle) | dict(whole)))


def load_values(handle: RunHandle) -> dict[str, str]:
    return dict(_read(handle, _VALUES))
