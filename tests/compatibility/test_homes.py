"""What earlier versions stored is carried on, and what later ones store is refused."""

import json
import sqlite3
from contextlib import closing

import pytest

import outhaul
from outhaul.ledger.schema import MIGRATIONS
from tests.compatibility.sample import SAMPLES, restore

pytestmark = pytest.mark.slow

VERSIONS = sorted(path.name for path in SAMPLES.glob("version-*"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_paused_run_continues_from_its_checkpoint_and_is_then_reused(project, in_process, version):
    restore(version, project.folder.parent)
    delivered = contents(project.results / "greet")
    assert project.status().state == "paused"

    run = outhaul.resume()

    assert {job.id: (job.state, job.attempts) for job in run.jobs} == {
        "greet/name=ada": ("succeeded", 1),
        "greet/name=bo": ("succeeded", 1),
        "count": ("succeeded", 2),
        "report": ("succeeded", 1),
    }
    assert project.read("count/stdout.log") == "fresh\nresumed\n"
    assert project.read("report/out") == "hello ada\nhello bo\nsaved by attempt 1\nhello all\n"
    assert "checked" in project.cli("verify", "last")
    assert [job.reused for job in outhaul.run("jobs.yaml").jobs] == [True] * 4
    assert contents(project.results / "greet") == delivered


def test_each_command_refuses_a_newer_ledger_and_leaves_it_alone(project):
    restore(VERSIONS[-1], project.folder.parent)
    ledger = project.home / "ledger.db"
    with closing(sqlite3.connect(ledger)) as db:
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    before = ledger.read_bytes(), contents(project.folder)

    on_a_run = ("status", "resume", "pause", "cancel", "verify", "report")
    commands = [
        "run jobs.yaml",
        "runs",
        "machines",
        "gc",
        "logs last count",
        *(f"{c} last" for c in on_a_run),
    ]
    for command in commands:
        said = project.cli(*command.split(), expect=2)
        assert "ledger.db" in said, command
        assert "Upgrade Outhaul" in said, command

    assert (ledger.read_bytes(), contents(project.folder)) == before


def make_newer(manifest):
    stored = json.loads(manifest.read_text())
    manifest.write_text(json.dumps({**stored, "format": stored["format"] + 100}))
    return contents(manifest.parent)


@pytest.mark.parametrize("command", ["verify last", "run jobs.yaml --dry-run", "run jobs.yaml --only greet"])
def test_a_newer_result_is_refused_and_never_replaced(project, command):
    restore(VERSIONS[-1], project.folder.parent)
    manifest = project.results / "greet/name=bo/outhaul.json"
    before = make_newer(manifest)

    started = project.start(*command.split())
    said = started.communicate()[0]

    assert started.returncode != 0, said
    assert "Upgrade Outhaul" in said
    assert "Traceback" not in said
    assert contents(manifest.parent) == before


def test_a_newer_checkpoint_is_refused_and_kept(project):
    restore(VERSIONS[-1], project.folder.parent)
    [manifest] = project.results.glob(".checkpoints/**/outhaul.json")
    before = make_newer(manifest)

    said = project.cli("resume", "last", expect=3)

    assert "Upgrade Outhaul" in said
    assert project.status().jobs[2].attempts == 1
    assert contents(manifest.parent) == before
