"""Nothing in the results is replaced, lost or listed in silence."""

import os
import shutil

import pytest

from outhaul import OuthaulError

pytestmark = pytest.mark.usefixtures("quick_retries")

FIT = {"name": "fit", "params": {"k": "1"}, "command": "echo {{k}} | tee out", "outputs": ["out"]}


def kept(study, name="out"):
    return sorted(path.read_text() for path in (study.results / ".outhaul").rglob(name))


def test_two_files_with_one_step_keep_each_others_result_and_say_so(study):
    first = study.run(FIT)
    study.write({**FIT, "command": "echo other > out"}, "other.yaml")

    forecast = study.cli("run", "other.yaml", "--dry-run")
    study.run("other.yaml")

    assert f"1 result of run {first.id} would be replaced, and kept in .outhaul/replaced." in forecast
    assert f"Replaced 1 result of run {first.id}: fit." in study.cli("status")
    assert (study.read("fit/out"), kept(study)) == ("other\n", ["1\n"])

    assert "1 result would come back" in study.cli("run", "jobs.yaml", "--dry-run")
    assert study.ran() == []
    assert f"Brought back 1 result of run {first.id}" in study.cli("status")
    assert (study.read("fit/out"), kept(study)) == ("1\n", ["other\n"])


@pytest.mark.parametrize(("history", "left"), [(0, []), (1, ["3\n"]), (2, ["2\n", "3\n"])])
def test_history_says_how_many_replaced_results_stay(study, history, left):
    for k in range(1, 5):
        run = study.run({**FIT, "history": history}, params={"k": k})

    assert kept(study) == left
    assert ("No copy is kept" in run.remarks[0]) == (history == 0)
    assert study.ran(params={"k": 2}) == ([] if history == 2 else ["fit"])
    assert len(kept(study)) == history


@pytest.mark.parametrize("history", [0, 1])
def test_an_edited_file_is_never_discarded(study, history):
    study.run({**FIT, "history": history})
    study.write("by hand", "results/fit/out")

    assert "damaged: out has 7 bytes" in study.cli("run", "jobs.yaml", "--dry-run")
    remarks = [text for k in (1, 2, 3) for text in study.run(params={"k": k}).remarks]

    [edited] = (study.results / ".outhaul/displaced").rglob("out")
    assert edited.read_text() == "by hand"
    assert any(str(edited) in text for text in remarks)


@pytest.mark.parametrize("reused", [False, True])
def test_verify_and_logs_speak_of_the_run_that_is_named(study, reused):
    first = study.run(FIT)
    first = study.run() if reused else first
    second = study.run(params={"k": 2})

    assert f"fit: replaced by run {second.id}, and kept in" in study.cli("verify", first.id)
    assert study.cli("logs", first.id, "fit").endswith("These are its own logs.\n1\n")
    assert study.cli("logs", second.id, "fit") == "2\n"

    [old] = (study.results / ".outhaul").rglob("out")
    old.write_text("x\n")
    assert "fit: out has other content" in study.cli("verify", first.id, expect=1)

    study.run(params={"k": 3})
    for command in (("verify", first.id), ("logs", first.id, "fit")):
        assert f"replaced by run {second.id}, and no copy is kept" in study.cli(*command, expect=1)


def test_a_run_that_brought_a_result_back_is_named_as_the_one_that_replaced_another(study):
    runs = [study.run(FIT, params={"k": k}) for k in (1, 2, 1, 2)]

    assert f"replaced by run {runs[3].id}" in study.cli("verify", runs[2].id)
    assert study.cli("logs", runs[2].id, "fit").endswith("\n1\n")
    assert study.cli("logs", runs[1].id, "fit") == "2\n"


def test_logs_and_verify_say_so_when_the_project_has_moved(study, tmp_path):
    study.run(FIT)
    study.results.rename(tmp_path / "elsewhere")

    for command in (("verify", "last"), ("logs", "last", "fit")):
        assert f"are no longer at {study.results}" in study.cli(*command, expect=1)


def test_files_with_different_steps_share_an_index(study):
    study.run({"name": "a", "sweep": {"x": "1..2"}, "command": "true {{x}}"})
    study.run({"name": "b", "sweep": {"y": ["1"]}, "command": "false"})
    study.run({"name": "a", "sweep": {"z": ["5"]}, "command": "true {{z}}"})

    assert list(study.index().values()) == [
        {"id": "b/y=1", "y": "1", "z": "", "state": "failed", "folder": study.index()["b/y=1"]["folder"]},
        {"id": "a/z=5", "y": "", "z": "5", "state": "succeeded", "folder": "a/z=5"},
    ]
    shutil.rmtree(study.results / "a")
    study.run({"name": "c", "command": "true"})
    assert list(study.index()) == ["b/y=1", "c"]


def chain(second):
    steps = {
        "first": {"command": "echo 1 > out", "outputs": ["out"]},
        "second": {"each": "first", "command": second, "outputs": ["out"]},
    }
    return {"steps": steps}


def test_a_run_whose_results_folder_goes_is_held_until_it_is_back(study):
    run = study.run(chain(f"mv {study.results} {study.folder}/away; echo 2 >> out"))

    assert (run.state, run.exit_code) == ("held", 3)
    assert "was moved, deleted or unmounted" in run.note
    with pytest.raises(OuthaulError, match="Put it back"):
        study.resume()
    assert not study.results.exists()

    os.rename(study.folder / "away", study.results)
    assert [job.attempts for job in study.resume().jobs] == [1, 1]
    assert study.read("second/out") == "1\n2\n"


def test_a_run_can_go_on_without_a_results_folder_that_is_gone_for_good(study):
    run = study.run(chain(f"rm -r {study.results}; mkdir {study.results}; echo 2 >> out"))
    assert os.listdir(study.results) == []

    os.system(run.note.rpartition("with: ")[2])

    assert study.resume().remarks[0].startswith("Warning for first: its result was removed during the run")
    assert study.read("second/out") == "1\n2\n"


def test_the_index_lists_no_result_that_was_removed_during_the_run(study):
    run = study.run(chain(f"rm -r {study.results}/first; echo 2 >> out"))

    assert run.remarks[0].startswith("Warning for first: its result was removed")
    assert [(row["state"], row["folder"]) for row in study.index().values()] == [
        ("removed", ""),
        ("succeeded", "second"),
    ]
