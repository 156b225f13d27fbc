"""A process as an event loop on the world's clock. It can sleep or be killed between any two callbacks."""

import asyncio
import contextvars
import math
from collections import deque
from contextlib import suppress

from outhaul import clock


class Killed(asyncio.CancelledError):
    """Unwinds the code that was running when its process died."""


class _Callback:
    __slots__ = ("arguments", "context", "function")

    def __init__(self, function, arguments, context):
        self.function, self.arguments = function, arguments
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.function = self.arguments = None

    def run(self):
        if self.function:
            self.context.run(self.function, *self.arguments)


class _Task(asyncio.Task):
    """It hashes by its number, so that a set of tasks has the same order in a replay."""

    def __init__(self, number, work, **options):
        self._number = number
        super().__init__(work, **options)

    def __hash__(self):
        return self._number


class Clock:
    """What `outhaul.clock` would measure in the process."""

    def __init__(self, world):
        self._world = world
        self._read_at = self.wakes_at = world.now
        self.awake = self.slept = self.waking = 0.0

    def read(self):
        passed = max(self._world.now - self._read_at, 0)
        self._read_at += passed
        self.awake += max(passed - self.waking, 0)
        self.waking = max(self.waking - passed, 0)
        return self

    def sleep(self, seconds):
        self.read()
        self._read_at = self.wakes_at = self._world.now + seconds
        self.slept += seconds
        self.waking = min(self.waking + 5 * seconds, clock.LONGEST_WAKING)


class Process(asyncio.AbstractEventLoop):
    """`on_death` is called outside of it, and is to `unwind` it."""

    def __init__(self, world, on_death):
        self.world = world
        self.clock = Clock(world)
        self.alive = True
        self.tasks = {}
        self.callbacks_left = math.inf
        """It is killed when it has run this many more."""
        self._on_death = on_death
        self._ready = deque()
        self._has_turn = False
        self._tasks_made = 0

    @property
    def is_asleep(self):
        return self.world.now < self.clock.wakes_at

    def die(self):
        """From inside one of its own callbacks."""
        self.alive = False
        raise Killed

    def later(self, delay, action, *arguments):
        """As `call_later`, for something that acts on the world, and so must not happen in `unwind`."""
        self.call_later(delay, lambda: self.alive and action(*arguments))

    # What asyncio asks of a loop

    def time(self):
        return self.world.now

    def get_debug(self):
        return False

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        self._tasks_made += 1
        task = _Task(self._tasks_made, coro, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def call_soon(self, callback, *arguments, context=None):
        return self._make_ready(_Callback(callback, arguments, context))

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.world.now + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        timer = _Callback(callback, arguments, context)
        self.world.at(max(when, self.world.now), self._make_ready, timer)
        return timer

    def run_in_executor(self, executor, function, *arguments):
        """A thread does all of its work at one instant, a little later."""
        future = self.create_future()

        def work():
            try:
                answer, value = future.set_result, function(*arguments)
            except Exception as error:
                answer, value = future.set_exception, error
            if not future.cancelled():
                answer(value)

        self.later(self.world.up_to(25 if self.world.strikes("slow thread") else 0.05), work)
        return future

    def call_exception_handler(self, context):
        if self.alive:
            self.world.fail(context.get("exception") or AssertionError(context["message"]))

    # Running

    def _make_ready(self, callback):
        if callback.function:
            self._ready.append(callback)
            if self.alive and not self._has_turn:
                self._has_turn = True
                self.world.later(self.world.up_to(self.world.scenario.turn), self._take_turn)
        return callback

    def _take_turn(self):
        if self.is_asleep:
            self.world.at(self.clock.wakes_at, self._take_turn)
            return
        if not self.alive:
            return
        self._has_turn = False
        asyncio._set_running_loop(self)
        try:
            for _ in range(len(self._ready)):
                self._ready.popleft().run()
                self.callbacks_left -= 1
                self.alive &= self.callbacks_left > 0
                if not self.alive or self.is_asleep:
                    break
        except Killed:
            pass
        finally:
            asyncio._set_running_loop(None)
        if not self.alive:
            self._on_death()
        elif self._ready and not self._has_turn:
            self._has_turn = True
            self.world.later(0, self._take_turn)

    def unwind(self):
        """Cancel every task, which frees what the kernel would free: open files and their locks."""
        self.alive = False
        asyncio._set_running_loop(self)
        try:
            while self.tasks:
                for task in self.tasks:
                    task.cancel()
                assert self._ready, "a task cannot be cancelled"
                for _ in range(len(self._ready)):
                    with suppress(Killed):
                        self._ready.popleft().run()
        finally:
            asyncio._set_running_loop(None)
