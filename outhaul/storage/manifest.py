"""`outhaul.json`: what a result holds and how it was made. A folder without one is not a result."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from json.encoder import encode_basestring
from typing import Any, NamedTuple

from pydantic_core import from_json

from outhaul.errors import NewerFormat
from outhaul.storage.locations import stays_inside
from outhaul.values import File

FORMAT = 1

is_sha256 = re.compile(r"[0-9a-f]{64}").fullmatch

# `indent` would select the encoder that is written in Python, which is several times slower.
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def _decode(content: bytes) -> Any:
    try:
        return from_json(content)
    except ValueError:
        # This one is slower, but reads the lone surrogates that stand for a name's undecodable bytes.
        return json.loads(content.decode())


class NotAManifest(ValueError):
    """The file is damaged, or was never ours."""


class Stored(NamedTuple):
    """How an object store holds a file."""

    name: str
    """The file's path, unless the store cannot hold that name."""
    version: str = ""
    """The store's own checksum at delivery."""


class Manifest:
    """A parsed manifest. Raises `NotAManifest`, or `NewerFormat` that names `place`."""

    __slots__ = ("_stored", "content", "data", "files")

    def __init__(self, content: bytes, place: str = "") -> None:
        self.content = content
        self._stored: dict[str, Stored] = {}
        try:
            self.data: dict[str, Any] = _decode(content)
            if self.data["format"] > FORMAT:
                raise NewerFormat(place, self.data["format"], FORMAT)
            self.files: Sequence[File] = [self._file(entry) for entry in self.data["files"]]
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise NotAManifest(place) from error

    @property
    def fingerprint(self) -> str:
        """Names everything that the result depends on. A checkpoint may have none."""
        return str(self.data.get("fingerprint") or "")

    @property
    def run(self) -> str:
        """The run that made the result."""
        return str(self.data.get("run") or "")

    def amended(self, about: Mapping[str, Any]) -> bytes:
        """A manifest of the same files, with these keys changed."""
        return encode_manifest({**self.data, **about}, self.files, self._stored)

    def stored(self, path: str) -> Stored:
        return self._stored.get(path) or Stored(path)

    def _file(self, entry: dict[str, Any]) -> File:
        path = entry["path"]
        if not stays_inside(path):
            raise ValueError(path)
        if "version" in entry or "stored_as" in entry:
            self._stored[path] = Stored(entry.get("stored_as", path), entry.get("version", ""))
            if not stays_inside(self._stored[path].name):
                raise ValueError(path)
        if entry.get("folder"):
            return File(path, 0, "")
        if entry["size"] < 0 or not is_sha256(entry["sha256"]):
            raise ValueError(path)
        executable, private = entry.get("executable", False), entry.get("private", False)
        return File(path, entry["size"], entry["sha256"], executable, private, int(entry.get("time_rank", 0)))


def encode_manifest(about: Mapping[str, Any], files: Sequence[File], stored: Mapping[str, Stored]) -> bytes:
    """A manifest with one line for each key and for each file."""
    lines = [f'{{\n  "format": {FORMAT}']
    for key, value in about.items():
        if key != "format" and key != "files":
            lines.append(f"{encode_basestring(key)}: {_value(value)}")
    entries = ",\n    ".join([_entry(file, stored.get(file.path)) for file in files])
    lines.append(f'"files": [\n    {entries}\n  ]\n}}\n')
    # A name that is not UTF-8 has lone surrogates, and Python's escape for them is also JSON's.
    return ",\n  ".join(lines).encode(errors="backslashreplace")


def _value(value: Any) -> str:
    """The encoder takes longer to start than to encode the plain values that most keys have."""
    kind = type(value)
    if kind is str:
        return encode_basestring(value)
    if kind is int or (kind is float and math.isfinite(value)) or (kind is dict and not value):
        return repr(value)
    return "null" if value is None else _encode(value)


def _entry(file: File, stored: Stored | None) -> str:
    text = f'"size": {file.size}, "sha256": "{file.sha256}"' if file.sha256 else '"folder": true'
    if file.executable and file.sha256:
        text += ', "executable": true'
    if file.private and file.sha256:
        text += ', "private": true'
    if file.time_rank and file.sha256:
        text += f', "time_rank": {file.time_rank}'
    if stored and stored.name != file.path:
        text += f', "stored_as": {encode_basestring(stored.name)}'
    if stored and stored.version:
        text += f', "version": {encode_basestring(stored.version)}'
    return f'{{"path": {encode_basestring(file.path)}, {text}}}'
