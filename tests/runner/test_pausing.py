"""Checkpoints, snapshots and freezing."""

import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from outhaul.records import Checkpoint, Ended, Frozen, Notice, Snapshot
from outhaul.runner.processes import look_up
from tests.runner.rig import alive, make_spec

# Counts its starts in `state`. Its argument is the code with which it answers the signal.
PROGRAM = f"""#!{sys.executable} -IS
import os, signal, sys, time
count = int(open("state").read()) + 1 if os.path.exists("state") else 1
def save(*_):
    # `timeout` passes the signal on, and a second call would break into the first one's `print`.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])
    open("state", "w").write(str(count))
    print("saved", count, flush=True)
    os._exit(int(sys.argv[1]) if sys.argv[1:] else 85)
signal.signal(signal.SIGTERM, save)
signal.signal(signal.SIGUSR1, save)
open("ready", "w").write("\\n")
time.sleep(600)
""".encode()
STATE = Checkpoint(("state",), grace=30)
TRAP = "trap 'printf 1 > state; echo saved 1; exit 85' TERM; echo > ready; sleep 600"


def start(rig, command, checkpoint=STATE, **fields):
    attempt = rig.fresh()
    inputs = [
        rig.source("prog", PROGRAM, executable=True),
        rig.source("inner", b"#!/bin/sh\n./prog\nrm state\n", executable=True),
        rig.source("trapping", f"#!/bin/bash\n{TRAP}\n".encode(), executable=True),
    ]
    rig.submit(make_spec(attempt, command, inputs=inputs, checkpoint=checkpoint, **fields))
    rig.job_file(attempt, "ready")
    return attempt


def pause(rig, command, checkpoint=STATE, **fields):
    attempt = start(rig, command, checkpoint, **fields)
    rig.signal("pause", attempt)
    return rig.ended(attempt)


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize(
    "command",
    [
        "./prog",
        "./prog; rm state",
        "./prog | tee log",
        "./prog | cat | cat; rm state",
        "./inner; rm state",
        "(./prog || true) & wait",
        "timeout 600 ./prog | cat",
        TRAP,
        "./trapping | cat; rm state",
    ],
)
def test_no_shell_hides_the_checkpoint_code(shared, command, shell):
    ended = pause(shared, command, shell=shell)
    assert (ended.outcome, ended.exit_code) == ("checkpointed", 85)
    contents = shared.contents(ended)
    assert set(contents) == {"state", "stdout.log", "stderr.log"}
    assert contents["state"] == b"1"
    assert b"saved 1\n" in contents["stdout.log"]


def test_the_signal_and_the_code_can_be_chosen(shared):
    ended = pause(shared, ("./prog", "9"), Checkpoint(("state",), "USR1", exit_code=9))
    assert (ended.outcome, ended.exit_code) == ("checkpointed", 9)


def test_a_program_that_finishes_on_the_signal_lets_its_command_finish(shared):
    ended = pause(shared, "./prog 0; echo done > out", outputs=["out"])
    assert ended.outcome == "succeeded"
    assert shared.contents(ended)["out"] == b"done\n"


@pytest.mark.parametrize(
    ("command", "checkpoint", "why"),
    [
        ("./prog 1 | cat", STATE, "exit code 1"),
        ("./prog", Checkpoint(("state", "more")), "more is missing"),
        ("trap '' TERM; echo > ready; sleep 600", STATE._replace(grace=0.3), "grace time"),
    ],
)
def test_a_pause_without_a_whole_checkpoint_is_an_interruption(shared, command, checkpoint, why):
    ended = pause(shared, command, checkpoint, shell="sh")
    assert ended.outcome == "interrupted"
    assert why in ended.reason


def test_a_pause_waits_for_a_job_to_set_its_handler(shared):
    assert pause(shared, "echo > ready; sleep 0.3; ./prog").outcome == "checkpointed"


def test_a_restored_job_finds_its_state_and_continues_its_logs(shared):
    restore = [shared.source("state", b"4"), shared.source("stdout.log", b"before\n")]
    contents = shared.contents(pause(shared, "./prog", restore=restore))
    assert (contents["state"], contents["stdout.log"]) == (b"5", b"before\nsaved 5\n")


