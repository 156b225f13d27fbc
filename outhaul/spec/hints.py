"""Notes on what a job file allows, but its author may not have meant. They change nothing."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from outhaul.spec import model
from outhaul.spec.axes import with_constants
from outhaul.spec.files import Folder, is_url
from outhaul.spec.input_paths import (
    EMPTY,
    arrival,
    empty_slot,
    is_whole_folder,
    is_widened,
    long_forms,
    marked_filler,
)
from outhaul.spec.job_spec import names_used
from outhaul.spec.names import NEEDS, PARAMETER, RESERVED, needs_variable, show, suggest
from outhaul.spec.plan import PlannedJob
from outhaul.spec.steps import StepDraft
from outhaul.spec.template import Row, Template
from outhaul.spec.urls import redact

_NUMBER = r"-?\d{1,30}(?:\.\d{1,30})?"
_RANGE = re.compile(rf"({_NUMBER}) ?(?:[-:\u2013\u2014\u2026]|\.\.\.?|to) ?({_NUMBER})")
_OTHER_RANGE = re.compile(rf"{_NUMBER}:{_NUMBER}:{_NUMBER}|(?:np\.)?(?:a?range|seq|linspace|logspace)\(.*\)")
_LIST = re.compile(rf"[^\s,]++(?:, ?[^\s,]++)++|{_NUMBER}(?:[ ;]++{_NUMBER})++")
_EXPANSION = re.compile(r"\$[A-Z_][A-Z0-9_]++(?![a-z])|\$\{\w++\}|\$\(|(?:^|(?<=:))~(?=/)")
_SINGLE_BRACES = re.compile(rf"(?<![${{])\{{({PARAMETER})\}}(?!\}})")
_ODD_VALUES = (r"\0\s*\0", r"\0[/~]", r"\.\.[/\0]", "://")
"""Between NULs, a value that is empty, or that may lead out of the job's folder."""


def hints(drafts: Sequence[StepDraft], jobs: Sequence[PlannedJob], folder: Folder) -> Iterator[str]:
    for draft in drafts:
        yield from _on_sweep(draft)
        yield from _on_env(draft)
        yield from _on_command(draft)
        if not draft.is_late:
            yield from input_hints(draft, jobs[draft.jobs.start : draft.jobs.stop], folder)


def _on_sweep(draft: StepDraft) -> Iterator[str]:
    for name, given in draft.keys.sweep.items():
        place = str(draft.place.at("sweep", name))
        if isinstance(given, str):
            value = with_constants(given, draft.constants, place)
            remedy = ".." not in value and (_as_range(value) or _as_several(value))
        elif isinstance(given, list):
            # Beside others, 1-10 is likely to be a label, such as that of a group of ages.
            value = given[0] if len(given) == 1 else next((item for item in given if ".." in item), "")
            remedy = _as_range(value)
        else:
            continue
        if remedy:
            yield f"{place}: {show(redact(value))} is one value of {name}, and jobs get it as typed. {remedy}"


def _as_range(value: str) -> str:
    if found := _RANGE.fullmatch(value):
        first, last = found.groups()
        if float(first) >= float(last):
            return ""
        if "." not in first + last:
            return f"For each number from {first} to {last}, write {first}..{last}, with no brackets."
        return f"For a range, write {{from: {first}, to: {last}, count: 5}}, or give a step."
    return "For a range, write it like {from: 0, to: 10, step: 2}." if _OTHER_RANGE.fullmatch(value) else ""


def _as_several(value: str) -> str:
    if "*" in value:
        return f'For each file that matches, write {{glob: "{redact(value)}"}}.'
    return "For several values, write a list such as [1, 2, 3]." if _LIST.fullmatch(value) else ""


def _on_env(draft: StepDraft) -> Iterator[str]:
    for name, text in draft.keys.env.items():
        if found := _EXPANSION.search(text):
            written = found[0].replace("$(", "$(...)")
            example = f'export {name}="{text if name.endswith("PATH") else "..."}"'.replace("~/", "$HOME/")
            yield (
                f"{draft.place.at('env', name)}: env is plain text, so {written} in {name} is not expanded."
                f" To expand it, move it to the start of a shell command: {redact(example)}; ..."
            )


