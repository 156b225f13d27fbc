"""The way to the core for everything that happens in a live run."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from outhaul.core.events import Event, Say
from outhaul.engine.waiting import Changes

T = TypeVar("T")


class Mailbox:
    """Hands `apply` the events of each turn of the loop together. After an error it hands over no more."""

    def __init__(self, apply: Callable[[list[Event], list[Say]], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.changes = Changes()
        self.error: BaseException | None = None
        self.closed = False
        self._apply = apply
        self._posted: list[Event] = []
        self._said: list[Say] = []
        self._scheduled = False
        self._tasks: set[asyncio.Task[Any]] = set()

    def post(self, *happened: Event) -> None:
        if happened:
            self._posted += happened
            self._schedule()

    def say(self, text: str, *, is_warning: bool = True) -> None:
        self._said.append(Say(text, is_warning=is_warning))
        self._schedule()

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self.loop.call_soon(self._flush_quietly)

    def _flush_quietly(self) -> None:
        self._scheduled = False
        # The error is kept, and the controller raises it.
        with suppress(Exception):
            self.flush()

    def flush(self, *happened: Event) -> None:
        """Apply these events and all that were posted, and return once the ledger has their effects."""
        self._posted += happened
        if self.error is not None:
            raise self.error
        if self.closed or not (self._posted or self._said):
            return
        posted, said, self._posted, self._said = self._posted, self._said, [], []
        try:
            self._apply(posted, said)
        except BaseException as error:
            # The core is now ahead of the ledger, so this controller must do nothing more.
            self._fail(error)
            raise
        self.changes.announce()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work in the background. Its failure ends the controller."""
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.changes.announce()

    async def cancel_work(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
