"""Whether the machine's disk has room for another job."""

from __future__ import annotations

import time
from collections.abc import Callable

from outhaul.records import AttemptSpec

from .blobs import Blobs
from .inputs import size_of_inputs
from .layout import Layout, free_bytes

_LITTLE = 1 << 20
_PATIENCE = 10.0


class Disk:
    """A job needs room for copies of its inputs, and for as much as any job of its step has written."""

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
        self._full_since = 0.0

    def is_full(self) -> bool:
        full = free_bytes(self._layout.jobs) < _LITTLE
        self._full_since = (self._full_since or time.monotonic()) if full else 0.0
        return full

    def admits(self, spec: AttemptSpec) -> bool:
        """A job waits only for room that may come. Otherwise it starts, and may fail for the lack of it."""
        needed = self._copies(spec) + self._largest.get(spec.step, 0)
        if needed < _LITTLE and not (self._full_since and self.is_full()):
            return True
        needed += sum(self._largest.get(other.step, 0) for other in self.running.values())
        needed += sum(self._copies(self.running[attempt]) for attempt in self.copying)
        while free_bytes(self._layout.jobs) < needed + _LITTLE:
            if not self._blobs.drop_one():
                # If something else has filled it, the whole queue would otherwise fail in a moment.
                just_filled = time.monotonic() - self._full_since < _PATIENCE and self._full_since
                return not (just_filled or self.running or self._uncollected or self._is_deleting())
        return True

    def _copies(self, spec: AttemptSpec) -> int:
        return size_of_inputs(spec) if (spec.inputs or spec.restore) and not self.clones else 0

    def knows(self, step: str) -> bool:
        return step in self._largest

    def ended(self, spec: AttemptSpec, kept: int, freed: int) -> None:
        del self.running[spec.attempt]
        written = kept + max(0, freed - size_of_inputs(spec))
        self._largest[spec.step] = max(written, self._largest.get(spec.step, 0))
        if kept >= _LITTLE // 16:
            self._uncollected.add(spec.attempt)

    def collected(self, attempts: list[int]) -> None:
        self._uncollected.difference_update(attempts)
