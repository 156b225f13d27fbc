"""`outhaul.json`: what a result holds and how it was made. A folder without one is not a result."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from outhaul.errors import NewerFormat
from outhaul.records import File
from outhaul.storage.locations import stays_inside

FORMAT = 1

is_sha256 = re.compile(r"[0-9a-f]{64}").fullmatch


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
    keys = {key: value for key, value in about.items() if key not in ("format", "files")}
    data = {"format": FORMAT, **keys, "files": [_entry(file, stored.get(file.path)) for file in files]}
    try:
        return to_json(data, indent=2) + b"\n"
    except ValueError:
        # This one is slower, but writes the lone surrogates that stand for a name's undecodable bytes.
        return json.dumps(data, indent=2).encode() + b"\n"


def _entry(file: File, stored: Stored | None) -> dict[str, Any]:
    entry: dict[str, Any] = {"path": file.path}
    if file.sha256:
        traits = {"executable": file.executable, "private": file.private, "time_rank": file.time_rank}
        entry |= {"size": file.size, "sha256": file.sha256} | {key: one for key, one in traits.items() if one}
    else:
        entry["folder"] = True
    if stored and stored.name != file.path:
        entry["stored_as"] = stored.name
    if stored and stored.version:
        entry["version"] = stored.version
    return entry
