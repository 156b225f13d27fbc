"""Counting calls, and making chosen ones go wrong."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field


class Refusal(Exception):
    """An error reply. `values` are the details that Batch adds to its message."""

    def __init__(self, status, code, message="", headers=None, values=None):
        super().__init__(message or code)
        self.status = status
        self.code = code
        self.headers = headers or {}
        self.values = values or {}


@dataclass
class Fault:
    pattern: str
    """A regular expression for the whole name of a call."""
    status: int | None = 500
    """None lets the call succeed."""
    code: str = "InternalError"
    times: float = float("inf")
    after: bool = False
    """The call takes effect, and only its reply is replaced."""
    headers: dict = field(default_factory=dict)
    action: Callable | None = None
    """Runs in a thread of its own while the call waits."""
    hits: int = 0

    def clear(self):
        self.times = 0

    async def strike(self):
        if self.action:
            await asyncio.to_thread(self.action)
        if self.status:
            raise Refusal(self.status, self.code, "The testbed was told to fail this call.", self.headers)


class Faults:
    def __init__(self):
        self.calls = Counter()
        self._faults = []

    def add(self, *args, **options):
        self._faults.append(fault := Fault(*args, **options))
        return fault

    def reset(self):
        self._faults = []
        self.calls.clear()

    async def around(self, name, call):
        self.calls[name] += 1
        fault = next((f for f in self._faults if f.hits < f.times and re.fullmatch(f.pattern, name)), None)
        if fault is None:
            return await call()
        fault.hits += 1
        if not fault.after:
            await fault.strike()
        reply = await call()
        if fault.after:
            await fault.strike()
        return reply
