"""`publish`: outputs side by side in a folder, and never at the cost of a file that is not ours."""

import errno
import json
import os
import shutil
import threading

import fsspec
import pytest

import outhaul
from outhaul.engine import publish_queue
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import RunHandle
from outhaul.storage.publish import files
from outhaul.storage.reader import ResultReader
from tests.testbed.processes import eventually


def samples(text="one", **keys):
    step = {"sweep": {"s": ["a", "b"]}, "command": f"echo {text} {{{{s}}}} > {{{{s}}}}.bam"}
    return {"steps": {"map": {**step, "outputs": ["*.bam"], "publish": "bams", **keys}}}


def single(command, outputs=("*",), step="map", **keys):
    return {"steps": {step: {"command": command, "outputs": list(outputs), "publish": "bams"}}, **keys}


def published(study, folder="bams"):
    """All that is there, hidden or not."""
    top = study.folder / folder
    return {
        str(path.relative_to(top)): path.read_text().strip() if path.is_file() else None
        for path in top.rglob("*")
        if path.is_file() or not any(path.iterdir())
    }


def refusal(run):
    assert (run.state, run.exit_code) == ("failed", 1)
    assert {job.state for job in run.jobs} == {"succeeded"}
    return "\n".join(run.remarks)


@pytest.fixture
def no_links(monkeypatch, study):
    """The folder is on a disk that has no hard links."""
    link = os.link

    def refuse(source, target, **options):
        if "/bams/" in str(target):
            raise OSError(errno.EPERM, "Operation not permitted")
        link(source, target, **options)

    monkeypatch.setattr(os, "link", refuse)


@pytest.fixture
def bucket(tmp_path):
    yield f"memory://{tmp_path.name}/results"
    fsspec.filesystem("memory").rm(f"/{tmp_path.name}", recursive=True)


def test_outputs_are_linked_side_by_side_without_logs_manifest_or_temp_files(study):
    command = "mkdir -p d/{{s}} empty tmp; echo x > d/{{s}}/x; echo {{s}} | tee {{s}}.bam {{s}}.sam tmp/t"
    temp = [{"path": "*.sam", "temp": True}, {"path": "tmp", "temp": True}]
    run = study.run(samples(command=command, outputs=["*.bam", "d", "empty", *temp]))
    assert run.ok
    assert published(study) == {"a.bam": "a", "b.bam": "b", "d/a/x": "x", "d/b/x": "x", "empty": None}
    assert (study.folder / "bams/a.bam").samefile(study.results / "map/s=a/a.bam")


def test_outputs_appear_while_the_run_goes_on_and_a_failed_job_publishes_nothing(study):
    wait = f"until test -e {study.folder}/bams/a.bam; do sleep 0.05; done; exit 1"
    command = f"echo x > {{{{s}}}}.bam; if test {{{{s}}}} = b; then {wait}; fi"
    run = study.run(samples(command=command, resources={"time": "2m"}), slots=2)
    assert [job.exit_code for job in run.jobs] == [0, 1]
    assert published(study) == {"a.bam": "x"}


def test_a_second_run_downloads_only_what_was_deleted(study, bucket, monkeypatch):
    study.ran(samples(command="echo {{s}} > {{s}}.bam; chmod +x *.bam"), results=bucket)
    assert os.access(study.folder / "bams/a.bam", os.X_OK)
    (study.folder / "bams/b.bam").unlink()
    reads, read = [], ResultReader.read
    monkeypatch.setattr(ResultReader, "read", lambda *given: reads.append(given[2]) or read(*given))
    assert study.ran(results=bucket) == []
    assert reads == ["b.bam"]
    assert published(study) == {"a.bam": "a", "b.bam": "b"}


def test_a_download_that_differs_from_the_manifest_never_appears(study, bucket, monkeypatch):
    monkeypatch.setattr(ResultReader, "read", lambda *given: iter([b"two a\n"]))
    assert "a.bam is no longer what its job made" in refusal(study.run(samples(), results=bucket))
    assert published(study) == {}


