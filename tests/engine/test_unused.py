"""Only what a job uses makes it run again."""

import json
import os
import shutil

import pytest

SHEET = "Sample,Condition,Notes\ns1,ctl,fine\ns2,trt,fine\n"
ALIGN = {"table": "samples.csv", "command": "echo {{Sample}} $RANDOM$RANDOM > a.txt", "outputs": ["a.txt"]}
RANDOM = {"name": "draw", "command": "echo $RANDOM$RANDOM$RANDOM > out", "outputs": ["out"]}


def contents(study, pattern):
    return [path.read_text() for path in sorted(study.results.glob(pattern))]


def test_a_constant_counts_only_for_the_jobs_that_use_it_and_what_follows(study):
    steps = {
        "fit": {"sweep": {"n": "1..2"}, "command": "echo {{n}} > out", "outputs": ["out"]},
        "plot": {"needs": ["fit"], "command": "echo {{title}} > out", "outputs": ["out"]},
        "print": {"each": "plot", "command": "cat out"},
    }
    study.run({"params": {"title": "a"}, "steps": steps})

    assert study.ran(params={"title": "b"}) == ["plot", "print"]
    assert study.manifest("fit/n=1")["params"] == {"n": "1", "title": "b"}


@pytest.mark.parametrize(
    ("sheet", "more_steps"),
    [
        (SHEET.replace("trt,fine", "trt,redo"), {}),
        ("Sample,Condition,Notes,Lab\ns1,ctl,fine,a\ns2,trt,fine,b\n", {}),
        (SHEET, {"label": {"each": "align", "command": "echo {{Condition}}"}}),
    ],
    ids=["a cell", "a column", "a heading's spelling"],
)
def test_a_job_takes_over_the_result_of_the_one_that_left_the_file(study, sheet, more_steps):
    study.write(SHEET, "samples.csv")
    first = study.run({"steps": {"align": ALIGN}})
    before = contents(study, "align/*/a.txt")
    study.write("mine", f"{first.jobs[1].results}/notes.txt")
    study.write(sheet, "samples.csv")
    study.write({"steps": {"align": ALIGN, **more_steps}}, "other.yaml")

    assert "would move over" in study.cli("run", "other.yaml", "--dry-run")
    run = study.run("other.yaml")

    ids = [job.id for job in run.jobs if job.step == "align" and job.reused]
    assert sorted(f"align/{name}" for name in os.listdir(study.results / "align")) == sorted(ids)
    assert [study.read(f"{job}/a.txt") for job in ids] == before
    assert [study.manifest(job)["job"] for job in ids] == ids
    assert study.read(f"{ids[1]}/notes.txt") == "mine"
    assert f"{first.jobs[1].id} to {ids[1]}" in run.remarks[0]
    assert f"moved to {ids[1]}" in study.cli("verify", first.id)


def test_replicates_stay_separate_and_each_keeps_its_own_result(study):
    assert len(study.ran({**RANDOM, "sweep": {"rep": "1..3", "note": ["a"]}})) == 3
    before = contents(study, "draw/*/out")

    assert study.ran({**RANDOM, "sweep": {"rep": "0..3", "note": ["b"]}}) == ["draw/note=b,rep=0"]
    assert contents(study, "draw/*/out")[1:] == before
    assert len(set(contents(study, "draw/*/out"))) == 4


def test_a_selection_takes_nothing_from_the_jobs_that_it_leaves_out(study):
    study.run({**RANDOM, "sweep": {"rep": "1..2"}})

    assert study.ran({**RANDOM, "sweep": {"rep": "1..3"}}, where={"rep": 3}) == ["draw/rep=3"]
    assert study.ran({**RANDOM, "sweep": {"rep": "2..4"}}, where={"rep": 4}) == []
    assert list(study.index()) == ["draw/rep=2", "draw/rep=3", "draw/rep=4"]


def test_a_result_moves_between_a_step_and_its_only_job(study):
    study.run(RANDOM)
    before = study.read("draw/out")

    assert study.ran({**RANDOM, "sweep": {"rep": "1..2"}}) == ["draw/rep=2"]
    assert sorted(os.listdir(study.results / "draw")) == ["rep=1", "rep=2"]
    assert study.ran(RANDOM) == []
    assert study.read("draw/out") == before


