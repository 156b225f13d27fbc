"""From a job file to a plan."""

import gc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from outhaul.errors import BadInput
from outhaul.records import JobSpec
from outhaul.spec import files, model
from outhaul.spec.axes import Produced, sweep_axis, with_constants
from outhaul.spec.document import read_document, validate
from outhaul.spec.files import Folder
from outhaul.spec.hints import hints
from outhaul.spec.job_spec import job_spec_maker, names_used
from outhaul.spec.names import RESERVED, check_parameter, show, slug, suggest
from outhaul.spec.plan import Plan, PlannedJob, PlannedStep, PluginSource, Software
from outhaul.spec.plugins import find_plugins, register
from outhaul.spec.sampling import sample_axis
from outhaul.spec.selection import select
from outhaul.spec.software import find_software, names_software
from outhaul.spec.steps import Graph, StepDraft, check_size, in_order
from outhaul.spec.table import table_axis
from outhaul.spec.target import load_target, resolve_target
from outhaul.spec.template import Row
from outhaul.spec.tree import Place
from outhaul.spec.urls import last_part, redact

Source = str | os.PathLike[str] | Mapping[str, Any] | model.JobFile


def load_plan(
    source: Source,
    *,
    folder: Path | None = None,
    target: object = None,
    results: str | None = None,
    params: Mapping[str, str] | None = None,
    limit: int | None = None,
    only: Sequence[str] = (),
    where: Sequence[tuple[str, str]] = (),
    find_published: Callable[[str, Sequence[str]], frozenset[str]] = lambda results, steps: frozenset(),
) -> Plan:
    """Read and check a job file, and work out its jobs. Raises `BadInput`.

    `folder` is where the relative paths of a mapping or a `JobFile` start. The other arguments are the
    options of `outhaul run`. A fault that only some parameters' values bring about is raised by `job_spec`.
    `find_published` gives `Plan.published` for the results and the steps' names.
    """
    notes: list[str] = []
    with _without_collection():
        file, top, start, default_name = _open(source, folder, notes)
        name = slug(file.name or default_name)
        settings = (
            resolve_target(file.target, start, top.at("target")) if target is None else load_target(target)
        )
        drafts = _drafts(file, name, top)
        overrides = _overrides(params or {}, file, drafts)
        constants = _constants(file.params, overrides, top)
        if results is None:
            results = _results(file.results, constants, start, str(top.at("results")))
        else:
            results = _results(str(results), constants, Folder.at(), "--results")
        publishes = any(draft.keys.publish for draft in drafts)
        published = find_published(results, [draft.name for draft in drafts]) if publishes else frozenset()
        here = Path.cwd() if start.remote else Path(start.location)
        lock_file = here / f"{default_name if isinstance(source, str | os.PathLike) else name}.lock"
        if any(map(names_software, (file, *file.steps.values()))):
            # A run writes it, so no glob or folder may take it in.
            published |= {os.path.realpath(lock_file)}
        _add_parameters(drafts, constants, overrides, start, Produced(results, published), notes)
        check_size(drafts)

        shared = find_plugins(file.plugins, start, top.at("plugins")) if file.steps else {}
        plugins: dict[str, PluginSource] = {}
        common = find_software(file, constants, start, top, notes) if file.steps else None
        steps = [
            _planned(draft, shared, plugins, start, _software(draft, common, start, notes))
            for draft in drafts
        ]
        makers = {draft.name: job_spec_maker(draft, start) for draft in drafts}
        graph = Graph()
        for draft, step in zip(drafts, steps, strict=True):
            graph.add(draft, step)
        notes += graph.notes_on_temp_outputs()
        notes += hints(drafts, graph.jobs, start)
        plan = Plan(
            name=name,
            folder=here,
            target=settings,
            results=results,
            plugins=plugins,
            steps=steps,
            jobs=graph.jobs,
            groups=graph.groups,
            partial=False,
            job_spec=_job_spec(makers),
            lock_file=lock_file,
            notes=tuple(dict.fromkeys(notes)),
            history=file.history,
            published=published,
        )
        return select(plan, limit, only, where)


