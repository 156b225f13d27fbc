"""The jobs that wait only for a slot, by the machine that each prefers."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain

from outhaul.core.model import Job, Machine


class ReadyQueue:
    """The ready jobs of one demand. A job's `prefers` changes only here while it is in the queue."""

    __slots__ = ("_count", "_lines")

    def __init__(self) -> None:
        self._lines: dict[Machine | None, OrderedDict[Job, None]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, job: Job) -> bool:
        return job in self._lines.get(job.prefers, ())

    def __iter__(self) -> Iterator[Job]:
        return chain.from_iterable(self._lines.values())

    def add(self, job: Job, prefers: Machine | None, *, first: bool = False) -> None:
        """A job that is here already keeps its place."""
        if job in self:
            return
        line = self._lines.get(prefers)
        if line is None:
            line = self._lines[prefers] = OrderedDict()
        job.prefers, line[job] = prefers, None
        self._count += 1
        if first:
            line.move_to_end(job, last=False)

    def discard(self, job: Job) -> None:
        if job in self:
            line = self._lines[job.prefers]
            del line[job]
            self._count -= 1
            if not line:
                del self._lines[job.prefers]

    def take(self, prefers: Machine | None) -> Job | None:
        """The first job that prefers this machine, or with None the first that has no preference."""
        line = self._lines.get(prefers)
        if line is None:
            return None
        job, _ = line.popitem(last=False)
        self._count -= 1
        if not line:
            del self._lines[prefers]
        return job

    def take_any(self) -> Job:
        """The job that some machine would come to last."""
        job = next(reversed(next(iter(self._lines.values()))))
        self.discard(job)
        return job

    def release(self, machine: Machine) -> None:
        """Take away the preference of the jobs that have one for this machine."""
        while (job := self.take(machine)) is not None:
            self.add(job, None)
