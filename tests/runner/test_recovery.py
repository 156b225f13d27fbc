"""Dead controllers, dead runners, reboots and full disks."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from outhaul.backends.base import Silent, SiteError
from outhaul.records import Ended, Frozen, Started
from outhaul.runner.journal import Journal, Start
from outhaul.runner.layout import Layout
from outhaul.runner.recovery import recover
from tests.runner.rig import Rig, alive, make_spec, private_mounts


def test_a_new_controller_hears_afresh_of_every_attempt(rig):
    rig.connect().submit(
        make_spec(1, "echo 1"), make_spec(2, "sleep 600"), make_spec(3, "echo $$ > pid; sleep 600")
    )
    first = rig.ended(1)
    unlisted = int(rig.job_file(3, "pid"))
    rig.signal("pause", 2)
    rig.next(Frozen, 2)
    rig.do(rig.site.close())
    rig.connect([1, 2, 4])
    assert rig.ended(1) == first
    assert rig.contents(first)["stdout.log"] == b"1\n"
    assert rig.next(Frozen, 2).frozen
    assert rig.seen(Started, 2)
    assert rig.ended(4).outcome == "withdrawn"
    rig.until(lambda: not alive(unlisted) and not (rig.run_folder / "jobs/3").exists())
    assert not rig.seen(Ended, 3)


def test_an_older_controller_can_do_nothing(rig):
    """A retry once put two controllers on one run."""
    old = rig.connect().site
    old_reports = rig.reports
    rig.connect().run(make_spec(1, "echo kept"))
    rig.until(lambda: old_reports)
    assert old_reports == [Silent("a newer controller has taken over this run")]
    with pytest.raises(SiteError, match="newer controller"):
        rig.do(old.submit([make_spec(2, "true")]))
    with pytest.raises(SiteError, match="newer controller"):
        rig.do(old.provision([]))
    with pytest.raises(SiteError, match="newer controller"):
        rig.do(old.destroy())
    assert rig.contents(rig.ended(1))["stdout.log"] == b"kept\n"


def test_a_killed_runners_jobs_are_ended_and_their_slots_taken_back(rig):
    """After kill -9, dead jobs have held on to every core."""
    done = rig.connect(slots=1).run(make_spec(1, "echo 1"))
    command = """echo so far
        (setsid sleep 600 2>&1 & echo $! >> hidden)
        (setsid env -i sleep 600 & echo $! >> hidden)
        echo $$ $(cat hidden) > pids; rm hidden; exec env -i sleep 600 2>&1"""
    rig.submit(make_spec(2, command), make_spec(3, "true"))
    pids = rig.job_file(2, "pids").split()
    rig.until((rig.run_folder / "logs/2.stdout.log").exists)
    rig.signal("thaw", 2)
    rig.next(Frozen, 2)
    rig.kill_daemon()
    lost = rig.ended(2)
    assert (lost.outcome, lost.reason) == ("lost", "the runner died")
    assert not any(alive(int(pid)) for pid in pids)
    assert rig.contents(lost).keys() == {"pids", "stdout.log", "stderr.log"}
    assert rig.contents(lost)["stdout.log"] == b"so far\n"
    assert rig.ended(3).outcome == "withdrawn"
    assert rig.ended(1) == done
    assert rig.run(make_spec(4, "true")).outcome == "succeeded"


def test_an_attempt_starts_once_however_often_it_is_sent(rig):
    once = make_spec(1, f"echo ran >> {rig.folder}/starts")
    rig.connect(slots=1).submit(once, once)
    rig.run(once)
    rig.site.forget([1])
    rig.submit(once)
    rig.kill_daemon()
    rig.submit(once)
    rig.run(make_spec(2, "true"))
    assert (rig.folder / "starts").read_text() == "ran\n"


def test_after_a_reboot_only_intact_ends_stand(rig):
    rig.connect(slots=1).submit(*(make_spec(n, "echo data > out", outputs=["out"]) for n in (1, 2)))
    rig.submit(make_spec(3, "sleep 600"), make_spec(4, "true"))
    rig.ended(2)
    rig.next(Started, 3)
    rig.do(rig.site.close())
    rig.kill_daemon()
    Journal(str(rig.run_folder / "journal")).note("boot", "an earlier boot")
    (rig.run_folder / "jobs/2/out").write_bytes(bytes(5))
    rig.connect([1, 2, 3, 4])
    assert [rig.ended(n).outcome for n in (1, 2, 3, 4)] == ["succeeded", "lost", "lost", "lost"]
    assert rig.ended(3).reason == "the machine restarted"


def test_a_job_that_a_shutdown_kills_is_lost_and_not_failed(rig):
    rig.connect().submit(make_spec(1, "echo $$ > pid; exec sleep 600"))
    pid = int(rig.job_file(1, "pid"))
    os.kill(pid, signal.SIGTERM)
    rig.until(lambda: not os.path.exists(f"/proc/{pid}"))
    rig.kill_daemon(signal.SIGTERM)
    assert rig.ended(1).outcome == "lost"
    assert "shut down" in rig.ended(1).reason


def test_an_attempt_on_a_wiped_machine_is_lost_and_not_withdrawn(rig):
    rig.connect().submit(make_spec(1, "echo $$ > pid; exec sleep 600"))
    pids = int(rig.job_file(1, "pid")), rig.daemon()
    rig.do(rig.site.close())
    rig.root.rename(rig.folder / "gone")
    subprocess.run(["rm", "-r", rig.folder / "gone"], check=True)
    rig.until(lambda: not any(map(alive, pids)))
    assert rig.connect([1]).ended(1).outcome == "lost"


def test_a_runner_whose_folder_was_deleted_leaves_the_next_runners_journal_alone(rig):
    rig.connect().signal("withdraw", *range(2000))
    rig.ended(1999)
    rig.do(rig.site.close())
    pid = rig.daemon()
    os.kill(pid, signal.SIGSTOP)
    try:
        shutil.rmtree(rig.run_folder)
        ended = rig.connect().run(make_spec(5000, "true"))
    finally:
        os.kill(pid, signal.SIGCONT)
    rig.until(lambda: not alive(pid))
    rig.do(rig.site.close())
    rig.kill_daemon()
    assert rig.connect([5000]).ended(5000) == ended


def test_a_log_that_a_released_runner_passed_on_before_it_died_goes_to_the_later_job(tmp_path):
    layout = Layout(str(tmp_path), "machine")
    layout.make()
    journal = Journal(layout.journal)
    journal.accept([1, 2, 3])
    for at, attempt in enumerate([1, 3, 2]):
        journal.start(attempt, Start(at, 0, ("0a", "0b")))
    Path(layout.logs, "spare-0a").write_text("of the last")
    recover(layout, journal)
    assert [journal.history.ended[attempt].files[0].size for attempt in (1, 2, 3)] == [0, 11, 0]


def test_a_newer_journal_is_refused_and_left_alone(rig):
    rig.run_folder.mkdir(parents=True)
    (rig.run_folder / "journal").write_text('["format",99]\n')
    site, _ = rig.make_site(epoch=1)
    with pytest.raises(SiteError, match="format 99"):
        rig.do(site.provision([]))
    with pytest.raises(SiteError, match="format 99"):
        rig.do(site.destroy())
    assert (rig.run_folder / "journal").read_text() == '["format",99]\n'


@pytest.mark.slow
def test_a_full_disk_gives_true_reasons_and_the_runner_carries_on(tmp_path):
    disk = f"mkdir {tmp_path}/root; mount -t tmpfs -o size=4m disk {tmp_path}/root"
    with private_mounts(disk) as prefix, Rig(tmp_path, prefix=prefix) as rig:
        rig.connect()
        filler = rig.run(make_spec(1, "exec cat /dev/zero > fill 2>&-"))
        assert (filler.outcome, filler.reason) == ("failed", "exit code 1; the machine's disk is full")
        refused = rig.do(rig.site.submit([make_spec(2, "true", inputs=[rig.source("in", bytes(100_000))])]))
        assert refused == {2: "cannot store an input on the machine: the machine's disk is full"}
        refused = rig.do(rig.site.submit([make_spec(n, "true") for n in range(100, 1100)]))
        assert set(refused.values()) == {"cannot record the job: the machine's disk is full"}
        rig.do(rig.site.close())
        assert rig.connect([1]).ended(1) == filler
        rig.submit(make_spec(3, "echo room > out", outputs=["out"]))
        rig.site.forget([1])
        assert rig.contents(rig.ended(3))["out"] == b"room\n"


def test_a_folder_that_cannot_be_deleted_fails_nothing_and_goes_later(tmp_path):
    with private_mounts("true") as prefix, Rig(tmp_path, prefix=prefix) as rig:
        assert rig.connect().run(make_spec(1, "mkdir busy; mount -t tmpfs disk busy")).outcome == "succeeded"
        rig.site.forget([1])
        assert rig.run(make_spec(2, "true")).outcome == "succeeded"
        rig.do(rig.site.destroy())
        assert not rig.run_folder.exists()
        (busy,) = rig.root.glob("trash/*/jobs/1/busy")
        subprocess.run([*prefix, "umount", busy], check=True)
        rig.do(rig.connect().site.destroy())
        assert not list(rig.root.glob("trash/*"))


@pytest.mark.slow
def test_a_machine_powers_off_only_with_no_job_and_no_controller(rig):
    off, go = rig.folder / "off", rig.folder / "go"
    rig.connect(power_off_after=0.5, power_off_command=["touch", str(off)])
    rig.submit(make_spec(1, f"sleep 1.2; echo > slept; until [ -e {go} ]; do sleep 0.02; done"))
    off.unlink(missing_ok=True)
    rig.do(rig.site.close())
    rig.job_file(1, "slept")
    assert not off.exists()
    go.touch()
    rig.until(off.exists)
    assert rig.connect([1]).ended(1).outcome == "succeeded"
