"""A small event loop. It starts faster than asyncio's, and does less for each event."""

from __future__ import annotations

import heapq
import itertools
import os
import select
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

T = TypeVar("T")

_LONGEST_WAIT = 60.0


class Loop:
    """Make it and turn it on the main thread. Only `post` may be called from another."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._watchers: dict[int, Callable[[], object]] = {}
        self._handlers: dict[int, Callable[[], object]] = {}
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._posted: deque[Callable[[], object]] = deque()
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        self.watch(self._woken, self._on_wake)

    def watch(self, descriptor: int, callback: Callable[[], object], *, writing: bool = False) -> None:
        self._watchers[descriptor] = callback
        self._poll.register(descriptor, select.POLLIN | (select.POLLOUT if writing else 0))

    def unwatch(self, descriptor: int) -> None:
        if self._watchers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def on_signal(self, number: int, callback: Callable[[], object]) -> None:
        self._handlers[number] = callback
        signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])

    def later(self, delay: float, callback: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (time.monotonic() + delay, next(self._order), callback))

    def post(self, callback: Callable[[], object]) -> None:
        self._posted.append(callback)
        with suppress(BlockingIOError):
            os.write(self._wake, b"\0")

    def in_thread(self, work: Callable[[], T], done: Callable[[T | Exception], object]) -> None:
        """Do slow work elsewhere, and give its result or its error to `done` on the loop."""

        def run() -> None:
            try:
                self.post(partial(done, work()))
            except Exception as error:
                self.post(partial(done, error))

        try:
            threading.Thread(target=run, daemon=True).start()
        except RuntimeError:
            # Jobs have used up the user's processes. A stall is better than a failure.
            run()

    def turn(self) -> None:
        """Wait for something to happen, and deal with it."""
        timers = self._timers
        timeout = max(0.0, min(_LONGEST_WAIT, timers[0][0] - time.monotonic())) if timers else _LONGEST_WAIT
        for descriptor, _ in self._poll.poll(timeout * 1000):
            if descriptor in self._watchers:
                self._watchers[descriptor]()
        now = time.monotonic()
        while timers and timers[0][0] <= now:
            heapq.heappop(timers)[2]()

    def _on_wake(self) -> None:
        for number in set(os.read(self._woken, 4096)):
            if number in self._handlers:
                self._handlers[number]()
        while self._posted:
            self._posted.popleft()()
