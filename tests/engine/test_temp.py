"""`temp` outputs, in real runs."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import RunHandle
from outhaul.storage.destinations.folder import Folder
from tests.testbed.processes import eventually


def step(study, name, *upstream, is_temp=True, makes="", **more):
    """It notes its start, and writes a file of its own name from those of the steps that it needs."""
    read = "".join(f"cat needs/{one}/{one}; " for one in upstream)
    return {
        "command": f"echo {name} >> {study.folder}/starts; ({read}echo {name} {makes}) > {name}",
        "outputs": [{"path": name, "temp": is_temp}],
        **({"needs": list(upstream)} if upstream else {}),
        **more,
    }


def chain(study, a="", c=""):
    steps = {"a": step(study, "a", makes=a), "b": step(study, "b", "a"), "c": step(study, "c", "b", makes=c)}
    return {"steps": steps}


def starts(study):
    """Those since the last call."""
    path = study.folder / "starts"
    names = path.read_text().split() if path.exists() else []
    path.write_text("")
    return names


def present(study):
    return sorted(path.name for path in study.results.rglob("?") if path.is_file())


def forecast(study, spec):
    said = study.cli("run", study.write(spec), "--dry-run")
    return dict(re.findall(r"^(\S+)  \((.*)\)$", said, re.M))


def test_a_temp_output_goes_during_the_run_and_its_result_still_stands(study):
    spec = chain(study)
    gone = f"timeout 60 sh -c 'while test -e {study.results}/a/a; do sleep 0.02; done'"
    spec["steps"]["c"]["command"] = (
        f"{gone} && test -e {study.results}/b/b && {spec['steps']['c']['command']}"
    )

    assert study.ran(spec) == ["a", "b", "c"]

    assert present(study) == ["c"]
    entries = {entry["path"]: entry for entry in study.manifest("a")["files"]}
    assert (entries["a"]["removed"], entries["a"]["size"], len(entries["a"]["sha256"])) == (True, 2, 64)
    assert (study.results / "a/stdout.log").exists()
    assert "every file matches" in study.cli("verify", "last")
    assert forecast(study, spec) == {}
    assert study.ran() == []


def test_a_job_that_has_to_run_has_its_removed_inputs_made_again_and_nothing_else(study):
    def spec(c):
        steps = {**chain(study, c=c)["steps"], "x": step(study, "x"), "y": step(study, "y", "x", "a")}
        return {"steps": steps}

    study.ran(spec("1"))
    starts(study)

    assert forecast(study, spec("2")) == {
        "a": "its temp outputs are needed by b",
        "b": "its temp outputs are needed by c",
        "c": "its command changed",
        "x": "if the outputs of a change",
        "y": "if the outputs of a change",
    }
    assert study.ran() == starts(study) == ["a", "b", "c"]
    assert study.read("c/c") == "a\nb\nc 2\n"
    assert present(study) == ["c", "c", "y"]
    assert [path.name for path in (study.results / ".outhaul/replaced").iterdir()] == ["c"]


def test_a_maker_that_makes_something_else_leaves_no_stale_result(study):
    def spec(c):
        made = step(study, "a", makes=f"$(cat {study.folder}/luck)")
        return {"steps": {"a": made, "c": step(study, "c", "a", makes=c), "d": step(study, "d", "a")}}

    study.write("first", "luck")
    study.ran(spec("1"))
    study.write("second", "luck")

    assert study.ran(spec("2")) == ["a", "c", "d"]
    assert study.read("d/d") == "a second\nd\n"


def test_a_maker_that_has_just_run_keeps_its_output_for_a_job_that_may_be_made_again(study):
    study.ran(chain(study))
    starts(study)
    spec = chain(study, a="#\n", c="2")
    spec["steps"]["gap"] = {"needs": ["b"], "command": "true"}
    spec["steps"]["c"]["needs"].append("gap")

    assert forecast(study, spec)["b"].startswith("its temp outputs are needed by")
    study.ran()

    assert starts(study) == ["a", "b", "c"]


def test_a_temp_output_stays_for_a_job_that_failed_and_goes_once_it_has_succeeded(study):
    spec = chain(study, c="; exit 1")

    assert not study.run(spec).ok
    assert (study.results / "b/b").exists()
    assert not (study.results / "a/a").exists()

    assert study.ran(chain(study)) == ["c"]
    assert not (study.results / "b/b").exists()


def test_removal_follows_the_present_file_and_an_output_that_is_no_longer_temp_is_made_again(study):
    def spec(is_temp, a):
        return {"steps": {"a": step(study, "a", is_temp=is_temp, makes=a), "b": step(study, "b", "a")}}

    study.ran(spec(False, "1"))
    study.ran(spec(False, "2"))
    assert present(study) == ["a", "a", "b", "b"]

    assert study.ran(spec(True, "2")) == []
    assert present(study) == ["b", "b"]
    assert study.ran(spec(True, "1")) == []
    assert "every file matches" in study.cli("verify", "last")

    assert forecast(study, spec(False, "1"))["a"] == "its output a was removed, and is no longer temp"
    assert study.ran() == ["a"]
    assert study.read("a/a") == "a 1\n"


def test_a_selection_keeps_what_the_jobs_that_it_left_out_need(study):
    spec = {"steps": {"a": step(study, "a"), "b": step(study, "b", "a"), "c": step(study, "c", "a")}}

    assert study.ran(spec, only=["b"]) == ["a", "b"]
    assert present(study) == ["a", "b"]

    assert study.ran() == ["c"]
    assert present(study) == ["b", "c"]


def test_a_job_that_waited_while_another_run_removed_its_input_has_it_made_again(study):
    mine = {"steps": {"a": step(study, "a"), "b": step(study, "b", "a")}}
    mine["steps"]["a"]["command"] += f"; until test -e {study.folder}/go; do sleep 0.02; done"
    with ThreadPoolExecutor() as pool, Ledger(Home()) as ledger:
        running = pool.submit(study.run, mine, force=True)
        eventually((study.folder / "starts").exists)
        handle = RunHandle.find(ledger, "last")
        handle.request("pause", jobs=[1])
        eventually(lambda: not handle.requests())
        study.write("", "go")
        paused = running.result()
    assert [job.state for job in paused.jobs] == ["succeeded", "paused"]
    study.ran({"steps": {"a": mine["steps"]["a"], "c": step(study, "c", "a")}})
    assert present(study) == ["c"]
    starts(study)

    assert study.resume(paused.id).ok

    assert starts(study) == ["a", "b"]
    assert present(study) == ["b", "c"]


def test_a_later_run_finishes_a_removal_that_failed_and_the_first_says_so(study):
    remove = Folder.remove

    def refuse(folder, path):
        if path == "a/a":
            raise PermissionError(13, "Permission denied")
        remove(folder, path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Folder, "remove", refuse)
        study.ran(chain(study))
    assert present(study) == ["a", "c"]
    assert "its temp outputs stay until the next run: Permission denied" in study.cli("status", "last")

    assert study.ran() == []
    assert present(study) == ["c"]
