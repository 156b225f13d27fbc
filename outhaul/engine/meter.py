"""Keeping the ledger's count of the bytes that a run has moved."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, fields

from outhaul.ledger.database import LedgerError
from outhaul.ledger.handle import RunHandle
from outhaul.ledger.transfers import Moved, read_moved, save_moved
from outhaul.traffic import Traffic

INTERVAL = 1.0
LONG_BYTES = 1_000_000
"""A transfer is long once three readings have found it moving, and it has come to this many bytes."""
WINDOW = 5
"""A rate is taken over this many readings, and a transfer is over when as many find nothing new."""


class Speed:
    """The rate of one count of bytes, from regular readings of it."""

    def __init__(self, now: float, total: int) -> None:
        self._rest(now, total)

    def _rest(self, now: float, total: int) -> None:
        self._readings = deque([(now, total)], maxlen=WINDOW + 1)
        self._start = total
        self._moves = 0

    def read(self, now: float, total: int) -> float | None:
        """None unless a long transfer is under way."""
        self._moves += total != self._readings[-1][1]
        self._readings.append((now, total))
        then, before = self._readings[0]
        if total == before:
            self._rest(now, total)
        # A rate that dwindled once all was moved would look like a link that is failing.
        if self._moves < 3 or total - self._start < LONG_BYTES or total == self._readings[-3][1]:
            return None
        return (total - before) / (now - then)


class Meter:
    """Its `traffic` goes on from what the run's earlier controllers moved."""

    def __init__(self, handle: RunHandle) -> None:
        self._handle = handle
        earlier = read_moved(handle).totals
        self.traffic = Traffic(**{field.name: earlier.get(field.name, 0) for field in fields(Traffic)})
        self._saved = Moved(asdict(self.traffic), {})

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        saving = asyncio.create_task(self._keep_saving())
        try:
            yield
        finally:
            saving.cancel()
            self._save({})
            await asyncio.wait([saving])

    async def _keep_saving(self) -> None:
        clock = asyncio.get_running_loop().time
        speeds = {kind: Speed(clock(), total) for kind, total in asdict(self.traffic).items()}
        while True:
            await asyncio.sleep(INTERVAL)
            now, totals = clock(), asdict(self.traffic)
            self._save({kind: rate for kind in totals if (rate := speeds[kind].read(now, totals[kind]))})

    def _save(self, rates: dict[str, float]) -> None:
        moved = Moved(asdict(self.traffic), rates)
        if moved != self._saved:
            # The next save makes up for this one, and a count is no reason to end a run.
            with suppress(LedgerError):
                save_moved(self._handle, moved)
                self._saved = moved
