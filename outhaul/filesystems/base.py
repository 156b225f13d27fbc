"""What Outhaul's file systems for S3 and Azure have in common."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

Info = dict[str, Any]


class Piece(NamedTuple):
    """Some bytes of an object, with what the same reply said of the whole."""

    data: bytes
    size: int
    version: str


class Store:
    """A file system that reads a range, or lists a tree, in one request."""

    alias: ClassVar[str]
    """Its protocol inside a chain of URLs. The usual ones stay with the classes that other code expects."""
    lacks_credentials = False
    """Whether it found no credentials, and has been refused for that."""

    def read_range(self, path: str, start: int, end: int) -> Piece | None:
        """None if the object ends at or before `start`. Raises `FileNotFoundError`."""
        raise NotImplementedError


def plain_etag(etag: str | None) -> str:
    return (etag or "").removeprefix("W/").strip('"')


def tree(top: str, listed: Iterable[Info], withdirs: bool, detail: bool) -> dict[str, Info] | list[str]:
    """What `find` returns for the objects listed under `top`. A name that ends with a slash is a folder."""
    found: dict[str, Info] = {}
    folders = set()
    for info in listed:
        folder, _, last = info["name"].rpartition("/")
        if last:
            found[info["name"]] = info
        while len(folder) > len(top) and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    if withdirs:
        found = {name: {"name": name, "type": "directory", "size": 0} for name in folders} | found
    return dict(sorted(found.items())) if detail else sorted(found)
