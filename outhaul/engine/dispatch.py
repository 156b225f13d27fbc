"""Sending attempts to one machine, and remembering what they were sent."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from outhaul.core.events import AttemptEnded, AttemptRefused, Pause
from outhaul.core.records import Attempt, Machine
from outhaul.engine.orders import Brief
from outhaul.errors import OuthaulError, describe
from outhaul.records import AttemptSpec
from outhaul.storage.errors import DestinationError

if TYPE_CHECKING:
    from outhaul.engine.station import Station


class Dispatcher:
    def __init__(self, station: "Station", machine: Machine) -> None:
        self.plugins: dict[str, str] = {}
        """Where the machine has each plugin that is staged, by digest."""
        self._station = station
        self._controller = station.controller
        self._machine = machine
        self._briefs: dict[int, Brief] = {}

    def unstaged(self, attempts: Iterable[Attempt]) -> list[str]:
        needed = {plugin for attempt in attempts for plugin in attempt.demand.plugins}
        return sorted(needed - self.plugins.keys() - self._machine.broken)

    async def send(self, attempts: Sequence[Attempt]) -> None:
        for digest in self.unstaged(attempts):
            await self._station.stage_if_possible(digest)
        orders = await self._orders(attempts)
        refused = await self._station.submit(orders) if orders else {}
        for attempt in attempts:
            if attempt.id in refused:
                self._refuse(attempt, refused[attempt.id])

    async def _orders(self, attempts: Sequence[Attempt]) -> list[AttemptSpec]:
        writer, plugins = self._controller.orders, dict(self.plugins)
        orders, briefs = [], {}
        for attempt, brief in zip(attempts, await writer.briefs([a.job for a in attempts]), strict=True):
            try:
                if not plugins.keys() >= attempt.demand.plugins:
                    self._controller.post([AttemptEnded(attempt.id, "withdrawn")])
                elif isinstance(brief, Brief):
                    orders.append(await writer.order(attempt, brief, plugins))
                    briefs[attempt.id] = brief
                else:
                    raise brief
            except OuthaulError as error:
                self._refuse(attempt, describe(error), passing=isinstance(error, DestinationError))
        writer.remember(briefs)
        self._briefs.update(briefs)
        return orders

    def _refuse(self, attempt: Attempt, reason: str, *, passing: bool = False) -> None:
        """Fail its job, or pause it if the fault may pass or failing would strand a checkpoint."""
        controller, job = self._controller, attempt.job
        if absence := controller.store.absence():
            passing, reason = True, describe(absence).partition("\n")[0]
        if passing or job.checkpoint:
            controller.say(f"{controller.orders.ids[job.index]} is paused: {reason}")
            controller.post([Pause([job.index]), AttemptEnded(attempt.id, "withdrawn")])
        else:
            controller.post([AttemptRefused(attempt.id, reason)])

    def briefs(self, attempts: Sequence[Attempt]) -> list[Brief]:
        """What these attempts were sent, by this controller or an earlier one."""
        if adopted := [attempt for attempt in attempts if attempt.id not in self._briefs]:
            self._briefs.update(self._controller.orders.recall(adopted))
        return [self._briefs[attempt.id] for attempt in attempts]

    def forget(self, attempts: Sequence[int]) -> None:
        for attempt in attempts:
            self._briefs.pop(attempt, None)