@contextmanager
def _without_collection() -> Iterator[None]:
    """A plan holds no cycles, and searching its millions of tuples for some takes longer than making them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _open(source: Source, folder: Path | None, notes: list[str]) -> tuple[model.JobFile, Place, Folder, str]:
    if isinstance(source, model.JobFile | Mapping):
        top = Place("the job file")
        return validate(model.JobFile, source, top), top, Folder.at(folder), "jobs"
    if not isinstance(source, str | os.PathLike):
        raise BadInput(
            f"a {type(source).__name__} is not a job file", remedy="Give a path, a URL, a dict or a JobFile."
        )
    location = Folder.at().resolve(os.fspath(source))
    top = read_document(location, redact(os.fspath(source)), "job file", notes)
    name = os.path.splitext(last_part(location))[0]
    return validate(model.JobFile, top.node, top), top, Folder.holding(location), name


def _drafts(file: model.JobFile, name: str, top: Place) -> list[StepDraft]:
    if not file.steps:
        if file.command is None:
            raise BadInput("there is nothing to run", place=str(top), remedy="Add a command, or steps.")
        return in_order([StepDraft(name, file, top, bool(file.shared))])
    for key, field in model.StepKeys.model_fields.items():
        if key not in model.FILE_WIDE and getattr(file, key) != field.default:
            raise BadInput(
                f"{key} belongs to a step, and this file has steps",
                place=str(top.at(key)),
                remedy="Move it into each step that it is meant for.",
            )
    return in_order(
        [
            StepDraft(
                name, step, top.at("steps", name), bool(file.shared if step.shared is None else step.shared)
            )
            for name, step in file.steps.items()
        ]
    )


def _overrides(params: Mapping[str, str], file: model.JobFile, drafts: Sequence[StepDraft]) -> dict[str, str]:
    known = [*file.params, *(name for draft in drafts for name in draft.keys.params)]
    for name in params:
        if name not in known:
            swept = any(name in draft.keys.sweep for draft in drafts)
            raise BadInput(
                f"{show(name)} is not a constant in the job file's params",
                place="--set",
                remedy=f"It is swept: choose a value with --where {name}=VALUE."
                if swept
                else suggest(name, known, "constants"),
            )
    return validate(model.StepKeys, {"params": params}, Place("--set")).params if params else {}


def _constants(given: Mapping[str, str], overrides: Mapping[str, str], place: Place) -> dict[str, str]:
    for name in given:
        check_parameter(name, str(place.at("params", name)))
    return {name: overrides.get(name, value) for name, value in given.items()}


def _results(given: str, constants: Mapping[str, str], folder: Folder, place: str) -> str:
    text = with_constants(given, {**constants, "run": "{{run}}"}, place)
    if not text.strip():
        raise BadInput("the results folder has no name", place=place, remedy="Give a folder or a URL.")
    if folder.remote and not (files.is_url(text) or text.startswith(("/", "~"))):
        raise BadInput(
            "a job file from a URL has no folder of its own to put results in",
            place=place,
            remedy="Set results to an absolute path or a URL, in the file or with --results.",
        )
    location = folder.resolve(text)
    return location if location.endswith("://") else location.rstrip("/") or "/"


def _add_parameters(
    drafts: Sequence[StepDraft],
    constants: Mapping[str, str],
    overrides: Mapping[str, str],
    folder: Folder,
    produced: Produced,
    notes: list[str],
) -> None:
    by_name = {draft.name: draft for draft in drafts}
    used = {draft.name: names_used(draft.keys) for draft in drafts}
    spellings = set(constants).union(*used.values(), *([*d.keys.sweep, *d.keys.params] for d in drafts))
    for draft in drafts:
        keys = draft.keys
        inherited = by_name[keys.each].constants if keys.each else constants
        draft.constants = {**inherited, **_constants(keys.params, overrides, draft.place)}
        if keys.each:
            draft.follow(by_name[keys.each])
        if keys.table:
            place = str(draft.place.at("table"))
            wanted = used[draft.name].difference(draft.parameters, keys.sweep, RESERVED)
            draft.cross(
                table_axis(keys.table, draft.constants, folder, produced, wanted, spellings, notes, place)
            )
        for name, given in keys.sweep.items():
            place = str(draft.place.at("sweep", name))
            check_parameter(name, place)
            draft.cross(sweep_axis(name, given, draft.constants, folder, produced, place))
        if keys.sample:
            drawn = sample_axis(draft.axes, keys.sample, draft.constants, str(draft.place.at("sample")))
            draft.axes, draft.size = [drawn], drawn.size * (draft.parent.size if draft.parent else 1)


def _software(draft: StepDraft, common: Software | None, folder: Folder, notes: list[str]) -> Software | None:
    keys, software = draft.keys, common
    if names_software(keys):
        software = find_software(keys, draft.constants, folder, draft.place, notes)
    return software and software._replace(has_gpus=bool(keys.resources and keys.resources.gpus != "0"))


def _planned(
    draft: StepDraft,
    shared: Mapping[str, PluginSource],
    plugins: dict[str, PluginSource],
    folder: Folder,
    software: Software | None,
) -> PlannedStep:
    own = find_plugins(draft.keys.plugins, folder, draft.place.at("plugins"))
    keys = tuple(register(plugin, draft.name, plugins) for plugin in {**shared, **own}.values())
    step = draft.keys
    return PlannedStep(
        draft.name,
        str(draft.place),
        draft.parameters,
        keys,
        tuple(step.secrets),
        step.retries,
        has_inputs_on_target=any(isinstance(entry, model.Input) and entry.on_target for entry in step.inputs),
        publish=step.publish,
        has_temp_outputs=any(output.temp for output in step.outputs),
        software=software,
    )


def _job_spec(makers: Mapping[str, Callable[[Row], JobSpec]]) -> Callable[[PlannedJob, str], JobSpec]:
    def job_spec(job: PlannedJob, run: str) -> JobSpec:
        try:
            return makers[job.step.name]((*job.values, run, job.id))
        except BadInput as error:
            raise BadInput(
                f"{error.problem} (in the job {job.id})", place=error.place, remedy=error.remedy
            ) from None

    return job_spec