@pytest.mark.parametrize("disk", ["study", "no_links"])
def test_a_new_result_replaces_its_files_and_removes_those_that_it_no_longer_has(study, disk, request):
    request.getfixturevalue(disk)
    study.ran(single("mkdir -p d/e to_file empty; echo 1 | tee same d/e/gone to_file/x to_folder edited"))
    (study.folder / "bams/notes").write_text("mine")
    (study.folder / "bams/edited").write_text("2\n")
    study.ran(single("mkdir to_folder; echo 3 | tee same to_file to_folder/x"))
    assert published(study) == {
        "same": "3",
        "to_file": "3",
        "to_folder/x": "3",
        "notes": "mine",
        "edited": "2",
    }


@pytest.mark.parametrize("kind", ["file", "link", "folder"])
def test_what_outhaul_did_not_put_there_is_not_overwritten(study, kind):
    mine = study.write("mine", "bams/a.bam/x" if kind == "folder" else "bams/a.bam")
    if kind == "link":
        mine.symlink_to(mine.rename(study.folder / "elsewhere"))
    assert f"{study.folder}/bams/a.bam of map/s=a, as something" in refusal(study.run(samples()))
    assert mine.read_text() == "mine"
    (study.folder / "bams/a.bam").rename(study.folder / "moved")
    assert study.ran() == []
    assert published(study) == {"a.bam": "one a", "b.bam": "one b"}


def test_an_edit_through_the_link_is_kept_and_the_result_is_made_again(study):
    study.ran(samples() | {"history": 0})
    path = study.folder / "bams/a.bam"
    path.write_text("edited")
    run = study.run()
    assert run.ok
    assert f"{path} has been edited" in run.remarks[-1]
    assert study.read("map/s=a/a.bam") == "one a\n"
    assert "the earlier one has been edited" in refusal(study.run(samples("two")))
    assert published(study) == {"a.bam": "edited", "b.bam": "two b"}


