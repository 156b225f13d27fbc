"""What a validated job file comes to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from outhaul.values import Checkpoint, Output


class Input(NamedTuple):
    """One entry of `inputs`, with its parameters filled in."""

    source: str
    """A file, folder, glob or URL, as written. A relative one starts at the plan's folder."""
    name: str | None
    """Its place in the job's folder, if the user chose one."""
    place: str
    """Where the job file says so, for error messages."""


class PluginSource(NamedTuple):
    name: str
    source: str
    """An absolute path or a URL."""
    setup: str | None
    place: str


class Resources(NamedTuple):
    """`memory` and `time` are ladders: a retry after a kill for one of them takes its next value."""

    cores: int = 1
    memory: tuple[int, ...] = ()
    gpus: int = 0
    time: tuple[float, ...] = ()


class Recipe(NamedTuple):
    """Everything that one job does, with its parameters filled in."""

    command: str | tuple[str, ...]
    shell: Literal["bash", "sh"]
    env: Mapping[str, str]
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    resources: Resources
    checkpoint: Checkpoint | None


@dataclass(frozen=True, slots=True)
class PlannedStep:
    name: str
    place: str
    parameters: tuple[str, ...]
    """The names of each job's `values`, constants included."""
    plugins: tuple[str, ...]
    """Keys of `Plan.plugins`: the file's plugins and this step's own."""
    secrets: tuple[str, ...]
    retries: int
    limit_threads: bool = False
    """It states `cores` or has several jobs, so numerical libraries should not take every core."""


class Group(NamedTuple):
    """The jobs of one step that some other jobs wait for. Jobs with the same match share a group."""

    members: tuple[int, ...]
    """Indexes into `Plan.jobs`, all before any job that waits for them."""
    layout: Literal["each", "needs", "into"]
    """Outputs go to the job's own folder, to `needs/<member's id>/`, or merged to the folder `into`."""
    into: str | None = None
    allow_failed: bool = False


class PlannedJob(NamedTuple):
    id: str
    step: PlannedStep
    values: tuple[str, ...]
    groups: tuple[int, ...]
    """Indexes into `Plan.groups`."""

    @property
    def params(self) -> dict[str, str]:
        return dict(zip(self.step.parameters, self.values, strict=True))


@dataclass(frozen=True)
class Plan:
    name: str
    folder: Path
    target: Mapping[str, Any] | str
    """A mapping with a `kind` that has been validated, or the name of a saved block."""
    results: str
    """An absolute path or a URL. It may hold `{{run}}`."""
    plugins: Mapping[str, PluginSource]
    steps: Sequence[PlannedStep]
    jobs: Sequence[PlannedJob]
    """Each comes after all that it needs."""
    groups: Sequence[Group]
    partial: bool
    """Whether a selection left some of the file's jobs out."""
    recipe: Callable[[PlannedJob, str], Recipe]
    """Fills in a job's templates for the run with the given id. Raises `BadInput`."""
    notes: tuple[str, ...] = ()
    """Lines to show before the run: how an odd file was read, and which steps a selection left out."""
    history: int | None = None
    unselected: Sequence[str] = ()
    """The ids of the jobs that a selection left out."""