def _on_command(draft: StepDraft) -> Iterator[str]:
    keys, place = draft.keys, draft.place.at("command")
    command = keys.command if isinstance(keys.command, str) else " ".join(keys.command or ())
    unused = {*draft.varying, *draft.late}.difference(names_used(keys))
    if name := next((name for name in _SINGLE_BRACES.findall(command) if name in unused), None):
        yield f"{place}: {{{name}}} stays as it is. For the parameter, write {{{{{name}}}}}."
    lists = [needs_variable(need.step) for need in keys.needs if not need.into]
    for variable in dict.fromkeys(re.findall(rf"\$\{{?({NEEDS}\w+)", command)):
        if lists.count(variable) != 1 and variable not in keys.env:
            remedy = suggest(variable, lists, "lists") if variable not in lists else "Rename a step."
            yield f"{place}: ${variable} will not be set. Each of needs has one, unless it has into. {remedy}"


def input_hints(draft: StepDraft, jobs: Sequence[PlannedJob], folder: Folder) -> Iterator[str]:
    """For jobs of one step that all have the same parameters."""
    if not draft.keys.inputs or not jobs:
        return
    keys, parameters = draft.keys, jobs[0].step.parameters
    names, varying = (*parameters, *RESERVED), len(parameters) - len(draft.constants)
    command = [keys.command] if isinstance(keys.command, str) else keys.command or []
    users = [Template(text, names, "", words=True).filler() for text in (*command, *keys.env.values())]
    examples: dict[int, list[PlannedJob]] = {}
    for given, place in long_forms(keys.inputs, draft.place.at("inputs")):
        template = Template(given.path, names, str(place))
        chosen = jobs[:1]
        for slot in template.slots:
            if slot.position < varying and slot.position not in examples:
                examples[slot.position] = _odd_jobs(jobs, slot.position)
            chosen = [*chosen, *examples.get(slot.position, ())]
        rows = [(*job.values, "RUN", job.id) for job in chosen]
        for notes in (
            (_on_empty_value(given, template, row) for row in rows),
            (
                _on_ignored_copy(given, template, names, row, [use(row) for use in users], folder)
                for row in rows
            ),
        ):
            if note := next(filter(None, notes), None):
                yield f"{place}: {note}"


def _odd_jobs(jobs: Sequence[PlannedJob], position: int) -> list[PlannedJob]:
    """The first job with each kind of odd value. They are searched as one text, as there may be millions."""
    column = "\0".join(["", *[job.values[position] for job in jobs], ""])
    found = filter(None, (re.search(pattern, column) for pattern in _ODD_VALUES))
    return [jobs[column.count("\0", 0, match.start() + 1) - 1] for match in found]


def _on_empty_value(given: model.Input, template: Template, row: Row) -> str:
    """What is not refused as a whole folder may still take other files than were meant."""
    marked = marked_filler(template)(row)
    if given.optional or not is_widened(marked) or is_whole_folder(marked):
        return ""
    return (
        f"where {empty_slot(template, row)} is empty, this input is {show(redact(template.filler()(row)))}."
        " To stage nothing instead, write {path: ..., optional: true}."
    )


def _on_ignored_copy(
    given: model.Input, template: Template, names: Sequence[str], row: Row, texts: list[str], folder: Folder
) -> str:
    """An input from outside the job's folder gets another path there, which the command has to use."""
    source = template.filler()(row).rstrip("/")
    is_outside = is_url(source) or posixpath.normpath(source).split("/")[0] in ("", "~", "..")
    if given.on_target or not is_outside or EMPTY in marked_filler(template)(row):
        return ""
    mention = re.compile(rf"(?<![\w./~]){re.escape(source)}(?![\w-])")
    if not any(map(mention.search, texts)):
        return ""
    base, by_name = posixpath.basename(redact(source).removesuffix("?...")), _by_name(given.path, names)
    if given.as_ is None:
        arrives = base if is_url(source) else arrival(source, folder)
        write = by_name if arrives == base else f'{by_name}, and add as: "{by_name}" beside the input\'s path'
    else:
        arrives, write = Template(given.as_, names, "").filler()(row), given.as_
        if arrives.endswith("/") or ("*" in base and arrives != "."):
            arrives, write = posixpath.join(arrives, base), posixpath.join(write, by_name)
    return (
        f"the input {redact(source)} arrives in the job's folder as {arrives}, but the command is given"
        f" {redact(source)}, which is not that copy. In the command, write {redact(write)}."
    )


def _by_name(path: str, names: Sequence[str]) -> str:
    """A template for the last part of an input's path."""
    last = path.rstrip("/").rpartition("/")[2]
    template = Template(last, names, "")
    if not template.slots or template.literals[0]:
        return last
    first = template.slots[0]
    return str(first._replace(parts=(*first.parts, "name"))) + last.partition("}}")[2]
