"""Keeps a flow run's graph small. A task run costs as much as dozens of tiny jobs."""

import math

SMALL_RUN = 50
FIRST_SHIFT = 5.0
DOUBLING = 250
ENDLESS_FROM = 3500
NODE_LIMIT = 4900


class Pacer:
    def __init__(self, jobs: int) -> None:
        self.nodes = 0
        self._small = jobs <= SMALL_RUN

    def resize(self, jobs: int) -> None:
        """A fan-out has left the run with this many jobs."""
        self._small &= jobs <= SMALL_RUN

    @property
    def one_by_one(self) -> bool:
        """Whether each attempt gets task runs of its own."""
        return self._small and self.nodes < 4 * DOUBLING

    def shift(self) -> float:
        """How long after one `submit` or `collect` the next of its lane goes on taking work."""
        if self.one_by_one:
            return 0.0
        return math.inf if self.nodes >= ENDLESS_FROM else FIRST_SHIFT * math.pow(2, self.nodes / DOUBLING)

    def spend(self) -> bool:
        """Count one more task run, and say whether the graph has room for it if it belongs to a lane."""
        self.nodes += 1
        return self.nodes <= NODE_LIMIT
