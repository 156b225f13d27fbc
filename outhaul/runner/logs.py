"""The files that take a job's standard output and error.

Making and deleting two files costs as much as the rest of a tiny job. So a log starts under a spare name,
and gets its attempt's name once the job has lasted a moment or has ended with something in it. An empty one
goes on to the next job.
"""

from __future__ import annotations

import os
import resource
from contextlib import suppress

from .layout import Layout, remove


def spare_path(layout: Layout, spare: str) -> str:
    return f"{layout.logs}/spare-{spare}"


def allow_open_logs(slots: int) -> None:
    """Jobs inherit this limit, so it is raised only as far as need be."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 5 * slots + 100
    if 0 <= soft < needed:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard))


class Log:
    def __init__(self, path: str, spare: str = "") -> None:
        self.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self.path = path
        self.spare = spare

    def rename(self, path: str) -> None:
        if self.spare:
            with suppress(OSError):
                os.rename(self.path, path)
                self.path, self.spare = path, ""


class Spares:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._free: list[Log] = []

    def take(self) -> Log:
        if self._free:
            return self._free.pop()
        spare = os.urandom(6).hex()
        return Log(spare_path(self._layout, spare), spare)

    def finish(self, log: Log, attempt: int, name: str, *, reusable: bool) -> str | None:
        """Return where the log is, or None if it was empty and is nowhere."""
        empty = not os.lseek(log.descriptor, 0, os.SEEK_END)
        if empty and reusable and log.spare:
            self._free.append(log)
            return None
        os.close(log.descriptor)
        if empty:
            remove(log.path)
            return None
        log.rename(self._layout.log(attempt, name))
        return log.path
