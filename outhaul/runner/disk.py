"""Whether the machine's disk has room for another job."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from outhaul.records import AttemptSpec

from . import machine
from .blobs import Blobs
from .inputs import size_of_copies
from .layout import Layout, free_bytes

_LITTLE = 1 << 20
_PATIENCE = 10.0
_MEASURING_TIME = 0.02
_MEASURE_LASTS = 0.5


def _in_words(size: float) -> str:
    """Rounded, because failures are grouped by their reason."""
    unit = min(4, (len(str(int(size))) - 1) // 3)
    return f"{float(f'{size / 1000**unit:.3g}'):g} {('bytes', 'kB', 'MB', 'GB', 'TB')[unit]}"


def _room_taken_by(folder: str) -> int:
    """As much as can be found in a moment."""
    deadline = time.monotonic() + _MEASURING_TIME
    sizes, folders = {}, [folder]
    while folders and time.monotonic() < deadline:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    sizes[entry.inode()] = entry.stat(follow_symlinks=False).st_blocks * 512
                if time.monotonic() > deadline:
                    break
    return sum(sizes.values())


class Disk:
    """A job needs room for copies of its inputs, and for as much as any job of its step has written.

    One that states its `disk` needs that much in all, and never starts with less.
    """

    def __init__(self, layout: Layout, blobs: Blobs, is_deleting: Callable[[], bool]) -> None:
        self._layout = layout
        self._blobs = blobs
        self._is_deleting = is_deleting
        self._largest: dict[str, int] = {}
        self._uncollected: set[int] = set()
        self.running: dict[int, AttemptSpec] = {}
        self.copying: set[int] = set()
        self.clones = False
        """Whether a copy takes no room on this file system."""
        self.shortages: dict[int, str] = {}
        """Why an admitted attempt can never have the room that it asks for."""
        self._full_since = 0.0
        self._taken: dict[int, tuple[float, int]] = {}

    def is_full(self) -> bool:
        full = free_bytes(self._layout.jobs) < _LITTLE
        self._full_since = (self._full_since or time.monotonic()) if full else 0.0
        return full

    def admits(self, spec: AttemptSpec) -> bool:
        """A job waits only for room that may come. Otherwise it starts, and may fail for the lack of it."""
        if spec.disk:
            return self._admits_stated(spec)
        needed = self._copies(spec) + self._largest.get(spec.step, 0)
        if needed < _LITTLE and not (self._full_since and self.is_full()):
            return True
        if self._make_room(needed + self._promised() + _LITTLE):
            return True
        # If something else has filled it, the whole queue would otherwise fail in a moment.
        just_filled = time.monotonic() - self._full_since < _PATIENCE and self._full_since
        return not (just_filled or self._may_get_room())

    def knows(self, step: str) -> bool:
        return step in self._largest

    def left(self, attempt: int) -> None:
        del self.running[attempt]
        self._taken.pop(attempt, None)

    def ended(self, spec: AttemptSpec, kept: int, freed: int) -> None:
        self.left(spec.attempt)
        written = kept + (freed and max(0, freed - size_of_copies(spec)))
        self._largest[spec.step] = max(written, self._largest.get(spec.step, 0))
        if kept >= _LITTLE // 16:
            self._uncollected.add(spec.attempt)

    def collected(self, attempts: list[int]) -> None:
        self._uncollected.difference_update(attempts)

    def _admits_stated(self, spec: AttemptSpec) -> bool:
        self.shortages.pop(spec.attempt, None)
        needed = max(spec.disk, self._copies(spec)) + self._promised()
        free = free_bytes(self._layout.jobs)
        # No input is dropped for a job that would not fit even so.
        if free >= needed or (free + self._blobs.spare_bytes() >= needed and self._make_room(needed)):
            return True
        if self._may_get_room() and not 0 < machine.disk(self._layout.jobs) < spec.disk:
            return False
        room = free_bytes(self._layout.jobs) + self._blobs.spare_bytes()
        if room < spec.disk or not self._make_room(spec.disk):
            self.shortages[spec.attempt] = (
                f"it asks for {_in_words(spec.disk)} of disk, and the machine has {_in_words(room)} free"
            )
        return True

    def _may_get_room(self) -> bool:
        return bool(self.running or self._uncollected or self._is_deleting())

    def _make_room(self, needed: int) -> bool:
        while free_bytes(self._layout.jobs) < needed:
            if not self._blobs.drop_one():
                return False
        return True

    def _promised(self) -> int:
        """What the running jobs may yet take."""
        total = 0
        for attempt, spec in self.running.items():
            if spec.disk:
                total += max(0, spec.disk - self._taken_by(spec))
            else:
                total += self._largest.get(spec.step, 0) + (attempt in self.copying and self._copies(spec))
        return total

    def _taken_by(self, spec: AttemptSpec) -> int:
        due, taken = self._taken.get(spec.attempt, (0.0, 0))
        if time.monotonic() >= due:
            taken = _room_taken_by(self._layout.job(spec.attempt))
            if self.clones:
                taken = max(0, taken - size_of_copies(spec))
            self._taken[spec.attempt] = time.monotonic() + _MEASURE_LASTS * len(self.running), taken
        return taken

    def _copies(self, spec: AttemptSpec) -> int:
        return 0 if self.clones else size_of_copies(spec)
