"""What holds on every target. No test here knows which one it has, or shares a disk with its jobs."""

import json
import os
import shutil

import pytest

import outhaul
from tests.project import EXAMPLES
from tests.testbed.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process")]

AWKWARD = "it's $(x) [a] *é"


def test_the_demo_finds_keplers_third_law(project, bed):
    shutil.copytree(EXAMPLES / "kepler", project.folder / "demo", ignore=shutil.ignore_patterns("results"))
    run = outhaul.run("demo/kepler.yaml", target=bed.target, results="results")
    assert run.ok, run.jobs
    assert "T^2 = a^3" in project.read("best/best.txt").splitlines()[0]


def test_jobs_get_their_files_and_end_in_their_true_states(project, target, monkeypatch):
    monkeypatch.setenv("LICENCE_KEY", "s3cret-value")
    project.write("shared", f"data/{AWKWARD}.txt")
    project.write('#!/bin/sh\ncat "$OUTHAUL_PLUGIN_TOOL/built"\n', "tool/bin/greet").chmod(0o755)
    copy = {
        "sweep": {"n": "1..3", "word": [AWKWARD]},
        "id": "{{n}}",
        "inputs": ["data"],
        "command": "cat data/{{word}}.txt > out/{{word}}; echo {{n}} > n; echo changed > data/{{word}}.txt;"
        "mkdir out/empty; touch out/tool; chmod +x out/tool; echo said; echo warned >&2",
        "outputs": ["out/{{word}}", "out", "n", {"path": "absent", "optional": True}],
    }
    steps = {
        "copy": copy,
        "double": {"each": "copy", "command": "cat n n > twice; test -x out/tool -a -d out/empty",
                   "outputs": ["twice"]},
        "sum": {"needs": ["double"], "command": "sed 's|$|/twice|' $OUTHAUL_NEEDS_DOUBLE | xargs cat > all",
                "outputs": ["all"]},
        "made": {"each": {"step": "sum", "glob": "*"}, "id": "{{file}}", "command": "wc -l < {{file}}"},
        "plugin": {"plugins": [{"name": "tool", "source": "tool", "setup": "echo built > built"}],
                   "command": "greet"},
        "secret": {"secrets": ["LICENCE_KEY"], "command": 'printf %s "$LICENCE_KEY" | wc -c'},
        "retry": {"retries": 1, "command": 'test ! -e old; touch old; test "$OUTHAUL_ATTEMPT" = 2'},
        "exit": {"command": "echo half > partial; echo why >&2; exit 3"},
        "after": {"needs": ["exit"], "command": "true"},
        "missing": {"command": "true", "outputs": ["never"]},
        "slow": {"command": "sleep 600", "resources": {"time": "1s"}},
        "greedy": {"command": ["python3", "-c", "import time; x = b'x' * 200_000_000; time.sleep(600)"],
                   "resources": {"memory": "60MB"}},
    }  # fmt: skip

    run = outhaul.run(project.write({"target": target, "steps": steps}))

    jobs = {job.id: job for job in run.jobs}
    assert {job.id: job.state for job in run.jobs if job.state != "succeeded"} == {
        "exit": "failed", "after": "skipped", "missing": "failed", "slow": "failed", "greedy": "failed",
    }  # fmt: skip
    assert (run.state, run.exit_code, jobs["exit"].exit_code, jobs["retry"].attempts) == ("failed", 1, 3, 2)
    assert "never" in jobs["missing"].reason
    assert "time" in jobs["slow"].reason
    assert "memory" in jobs["greedy"].reason
    assert (project.folder / jobs["exit"].leftovers / "partial").read_text() == "half\n"
    assert [project.read(f"copy/{n}/out/{AWKWARD}") for n in "123"] == ["shared"] * 3
    assert (project.folder / f"data/{AWKWARD}.txt").read_text() == "shared"
    assert os.access(project.results / "copy/1/out/tool", os.X_OK)
    assert (project.results / "copy/1/out/empty").is_dir()
    assert (project.read("copy/1/stdout.log"), project.read("copy/1/stderr.log")) == ("said\n", "warned\n")
    assert project.read("sum/all").split() == list("112233")
    assert project.read("made/all/stdout.log").strip() == "6"
    assert project.read("plugin/stdout.log") == "built\n"
    assert project.read("secret/stdout.log").strip() == "12"
    stored = [path for top in (project.home, project.results) for path in top.rglob("*") if path.is_file()]
    assert not [path for path in stored if b"s3cret-value" in path.read_bytes()]
    assert "checked" in project.cli("verify", "last")


