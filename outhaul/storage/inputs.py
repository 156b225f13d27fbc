"""From the entries of `inputs` to the files that a job's folder starts with."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from outhaul.errors import BadInput
from outhaul.records import Input, Source
from outhaul.storage import remote
from outhaul.storage.errors import SourceError, cause
from outhaul.storage.hashes import Hashes
from outhaul.storage.locations import (
    BOOKKEEPING,
    base_name,
    is_web,
    local_path,
    locate,
    parents,
    redact,
    split_chain,
    stays_inside,
)
from outhaul.storage.remote import Entry
from outhaul.storage.sources import measure, read_location
from outhaul.storage.trees import Walk, glob_listing, is_glob, split_glob

_CHOOSE_A_NAME = "Choose its place in the job's folder with a mapping: {name: source}."


class InputResolver:
    """Finds and hashes inputs, each only once.

    Relative paths start at `folder`. Neither a wildcard nor the search of a folder leads into `skip`.
    """

    def __init__(self, folder: Path, cache: Path | None = None, *, skip: Sequence[str] = ()) -> None:
        self._folder = os.path.abspath(folder)
        self._starts = [path.rstrip("/") + "/" for path in (self._folder, os.path.realpath(folder))]
        skipped = [os.path.realpath(path) for path in map(local_path, skip) if path]
        self._skip = frozenset([*skipped, *(locate(path, BOOKKEEPING) for path in skipped)])
        self._hashes = Hashes(cache)
        self._resolved: dict[Input, tuple[Source, ...]] = {}
        self._files: dict[str, Source] = {}

    def resolve(self, input: Input) -> tuple[Source, ...]:
        """Raises `BadInput`."""
        key = input._replace(place="")
        if key not in self._resolved:
            self._resolved[key] = self._resolve(input)
        return self._resolved[key]

    def close(self) -> None:
        self._hashes.save()

    def _resolve(self, input: Input) -> tuple[Source, ...]:
        if input.optional and not input.source:
            return ()
        if not input.source or "\0" in input.source:
            raise BadInput(
                f"{input.source!r} cannot be the name of an input",
                place=input.place,
                remedy="Check the parameters that it is made from.",
            )
        path = local_path(input.source)
        try:
            found = self._remote(input) if path is None else self._local(input, path)
            sources = merge_sources([[source for source in found if source.name or source.key]])
        except SourceError as error:
            raise BadInput(str(error), place=input.place, remedy=_CHOOSE_A_NAME) from None
        except BadInput as error:
            raise BadInput(error.problem, place=input.place, remedy=error.remedy) from None
        except Exception as error:
            culprit = getattr(error, "filename", None) if path else None
            raise BadInput(
                f"cannot read the input {redact(culprit or input.source)}: {cause(error)}",
                place=input.place,
                remedy="Check that it is there and that you may read it.",
            ) from None
        for source in sources:
            if not stays_inside(source.name):
                raise BadInput(
                    f"the input {redact(source.url)} cannot be {source.name!r} in the job's folder",
                    place=input.place,
                    remedy=_CHOOSE_A_NAME,
                )
        return tuple(s._replace(shared=input.shared, cached=True) if s.key else s for s in sources)

    def _local(self, input: Input, written: str) -> Iterator[Source]:
        path = os.path.join(self._folder, written)
        if written.startswith("~") and not os.path.lexists(path):
            path = os.path.join(self._folder, os.path.expanduser(written))
        walk = Walk(self._skip)
        if os.path.lexists(path):
            tops = [(path, _chosen(input, os.path.basename(os.path.normpath(path))))]
        else:
            start, pattern = split_glob(path, os.path.lexists)
            matches = walk.glob(start or "/", pattern) if pattern else []
            tops = [(f"{start}/{match}", _chosen(input, match, inside=True)) for match in matches]
            if path.endswith("/"):
                tops = [top for top in tops if os.path.isdir(top[0])]
        if not tops:
            # A folder that may not be entered is another problem than a name that is not there.
            with suppress(FileNotFoundError, NotADirectoryError):
                os.lstat(path)
            nearest = _nearest(path)
            if nearest and not os.path.isabs(written):
                nearest = nearest.removeprefix(self._starts[0])
            raise _missing(input, nearest, f"Relative paths start at {self._folder}.")
        for top, chosen in tops:
            # Tidying a path that has ".." could change where it leads, through a link.
            top = top if ".." in top else os.path.normpath(top)
            name = self._default_name(top) if chosen is None else chosen
            files = list(walk.files(top))
            times = {status.st_mtime_ns for _, status in files if stat.S_ISREG(status.st_mode)}
            ranks = {time: rank for rank, time in enumerate(sorted(times))}
            for inner, status in files:
                source = self._local_file(name + inner if name else inner[1:], top + inner, status)
                rank = source.key and ranks[status.st_mtime_ns]
                yield source._replace(time_rank=rank) if rank else source

    def _default_name(self, path: str) -> str:
        path = os.path.normpath(path)
        for start in self._starts:
            if f"{path}/".startswith(start):
                return path[len(start) :]
        return os.path.basename(path)

    def _local_file(self, name: str, path: str, status: os.stat_result) -> Source:
        if stat.S_ISDIR(status.st_mode):
            return Source(name, path, "", 0)
        if path not in self._files:
            key = self._hashes.of(path, status)
            executable, private = bool(status.st_mode & stat.S_IXUSR), not status.st_mode & 0o044
            self._files[path] = Source(name, path, key, status.st_size, executable, private=private)
        known = self._files[path]
        return known if known.name == name else known._replace(name=name)

    def _remote(self, input: Input) -> Iterator[Source]:
        url = input.source
        filesystem, path = remote.connect(url)
        try:
            entry = remote.look(filesystem, path)
        except FileNotFoundError as error:
            if is_web(url):
                raise
            if is_glob(path):
                yield from self._remote_glob(input, filesystem)
                return
            folder, _, last = path.rpartition("/")
            nearest = get_close_matches(last, remote.listing(filesystem, folder, 1), 1) if folder else []
            raise _missing(input, "".join(nearest), "Check the URL and your credentials.") from error
        name = _chosen(input, base_name(url))
        entries = remote.listing(filesystem, path) if entry.kind == "folder" else {}
        yield from self._remote_tree(base_name(url) if name is None else name, url, entry, entries)

    def _remote_glob(self, input: Input, filesystem: Any) -> Iterator[Source]:
        head, rest = split_chain(input.source)
        scheme, _, path = head.partition("://")
        start, pattern = split_glob(
            path, lambda part: remote.request(filesystem, "exists", f"{scheme}://{part}")
        )
        url = f"{scheme}://{start}{rest}"
        path = remote.connect(url)[1]
        entries = remote.listing(filesystem, path, None if "**" in pattern else len(pattern))
        matches = glob_listing(entries, pattern)
        if not matches:
            raise _missing(input, "", "Check the URL and your credentials.")
        for match in matches:
            chosen = _chosen(input, match, inside=True)
            name = match.rpartition("/")[2] if chosen is None else chosen
            entry = entries[match]
            under = remote.listing(filesystem, locate(path, match)) if entry.kind == "folder" else {}
            yield from self._remote_tree(name, locate(url, match), entry, under)

    def _remote_tree(self, name: str, url: str, top: Entry, under: dict[str, Entry]) -> Iterator[Source]:
        filled = {folder for inner in under for folder in parents(inner)}
        leaves = [item for item in under.items() if item[0] not in filled or item[1].kind != "folder"]
        for inner, entry in leaves or [("", top)]:
            place = "/".join(part for part in (name, inner) if part)
            yield self._remote_file(locate(url, inner), entry)._replace(name=place)

    def _remote_file(self, url: str, entry: Entry) -> Source:
        if entry.kind == "folder":
            return Source("", url, "", 0)
        if url not in self._files:
            if entry.version and entry.size is not None:
                key = hashlib.sha256(os.fsencode(f"{url}\0{entry.version}")).hexdigest()
                self._files[url] = Source("", url, key, entry.size, version=entry.version)
            else:
                self._files[url] = Source("", url, *measure(read_location(url)))
        return self._files[url]


def _chosen(input: Input, own_name: str, *, inside: bool = False) -> str | None:
    """The place that the user chose. It is a folder to arrive in for a glob, or if it ends with a slash."""
    if input.name is None:
        return None
    name = os.path.normpath(input.name)
    if inside or input.name.endswith("/"):
        name = os.path.normpath(os.path.join(name, own_name))
    return "" if name == "." else name


def _missing(input: Input, nearest: str, remedy: str) -> BadInput:
    shown = redact(input.source)
    problem = f"no file matches the input {shown}" if is_glob(shown) else f"the input {shown} does not exist"
    return BadInput(problem, remedy=f"Did you mean {nearest}?" if nearest else remedy)


def _nearest(path: str) -> str:
    """The existing path that is spelled most like this one, or nothing."""
    found = "/"
    for part in filter(None, path.split("/")):
        if not os.path.lexists(os.path.join(found, part)):
            try:
                names = {name.casefold(): name for name in os.listdir(found)}
            except OSError:
                return ""
            close = get_close_matches(part.casefold(), names, 1)
            if not close:
                return ""
            part = names[close[0]]
        found = os.path.join(found, part)
    return found


def merge_sources(parts: Iterable[Sequence[Source]]) -> list[Source]:
    """All the files of one job's folder, each once. Raises `SourceError` if two want the same place."""
    merged: dict[str, Source] = {}
    for part in parts:
        for source in part:
            first = merged.setdefault(source.name, source)
            if first.key != source.key:
                raise _clash(first, source, f"would both be {source.name!r}")
            if first is not source:
                # A job may change a file that it gets both ways, so it is private.
                better = source if source.executable and not first.executable else first
                merged[source.name] = better._replace(shared=first.shared and source.shared)
    filled: set[str] = set()
    for source in merged.values():
        for folder in parents(source.name):
            if folder in filled:
                break
            filled.add(folder)
            if folder in merged and merged[folder].key:
                raise _clash(merged[folder], source, f"need {folder!r} to be both a file and a folder")
    return [source for source in merged.values() if source.name not in filled]


def _clash(first: Source, second: Source, what: str) -> SourceError:
    return SourceError(f"{redact(first.url)} and {redact(second.url)} {what} in the job's folder")
