"""A controller of today, with a runner of the first release that still has jobs."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from outhaul.records import Checkpoint, Frozen
from tests.runner.rig import make_spec

RELEASE = "9081255"

START = """
import sys
from pathlib import Path
from outhaul.backends.base import Started
from tests.runner.rig import Rig, order
rig = Rig(Path(sys.argv[1])).connect()
wait = "echo so far; until [ -e go ]; do sleep 0.02; done; echo 2 > out"
rig.submit(order(1, "echo 1 > out", outputs=["out"]), order(2, wait, outputs=["out"]))
rig.ended(1)
rig.until((rig.run_folder / "logs/2.stdout.log").exists)
rig.do(rig.site.close())
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "archive", RELEASE, "outhaul", "tests/__init__.py", "tests/runner", "tests/testbed"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return folder


def start_as_released(release, rig):
    return subprocess.run([sys.executable, "-c", START, rig.folder], cwd=release, stderr=subprocess.PIPE)


@pytest.fixture
def older(release, rig):
    """Attempt 1 has ended, and attempt 2 runs until it finds the file `go`."""
    assert start_as_released(release, rig).returncode == 0
    assert (rig.run_folder / "journal").read_bytes().startswith(b'["format",1]')
    return rig


def test_a_released_runner_reports_obeys_and_takes_new_attempts(older):
    daemon = older.daemon()
    older.connect([1, 2]).signal("pause", 2)
    older.next(Frozen, 2)
    older.signal("thaw", 2)
    (older.run_folder / "jobs/2/go").touch()
    fields = {"inputs": [older.source("in", b"3\n")], "checkpoint": Checkpoint(("state",)), "time": 60}
    older.submit(make_spec(3, "cp in out", outputs=["out"], limit_threads=True, **fields))
    assert [older.contents(older.ended(n))["out"] for n in (1, 2, 3)] == [b"1\n", b"2\n", b"3\n"]
    assert older.daemon() == daemon


def test_a_runner_of_today_takes_over_from_a_released_one_that_died(older):
    older.kill_daemon()
    older.connect([1, 2])
    assert older.contents(older.ended(1))["out"] == b"1\n"
    assert older.contents(older.ended(2))["stdout.log"] == b"so far\n"
    assert older.run(make_spec(3, "true")).outcome == "succeeded"
    older.kill_daemon()
    assert [older.connect([1, 2, 3]).ended(1).outcome, older.ended(2).outcome] == ["succeeded", "lost"]


def test_a_released_controller_is_told_that_the_runner_is_of_another_version(release, rig):
    assert b"another version of Outhaul" in start_as_released(release, rig.connect()).stderr
