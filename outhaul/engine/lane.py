"""A lane is the queue behind one row of the graph: a chain of `submit`, `monitor` and `collect`.

In a small run each attempt has its own. In a large one a machine has one, and each of its task runs goes
on taking work until the pacer allows the next.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from outhaul.core.model import Attempt
from outhaul.engine.harvests import Harvest, Harvests, PendingResult
from outhaul.engine.waiting import Changes

HARVEST_LIMIT = 1000
SUBMIT_LIMIT = 2048


class Lane:
    """Public: `id`, `label`, `adopted`, `has_jobs`, `unstaged`, `upstream` and `has_ends`."""

    def __init__(
        self,
        name: str,
        job: str | None,
        harvests: Harvests,
        unstaged: Callable[[Iterable[Attempt]], list[str]],
    ) -> None:
        self.id = name
        self.label = job or name.partition("/")[0]
        self.adopted = False
        """Whether it starts with attempts that are on the machine already."""
        self.is_shared = job is None
        self.closed = False
        self.changes = Changes()
        self.unsent: dict[int, Attempt] = {}
        self.sent: set[int] = set()
        self.results: dict[tuple[int, bool], PendingResult] = {}
        self.harvest: Harvest | None = None
        """The one that takes the next results."""
        self.dependent_steps: set[str] = set()
        """The steps with upstream jobs that it has sent jobs of."""
        self.submit_due = self.collect_due = -math.inf
        """Until when its `submit` and its `collect` go on taking work."""
        self._harvests = harvests
        self._harvest_count = 0
        self._unstaged = unstaged

    async def has_jobs(self) -> bool:
        """Wait until there is something to `submit`. False once there never will be."""
        await self.changes.until(lambda: self.unsent or self.closed)
        return bool(self.unsent)

    def unstaged(self) -> list[str]:
        """The digests of the plugins that the next `submit` needs, and that are not staged yet."""
        return self._unstaged(self.unsent.values())

    def upstream(self) -> list[str]:
        """The harvests that brought home what the next `submit`'s jobs need."""
        return self._harvests.needed_by(self.unsent.values())

    async def has_ends(self) -> bool:
        """Wait until there is something to `monitor`. False once there never will be."""
        await self.changes.until(lambda: not self.harvest and (self.sent or self.results or self.closed))
        return bool(self.results) or not self.closed

    def add(self, attempts: Sequence[Attempt]) -> None:
        self.unsent.update((attempt.id, attempt) for attempt in attempts)
        self.changes.announce()

    def adopt(self, attempt: Attempt) -> None:
        self.adopted = True
        self.sent.add(attempt.id)

    def take_unsent(self) -> list[Attempt]:
        batch = [self.unsent.pop(number) for number in list(islice(self.unsent, SUBMIT_LIMIT))]
        self.sent.update(attempt.id for attempt in batch)
        self.changes.announce()
        return batch

    def add_result(self, result: PendingResult) -> None:
        self.results[result.attempt.id, result.snapshot > 0] = result
        if not result.snapshot:
            self.drop(result.attempt.id)
        elif not self.closed:
            self.changes.announce()

    def open_harvest(self) -> Harvest:
        self._harvest_count += 1
        harvest = Harvest(f"{self.id}/{self._harvest_count}", self.changes)
        self.harvest = self._harvests[harvest.id] = harvest
        return harvest

    def take_results(self) -> list[PendingResult]:
        return [self.results.pop(key) for key in list(islice(self.results, HARVEST_LIMIT))]

    def drop(self, attempt: int) -> None:
        """Expect nothing more of this attempt."""
        self.unsent.pop(attempt, None)
        self.sent.discard(attempt)
        self.closed |= not self.is_shared
        # A harvest's window ends early only for a full harvest, or when no job is left to wait for.
        if len(self.results) in (1, HARVEST_LIMIT) or not self.sent:
            self.changes.announce()

    def close(self) -> None:
        self.closed = True
        self.unsent.clear()
        self.results.clear()
        self.changes.announce()