def test_a_killed_controller_is_replaced_and_a_cancel_collects_what_jobs_left(project, target):
    steps = {
        "long": {"command": "echo begun; echo half > partial; sleep 600"},
        "short": {"sweep": {"n": "1..4"}, "command": "sleep 1; echo $OUTHAUL_ATTEMPT"},
    }
    controller = project.start("run", project.write({"target": target, "steps": steps}))
    eventually(lambda: project.states().get("long") == "running")
    controller.kill()
    controller.wait()
    assert project.status().state == "interrupted"
    eventually(lambda: project.cli("logs", "last", "long") == "begun\n")

    successor = project.start("resume", "last")
    project.wait_for("succeeded", 4)
    project.cli("cancel", "last")
    project.finish(successor, expect=1)

    status = json.loads(project.cli("status", "last", "--json"))
    assert status["state"] == "cancelled"
    assert [(job["state"], job["attempts"]) for job in status["jobs"]] == [("cancelled", 1)] + [
        ("succeeded", 1)
    ] * 4
    assert (project.folder / status["jobs"][0]["leftovers"] / "partial").read_text() == "half\n"
    assert {machine["state"] for machine in status["machines"]} == {"terminated"}


COUNTER = """
import os, signal, sys, time
def save(*_):
    open("state", "w").write("saved")
    sys.exit(85)
signal.signal(signal.SIGTERM, save)
print("resumed" if os.path.exists("state") else "fresh", flush=True)
while not os.path.exists("state"):
    time.sleep(0.1)
"""


def test_a_paused_job_frees_its_machine_and_continues_from_its_checkpoint(project, target):
    project.write(COUNTER, "count.py")
    spec = {"name": "count", "target": target, "inputs": ["count.py"], "checkpoint": {"paths": ["state"]}}
    controller = project.start("run", project.write({**spec, "command": "python3 count.py; echo done"}))
    project.wait_for("running")
    eventually(lambda: project.cli("logs", "last", "count") == "fresh\n")

    project.cli("pause", "last")
    assert "outhaul resume" in project.finish(controller, expect=3)
    paused = project.status()
    assert (paused.state, paused.jobs[0].state) == ("paused", "paused")
    assert not [machine for machine in paused.machines if machine.exists]

    assert outhaul.resume().ok
    assert project.read("count/stdout.log") == "fresh\nresumed\ndone\n"
    assert not list(project.results.glob(".checkpoints/**/state"))


def test_a_result_that_cannot_be_delivered_holds_its_machine_until_resume(project, target):
    spec = {"name": "job", "target": target, "sweep": {"n": "1..3"}, "outputs": ["out"]}
    in_the_way = project.write("not a folder", "results/job/n=2")

    held = outhaul.run(project.write({**spec, "command": "echo $OUTHAUL_ATTEMPT > out"}))

    assert (held.state, held.exit_code) == ("held", 3)
    assert [job.state for job in held.jobs] == ["succeeded", "held", "succeeded"]
    assert [machine.state for machine in held.machines if machine.exists] == ["held"]
    in_the_way.unlink()
    done = outhaul.resume()
    assert [(job.state, job.attempts) for job in done.jobs] == [("succeeded", 1)] * 3
    assert project.read("job/n=2/out") == "1\n"
