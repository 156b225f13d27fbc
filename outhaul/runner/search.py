"""Finding the files that an input's path stands for, on the controller's disk or on a host's."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Sequence

from outhaul.records import Source

from .files import stamp
from .hash_cache import Hashes
from .patterns import Exclusions, matches, split_glob

MOST_NAMES = 1_000_000


class Match(NamedTuple):
    """A file or folder that the path names, or that the glob matches."""

    path: str
    in_glob: str
    """For a glob, its path below the folder where the wildcards start."""
    files: Sequence[Source]
    """Each file and empty folder in it. A `name` is the text to add to `path`: "" or "/a/b"."""


class Search:
    """Hashes each file only once. Neither a wildcard nor a folder leads to the real paths in `skip`.

    Nor does one lead to those in `published`, unless it starts at one of them.
    """

    def __init__(self, hashes: Hashes, skip: frozenset[str], published: frozenset[str] = frozenset()) -> None:
        self._hashes = hashes
        self._skip = skip
        self._published = published
        self._hidden = skip | published
        self._files: dict[str, Source] = {}

    def find(self, path: str, exclude: Sequence[str] = ()) -> list[Match]:
        """`path` is absolute. The list is empty if nothing is there. Raises `OSError`."""
        start, pattern = (path, []) if os.path.lexists(path) else split_glob(path, os.path.lexists)
        means_published = self._published and os.path.realpath(start) in self._published
        walk = _Walk(
            self._skip if means_published else self._hidden,
            Exclusions(exclude, os.path.normpath(start)) if exclude else None,
        )
        if pattern:
            tops = [(f"{start}/{match}", match) for match in walk.glob(start or "/", pattern)]
            tops = [top for top in tops if not path.endswith("/") or os.path.isdir(top[0])]
        else:
            tops = [(path, "")] if os.path.lexists(path) else []
        if not tops:
            # A folder that may not be entered is another problem than a name that is not there.
            with suppress(FileNotFoundError, NotADirectoryError):
                os.lstat(path)
        # Tidying a path that has ".." could change where it leads, through a link.
        tops = [(top if ".." in top else os.path.normpath(top), match) for top, match in tops]
        listed = [(top, match, list(walk.files(top, match))) for top, match in tops]
        for top, _, files in listed:
            for inner, status in files:
                if top + inner not in self._files:
                    self._hashes.start(top + inner, status)
        return [Match(top, match, list(self._sources(top, files))) for top, match, files in listed]

    def _sources(self, top: str, files: Sequence[tuple[str, os.stat_result]]) -> Iterator[Source]:
        times = {status.st_mtime_ns for _, status in files if stat.S_ISREG(status.st_mode)}
        ranks = {time: rank for rank, time in enumerate(sorted(times))}
        for inner, status in files:
            if stat.S_ISDIR(status.st_mode):
                yield Source(inner, top + inner)
            else:
                yield self._file(top + inner, status)._replace(
                    name=inner, time_rank=ranks[status.st_mtime_ns]
                )

    def _file(self, path: str, status: os.stat_result) -> Source:
        if path not in self._files:
            sha256, settled = self._hashes.of(path, status)
            self._files[path] = Source(
                "",
                path,
                sha256,
                status.st_size,
                executable=bool(status.st_mode & stat.S_IXUSR),
                private=not status.st_mode & 0o044,
                stamp=stamp(status) if settled else "",
            )
        return self._files[path]


class _Walk:
    """One search of folders. It follows links, except those that lead back to where it has been."""

    def __init__(self, skip: frozenset[str], exclusions: Exclusions | None) -> None:
        self._skip = skip
        self._exclusions = exclusions
        self._seen = 0

    def files(self, path: str, match: str) -> Iterator[tuple[str, os.stat_result]]:
        """Each file and empty folder at or under `path`, as the text to add to it."""
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            return iter([("", status)])
        found = self._files(path, f"{match}/" if match else "", (os.path.realpath(path),))
        return ((file[len(path.rstrip("/")) :].rstrip("/"), status) for file, status in found)

    def glob(self, folder: str, pattern: Sequence[str]) -> list[str]:
        """The matches, relative to `folder`."""
        if not os.path.isdir(folder):
            return []
        return sorted(set(self._glob(folder, "", pattern, (os.path.realpath(folder),))))

    def _files(self, path: str, below: str, trail: tuple[str, ...]) -> Iterator[tuple[str, os.stat_result]]:
        empty = True
        for entry, deeper in self._children(path, below, trail):
            if deeper:
                yield from self._files(entry.path, f"{below}{entry.name}/", deeper)
            elif stat.S_ISREG((status := entry.stat()).st_mode):
                yield entry.path, status
            else:
                continue
            empty = False
        if empty:
            yield path, os.stat(path)

    def _glob(self, path: str, below: str, pattern: Sequence[str], trail: tuple[str, ...]) -> Iterator[str]:
        first, rest = pattern[0], pattern[1:]
        anywhere = first == "**" and bool(rest)
        if anywhere:
            yield from self._glob(path, below, rest, trail)
        for entry, deeper in self._children(path, below, trail):
            if entry.name != first and not matches(entry.name, first):
                continue
            if not rest:
                yield below + entry.name
            elif deeper:
                yield from self._glob(
                    entry.path, f"{below}{entry.name}/", pattern if anywhere else rest, deeper
                )

    def _children(
        self, path: str, below: str, trail: tuple[str, ...]
    ) -> Iterator[tuple[os.DirEntry[str], tuple[str, ...]]]:
        """A folder's entries in order. Each that is a folder comes with the real paths that lead into it.

        `below` is its place under the top of the search, with a final slash.
        """
        with os.scandir(path) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        self._seen += len(entries)
        if self._seen > MOST_NAMES:
            raise OSError(f"it covers more than {MOST_NAMES:,} files and folders")
        for entry in entries:
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if self._exclusions and self._exclusions.names(below + entry.name, is_folder):
                continue
            if not is_folder:
                if f"{trail[-1]}/{entry.name}" not in self._skip:
                    yield entry, ()
                continue
            real = os.path.realpath(entry.path)
            above = real.rstrip("/") + "/"
            if real not in self._skip and not any(f"{place}/".startswith(above) for place in trail):
                yield entry, (*trail, real)
