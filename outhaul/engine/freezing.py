"""Starting a run: all that it depends on goes into the ledger, so that later edits cannot change it."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from outhaul import __version__
from outhaul.core.records import Needs
from outhaul.core.state import RunRecord
from outhaul.engine.definitions import URLS
from outhaul.engine.environment import freeze_environment
from outhaul.engine.survey import Request, Survey, shown_values
from outhaul.engine.targets import Vault, freeze_target
from outhaul.home import write_private
from outhaul.ledger.database import Ledger, encode
from outhaul.ledger.drafting import Draft, Row
from outhaul.spec.plan import Plan, Resources
from outhaul.spec.targets import LocalTarget
from outhaul.spec.urls import redact


async def freeze(
    ledger: Ledger,
    request: Request,
    plan: Plan,
    vault: Vault,
    last_check: Callable[[], object] = lambda: None,
) -> Draft:
    """Check the request and record its run. The caller gets its controller's lock. Raises `BadInput`.

    `last_check` runs once the input is known to be good, while a failure or a kill still leaves no run.
    """
    draft = Draft(ledger, plan.name)
    try:
        survey = await Survey.make(ledger.home, draft.entry.id, request, plan, vault)
        # Hashing inputs blocks, but it is the only work there is, and Ctrl-C has to reach it.
        publish = _write(draft, request, survey)
        last_check()
        # Deliver a cancellation that came meanwhile, while the draft can still be abandoned.
        await asyncio.sleep(0)
        publish()
    except BaseException:
        draft.abandon()
        raise
    return draft


def _write(draft: Draft, request: Request, survey: Survey) -> Callable[[], None]:
    plan, home, run, target = survey.plan, survey.home, survey.run, survey.target
    steps = survey.steps(home.folder("runs", run, "plugins"))
    step_numbers = {step.name: number for number, step in enumerate(steps)}
    needs: list[Needs] = []
    needs_numbers: dict[tuple[int, Resources, bool], int] = {}

    def rows() -> Iterator[Row]:
        for index, (job, recipe, inputs) in enumerate(survey.jobs()):
            step, resources = step_numbers[job.step.name], recipe.resources
            key = (step, resources, recipe.checkpoint is not None)
            if key not in needs_numbers:
                needs_numbers[key] = len(needs)
                plugins = frozenset(plugin.digest for plugin in steps[step].plugins)
                needs.append(
                    Needs(
                        resources.cores, resources.memory, resources.gpus, plugins, job.step.retries, key[2]
                    )
                )
            stored = (
                recipe.command, recipe.shell, dict(recipe.env), inputs, recipe.outputs, resources.time,
                recipe.checkpoint,
            )  # fmt: skip
            groups = " ".join(map(str, job.groups))
            yield Row(
                index, job.id, step, needs_numbers[key], groups, encode(shown_values(job)), encode(stored)
            )

    draft.add_jobs(rows())
    if isinstance(target, LocalTarget):
        freeze_environment(home, run, survey.secrets)
    for notice in survey.notices:
        draft.entry.note(notice)
    inputs, urls = list(survey.found), {}
    for number, sources in enumerate(inputs):
        if any("://" in source.url and redact(source.url) != source.url for source in sources):
            urls[number] = [source.url for source in sources]
            inputs[number] = [source._replace(url=redact(source.url)) for source in sources]
    if urls:
        write_private(home.folder("runs", run) / URLS, encode(urls))
    frozen = {
        "version": __version__,
        "name": plan.name,
        "file": redact(str(request.source)) if isinstance(request.source, str | Path) else None,
        "results": survey.results,
        "partial": plan.partial,
        "history": plan.history,
        "target": freeze_target(home, run, target, plan.target if isinstance(plan.target, str) else None),
        "offers": [offer._asdict() for offer in survey.offers],
        "steps": steps,
    }
    parts: dict[str, Sequence[Any]] = {
        "needs": [need._replace(plugins=sorted(need.plugins)) for need in needs],  # type: ignore[arg-type]
        "group": [group._asdict() for group in plan.groups],
        "input": inputs,
        "unclaimed": survey.unclaimed,
    }
    return partial(
        draft.publish,
        frozen,
        RunRecord(run, request.force, target.max_losses, getattr(target, "budget", None)),
        parts,
    )
