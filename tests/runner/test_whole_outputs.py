"""A job that succeeds has whole files, and only those that it made."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from outhaul.records import Checkpoint, Frozen, Output
from tests.runner.idioms import IDIOMS, scripts, under_bash
from tests.runner.rig import Rig, alive, make_spec, private_mounts
from tests.runner.test_jobs import names, run

START_A_HELPER = """'import subprocess as s; s.Popen(["sleep", "600"], stdin=s.PIPE)'"""
GATED = "echo data > >(echo $BASHPID > pid; until [ -e go ]; do sleep 0.02; done; cat > out); echo $$ > shell"


def start_gated(rig, **fields):
    """Return once the command has exited, and left a process substitution that waits for the file `go`."""
    attempt = rig.fresh()
    rig.submit(make_spec(attempt, GATED, outputs=["out"], **fields))
    shell = int(rig.job_file(attempt, "shell"))
    rig.until(lambda: not alive(shell))
    return attempt, int(rig.job_file(attempt, "pid"))


@pytest.mark.parametrize(
    "commands",
    [
        pytest.param([f": > begun\n{idiom.replace('@', 'f')}" for idiom in IDIOMS], id="each alone"),
        *(
            pytest.param(list(scripts(seed, 8)), id=f"seed {seed}", marks=pytest.mark.slow)
            for seed in (2, 3, 4)
        ),
    ],
)
def test_shell_idioms_leave_the_same_bytes_as_under_bash(shared, tmp_path, commands):
    specs = [make_spec(shared.fresh(), one, outputs=["*"], env={"LINGER": "600"}) for one in commands]
    shared.submit(*specs)
    with ThreadPoolExecutor(4) as pool:
        expected = list(pool.map(lambda spec: under_bash(spec.command, tmp_path / str(spec.attempt)), specs))
    for spec, files in zip(specs, expected, strict=True):
        ended = shared.ended(spec.attempt)
        assert (ended.reason, ended.warnings) == (None, ()), spec.command
        assert shared.contents(ended) == files, spec.command


@pytest.mark.slow
def test_a_process_substitution_may_stand_idle_for_long(shared):
    ended = run(shared, "echo data > >(sleep 4; cat > out)", outputs=["out"])
    assert shared.contents(ended)["out"] == b"data\n"
    assert ended.seconds > 4


@pytest.mark.slow
def test_a_process_substitution_behind_a_wrapper_may_stand_idle_too(shared):
    program = "import time; time.sleep(4); print(input())"
    ended = run(shared, f"echo data > >(env -u _ {sys.executable} -c '{program}' > out)", outputs=["out"])
    assert (shared.contents(ended)["out"], ended.warnings) == (b"data\n", ())


def test_a_process_substitution_is_bound_by_the_time_limit(shared):
    ended = run(shared, ": > out; echo data > >(sleep 600; cat > out)", outputs=["out"], time=0.3)
    assert ended.outcome == "time"


def test_a_process_substitution_is_paused_and_cancelled_with_its_job(shared):
    attempt, pid = start_gated(shared)
    shared.signal("pause", attempt)
    shared.next(Frozen, attempt)
    shared.signal("cancel", attempt)
    assert shared.ended(attempt).outcome == "cancelled"
    assert not alive(pid)


@pytest.mark.parametrize("checkpoint", [None, Checkpoint(("state",))])
def test_a_process_substitution_goes_on_after_a_pause(shared, checkpoint):
    attempt, _ = start_gated(shared, checkpoint=checkpoint)
    shared.signal("pause", attempt)
    if not checkpoint:
        shared.next(Frozen, attempt)
        shared.signal("thaw", attempt)
    (shared.run_folder / f"jobs/{attempt}/go").touch()
    assert shared.contents(shared.ended(attempt))["out"] == b"data\n"


def test_a_job_fails_if_its_process_substitution_is_killed(shared):
    attempt, pid = start_gated(shared)
    (shared.run_folder / f"jobs/{attempt}/out").touch()
    run(shared, "sleep 0.2")
    os.kill(pid, signal.SIGKILL)
    assert shared.ended(attempt).reason == "killed by signal SIGKILL"


def test_a_helper_that_was_stopped_with_an_output_open_is_named(shared):
    command = "sleep 600 > out & sleep 600 > other & until [ -e out -a -e other ]; do :; done"
    ended = run(shared, command, outputs=["out"])
    (warning,) = ended.warnings
    assert ended.outcome == "succeeded"
    assert warning.startswith("out may be incomplete: `sleep` still had it open")


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "echo key | sleep 600 &",
        "sleep 600 <<< key &",
        pytest.param(f"{sys.executable} -c {START_A_HELPER}", id="started by a program"),
        pytest.param(f"env -u _ {sys.executable} -c {START_A_HELPER}", id="behind a wrapper"),
    ],
)
def test_an_idle_helper_that_was_given_a_pipe_is_stopped_and_named(shared, command):
    (warning,) = run(shared, command).warnings
    assert "`sleep` was stopped because it stood idle" in warning


@pytest.mark.slow
@pytest.mark.parametrize(
    "helper",
    ["while :; do :; done", "(sleep 600 < /etc/passwd)", "yes | while read -r _; do sleep 600 | :; done"],
)
def test_other_helpers_are_stopped_too(shared, helper):
    assert run(shared, f"{helper} &").outcome == "succeeded"


@pytest.mark.parametrize(
    ("command", "output", "delivered"),
    [
        ("true", "*.csv", None),
        ("true", "d*", None),
        ("touch other.txt", "**/*.csv", None),
        ("true", Output("*.csv", optional=True), {"in.csv"}),
        ("true", "in.csv", {"in.csv"}),
        ("touch in.csv.idx", "in.csv*", {"in.csv", "in.csv.idx"}),
        ("echo 2 >> in.csv", "*.csv", {"in.csv"}),
        ("mv in.csv out.csv", "*.csv", {"out.csv"}),
        ("touch data/new", "d*", {"data/a.csv", "data/new"}),
    ],
)
def test_a_glob_that_matches_only_unchanged_inputs_is_a_missing_output(shared, command, output, delivered):
    inputs = [shared.source("in.csv", b"1\n"), shared.source("data/a.csv", b"1\n")._replace(time_rank=1)]
    ended = run(shared, command, inputs=inputs, outputs=[output])
    if delivered:
        assert (ended.outcome, names(ended)) == ("succeeded", delivered)
    else:
        assert ended.reason == f"missing output: {output} (it matches only unchanged inputs)"


def test_make_sees_which_files_of_a_folder_are_stale(shared):
    rules = b"all: fresh stale\nfresh stale: source\n\tcp source $@\n"
    files = {"Makefile": (rules, 0), "stale": (b"old", 0), "source": (b"new", 1), "fresh": (b"kept", 2)}
    inputs = [
        shared.source(f"d/{name}", text)._replace(time_rank=rank) for name, (text, rank) in files.items()
    ]
    command = "test ! data -nt d/stale; make -sC d"
    ended = run(shared, command, inputs=[shared.source("data", b""), *inputs], outputs=["d"])
    contents = shared.contents(ended)
    assert (contents["d/stale"], contents["d/fresh"]) == (b"new", b"kept")


def test_the_order_of_times_is_reported_within_each_output_folder(shared):
    command = "mkdir -p d/e; touch -d @3 d/a top; touch -d @1 d/e/b d/c; touch -d @2 d/d; touch later"
    ranks = {file.path: file.time_rank for file in run(shared, command, outputs=["d/e", "*"]).files}
    assert {name: rank for name, rank in ranks.items() if rank} == {"d/a": 2, "d/d": 1}


def test_each_attempt_has_a_temporary_folder_that_holds_a_socket_and_is_removed(rig):
    deep = rig.folder / ("long" * 30)
    deep.mkdir()
    bind = "import socket, tempfile; socket.socket(socket.AF_UNIX).bind(tempfile.mkdtemp() + '/' + 'x' * 30)"
    command = f'{sys.executable} -c "{bind}"; echo $OUTHAUL_JOB > $TMPDIR/same; echo $TMPDIR > where; '
    command += "until [ -e go ]; do sleep 0.02; done; cat $TMPDIR/same"
    rig.connect(environment={**os.environ, "TMPDIR": str(deep)}).submit(
        *(make_spec(n, command) for n in (1, 2))
    )
    folders = [rig.job_file(n, "where").strip() for n in (1, 2)]
    assert len(list(deep.glob("*/*/same"))) == 2
    (rig.run_folder / "jobs/1/go").touch()
    assert rig.contents(rig.ended(1))["stdout.log"] == b"job/1\n"
    rig.until(lambda: not os.path.exists(folders[0]))
    rig.do(rig.site.close())
    rig.kill_daemon()
    rig.do(rig.site.destroy())
    assert not [*deep.iterdir()]
    assert not os.path.lexists(os.path.dirname(folders[1]))


def test_a_runner_that_stops_leaves_no_temporary_folder(rig):
    rig.connect().submit(make_spec(1, "echo $TMPDIR > where; sleep 600"))
    folder = rig.job_file(1, "where").strip()
    rig.do(rig.site.close())
    rig.kill_daemon(signal.SIGTERM)
    assert not os.path.exists(os.path.dirname(folder))


def test_a_steps_own_temporary_folder_is_left_as_it_is(shared):
    assert shared.contents(run(shared, "echo $TMPDIR", env={"TMPDIR": "/mine"}))["stdout.log"] == b"/mine\n"


@pytest.fixture
def ordinary(tmp_path):
    """A runner that, like an ordinary user's, cannot read what its mode forbids."""
    with Rig(tmp_path, prefix=["unshare", "--user"]) as rig:
        yield rig.connect()


