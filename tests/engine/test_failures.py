"""Faults in a run's inputs, its results and its host."""

import importlib

from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import RunHandle


def test_a_host_that_cannot_be_tidied_is_named_and_does_not_keep_the_run_open(study, monkeypatch):
    monkeypatch.setattr(importlib.import_module("outhaul.tasks.teardown"), "RETRY_DELAYS", (0,))
    spoil = f"for lock in {Home().path}/machine/runs/*/lock; do rm $lock; mkdir $lock; done"

    run = study.run({"name": "job", "command": f"echo home > out; {spoil}", "outputs": ["out"]})

    (left,) = Home().path.glob("machine/runs/*")
    with Ledger(Home()) as ledger:
        [(_, note)] = RunHandle.find(ledger, run.id).notes()
    assert f"could not be tidied, so runs/{left.name} is left" in note
    assert (run.ok, study.read("job/out")) == (True, "home\n")
    assert [machine.state for machine in run.machines] == ["terminated"]


def test_an_input_that_changes_after_the_start_fails_its_job_and_never_reaches_it(study):
    study.write("before", "data")
    steps = {
        "wait": {"command": f"echo after > {study.folder}/data"},
        "use": {"needs": ["wait"], "inputs": ["data"], "command": "cat data"},
    }

    run = study.run({"steps": steps})

    assert "changed" in run.jobs[1].reason
    assert [job.state for job in run.jobs] == ["succeeded", "failed"]


def test_a_destination_that_refuses_everything_stops_new_work(study, quick_retries):
    blockers = [study.write("", f"results/job/n={n}") for n in range(1, 13)]
    command = f"echo {{{{n}}}} >> {study.folder}/starts; sleep 0.2"

    held = study.run({"name": "job", "sweep": {"n": "1..12"}, "command": command}, slots=1)

    assert held.state == "held"
    assert "waiting" in {job.state for job in held.jobs}
    for blocker in blockers:
        blocker.unlink()
    assert study.resume().ok
    assert sorted(map(int, (study.folder / "starts").read_text().split())) == list(range(1, 13))
