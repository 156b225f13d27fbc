"""The lock that gives a run one controller at a time. The kernel frees it when the controller dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from outhaul.home import Home

_CONTROLLER = "controller"


@contextmanager
def _turn(home: Home, run: str, name: str) -> Iterator[int]:
    """Open the lock in turn, so that a command that only looks is never taken for a controller."""
    folder = home.folder("runs", run)
    gate = os.open(folder / "gate", os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(gate, fcntl.LOCK_EX)
        yield os.open(folder / name, os.O_CREAT | os.O_RDWR, 0o600)
    finally:
        _free(gate)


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

    @classmethod
    def acquire(cls, home: Home, run: str) -> "ControllerLock | None":
        """The lock, or None if it is taken."""
        with _turn(home, run, _CONTROLLER) as descriptor:
            if _take(descriptor):
                return cls(descriptor)
            os.close(descriptor)
            return None

    @classmethod
    def share(cls, home: Home, run: str, name: str) -> "ControllerLock":
        """A lock that any number of processes hold. Named after a flow run, it shows that one attends it."""
        with _turn(home, run, name) as descriptor:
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


def has_controller(home: Home, run: str, name: str = _CONTROLLER) -> bool:
    """With the `name` of a shared lock, whether any process holds that one."""
    with _turn(home, run, name) as descriptor:
        free = _take(descriptor)
        _free(descriptor)
        return not free
