"""A file's steps on their way to being jobs: their parameters, their order and their size."""

import graphlib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from outhaul.errors import BadInput
from outhaul.spec import limits, model
from outhaul.spec.axes import Axis
from outhaul.spec.names import check_folder_name, check_parameter, show, suggest
from outhaul.spec.tree import Place

GLOB_PARAMETER = "file"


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
    is_late: bool = False
    """Its jobs are known only at run time. Until then it has placeholders, which `varying` describes."""
    late: tuple[str, ...] = ()
    """The parameters that its jobs get from globs at run time."""
    has_late_columns: bool = False
    """They get others from a table, whose columns are not known yet."""
    may_be_empty: bool = False
    """It may come to have no jobs."""

    @property
    def each(self) -> model.Each | None:
        given = self.keys.each
        return model.Each(step=given) if isinstance(given, str) else given

    @property
    def is_swept(self) -> bool:
        return bool(self.varying) or self.is_late

    @property
    def parameters(self) -> tuple[str, ...]:
        return (*self.varying, *self.constants)

    def follow(self, parent: "StepDraft") -> None:
        self.parent, self.varying, self.size = parent, parent.varying, parent.size
        self.is_late, self.late, self.has_late_columns = parent.is_late, parent.late, parent.has_late_columns
        for name in (*self.varying, *self.late):
            if name in self.constants:
                raise self._twice(
                    name, f"comes from the step {parent.name}", str(self.place.at("params", name))
                )
        each = self.each
        assert each is not None
        self.is_late |= each.fans_out
        self.has_late_columns |= bool(each.table)
        self.may_be_empty = parent.may_be_empty or each.allow_empty
        if each.glob:
            name, place = each.as_ or GLOB_PARAMETER, str(self.place.at("each", "as"))
            check_parameter(name, place)
            if not each.as_ and name in (*self.parameters, *self.late):
                problem = f"a glob's matches are {{{{{name}}}}} by default, which this step has already"
                raise BadInput(problem, place=place, remedy="Give them another name, as in `as: part`.")
            self._check_new(name, place)
            self.late += (name,)

    def cross(self, axis: Axis) -> None:
        for name in axis.names:
            self._check_new(name, axis.place)
        self.axes.append(axis)
        self.varying += axis.names
        self.size *= axis.size

    def _check_new(self, name: str, place: str) -> None:
        if name in self.constants:
            raise self._twice(name, "is a constant in params", place)
        if name in (*self.varying, *self.late):
            raise self._twice(name, "already comes from each or the table", place)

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
        links += [(draft.each.step, draft.place.at("each"))] if draft.each else []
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
            place=str(first.place.at("each" if first.each and first.each.step == cycle[1] else "needs")),
            remedy="Remove one of the links, from needs or each.",
        ) from None


def check_size(drafts: Iterable[StepDraft]) -> None:
    jobs = values = 0
    for draft in drafts:
        jobs += draft.size
        values += draft.size * len(draft.parameters)
        check_totals(jobs, values, draft.axes[-1].place if draft.axes else str(draft.place))


def check_totals(jobs: int, values: int, place: str) -> None:
    if jobs > limits.JOBS:
        count = f"{jobs:,}" if jobs < 10**30 else "more than 10^30"
        problem = f"this makes {count} jobs, and the limit is {limits.JOBS:,}"
    elif values > limits.VALUES:
        problem = f"this makes {values:,} values (jobs times parameters), and the limit is {limits.VALUES:,}"
    else:
        return
    remedy = "Narrow the sweep, split it into several runs, or let each job do more of the work."
    raise BadInput(problem, place=place, remedy=remedy)
