"""Writing a scenario's run into the ledger, and the results that an earlier run left for it."""

import asyncio

import pytest

from outhaul import records
from outhaul.core.state import RunRecord
from outhaul.ledger.database import encode
from outhaul.ledger.draft import Row, RunDraft
from outhaul.planning import preflight, recording
from outhaul.planning.file_sets import FileSet
from outhaul.planning.jobs import PreparedJob
from outhaul.records import Checkpoint, JobSpec, Output
from outhaul.spec.plan import Group, Plan
from outhaul.spec.targets import LocalTarget
from outhaul.storage.manifest import Manifest, encode_manifest
from outhaul.values import MANIFEST, STDOUT, PackedPlugin, StepSpec
from tests.simulation import temp
from tests.simulation.backend import Backend
from tests.simulation.fan_out import job_file
from tests.simulation.host import Contents

_TABLES = ("runs", "definitions", "parts", "jobs", "attempts", "machines", "requests", "notes")


class _Blocks:
    """Every name is that of a saved target, whose settings the simulated back end ignores."""

    async def target(self, name):
        return LocalTarget()


def record(ledger, world):
    """It replaces whatever the ledger had."""
    with ledger.transaction() as db:
        for table in _TABLES:
            db.execute(f"DELETE FROM {table}")
    if not world.scenario.pipeline:
        return _record_jobs(ledger, world.scenario, world.folder)
    handle = _record_job_file(ledger, world)
    world.jobs.read(handle)
    return handle


def _record_job_file(ledger, world):
    scenario, used = world.scenario, Plan.targets.fget
    rerun = [f"step{number}" for number, kind in enumerate(scenario.kinds) if kind.rerun]
    request = preflight.Request(job_file(scenario), results=world.folder, rerun=rerun)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(preflight, "open_backend", lambda _, context: Backend(world, context))
        # The scenario has numbered them already.
        patch.setattr(Plan, "targets", property(lambda plan: sorted(used(plan), key=lambda one: one.name)))
        patch.setattr(recording, "save_environment", lambda *given: None)
        patch.setattr(recording, "_record", lambda _, checked: RunRecord(checked.run, **scenario.record))
        draft = asyncio.run(recording.record_run(ledger, request, request.plan(), _Blocks()))
    draft.lock.release()
    return draft.handle


def _record_jobs(ledger, scenario, results):
    kinds, steps = scenario.kinds, []
    for number, kind in enumerate(kinds):
        plugins = tuple(PackedPlugin(name, name, "", None) for name in sorted(kind.plugins))
        steps.append(StepSpec(f"step{number}", plugins=plugins, targets=kind.targets))
    target = {"settings": {"kind": "local"}, "block": None, "credentials": []}
    rows = []
    for index, (kind, groups) in enumerate(scenario.jobs):
        number = kinds.index(kind)
        spec = JobSpec(f"job {index}", checkpoint=Checkpoint((STDOUT,)) if kind.checkpoints else None)
        upstream = []
        if scenario.temp:
            spec = spec._replace(outputs=(Output(temp.name(index)),), temp=(temp.name(index),))
            made = [temp.output(scenario, m, 0) for group in groups for m in scenario.needs[group].members]
            upstream = [FileSet((), {file.path: file.sha256 for file in made})]
        job = PreparedJob(f"{steps[number].name}/{index}", steps[number], (), spec, (), upstream)
        stored = encode({**records.encode(spec), "input_numbers": []})
        rows.append(Row(index, job.id, number, number, " ".join(map(str, groups)), "[]", stored))
        if index in scenario.reusable:
            _leave_result(results / job.id, job, index, scenario)
    draft = RunDraft(ledger, "run")
    draft.add_jobs(rows)
    draft.publish(
        {
            "results": str(results),
            "partial": False,
            "target": target,
            "targets": [{"name": name, **target} for name in scenario.record.get("target_names", ())],
            "offers": [offer._asdict() for offer in scenario.offers],
            "steps": records.encode(steps),
        },
        RunRecord(draft.handle.id, **scenario.record),
        {
            "needs": [kind._replace(plugins=sorted(kind.plugins)) for kind in kinds],
            "group": [
                Group(need.members, "into", None, need.allow_failed)._asdict() for need in scenario.needs
            ],
        },
    )
    draft.lock.release()
    return draft.handle


def _leave_result(folder, job, index, scenario):
    contents = Contents(0, index, "succeeded", 0.0)
    folder.mkdir(parents=True)
    (folder / STDOUT).write_bytes(bytes(contents))
    about = {"run": "earlier", "job": job.id, **job.identity()}
    outputs = [temp.output(scenario, index, 0)] if scenario.temp else []
    manifest = encode_manifest(about, [*contents.files(), *outputs], {})
    if index in scenario.removed:
        manifest = Manifest(manifest).without([temp.name(index)])
    elif scenario.temp:
        (folder / temp.name(index)).write_bytes(temp.content(scenario, index, 0))
    (folder / MANIFEST).write_bytes(manifest)
