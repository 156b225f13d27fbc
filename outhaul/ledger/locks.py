"""The lock that gives a run one controller at a time. The kernel frees it when the controller dies."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from outhaul.home import Home
from outhaul.ledger import holders
from outhaul.ledger.holders import CONTROLLER_LOCK

GATE_WAIT = 1.0
"""A gate is held for an instant, so after this many seconds its holder is taken to be suspended."""

_threads_at_gate: dict[Path, threading.Lock] = {}
_told: set[tuple[Path, int]] = set()


@contextmanager
def _open_in_turn(home: Home, run: str, name: str, *, only_looking: bool = False) -> Iterator[int]:
    """Open the lock behind the run's gate, so that a command that only looks is never taken for a controller.

    The gate is a POSIX lock, because the kernel says who holds one. Those do not tell threads apart.
    """
    folder = home.folder("runs", run)
    with _threads_at_gate.setdefault(folder, threading.Lock()):
        gate = os.open(folder / "gate", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            began = time.monotonic()
            while not _enter(gate):
                if time.monotonic() - began > GATE_WAIT and (pid := holders.holder_of(gate)):
                    if only_looking:
                        break
                    _tell_once(home, folder / "gate", pid)
                time.sleep(0.005)
            yield os.open(folder / name, os.O_CREAT | os.O_RDWR, 0o600)
        finally:
            os.close(gate)


def _enter(gate: int) -> bool:
    try:
        fcntl.lockf(gate, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _tell_once(home: Home, lock: Path, pid: int) -> None:
    if (lock, pid) not in _told:
        _told.add((lock, pid))
        holders.tell_of_wait(home, pid, f"the lock of run {lock.parent.name}")


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _free(descriptor: int) -> None:
    # Unlocked outright, as a child between fork and exec may share the descriptor.
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


class ControllerLock:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        # It only serves messages, so a full disk must not cost the lock.
        with suppress(OSError):
            os.pwrite(descriptor, b"%10d\n" % os.getpid(), 0)

    @classmethod
    def acquire(cls, home: Home, run: str) -> "ControllerLock | None":
        """The lock, or None if it is taken. If its holder is suspended, the user is told."""
        with _open_in_turn(home, run, CONTROLLER_LOCK) as descriptor:
            if _take(descriptor):
                return cls(descriptor)
            os.close(descriptor)
        path = home.path / "runs" / run / CONTROLLER_LOCK
        if (pid := holders.recorded_controller(path)) and holders.is_suspended(pid):
            _tell_once(home, path, pid)
        return None

    @classmethod
    def share(cls, home: Home, run: str, name: str) -> "ControllerLock":
        """A lock that any number of processes hold. Named after a flow run, it shows that one attends it."""
        with _open_in_turn(home, run, name) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            return cls(descriptor)

    def release(self) -> None:
        if self.descriptor >= 0:
            _free(self.descriptor)
            self.descriptor = -1

    def pass_on(self) -> None:
        """Let go without unlocking, for a child that has inherited the descriptor."""
        os.close(self.descriptor)
        self.descriptor = -1


def has_controller(home: Home, run: str, name: str = CONTROLLER_LOCK) -> bool:
    """With the `name` of a shared lock, whether any process holds that one."""
    with _open_in_turn(home, run, name, only_looking=True) as descriptor:
        free = _take(descriptor)
        _free(descriptor)
        return not free
