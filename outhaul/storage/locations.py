"""Paths and URLs as text. Nothing here touches a disk or imports fsspec."""

import os
import re
from collections.abc import Iterator
from urllib.parse import quote

from outhaul.spec.urls import is_web as is_web
from outhaul.spec.urls import last_part
from outhaul.spec.urls import redact as redact

BOOKKEEPING = ".outhaul"
"""The folder in the results where Outhaul keeps its own files."""

_URL = re.compile(r"(?:[a-z]+::)*[A-Za-z][A-Za-z0-9+.-]*://")
_FILE = re.compile(r"(?:file|local)://(?:localhost(?=/))?")
_LINK = re.compile(r"::(?=[A-Za-z][A-Za-z0-9+.-]*://)")
_BAD_PARTS = frozenset(("", ".", ".."))


def local_path(location: str) -> str | None:
    """The path that a path or a `file://` URL names. None for any other URL."""
    if match := _FILE.match(location):
        return location[match.end() :]
    return None if _URL.match(location) else location


def split_chain(url: str) -> tuple[str, str]:
    """Cut `zip://a.csv::s3://b/c.zip` after the part that names the file. A plain URL has no rest."""
    link = _LINK.search(url, url.find("://") + 1)
    return (url[: link.start()], url[link.start() :]) if link else (url, "")


def locate(url: str, folder: str) -> str:
    """The absolute path or URL of something inside `url`."""
    path = local_path(url)
    head, rest = split_chain(url) if path is None else (path, "")
    if not folder:
        return head + rest
    return f"{head}{folder}{rest}" if head.endswith("/") else f"{head}/{folder}{rest}"


def base_name(url: str) -> str:
    """The name of the file or folder that a URL stands for: `a.csv` for `zip://a.csv::s3://b/c.zip`."""
    return last_part(url if is_web(url) else split_chain(url)[0])


def escape(name: str) -> str:
    """A file name that every store can hold, and that stands for this text alone."""
    return quote(os.fsencode(name), safe="").replace(".", "%2E")


def stays_inside(path: str) -> bool:
    """Whether this is a relative path in its plainest form, which a file system can hold."""
    if "\0" in path or not _BAD_PARTS.isdisjoint(path.split("/")):
        return False
    if not path.isascii():
        try:
            os.fsencode(path)
        except UnicodeError:
            return False
    return True


def parents(path: str) -> Iterator[str]:
    """The folders that a relative path passes through, deepest first."""
    while path := path.rpartition("/")[0]:
        yield path
