"""The lanes of one machine, and which of them each attempt is in."""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from outhaul.core.records import Attempt
from outhaul.engine.collection import Crop
from outhaul.engine.lane import Lane
from outhaul.engine.waiting import Changes

if TYPE_CHECKING:
    from outhaul.engine.station import Station


class Lanes:
    def __init__(self, station: "Station") -> None:
        self._station = station
        self._changes = Changes()
        self._closed = False
        self._all: dict[str, Lane] = {}
        self._new: deque[Lane] = deque()
        self._shared: Lane | None = None
        self._lane_of: dict[int, Lane] = {}

    async def opening(self) -> AsyncIterator[Lane]:
        """Each lane as it opens, until `close`."""
        while True:
            await self._changes.until(lambda: self._new or self._closed)
            if self._closed:
                return
            yield self._new.popleft()

    def find(self, lane: str) -> Lane:
        return self._all[lane]

    def assign(self, attempt: Attempt) -> Lane:
        """The attempt's lane, which is opened if need be."""
        lane = self._lane_of.get(attempt.id)
        if lane is None or lane.closed:
            controller = self._station.controller
            if controller.pacer.one_by_one:
                lane = self._open(controller.orders.ids[attempt.job.index])
            else:
                lane = self._shared = self._shared or self._open(None)
            self._lane_of[attempt.id] = lane
        return lane

    def _open(self, job: str | None) -> Lane:
        lane = Lane(self._station, len(self._all) + 1, job)
        self._all[lane.id] = lane
        self._new.append(lane)
        self._changes.announce()
        return lane

    def ripen(self, crop: Crop) -> None:
        """Have what an attempt left at its end collected, also if its lane has closed."""
        lane = self._lane_of.get(crop.attempt.id)
        if lane is None or lane.closed:
            lane = self.assign(crop.attempt)
            lane.adopt(crop.attempt)
        lane.ripen(crop)

    def recall(self, attempt: int) -> bool:
        """Take back an attempt, unless it is on its way to the machine."""
        return attempt in self._lane_of and self._lane_of[attempt].recall(attempt)

    def recall_all(self) -> list[int]:
        return [attempt for lane in self._all.values() for attempt in lane.recall_all()]

    def forget(self, attempts: Sequence[int]) -> None:
        for attempt in attempts:
            if (lane := self._lane_of.pop(attempt, None)) is not None:
                lane.drop(attempt)

    def close(self) -> None:
        self._closed = True
        for lane in self._all.values():
            lane.close()
        self._changes.announce()
