"""Writing a scenario's run into the ledger, and the results that an earlier run left for it."""

import shutil

from outhaul import records
from outhaul.core.state import RunRecord
from outhaul.ledger.database import encode
from outhaul.ledger.draft import Row, RunDraft
from outhaul.planning.file_sets import FileSet
from outhaul.planning.jobs import PreparedJob
from outhaul.records import Checkpoint, JobSpec, Output
from outhaul.spec.plan import Group
from outhaul.storage.manifest import Manifest, encode_manifest
from outhaul.values import MANIFEST, STDOUT, PackedPlugin, StepSpec
from tests.simulation import temp
from tests.simulation.host import Contents

_TABLES = ("runs", "definitions", "parts", "jobs", "attempts", "machines", "requests", "notes")


def record(ledger, scenario, results):
    """It replaces whatever the ledger and the folder `results` had."""
    with ledger.transaction() as db:
        for table in _TABLES:
            db.execute(f"DELETE FROM {table}")
    shutil.rmtree(results, ignore_errors=True)
    kinds = list(dict.fromkeys(kind for kind, _ in scenario.jobs))
    steps = [
        StepSpec(f"step{number}", plugins=tuple(PackedPlugin(p, p, "", None) for p in sorted(kind.plugins)))
        for number, kind in enumerate(kinds)
    ]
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
            "target": {"settings": {"kind": "local"}, "block": None, "credentials": []},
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
