"""A job's standard output and error.

Each is a pipe that the runner copies to a file. Given the file itself, `echo > /dev/stdout` would open it
again and empty it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from .loop import Loop

_BUFFER = memoryview(bytearray(1 << 20))
"""As much as any pipe holds."""
_TRICKLE = 4096
_REST = 0.005
_SHORTEST_SECRET_LINE = 4


class Log:
    """The file is made when there is something to put in it, unless a checkpoint brought it."""

    def __init__(self, path: str, loop: Loop, on_error: Callable[[OSError], object]) -> None:
        self.path = path
        self._loop = loop
        self._on_error = on_error
        self._file: int | None = None
        self._open = True
        self._reader, self.descriptor = os.pipe()
        os.set_blocking(self._reader, False)
        self._listen()

    def flush(self) -> int:
        """Copy what the pipe holds, and say how much that was."""
        try:
            count = os.readv(self._reader, [_BUFFER])
        except BlockingIOError:
            return 0
        try:
            if self._file is None:
                self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            written = 0
            while written < count:
                written += os.write(self._file, _BUFFER[written:count])
        except OSError as error:
            self._on_error(error)
        return count

    def close(self) -> bool:
        """Say whether the job wrote anything."""
        self._open = False
        self._loop.unwatch(self._reader)
        os.close(self._reader)
        os.close(self.descriptor)
        if self._file is None:
            return False
        with suppress(OSError):
            os.close(self._file)
        return True

    def _listen(self) -> None:
        if self._open:
            self._loop.watch(self._reader, self._on_readable)

    def _on_readable(self) -> None:
        # A job that writes a line at a time must not wake the runner for each.
        if self.flush() < _TRICKLE:
            self._loop.unwatch(self._reader)
            self._loop.later(_REST, self._listen)


def tail_of(path: str, secrets: Iterable[str] = (), size: int = 2000) -> str:
    """The end of a log, with no secret, line of a secret or part of either in it."""
    whole = {os.fsencode(secret) for secret in secrets if secret}
    lines = {line.strip() for secret in whole for line in secret.splitlines()}
    hidden = whole | {line for line in lines if len(line) >= _SHORTEST_SECRET_LINE}
    try:
        with open(path, "rb") as file:
            wanted = size + max(map(len, hidden), default=0)
            file.seek(max(0, file.seek(0, os.SEEK_END) - wanted))
            text = file.read(wanted)
    except OSError:
        return ""
    masked = bytearray(text)
    for secret in hidden:
        found = -1
        while (found := text.find(secret, found + 1)) >= 0:
            # The same length, so that the cut below falls beyond any secret that the read began inside.
            masked[found : found + len(secret)] = b"*" * len(secret)
    return masked[-size:].decode(errors="replace")
