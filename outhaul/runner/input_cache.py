"""The user's large inputs, kept on a machine for later runs.

An entry is one more name for a run's blob. So it takes no room while a run has it, and its count of links
says whether one does. Until its content is known to be on the disk, its name says which boot it is good for.
"""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

from outhaul.records import AttemptSpec

from . import machine
from .layout import Layout, free_bytes, make_private, names_in, remove
from .loop import Loop
from .seals import link_if_sealed

SMALLEST = 1 << 20
MOST_AGE = 30 * 24 * 3600


class Entry(NamedTuple):
    used: float
    """When it last gained or lost a name."""
    size: int
    path: str


@lru_cache(maxsize=None)
def _boot() -> str:
    return f"{zlib.crc32(machine.boot().encode() or os.urandom(8)):08x}"


def _paths(layout: Layout, key: str) -> tuple[str, str]:
    """The entry's lasting name, and the one that it has before that."""
    return f"{layout.input_cache}/{key}", f"{layout.input_cache}/{key}.{_boot()}"


def _is_same_file(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False


def take(layout: Layout, key: str) -> bool:
    """Make the entry with this key a blob of the run. Say whether there was one."""
    return any(link_if_sealed(path, layout.blob(key)) for path in _paths(layout, key))


def count_names(layout: Layout, key: str) -> int:
    """How many names the run's blob has here."""
    return sum(_is_same_file(path, layout.blob(key)) for path in _paths(layout, key))


def _add(layout: Layout, key: str) -> bool:
    """Keep one of the run's blobs. Say whether it now needs `_make_lasting`."""
    blob, (lasting, early) = layout.blob(key), _paths(layout, key)
    if _is_same_file(blob, lasting) or not os.path.exists(blob):
        return False
    if not _is_same_file(blob, early):
        try:
            make_private(layout.input_cache)
            remove(early)
            os.link(blob, early)
        except OSError:
            return False
    return True


def _make_lasting(layout: Layout, keys: Iterable[str]) -> None:
    """Slow. An entry that this has not reached is still good until the machine restarts."""
    for key in keys:
        lasting, early = _paths(layout, key)
        with suppress(OSError), open(early, "rb", buffering=0) as file:
            os.fsync(file.fileno())
            if os.path.samestat(os.fstat(file.fileno()), os.stat(early)):
                os.replace(early, lasting)


def unused(layout: Layout) -> list[Entry]:
    """The entries that no run has, the oldest first."""
    entries = []
    for name in names_in(layout.input_cache):
        with suppress(OSError):
            status = os.stat(path := f"{layout.input_cache}/{name}")
            if status.st_nlink == 1:
                entries.append(Entry(status.st_ctime, status.st_size, path))
    return sorted(entries)


def trim(layout: Layout) -> None:
    """Delete the unused entries that are old, or that crowd the disk."""
    entries = unused(layout)
    total = sum(entry.size for entry in entries)
    for entry in entries:
        if time.time() - entry.used < MOST_AGE and total <= free_bytes(layout.input_cache) // 2:
            break
        remove(entry.path)
        total -= entry.size


class Keeper:
    """A runner's part: it adds the run's inputs, and has old ones make way as the disk fills."""

    def __init__(self, layout: Layout, loop: Loop) -> None:
        self._layout = layout
        self._loop = loop
        self._unsynced: set[str] = set()
        self._trim_below = 1 << 62

    def add(self, specs: Iterable[AttemptSpec]) -> None:
        keys = {
            source.key
            for spec in specs
            for source in spec.inputs
            if source.cached and source.size >= SMALLEST and not source.origin
        }
        if new := [key for key in keys - self._unsynced if _add(self._layout, key)]:
            self._unsynced.update(new)
            work = partial(_make_lasting, self._layout, new)
            self._loop.in_thread(work, lambda _: self._unsynced.difference_update(new))

    def give_way(self) -> None:
        """Call this often. Jobs and transfers do not say beforehand how much they will write."""
        if free_bytes(self._layout.root) < self._trim_below:
            trim(self._layout)
            self._trim_below = 0
        self._trim_below = max(self._trim_below, free_bytes(self._layout.root) * 15 // 16)