@pytest.mark.parametrize("output", ["*/*.csv", "**/*.csv", "shut/*", "*"])
def test_a_folder_that_cannot_be_read_fails_the_job_and_is_named(ordinary, output):
    command = "mkdir -p open shut; touch open/a.csv shut/b.csv; chmod 300 shut"
    ended = ordinary.run(make_spec(1, command, outputs=[output]))
    assert (ended.outcome, ended.reason) == ("failed", "cannot read shut: Permission denied")


def test_what_only_its_owner_may_read_stays_so(shared):
    command = "umask 22; stat -c %a key; mkdir -m 700 shut; touch open own shut/in; chmod 600 own"
    ended = run(shared, command, inputs=[shared.source("key", b"k")._replace(private=True)], outputs=["*"])
    assert {file.path for file in ended.files if file.private} == {"key", "own", "shut/in"}
    assert shared.contents(ended)["stdout.log"] == b"600\n"


@pytest.mark.parametrize(("depth", "longest"), [(25, 4096), (3, 500)])
def test_an_output_whose_path_is_too_long_fails_the_job(shared, depth, longest):
    command = f"mkdir out; cd out; echo > a; for n in $(seq {depth}); do mkdir $D; cd $D; done; echo > deep"
    ended = run(shared, command, env={"D": "d" * 200}, outputs=["out"], longest_path=longest)
    assert ended.reason.startswith("the path of an output is too long to be delivered: out/ddd")
    assert shared.contents(ended)["out/a"] == b"\n"
    assert max(len(file.path) for file in ended.files) <= longest
    shared.site.forget([ended.attempt])
    shared.until(lambda: not (shared.run_folder / f"jobs/{ended.attempt}").exists())


def test_a_job_whose_log_does_not_fit_on_the_disk_fails(tmp_path):
    disk = f"mkdir {tmp_path}/root; mount -t tmpfs -o size=4m disk {tmp_path}/root"
    with private_mounts(disk) as prefix, Rig(tmp_path, prefix=prefix) as rig:
        ended = rig.connect().run(make_spec(1, "head -c 8000000 /dev/zero"))
        assert ended.reason == "cannot write the job's log: the machine's disk is full"
