"""Today's code takes over from the first release itself, which these tests run.

Until the release has done its part, they leave its home alone: a look with today's code could migrate it.
"""

import re
import shutil
import subprocess

import psutil
import pytest

from outhaul import server
from outhaul.home import Home
from tests.compatibility.sample import FILES
from tests.flows import support
from tests.server.support import api, output, python
from tests.testbed.prefect_fixtures import with_database
from tests.testbed.processes import eventually

pytestmark = pytest.mark.slow

FINISHED = {
    "name": "finished",
    "results": "finished",
    "params": {"unused": 1},
    "steps": {
        "square": {
            "table": "rows.csv",
            "command": "echo $((N * N)) > out",
            "env": {"N": "{{n}}"},
            "outputs": ["out"],
        },
        "total": {
            "needs": ["square"],
            "inputs": ["tool"],
            "command": "cat needs/square/*/out > out",
            "outputs": ["out"],
        },
    },
}


def upgraded_under(release, code):
    """A program that has loaded the release, and whose children get today's code, as after an upgrade."""
    return f"import sys; sys.path.insert(0, {str(release)!r})\n{code}"


def run_id(printed):
    return re.search(r"^Run (\S+):", printed, re.MULTILINE)[1]


def interrupt_in_release(project, released):
    """Two jobs run on under the release's runner, and a third has not started."""
    controller = released("-m", "outhaul", "run", support.gated(project, 3, name="live.yaml", results="live"))
    support.wait_for_starts(project, 2)
    controller.kill()
    return run_id(controller.communicate()[0])


def test_a_finished_a_paused_and_a_live_run_of_the_release_are_resumed_and_reused(project, released):
    for name, text in {**FILES, "rows.csv": "n,label\n2,a\n3,b\n"}.items():
        project.write(text, name)
    (project.folder / "tool/bin/greet").chmod(0o755)
    finished = run_id(
        project.finish(released("-m", "outhaul", "run", project.write(FINISHED, "finished.yaml")))
    )
    pausing = released("-m", "outhaul", "run", "jobs.yaml")
    eventually(lambda: "fresh" in released("-m", "outhaul", "logs", "last", "count").communicate()[0])
    project.finish(released("-m", "outhaul", "pause", "last"))
    paused = run_id(project.finish(pausing, expect=3))
    live = interrupt_in_release(project, released)
    running = support.live_jobs(project)

    assert [project.status(run).state for run in (finished, paused, live)] == [
        "succeeded",
        "paused",
        "interrupted",
    ]

    resuming = project.start("resume", live)
    project.cli("resume", paused)
    assert project.read("count/stdout.log") == "fresh\nresumed\n"
    assert project.read("report/out") == "hello ada\nhello bo\nsaved by attempt 1\nhello all\n"

    support.wait_for_run(project, "running", live)
    assert len(running) == 2
    assert support.live_jobs(project) == running
    project.write("", "go")
    project.finish(resuming)
    assert [(project.folder / f"live/job/n={n}/out").read_text() for n in (1, 2, 3)] == ["1\n", "2\n", "3\n"]

    for run, file, jobs in ((finished, "finished.yaml", 3), (paused, "jobs.yaml", 4), (live, "live.yaml", 3)):
        project.cli("verify", run)
        project.cli("run", file)
        assert [job.reused for job in project.status().jobs] == [True] * jobs, file
    assert support.starts(project) == [1, 2, 3]
    support.assert_nothing_left(project)


def test_the_releases_python_examples_run_unchanged(project, release):
    shutil.copytree(release / "examples/python", project.folder, dirs_exist_ok=True)
    sweep = project.python("sweep.py")
    assert project.finish(sweep).endswith("The sum of the squares is 30\n")

    project.write(FILES["tool/bin/greet"], "tool/bin/greet").chmod(0o755)
    project.write("hello\n", "greeting.txt")
    step = {"sweep": {"who": ["ada", "bo"]}, "inputs": ["greeting.txt"], "command": "greet {{who}}"}
    printed = project.finish(project.python("own_graph.py", project.write({"plugins": ["tool"], **step})))
    assert "2 succeeded" in printed
    assert "Home: jobs/who=bo" in printed
    assert project.read("jobs/who=ada/stdout.log") == "hello ada\n"


def test_a_process_of_the_release_can_start_todays_background_controller(project, release):
    code = upgraded_under(release, "from outhaul.cli import main; main()")
    project.finish(project.python("-c", code, "run", project.write("command: echo done"), "--detach"))

    support.wait_for_run(project, "succeeded")
    assert project.read("jobs/stdout.log") == "done\n"


def test_a_process_of_the_release_can_start_todays_watcher_of_a_flow_run(project, release, released):
    interrupt_in_release(project, released)
    # These are the release's own names, which no renaming here changes.
    code = """
from outhaul.flows.successors import leave_minder
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.entry import Entry
entry = Entry.find(Ledger(Home()), "last")
print(flow_run := entry.flow_runs()[-1][0], flush=True)
input()
leave_minder(entry, flow_run)
"""
    leaving = project.python("-c", upgraded_under(release, code), stdin=subprocess.PIPE)
    flow_run = leaving.stdout.readline().strip()
    support.set_state(project, flow_run, "CANCELLING", "Cancelling")
    leaving.stdin.write("\n")
    project.finish(leaving)

    support.wait_for_flow(project, flow_run, "Cancelled")
    support.wait_for_run(project, "cancelled")
    assert support.live_jobs(project) == []


def test_a_process_of_the_release_can_start_todays_server(release, tmp_path):
    home = with_database(Home(tmp_path / "home"))
    code = "from outhaul import home, server; print(server.__file__, server.start(home.Home()).api_url)"
    try:
        loaded, url = output(python(upgraded_under(release, code), home=home, folder=tmp_path)).split()

        assert loaded.startswith(str(release))
        started = psutil.Process(int((home.path / "server/pid").read_text()))
        assert str(release) not in str([started.cmdline(), started.environ().get("PYTHONPATH")])
        assert server.running(home).api_url == url
        assert api(server.running(home), "POST", "/flows/count") == 0
    finally:
        server.stop(home)
