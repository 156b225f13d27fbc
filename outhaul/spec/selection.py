"""Trying a part of a file: `--only`, `--where` and `--limit`.

A job is kept only with everything that it needs, so no result ever comes from part of its inputs.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import compress

from outhaul.errors import BadInput
from outhaul.spec.names import show, suggest
from outhaul.spec.plan import Plan


def select(plan: Plan, limit: int | None, only: Sequence[str], where: Sequence[tuple[str, str]]) -> Plan:
    if limit is None and not only and not where:
        return plan
    if limit is not None and limit < 1:
        raise BadInput(f"{limit} jobs is none", place="--limit", remedy="Give 1 or more.")
    steps = [step.name for step in plan.steps]
    for name in only:
        if name not in steps:
            raise BadInput(f"unknown step {show(name)}", place="--only", remedy=suggest(name, steps, "steps"))
    allowed, concerned = _matching(plan, where) if where else ([True] * len(plan.jobs), set(steps))
    wanted = set(only) or concerned
    kept = [ok and job.step.name in wanted for job, ok in zip(plan.jobs, allowed, strict=True)]
    _add_needs(plan, kept)
    if limit is not None:
        kept = _first(plan, kept, limit)
    remaining = {job.step.name for job in compress(plan.jobs, kept)}
    if lost := [name for name in only if name not in remaining]:
        raise BadInput(
            f"no job of the step {lost[0]} is left: it is ruled out, or needs jobs that are",
            place="--only",
            remedy="Widen --where or --limit, or try a step that it needs.",
        )
    if not remaining & wanted:
        raise BadInput("no job matches every condition", place="--where", remedy="Give fewer of them.")
    return plan if all(kept) else _narrowed(plan, kept, remaining)


def _matching(plan: Plan, where: Sequence[tuple[str, str]]) -> tuple[list[bool], set[str]]:
    """Which jobs are not ruled out, and which steps have the parameters or wait for a step that does."""
    choices: dict[str, set[str]] = {}
    for name, value in where:
        known = [parameter for step in plan.steps for parameter in step.parameters]
        if name not in known:
            remedy = suggest(name, known, "parameters")
            raise BadInput(f"unknown parameter {show(name)}", place="--where", remedy=remedy)
        positions = {step.name: step.parameters.index(name) for step in plan.steps if name in step.parameters}
        present = dict.fromkeys(
            job.values[positions[job.step.name]] for job in plan.jobs if job.step.name in positions
        )
        if value not in present:
            remedy = suggest(value, list(present)[:1000], "values")
            raise BadInput(f"no job has {name}={show(value)}", place="--where", remedy=remedy)
        choices.setdefault(name, set()).add(value)
    tests = {
        step.name: [(index, choices[name]) for index, name in enumerate(step.parameters) if name in choices]
        for step in plan.steps
    }
    allowed: list[bool] = []
    concerned: set[str] = set()
    whole = cache(lambda group: all(allowed[member] for member in plan.groups[group].members))
    previous = None
    for job in plan.jobs:
        if job.step is not previous:
            previous = job.step
            needed = {plan.jobs[plan.groups[group].members[0]].step.name for group in job.groups}
            if tests[job.step.name] or needed & concerned:
                concerned.add(job.step.name)
        matches = all(job.values[index] in values for index, values in tests[job.step.name])
        allowed.append(matches and all(map(whole, job.groups)))
    return allowed, concerned


def _add_needs(plan: Plan, kept: list[bool]) -> None:
    seen = bytearray(len(plan.groups))
    for index in reversed(range(len(kept))):
        for group in plan.jobs[index].groups if kept[index] else ():
            if not seen[group]:
                seen[group] = True
                for member in plan.groups[group].members:
                    kept[member] = True


def _first(plan: Plan, candidates: Sequence[bool], limit: int) -> list[bool]:
    """The first jobs of each step whose needs are among the first jobs of theirs."""
    kept = [False] * len(candidates)
    room = {step.name: limit for step in plan.steps}
    whole = cache(lambda group: all(kept[member] for member in plan.groups[group].members))
    for index, job in compress(enumerate(plan.jobs), candidates):
        if room[job.step.name] and all(map(whole, job.groups)):
            room[job.step.name] -= 1
            kept[index] = True
    return kept


def _narrowed(plan: Plan, kept: Sequence[bool], remaining: set[str]) -> Plan:
    places = {old: new for new, old in enumerate(compress(range(len(kept)), kept))}
    groups: dict[int, int] = {}
    jobs = [
        job._replace(groups=tuple(groups.setdefault(group, len(groups)) for group in job.groups))
        for job in compress(plan.jobs, kept)
    ]
    steps = [step for step in plan.steps if step.name in remaining]
    awaited = {
        group for job, is_kept in zip(plan.jobs, kept, strict=True) if not is_kept for group in job.groups
    }
    needed = {member for group in awaited for member in plan.groups[group].members if kept[member]}
    note = f"The selection keeps {len(jobs):,} of {len(kept):,} jobs."
    if left_out := [step.name for step in plan.steps if step.name not in remaining]:
        note += f" Steps left out, as not selected or as needing jobs that are not: {', '.join(left_out)}."
    return replace(
        plan,
        jobs=jobs,
        groups=[
            group._replace(members=tuple(places[member] for member in group.members))
            for group in map(plan.groups.__getitem__, groups)
        ],
        steps=steps,
        plugins={key: plan.plugins[key] for step in steps for key in step.plugins},
        partial=True,
        unselected=[job.id for job, is_kept in zip(plan.jobs, kept, strict=True) if not is_kept],
        needed_elsewhere=sorted(places[index] for index in needed if plan.jobs[index].step.has_temp_outputs),
        notes=(*plan.notes, note),
    )