def test_an_edit_that_keeps_the_size_and_the_time_is_not_overwritten(study, no_links):
    study.ran(samples())
    path = study.folder / "bams/a.bam"
    before = path.stat()
    path.write_text("ONE a\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    refusal(study.run(samples("two")))
    assert published(study) == {"a.bam": "ONE a", "b.bam": "two b"}


def test_a_file_that_appears_during_a_download_is_not_overwritten(study, bucket, monkeypatch):
    study.ran(single("echo 1 > x"), results=bucket)

    def read(*given):
        study.write("mine", "bams/x")
        yield b"2\n"

    monkeypatch.setattr(ResultReader, "read", read)
    refusal(study.run(single("echo 2 > x"), results=bucket))
    assert published(study) == {"x": "mine"}


def test_of_two_steps_that_have_one_name_neither_wins(study):
    spec = single("echo 1 | tee x a", ["[a-z]"])
    spec["steps"]["sort"] = {**spec["steps"]["map"], "command": "echo 2 | tee x b"}
    spec["steps"]["sort"]["needs"] = [{"step": "map", "into": "upstream"}]
    for _ in range(2):
        assert f"map and sort both have an output for {study.folder}/bams/x" in refusal(study.run(spec))
        assert published(study) == {"a": "1", "b": "2"}
    assert (study.read("map/x"), study.read("sort/x")) == ("1\n", "2\n")
    assert "Why:      its jobs succeeded, but not all" in study.cli("status")


def test_a_file_and_a_folder_of_one_name_clash(study):
    command = "if test {{s}} = a; then echo > x.bam; else mkdir x.bam; echo > x.bam/y; fi"
    told = refusal(study.run(samples(command=command)))
    assert "map/s=a" in told
    assert "map/s=b" in told


def test_two_job_files_share_a_folder_but_not_a_name(study):
    study.write(single("echo 1 | tee x a", results="first"), "first.yaml")
    study.write(single("echo 2 | tee x b", results="second"), "second.yaml")
    study.ran("first.yaml")
    assert f"was published for map of {study.folder}/first" in refusal(study.run("second.yaml"))
    assert published(study) == {"x": "1", "a": "1", "b": "2"}


def test_jobs_may_swap_names_and_take_those_of_jobs_that_left(study):
    study.ran(samples())
    study.ran(samples(command="echo {{s}} > $(echo {{s}} | tr ab ba).bam"), slots=1)
    assert published(study) == {"a.bam": "b", "b.bam": "a"}
    study.ran(samples(sweep={"s": ["c"]}, command="echo {{s}} > a.bam"))
    assert published(study) == {"a.bam": "c", "b.bam": "a"}


def test_a_job_that_a_selection_leaves_out_keeps_its_names(study):
    study.ran(samples(command="echo {{s}} > x.bam"), where={"s": "a"})
    assert "was published for map/s=a" in refusal(study.run(where={"s": "b"}))
    assert published(study) == {"x.bam": "a"}


def test_a_job_that_runs_again_for_its_temp_outputs_publishes_its_new_result(study):
    command = f"echo t > t; echo >> {study.folder}/runs; echo x > $(wc -l < {study.folder}/runs).bam"
    spec = single(command, ["*.bam", {"path": "t", "temp": True}])
    for use, name in (("cat needs/map/t", "1.bam"), ("wc needs/map/t", "2.bam")):
        spec["steps"]["use"] = {"command": use, "needs": ["map"]}
        study.ran(spec)
        assert published(study) == {name: "x"}


def test_a_new_folder_leaves_the_old_one_alone(study):
    study.ran(samples())
    study.ran(samples("two", publish="by/{{s}}"))
    assert published(study) == {"a.bam": "one a", "b.bam": "one b"}
    assert published(study, "by") == {"a/a.bam": "two a", "b/b.bam": "two b"}


@pytest.mark.parametrize("event", ["the home is lost", "the results are deleted", "the project is moved"])
def test_published_files_are_still_known_as_ours_after(study, no_links, event):
    study.ran(samples())
    if event == "the project is moved":
        study.folder = shutil.copytree(study.folder, study.folder.with_name("moved"))
    else:
        shutil.rmtree(Home().path if event == "the home is lost" else study.results)
    study.ran(samples("two"))
    assert published(study) == {"a.bam": "two a", "b.bam": "two b"}


def test_runs_with_results_of_their_own_take_over_from_each_other(study):
    for text in ("one", "two"):
        study.ran(samples(text) | {"results": "out/{{run}}"})
    assert published(study) == {"a.bam": "two a", "b.bam": "two b"}


def test_a_record_from_a_later_version_is_left_as_it_is(study):
    study.ran(samples())
    (record,) = (study.results / ".outhaul/published").iterdir()
    record.write_text('{"format": 2}')
    assert "Upgrade Outhaul" in refusal(study.run(samples("two")))
    assert json.loads(record.read_text()) == {"format": 2}
    assert published(study) == {"a.bam": "one a", "b.bam": "one b"}


def test_a_folder_that_cannot_be_written_fails_the_run_and_loses_nothing(study):
    spec = single(f"echo 1 > x; touch {study.folder}/bams")
    assert f"cannot be written to {study.folder}/bams" in refusal(study.run(spec))
    (study.folder / "bams").unlink()
    assert study.ran() == []
    assert published(study) == {"x": "1"}


class Crash(Exception):
    pass


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize("then", ["resume", "a new result"])
def test_a_crash_while_publishing_is_made_good(study, no_links, monkeypatch, renamed, then):
    study.ran(single("echo 1 > x"))
    rename = files._rename

    def crash(*given):
        if renamed:
            rename(*given)
        patch.setattr(files.Files, "drop_draft", lambda *given: None)
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(files, "_rename", crash)
        with pytest.raises(Crash):
            study.run(single("echo 2 | tee x y"))
    assert (outhaul.status().state, len(published(study))) == ("interrupted", 1 if renamed else 2)
    if then == "resume":
        assert study.resume().ok
        assert published(study) == {"x": "2", "y": "2"}
    else:
        study.ran(single("echo 3 > z"))
        assert published(study) == {"z": "3"}


def test_a_cancel_does_not_wait_for_a_long_download_and_leaves_no_part(study, bucket, monkeypatch):
    def endless(*given):
        with Ledger(Home()) as ledger:
            handle = RunHandle.find(ledger, "last")
            eventually(lambda: all(not machine.exists for machine in outhaul.status().machines))
            handle.request("cancel")
        while not threading.Event().wait(0.01):
            yield b"."

    monkeypatch.setattr(publish_queue, "CANCEL_GRACE", 0)
    monkeypatch.setattr(ResultReader, "read", endless)
    run = study.run(single("echo 1 > x"), results=bucket)
    assert run.state == "cancelled"
    assert "what was left when the run was stopped" in run.remarks[-1]
    assert published(study) == {}
