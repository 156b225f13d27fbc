"""The lanes of one machine, and which of them each attempt is in."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence

from outhaul.core.model import Attempt, Job
from outhaul.engine.harvests import PendingResult
from outhaul.engine.lane import Lane
from outhaul.engine.waiting import Changes


class Lanes(dict[str, Lane]):
    """By id. `label` gives the id of a job that is to have its own lane. `make` takes a number and that."""

    def __init__(self, label: Callable[[Job], str | None], make: Callable[[int, str | None], Lane]) -> None:
        self._label = label
        self._make = make
        self._changes = Changes()
        self._closed = False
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

    def assign(self, attempt: Attempt) -> Lane:
        """The attempt's lane, which is opened if need be."""
        lane = self._lane_of.get(attempt.id)
        if lane is None or lane.closed:
            if job := self._label(attempt.job):
                lane = self._open(job)
            else:
                lane = self._shared = self._shared or self._open(None)
            self._lane_of[attempt.id] = lane
        return lane

    def _open(self, job: str | None) -> Lane:
        lane = self._make(len(self) + 1, job)
        self[lane.id] = lane
        self._new.append(lane)
        self._changes.announce()
        return lane

    def add_result(self, result: PendingResult) -> None:
        """Have what an attempt left at its end collected, also if its lane has closed."""
        lane = self._lane_of.get(result.attempt.id)
        if lane is None or lane.closed:
            lane = self.assign(result.attempt)
            lane.adopt(result.attempt)
        lane.add_result(result)

    def recall(self, attempt: int) -> bool:
        """Take back an attempt, unless it is on its way to the machine."""
        return attempt in self._lane_of and self._lane_of[attempt].unsent.pop(attempt, None) is not None

    def recall_all(self) -> list[int]:
        return [attempt for attempt in list(self._lane_of) if self.recall(attempt)]

    def forget(self, attempts: Sequence[int]) -> None:
        for attempt in attempts:
            if (lane := self._lane_of.pop(attempt, None)) is not None:
                lane.drop(attempt)

    def close(self) -> None:
        self._closed = True
        for lane in self.values():
            lane.close()
        self._changes.announce()
