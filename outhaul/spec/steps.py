"""From a file's steps to their jobs, and to which jobs wait for which."""

import graphlib
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from math import prod
from operator import itemgetter

from outhaul.errors import BadInput
from outhaul.spec import limits, model
from outhaul.spec.axes import Axis
from outhaul.spec.ids import chosen_ids, default_ids, describe_job
from outhaul.spec.names import check_folder_name, inside_job, show, suggest
from outhaul.spec.plan import Group, PlannedJob, PlannedStep
from outhaul.spec.template import Row, Template
from outhaul.spec.tree import Place


@dataclass
class StepDraft:
    """A step on its way to being jobs. A job's values are those of `varying`, then the constants."""

    name: str
    keys: model.StepKeys
    place: Place
    shared: bool = False
    """The default for its inputs and needs."""
    constants: dict[str, str] = field(default_factory=dict)
    parent: "StepDraft | None" = None
    axes: list[Axis] = field(default_factory=list)
    varying: tuple[str, ...] = ()
    size: int = 1
    jobs: range = range(0)

    @property
    def parameters(self) -> tuple[str, ...]:
        return (*self.varying, *self.constants)

    def follow(self, parent: "StepDraft") -> None:
        self.parent, self.varying, self.size = parent, parent.varying, parent.size
        for name in self.varying:
            if name in self.constants:
                raise self._twice(
                    name, f"comes from the step {parent.name}", str(self.place.at("params", name))
                )

    def cross(self, axis: Axis) -> None:
        for name in axis.names:
            if name in self.constants:
                raise self._twice(name, "is a constant in params", axis.place)
            if name in self.varying:
                raise self._twice(name, "already comes from each or the table", axis.place)
        self.axes.append(axis)
        self.varying += axis.names
        self.size *= axis.size

    @staticmethod
    def _twice(name: str, origin: str, place: str) -> BadInput:
        return BadInput(
            f"the parameter {name} is given here, but it {origin}",
            place=place,
            remedy="Rename or remove one.",
        )


def in_order(drafts: Sequence[StepDraft]) -> list[StepDraft]:
    """Each step after all that it needs."""
    by_name = {draft.name: draft for draft in drafts}
    folders: dict[str, str] = {}
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter(dict.fromkeys(by_name, ()))
    for draft in drafts:
        check_folder_name(draft.name, "step", str(draft.place))
        other = folders.setdefault(unicodedata.normalize("NFC", draft.name).casefold(), draft.name)
        if other != draft.name:
            raise BadInput(
                f"the steps {other} and {draft.name} would share a folder on a disk that ignores letter case",
                place=str(draft.place),
                remedy="Rename one.",
            )
        links = [(need.step, draft.place.at("needs", n)) for n, need in enumerate(draft.keys.needs)]
        links += [(draft.keys.each, draft.place.at("each"))] if draft.keys.each else []
        for name, place in links:
            if name not in by_name:
                raise BadInput(
                    f"unknown step {show(name)}", place=str(place), remedy=suggest(name, by_name, "steps")
                )
            sorter.add(draft.name, name)
    try:
        return [by_name[name] for name in sorter.static_order()]
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        first = by_name[cycle[0]]
        raise BadInput(
            f"these steps wait for each other in a cycle: {' -> '.join(cycle)}",
            place=str(first.place.at("each" if first.keys.each == cycle[1] else "needs")),
            remedy="Remove one of the links, from needs or each.",
        ) from None


def check_size(drafts: Iterable[StepDraft]) -> None:
    jobs = values = 0
    for draft in drafts:
        jobs += draft.size
        values += draft.size * len(draft.parameters)
        if jobs > limits.JOBS:
            count = f"{jobs:,}" if jobs < 10**30 else "more than 10^30"
            problem = f"this makes {count} jobs, and the limit is {limits.JOBS:,}"
        elif values > limits.VALUES:
            problem = (
                f"this makes {values:,} values (jobs times parameters), and the limit is {limits.VALUES:,}"
            )
        else:
            continue
        raise BadInput(
            problem,
            place=draft.axes[-1].place if draft.axes else str(draft.place),
            remedy="Narrow the sweep, split it into several runs, or let each job do more of the work.",
        )


