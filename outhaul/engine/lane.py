"""A lane is one row of the graph: a chain of `submit`, `monitor` and `collect` on one machine.

In a small run each attempt has its own. In a large one a machine has one, and each of its task runs goes
on taking work until the pacer allows the next.
"""

import asyncio
import math
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

from outhaul.core.records import Attempt
from outhaul.engine.collection import Crop, Undelivered
from outhaul.engine.waiting import Changes, now

if TYPE_CHECKING:
    from outhaul.engine.station import Station

WINDOW = 0.25
"""How long a harvest waits for more jobs to end."""
HARVEST_LIMIT = 1000
SUBMIT_LIMIT = 2048
UPSTREAM_LIMIT = 50


class Lane:
    """Public: `id`, `label`, `adopted`, `has_jobs`, `unstaged`, `upstream` and `has_ends`."""

    def __init__(self, station: "Station", number: int, job: str | None) -> None:
        self.id = f"{station.id}/{number}"
        self.label = job or station.id
        self.adopted = False
        """Whether it starts with attempts that are on the machine already."""
        self.closed = False
        self._station = station
        self._single = job is not None
        self._changes = Changes()
        self._unsent: dict[int, Attempt] = {}
        self._out: set[int] = set()
        self._ripe: dict[tuple[int, bool], Crop] = {}
        self._steps: set[str] = set()
        self._harvest: str | None = None
        self._harvests = 0
        self._submit_due = self._collect_due = -math.inf

    def add(self, attempts: Sequence[Attempt]) -> None:
        self._unsent.update((attempt.id, attempt) for attempt in attempts)
        self._changes.announce()

    def adopt(self, attempt: Attempt) -> None:
        self.adopted = True
        self._out.add(attempt.id)

    def recall(self, attempt: int) -> bool:
        """Take back an attempt, unless it is on its way to the machine."""
        return self._unsent.pop(attempt, None) is not None

    def recall_all(self) -> list[int]:
        recalled = list(self._unsent)
        self._unsent.clear()
        return recalled

    def ripen(self, crop: Crop) -> None:
        self._ripe[crop.attempt.id, crop.snapshot > 0] = crop
        if not crop.snapshot:
            self.drop(crop.attempt.id)
        elif not self.closed:
            self._changes.announce()

    def drop(self, attempt: int) -> None:
        """Expect nothing more of this attempt."""
        self._unsent.pop(attempt, None)
        self._out.discard(attempt)
        self.closed |= self._single
        # A harvest's window ends early only for a full harvest, or when no job is left to wait for.
        if len(self._ripe) in (1, HARVEST_LIMIT) or not self._out:
            self._changes.announce()

    def close(self) -> None:
        self.closed = True
        self._unsent.clear()
        self._ripe.clear()
        self._changes.announce()

    def wrap_up(self, harvest: str) -> None:
        """Have that `collect` take no more, so that it can be upstream of something."""
        if self._harvest == harvest:
            self._collect_due = -math.inf
            self._changes.announce()

    async def has_jobs(self) -> bool:
        """Wait until there is something to `submit`. False once there never will be."""
        await self._changes.until(lambda: self._unsent or self.closed)
        return bool(self._unsent)

    def unstaged(self) -> list[str]:
        """The digests of the plugins that the next `submit` needs, and that are not staged yet."""
        return self._station.dispatcher.unstaged(self._unsent.values())

    def upstream(self) -> list[str]:
        """The harvests that brought home what the next `submit`'s jobs need."""
        return self._station.controller.harvests_needed(self._unsent.values(), UPSTREAM_LIMIT)

    async def submit(self) -> None:
        while True:
            if batch := list(islice(self._unsent.values(), SUBMIT_LIMIT)):
                self._steps |= self._dependent_steps(batch)
                for attempt in batch:
                    del self._unsent[attempt.id]
                    self._out.add(attempt.id)
                self._changes.announce()
                await self._station.dispatcher.send(batch)
            await self._changes.until(lambda: self._unsent or self.closed, self._submit_due)
            if now() >= self._submit_due or not self._unsent or self._needs_other_upstream():
                break
        self._submit_due = now() + self._station.controller.pacer.shift()

    def _dependent_steps(self, attempts: Sequence[Attempt]) -> set[str]:
        step = self._station.controller.orders.step
        return {step(attempt.job) for attempt in attempts if attempt.job.groups}

    def _needs_other_upstream(self) -> bool:
        return bool(self.unstaged() or self._dependent_steps(list(self._unsent.values())) - self._steps)

    async def has_ends(self) -> bool:
        """Wait until there is something to `monitor`. False once there never will be."""
        await self._changes.until(lambda: not self._harvest and (self._out or self._ripe or self.closed))
        return bool(self._ripe) or not self.closed

    async def monitor(self) -> str | None:
        await self._changes.until(lambda: self._ripe or self.closed)
        if not self._ripe:
            return None
        self._harvests += 1
        self._harvest = f"{self.id}/{self._harvests}"
        return self._harvest

    async def collect(self) -> None:
        harvest = self._harvest
        if harvest is None:
            return
        collector = self._station.collector
        deliveries: list[asyncio.Task[list[str]]] = []
        failures: list[str] = []
        taken = 0
        while self._ripe:
            await self._changes.until(
                lambda: not self._out or len(self._ripe) >= HARVEST_LIMIT, self._window()
            )
            crops = [self._ripe.pop(key) for key in list(islice(self._ripe, HARVEST_LIMIT))]
            taken += len(crops)
            self._station.controller.harvested(harvest, crops)
            failures += [reason for task in deliveries if task.done() for reason in task.result()]
            deliveries = [task for task in deliveries if not task.done()] + collector.start(crops)
            await self._changes.until(
                lambda: self._ripe or self.closed or self._collect_due == -math.inf, self._collect_due
            )
            if now() >= self._collect_due:
                break
        self._collect_due = now() + self._station.controller.pacer.shift()
        self._harvest = None
        self._changes.announce()
        for task in deliveries:
            failures += await asyncio.shield(task)
        if failures:
            raise Undelivered(f"{len(failures)} of {taken} could not be delivered: {failures[0]}")

    def _window(self) -> float:
        return now() + (0 if self._single else WINDOW)
