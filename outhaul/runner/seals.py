"""Marking a blob, so that a `stat` shows whether anything has written to it.

A sealed file is read-only and has one of two old dates, and a write would date it now. The mark is on the
inode, so it holds under each of the file's names, and for every process.
"""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress

SECOND = 1_000_000_000
LINKED = 1_000_000_000
"""The second in which a blob is dated once a job has had a link to it."""
_STORED = LINKED - 2


def seal(path: str) -> None:
    """For a file that has just been checked against its hash, before it is used as a blob."""
    _set(path, 0o444, _STORED * SECOND)


def is_sealed(status: os.stat_result) -> bool:
    return status.st_mtime_ns // SECOND in (_STORED, LINKED)


def link_if_sealed(path: str, name: str) -> bool:
    """Give a file in a cache the name of a blob. One that a job has written to is deleted instead."""
    try:
        if not is_sealed(os.stat(path)):
            os.unlink(path)
            return False
        with suppress(FileExistsError):
            os.link(path, name)
    except OSError:
        return False
    return True


def unseal(path: str) -> None:
    with suppress(OSError):
        os.utime(path)


def prepare_for_links(path: str, mode: int, time: int, own_names: int) -> bool:
    """Give an intact blob the mode and the time, in nanoseconds, that a job is to see. Say if it has them.

    If it has more than `own_names` names, the jobs of another run or Batch task may be looking at it.
    """
    with open(path, "rb", buffering=0) as file:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        status = os.fstat(file.fileno())
        if (status.st_mode & 0o7777, status.st_mtime_ns) == (mode, time):
            return True
        if status.st_nlink > own_names and status.st_mtime_ns // SECOND != _STORED:
            return False
        _set(path, mode, time)
    return True


def _set(path: str, mode: int, time: int) -> None:
    # Some file systems have no modes.
    with suppress(OSError):
        os.chmod(path, mode)
    os.utime(path, ns=(time, time))
