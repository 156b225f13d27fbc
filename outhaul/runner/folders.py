"""Making jobs' folders, and deleting what attempts leave.

Making and deleting a folder costs a fifth as much as a tiny job. So while jobs are waiting, the folder of
one that lasted only a moment is emptied and goes on to another, under that attempt's name.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial

from .layout import Layout, names_in, remove
from .loop import Loop

_MOST_NAMES = 16
_EMPTYING_TIME = 0.025
"""Emptying holds up the loop. What takes longer than this is left to the thread that deletes."""


def _traits(folder: str) -> tuple[object, ...]:
    """What a job could change about its folder, besides what is in it."""
    status = os.lstat(folder)
    names = os.listxattr(folder) if hasattr(os, "listxattr") else ()
    return status.st_mode, status.st_uid, status.st_gid, {name: os.getxattr(folder, name) for name in names}


class Folders:
    def __init__(self, layout: Layout, loop: Loop, kept: Collection[int]) -> None:
        """Delete what an earlier runner left, except for the `kept` attempts."""
        self._layout = layout
        self._loop = loop
        self._new: tuple[object, ...] | None = None
        self._brief: set[int] = set()
        self._spare: list[str] = []
        self._rubbish: list[str] = []
        self.deleting = False
        names = {str(attempt) for attempt in kept}
        self.delete(
            f"{folder}/{name}"
            for folder in (layout.jobs, layout.logs, layout.snapshots)
            for name in names_in(folder)
            if name.partition(".")[0] not in names
        )

    def make(self, attempt: int) -> None:
        folder = self._layout.job(attempt)
        if self._spare:
            try:
                os.rename(self._spare[-1], folder)
                self._spare.pop()
                return
            except OSError:
                self.delete([self._spare.pop()])
        os.mkdir(folder)
        if self._new is None:
            with suppress(OSError):
                self._new = _traits(folder)

    def was_brief(self, attempt: int) -> None:
        """It lasted only a moment, and left no process that could still write there."""
        self._brief.add(attempt)

    def release(self, attempts: Iterable[int], *, wanted: int) -> None:
        """Be rid of these attempts' folders, keeping up to `wanted` spare ones."""
        deadline = time.monotonic() + _EMPTYING_TIME
        rubbish = self._spare[wanted:]
        del self._spare[wanted:]
        for attempt in attempts:
            folder = self._layout.job(attempt)
            useful = attempt in self._brief and len(self._spare) < wanted and time.monotonic() < deadline
            self._brief.discard(attempt)
            (self._spare if useful and self._make_as_new(folder) else rubbish).append(folder)
        self.delete(rubbish)

    def _make_as_new(self, folder: str) -> bool:
        try:
            if _traits(folder) != self._new or len(names := os.listdir(folder)) > _MOST_NAMES:
                return False
            for name in names:
                os.unlink(f"{folder}/{name}")
        except OSError:
            return False
        return True

    def delete(self, paths: Iterable[str]) -> None:
        """In the background. What will not go is tried again each minute."""
        self._rubbish += paths
        if self._rubbish and not self.deleting:
            rubbish, self._rubbish, self.deleting = self._rubbish, [], True
            self._loop.in_thread(lambda: [path for path in rubbish if not remove(path)], self._deleted)

    def _deleted(self, left: Sequence[str] | Exception) -> None:
        self.deleting = False
        if left and not isinstance(left, Exception):
            self._loop.later(60, partial(self.delete, left))
        self.delete(())