@pytest.mark.slow
def test_snapshots_stop_copy_and_restart_in_place(shared):
    attempt = start(shared, "./prog; rm state", STATE._replace(every=0.2))
    shared.until(lambda: len(shared.seen(Snapshot, attempt)) >= 3)
    shared.signal("cancel", attempt)
    assert shared.ended(attempt).outcome == "cancelled"
    snapshots = shared.seen(Snapshot, attempt)
    count = len(snapshots)
    assert [snapshot.number for snapshot in snapshots] == list(range(1, count + 1))
    contents = shared.contents(snapshots[-1])
    assert contents["state"] == b"%d" % count
    assert contents["stdout.log"] == b"".join(b"saved %d\n" % n for n in range(1, count + 1))
    assert len(list(shared.run_folder.glob(f"snapshots/{attempt}/*"))) == 2


def test_a_snapshot_stop_that_leaves_no_checkpoint_loses_the_attempt(shared):
    inputs = [shared.source("prog", PROGRAM, executable=True)]
    ended = shared.run(
        make_spec(shared.fresh(), ("./prog", "2"), inputs=inputs, checkpoint=STATE._replace(every=0.2))
    )
    assert (ended.outcome, ended.reason) == (
        "lost",
        "stopped for a snapshot, and left no checkpoint: exit code 2",
    )


def test_a_snapshot_never_kills_a_job_that_has_no_handler(shared):
    attempt = start(shared, "echo > ready; sleep 0.6", STATE._replace(every=0.05, grace=0.1))
    assert shared.ended(attempt).outcome == "succeeded"


@pytest.mark.slow
def test_a_frozen_job_does_nothing_and_uses_none_of_its_time(shared):
    loop = "setsid sh -c 'echo $$ > ready; until [ -e go ]; do sleep 0.02; done' & wait"
    attempt = start(shared, loop, None, time=3)
    pid = int(shared.job_file(attempt, "ready"))
    shared.signal("pause", attempt)
    assert shared.next(Frozen, attempt).frozen
    (shared.run_folder / f"jobs/{attempt}/go").touch()
    time.sleep(3)
    assert alive(pid)
    shared.signal("thaw", attempt)
    ended = shared.ended(attempt)
    assert ended.outcome == "succeeded"
    assert ended.ended - ended.started - ended.seconds >= 2.9
    assert not shared.seen(Frozen, attempt)[-1].frozen


def test_a_frozen_job_can_be_cancelled(shared):
    attempt = start(shared, "echo $$ > ready; exec sleep 600", None)
    pid = int(shared.job_file(attempt, "ready"))
    shared.signal("pause", attempt)
    shared.next(Frozen, attempt)
    shared.until(lambda: look_up(pid).stopped)
    shared.signal("cancel", attempt)
    assert shared.ended(attempt).outcome == "cancelled"
    assert not alive(pid)


@pytest.mark.parametrize("verb", ["pause", "cancel"])
def test_a_request_that_races_a_jobs_end_gives_one_true_report(shared, verb):
    attempts = [shared.fresh() for _ in range(30)]
    for index, attempt in enumerate(attempts):
        command = f"sleep 0.00{index % 10}; echo done > out"
        shared.submit(make_spec(attempt, command, outputs=["out"], checkpoint=STATE))
        time.sleep(0.001 * (index % 7))
        shared.signal(verb, attempt)
    ends = [shared.ended(attempt) for attempt in attempts]
    for ended in ends:
        assert shared.seen(Ended, ended.attempt) == [ended]
        if ended.outcome == "succeeded":
            assert shared.contents(ended)["out"] == b"done\n"
        elif ended.outcome == "withdrawn":
            assert not (shared.run_folder / f"jobs/{ended.attempt}/out").exists()
        else:
            assert (verb, ended.outcome) == ("cancel", "cancelled")


class Metadata(BaseHTTPRequestHandler):
    def answer(self, status, body=b""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def do_PUT(self):
        asked = self.path == "/latest/api/token" and self.headers["X-aws-ec2-metadata-token-ttl-seconds"]
        self.answer(200 if asked else 400, b"ticket")

    def do_GET(self):
        if self.headers["X-aws-ec2-metadata-token"] != "ticket":
            self.answer(401)
        else:
            warned = self.server.warned and self.path == "/latest/meta-data/spot/instance-action"
            self.answer(200 if warned else 404, b'{"action": "terminate"}')

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_a_spot_warning_takes_a_snapshot(rig):
    with HTTPServer(("127.0.0.1", 0), Metadata) as server:
        server.warned = False
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            rig.connect(watch_spot_url=f"http://127.0.0.1:{server.server_port}").fresh = lambda: 1
            start(rig, "./prog")
            assert not rig.seen(Notice)
            server.warned = True
            assert rig.contents(rig.next(Snapshot, 1))["state"] == b"1"
            assert rig.seen(Notice)
        finally:
            server.shutdown()
