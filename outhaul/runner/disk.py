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
        self._copying: dict[int, int] = {}
        self._running: dict[int, str] = {}
        self._uncollected: set[int] = set()
        self._clones = False
        self._full_since = 0.0

    def is_full(self) -> bool:
        full = free_bytes(self._layout.jobs) < _LITTLE
        self._full_since = (self._full_since or time.monotonic()) if full else 0.0
        return full

    def admits(self, spec: AttemptSpec) -> bool:
        """A job waits only for room that may come. Otherwise it starts, and may fail for the lack of it."""
        needed = (0 if self._clones else size_of_inputs(spec)) + self._largest.get(spec.step, 0)
        if needed < _LITTLE and not (self._full_since and self.is_full()):
            return True
        promised = sum(self._copying.values()) + sum(
            self._largest.get(step, 0) for step in self._running.values()
        )
        while free_bytes(self._layout.jobs) < needed + promised + _LITTLE:
            if not self._blobs.drop_one():
                # If something else has filled it, the whole queue would otherwise fail in a moment.
                just_filled = time.monotonic() - self._full_since < _PATIENCE and self._full_since
                return not (just_filled or self._running or self._uncollected or self._is_deleting())
        return True

    def begun(self, spec: AttemptSpec) -> None:
        self._running[spec.attempt] = spec.step
        self._copying[spec.attempt] = 0 if self._clones else size_of_inputs(spec)

    def copied(self, attempt: int, *, cloned: bool) -> None:
        del self._copying[attempt]
        self._clones |= cloned

    def knows(self, step: str) -> bool:
        return step in self._largest

    def abandoned(self, attempt: int) -> None:
        del self._running[attempt]

    def ended(self, spec: AttemptSpec, kept: int, freed: int) -> None:
        del self._running[spec.attempt]
        written = kept + max(0, freed - size_of_inputs(spec))
        self._largest[spec.step] = max(written, self._largest.get(spec.step, 0))
        if kept >= _LITTLE // 16:
            self._uncollected.add(spec.attempt)

    def collected(self, attempts: list[int]) -> None:
        self._uncollected.difference_update(attempts)