def test_a_copy_that_the_user_made_and_a_damaged_result_are_not_taken_over(study):
    study.run({**RANDOM, "sweep": {"rep": ["1"]}})
    shutil.copytree(study.results / "draw/rep=1", study.results / "draw/backup")
    study.write("edited", "results/draw/rep=1/out")

    assert study.ran({**RANDOM, "sweep": {"rep": ["2"]}}) == ["draw/rep=2"]
    assert study.read("draw/rep=1/out") == "edited"


@pytest.mark.parametrize("command", ["echo $OUTHAUL_JOB", "echo {{job}}"])
def test_a_job_that_reads_its_id_takes_over_nothing(study, command):
    study.run({"name": "job", "sweep": {"n": ["1"]}, "command": command})

    assert study.ran({"name": "job", "sweep": {"n": ["2"]}, "command": command}) == ["job/n=2"]


def test_a_gather_runs_again_when_what_it_can_read_of_its_members_changes(study):
    def spec(rows):
        study.write(f"name,group\n{rows}", "t.csv")
        steps = {
            "check": {"table": "t.csv", "id": "{{name}}", "command": "true {{name}}"},
            "count": {"needs": ["check"], "command": "ls needs/check"},
            "groups": {"needs": ["check"], "command": "cat needs/check/*/outhaul.json"},
        }
        return {"steps": steps}

    study.run(spec("a,x\n"))

    assert study.ran(spec("a,x\nb,x\n")) == ["check/b", "count", "groups"]
    assert study.ran(spec("a,x\nb,y\n")) == ["groups"]
    assert '"group": "y"' in study.read("groups/stdout.log")


@pytest.mark.parametrize(
    "cache", ["__pycache__/tool.cpython-311.pyc", ".DS_Store", ".ipynb_checkpoints/a.ipynb"]
)
def test_a_cache_in_a_folder_of_inputs_does_not_count(study, cache):
    study.write("print(1)", "src/tool.py")
    study.run({"name": "job", "inputs": ["src"], "command": "ls -A src"})
    study.write("1", f"src/{cache}")

    assert study.ran() == []
    assert study.ran(force=True) == ["job"]
    assert study.read("job/stdout.log") == "tool.py\n"


def test_a_cache_that_is_named_counts(study):
    study.write("1", "__pycache__/a.pyc")
    study.run({"name": "job", "inputs": ["__pycache__/a.pyc"], "command": "cat __pycache__/a.pyc"})
    study.write("2", "__pycache__/a.pyc")

    assert study.ran() == ["job"]


def test_a_result_whose_manifest_counted_a_cache_is_still_reused(study, monkeypatch):
    study.write("print(1)", "src/tool.py")
    study.write("1", "src/__pycache__/tool.pyc")
    with monkeypatch.context() as patch:
        patch.setattr("outhaul.planning.file_sets.CACHES", frozenset())
        study.run({"name": "job", "inputs": ["src"], "command": "true"})
    assert "__pycache__" in json.dumps(study.manifest("job"))

    assert study.ran() == []
    study.write("2", "src/__pycache__/tool.pyc")
    assert study.ran() == []


def test_a_dry_run_leaves_open_only_what_depends_on_outputs_yet_to_be_made(study):
    def spec(first, second, jobs):
        steps = {
            "make": {
                "sweep": {"n": f"1..{jobs}"},
                "command": f"echo {{{{n}}}} > out; : {first}",
                "outputs": ["out"],
            },
            "changed": {"each": "make", "command": f": {second}"},
            "same": {"each": "make", "command": "cat out"},
            "gather": {"needs": ["make"], "command": "cat needs/make/*/out"},
        }
        return study.write({"steps": steps})

    study.run(spec(1, 1, 1).name)
    said = study.cli("run", spec(2, 2, 2), "--dry-run")

    assert "changed/n=1  (its command changed)" in said
    assert "same/n=1  (if the outputs of make change)" in said
    assert "same/n=2  (no result yet)" in said
    assert "gather  (its upstream outputs changed)" in said
    assert "1 of those would run only if" in said


def test_jobs_wait_rather_than_run_again_while_their_results_cannot_be_read(study, monkeypatch):
    def refuse(*_):
        raise PermissionError("Access Denied")

    study.run(RANDOM)
    with monkeypatch.context() as patch:
        patch.setattr("outhaul.storage.destinations.folder.Folder.get", refuse)
        assert study.run().state == "paused"

    assert [(job.state, job.reused) for job in study.resume().jobs] == [("succeeded", True)]
