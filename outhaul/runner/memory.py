"""How much memory jobs use, and whether the kernel has killed for it."""

from __future__ import annotations

import re
import resource
import sys
import time
from collections.abc import Sequence

from .machine import control_groups, read_text
from .processes import HAS_PROC, Process, look_up

_RUSAGE_UNIT = 1 if sys.platform == "darwin" else 1024
_NEGLIGIBLE = 16 << 20
_SHARES = re.compile(r"^(Pss|Pss_File): +(\d+)", re.MULTILINE)


def _share_of(process: Process) -> int:
    text = read_text(f"/proc/{process.pid}/smaps_rollup") or read_text(f"/proc/{process.pid}/smaps")
    # The kernel can take back the pages of a mapped file whenever it likes.
    sizes = [int(size) * (1024 if name == "Pss" else -1024) for name, size in _SHARES.findall(text)]
    return sum(sizes) if sizes else process.resident


def proportional_size(tree: Sequence[Process]) -> int:
    """Unlike the sum of resident sizes, this counts a shared page once. It takes longer to find."""
    # Until it starts its program, the child of a `vfork` shows its parent's memory as its own.
    lenders = {(process.pid, process.resident) for process in tree if process.runnable}
    shares = [(one, _share_of(one)) for one in tree if (one.parent, one.resident) not in lenders]
    total = 0
    for process, share in shares:
        # If it has exited meanwhile, those that were read after it have been given its share too.
        later = look_up(process.pid)
        if later and later.resident > process.resident // 2:
            total += share
    return total


class MemoryUse:
    """Of one attempt. A limit of 0 is none."""

    def __init__(self, limit: int) -> None:
        self._limit = limit or float("inf")
        self.peak = 0
        self.samples_over = 0
        """How many samples in a row have been over the limit."""

    def sample(self, tree: Sequence[Process]) -> None:
        sizes = [process.resident for process in tree]
        used, largest = sum(sizes), max(sizes, default=0)
        if HAS_PROC and (used > self._limit or (used > self.peak and used - largest > _NEGLIGIBLE)):
            used = proportional_size(tree)
        self.samples_over = self.samples_over + 1 if used > self._limit else 0
        self.peak = max(self.peak, used)


class Peaks:
    """A child starts with its parent's peak, so one that is no higher says nothing about the job."""

    def __init__(self) -> None:
        self._own = 0

    def of_child(self, usage: resource.struct_rusage) -> int:
        if usage.ru_maxrss > self._own:
            self._own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return usage.ru_maxrss * _RUSAGE_UNIT if usage.ru_maxrss > self._own else 0


def kill_counter() -> str:
    """The file with the narrowest count that covers this process's children."""
    names = ("memory.events", "memory.oom_control")
    paths = [f"{group}/{name}" for group in control_groups("memory") for name in names]
    return next((path for path in paths if "oom_kill " in read_text(path)), "/proc/vmstat")


class KernelKills:
    """Follows the kernel's count of kills for lack of memory."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._count = self._read()
        self._looked = time.monotonic()
        self._unclaimed: list[float] = []

    def _read(self) -> int:
        return int(read_text(self._path).partition("oom_kill ")[2].partition("\n")[0] or 0)

    def look(self, now: float, *, unless_within: float = 1.0) -> None:
        if now - self._looked >= unless_within:
            count = self._read()
            self._unclaimed = [at for at in self._unclaimed if now - at < 10] + [now] * (count - self._count)
            self._count, self._looked = count, now

    def claim(self, since: float) -> bool:
        """Whether a recent kill explains the SIGKILL of a job that started at `since`."""
        self.look(time.monotonic(), unless_within=0)
        if self._unclaimed and self._unclaimed[-1] > since:
            self._unclaimed.pop()
            return True
        return False