class Graph:
    def __init__(self) -> None:
        self.jobs: list[PlannedJob] = []
        self.groups: list[Group] = []
        self.drafts: dict[str, StepDraft] = {}

    def add(self, draft: StepDraft, step: PlannedStep) -> None:
        rows = self._rows(draft)
        if draft.keys.id:
            template = Template(draft.keys.id, step.parameters, str(draft.place.at("id")))
            ids = chosen_ids(draft.name, template, step.parameters, rows)
        else:
            ids = default_ids(draft.name, draft.varying, rows)
        links = [self._each(draft, draft.parent)] if draft.parent else []
        seen = set()
        for index, need in enumerate(draft.keys.needs):
            place = str(draft.place.at("needs", index))
            if (need.step, need.into) in seen:
                raise BadInput(f"the step {need.step} is needed twice", place=place, remedy="Remove one.")
            seen.add((need.step, need.into))
            links.append(self._needs(draft, rows, need, place))
        groups = zip(*links, strict=True) if links else repeat(())
        draft.jobs = range(len(self.jobs), len(self.jobs) + len(rows))
        self.jobs += map(partial(tuple.__new__, PlannedJob), zip(ids, repeat(step), rows, groups))
        self.drafts[draft.name] = draft

    def notes_on_temp_outputs(self) -> Iterator[str]:
        """A `temp` output that no job needs is kept, which may not be what was meant."""
        drafts = [draft for draft in self.drafts.values() if any(one.temp for one in draft.keys.outputs)]
        needed = {member for group in self.groups for member in group.members} if drafts else set()
        for draft in drafts:
            if unneeded := sum(index not in needed for index in draft.jobs):
                paths = ", ".join(output.path for output in draft.keys.outputs if output.temp)
                which = f"{unneeded:,} of the jobs of " * (unneeded < draft.size)
                yield f"No job needs {which}the step {draft.name}, so temp outputs are kept: {paths}."

    def _rows(self, draft: StepDraft) -> list[Row]:
        rows: list[Row] = [()]
        if draft.parent:
            width = len(draft.parent.varying)
            rows = [self.jobs[index].values[:width] for index in draft.parent.jobs]
        for axis in draft.axes:
            more = list(axis.rows)
            rows = [row + values for row in rows for values in more]
        if constants := tuple(draft.constants.values()):
            for index, row in enumerate(rows):
                rows[index] = row + constants
        return rows

    def _each(self, draft: StepDraft, parent: StepDraft) -> list[int]:
        first, times = len(self.groups), prod(axis.size for axis in draft.axes)
        self.groups += [Group((index,), "each", shared=draft.shared) for index in parent.jobs]
        return [group for group in range(first, len(self.groups)) for _ in range(times)]

    def _needs(self, draft: StepDraft, rows: Sequence[Row], need: model.Need, place: str) -> list[int]:
        other = self.drafts[need.step]
        varying = {*draft.varying, *other.varying}
        common = [] if need.all else [n for n in draft.parameters if n in other.parameters and n in varying]
        if draft.varying and other.varying and not common and not need.all:
            raise BadInput(
                f"the steps {draft.name} and {other.name} are swept, but share no parameter",
                place=place,
                remedy=f"Use one name in both, or wait for every job: {{step: {other.name}, all: true}}.",
            )
        into = inside_job(need.into, place) if need.into not in (None, ".", "./") else need.into and "."
        own_key, other_key = _key(draft.parameters, common), _key(other.parameters, common)
        shared = draft.shared if need.shared is None else need.shared
        members: Mapping[object, list[int]] = defaultdict(list)
        for index in other.jobs:
            members[other_key(self.jobs[index].values)].append(index)
        groups: dict[object, int] = {}
        links = []
        for row in rows:
            if (key := own_key(row)) not in groups:
                if key not in members:
                    wanted = describe_job(common, tuple(row[draft.parameters.index(n)] for n in common))
                    raise BadInput(
                        f"no job of the step {other.name} has {wanted}, which a job of {draft.name} needs",
                        place=place,
                        remedy="Give both steps the same values, as text: 1 is not 01 or 1.0.",
                    )
                groups[key] = len(self.groups)
                self.groups.append(
                    Group(tuple(members[key]), "into" if into else "needs", into, need.allow_failed, shared)
                )
            links.append(groups[key])
        return links


def _key(parameters: Sequence[str], common: Sequence[str]) -> Callable[[Row], object]:
    return itemgetter(*map(parameters.index, common)) if common else lambda row: None
