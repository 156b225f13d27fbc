"""The attempts that share a Batch task, and how many should."""

import asyncio
import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from outhaul.errors import NewerFormat
from outhaul.records import AttemptSpec
from outhaul.runner.azure_batch.protocol import FORMAT
from outhaul.values import Verb

MOST_ATTEMPTS = 250


@dataclass(eq=False)
class Bundle:
    task: str
    attempts: list[int]
    slots: int
    expires: float
    """When the SAS in its task's definition does."""
    step: str = ""
    added: float | None = None
    """When Batch took its task, by `time.monotonic`. None while it is being sent."""
    position: int = 0
    """How much of its journal has been read."""
    node: str = ""
    reach: int = 0
    reached_at: float | None = None
    closed: bool = False
    sealed: bool = False
    has_offered: bool = False
    unended: set[int] = field(default_factory=set)
    uncollected: set[int] = field(default_factory=set)
    packs: set[int] = field(default_factory=set)
    verbs: dict[int, Verb] = field(default_factory=dict)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    @classmethod
    def new(cls, specs: Sequence[AttemptSpec], slots: int, expires: float) -> "Bundle":
        attempts = [spec.attempt for spec in specs]
        task = f"a{attempts[0]}-{os.urandom(3).hex()}"
        return cls(task, attempts, slots, expires, specs[0].step, unended=set(attempts))

    @classmethod
    def recover(cls, task: str, metadata: Mapping[str, str]) -> "Bundle":
        if int(metadata["format"]) > FORMAT:
            raise NewerFormat(f"the Batch task {task}", int(metadata["format"]), FORMAT)
        attempts = [int(attempt) for attempt in metadata["attempts"].split(",")]
        return cls(task, attempts, int(metadata["slots"]), float(metadata["expires"]), added=0.0)

    @property
    def metadata(self) -> dict[str, str]:
        """Enough for a later controller to know it from a listing."""
        attempts = ",".join(map(str, self.attempts))
        return {
            "format": str(FORMAT),
            "attempts": attempts,
            "slots": str(self.slots),
            "expires": str(self.expires),
        }

    @property
    def cancelling(self) -> bool:
        """Whether a cancel of one of its attempts has yet to be answered."""
        return any(self.verbs.get(attempt) == "cancel" for attempt in self.unended)

    def request(self, attempt: int, verb: Verb) -> bool:
        """Note a verb, unless it hides a stronger one that the task may not have seen. Say if it is new."""
        before = self.verbs.get(attempt, "thaw")
        if before in (verb, "cancel") or (before, verb) == ("pause", "withdraw"):
            return False
        self.verbs[attempt] = verb
        return True


class Bundler:
    """Starting a task takes about a second, so short jobs share one. It learns which are short.

    A wrong guess costs little: a task that meets a long job hands the rest of its bundle back.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._lengths: dict[str, float] = {}

    def ended(self, step: str, seconds: float) -> None:
        self._lengths[step] = 0.9 * self._lengths.get(step, seconds) + 0.1 * seconds

    def slow(self, step: str, seconds: float) -> None:
        # A job that was still running may take any time at all.
        self._lengths[step] = max(self._lengths.get(step, 0), 4 * seconds)

    def groups(self, specs: Sequence[AttemptSpec]) -> list[list[AttemptSpec]]:
        """Attempts that may share a task. One that was lost before runs alone, in case it is the cause."""
        groups = defaultdict(list)
        for spec in specs:
            alone = spec.attempt if spec.number > 1 or spec.checkpoint else None
            groups[spec.step, spec.shape, tuple(spec.plugins.values()), alone].append(spec)
        return list(groups.values())

    def split(self, group: Sequence[AttemptSpec], at_once: int) -> list[Sequence[AttemptSpec]]:
        """`at_once` such tasks can run together. There are never fewer tasks than that would keep busy."""
        length = self._lengths.get(group[0].step)
        if length is None:
            size = len(group) // (2 * at_once)
        else:
            size = min(len(group) // at_once, math.floor(self._seconds / max(length, 1e-3)))
        size = max(1, min(size, MOST_ATTEMPTS))
        return [group[start : start + size] for start in range(0, len(group), size)]
