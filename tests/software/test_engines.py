"""The contract of a container engine: a job behaves in a container as it does outside one.

`desktop` is Docker as on a Mac, where the runner cannot see a container's processes.
"""

import itertools
import os
import time

import pytest

from outhaul.records import Checkpoint, Ended, Frozen, Snapshot
from tests.runner import idioms
from tests.runner.rig import make_spec, pack
from tests.software.support import HostRig, output, stage
from tests.testbed.container_guest import USER_ID

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("containers")]

SECRET = "hunter2 $(touch hacked) 'quoted'"
TEXT = "a b $(touch hacked) `id` \"double\" 'single' \\ ${HOME}\nsecond line, é"
COUNTER = "n=0; while :; do n=$((n + 1)); echo $n > count.new; mv count.new count; sleep 0.05; done"
SAVER = """\
n=$(cat state 2>/dev/null || echo 0)
trap 'echo $((n + 1)) > state; exit 85' USR1
echo $n > ready
while :; do sleep 0.05; done
"""


@pytest.fixture(scope="module")
def images(registry):
    hog = "#!/bin/sh\nhead -c 400000000 /dev/zero | tail -c 400000000 | sleep 60\n"
    files = {"/bin/saver": f"#!/bin/sh\n{SAVER}", "/bin/hog": hog}
    own = {"env": ["PATH=/bin", "FROM_IMAGE=yes"], "user": "1234", "entrypoint": ["/bin/false"]}
    return {
        "busybox": registry.push("contract:busybox", files=files, **own),
        "bash": registry.push("contract:bash", base="bash"),
        "bare": registry.push("contract:bare", base="bare"),
    }


class Engine(HostRig):
    fresh = itertools.count(1).__next__

    def job(self, command, image="busybox", **fields):
        if image not in self.staged:
            self.staged[image] = stage(self, self.engine, container=self.images[image])
        return make_spec(self.fresh(), command, software=self.staged[image], **fields)

    def start(self, command, file, **fields):
        """Return its attempt, once it has written the file."""
        self.submit(spec := self.job(command, **fields))
        self.job_file(spec.attempt, file)
        return spec.attempt

    def is_empty(self):
        processes = self.bed.run("ps -u alice -o stat=,args=", root=True).splitlines()
        return not [line for line in processes if "sleep" in line and line[0] != "Z"] + self.bed.containers()


@pytest.fixture(scope="module", params=["apptainer", "podman", "docker", "desktop"])
def rig(request, containers_bed, images, tmp_path_factory):
    name = request.param
    with Engine(tmp_path_factory.mktemp(name), containers_bed, name if name == "desktop" else "node1") as rig:
        rig.engine, rig.images, rig.staged = name.replace("desktop", "docker"), images, {}
        yield rig.connect(secrets={"TOKEN": SECRET})
    assert containers_bed.leftovers() == []


def test_a_job_has_its_folder_and_variables_and_its_outputs_are_the_users(rig):
    script = """\
    test -e /etc/in-container; test "$PWD" = "$(pwd)"; test ! -e ~/.ssh; touch "$TMPDIR/x" ~/y
    mkdir out; tr a-z A-Z < in.txt > out/upper; printf %s "$TEXT" > out/text; printf %s "$TOKEN" > out/secret
    echo $OUTHAUL_JOB $OUTHAUL_CORES $OMP_NUM_THREADS $FROM_IMAGE ${SSH_CONNECTION:-none} $(id -u) $(cat)
    echo complaint >&2
    """
    spec = rig.job(
        script, env={"TEXT": TEXT}, secrets=("TOKEN",), outputs=["out"], cores=2, limit_threads=True
    )
    ended = rig.run(spec._replace(inputs=[rig.source("in.txt", b"quiet\n")]))

    assert output(rig, ended) == f"{spec.job} 2 2 yes none {USER_ID}\n"
    files = rig.contents(ended)
    assert (files["out/upper"], files["out/text"], files["out/secret"]) == (
        b"QUIET\n",
        TEXT.encode(),
        SECRET.encode(),
    )
    assert files["stderr.log"] == b"complaint\n"
    folder = rig.run_folder / "jobs" / str(spec.attempt)
    assert {path.stat().st_uid for path in folder.rglob("*")} == {folder.stat().st_uid}
    assert not list(folder.rglob("hacked"))


def test_arguments_stay_text_and_exit_codes_come_through(rig):
    commands = [("printf", "%s", TEXT), "exit 125", "false | true", ("no-such-program",), "kill -SEGV $$"]
    rig.submit(*(specs := [rig.job(command) for command in commands]))
    ends = [rig.ended(spec.attempt) for spec in specs]

    assert output(rig, ends[0]) == TEXT
    assert [end.exit_code for end in ends[1:]] == [125, 1, 127, 139]
    assert "no-such-program" in ends[3].stderr_tail


def test_no_command_line_shows_a_secret_and_a_cancel_leaves_nothing(rig):
    script = "trap 'echo tidied > last; exit 1' TERM; setsid sleep 600 & echo > ready; sleep 600"
    attempt = rig.start(script, "ready", secrets=("TOKEN",))

    command_lines = rig.bed.run("ps -ww -eo args=", root=True)
    rig.signal("cancel", attempt)
    ended = rig.ended(attempt)

    assert "sleep 600" in command_lines
    assert "hunter2" not in command_lines
    assert (ended.outcome, rig.contents(ended)["last"]) == ("cancelled", b"tidied\n")
    assert rig.is_empty()


def test_plugins_and_shared_inputs_are_there_and_cannot_be_written(rig):
    plugin = rig.do(rig.site.stage_plugin(pack(rig.folder, {"bin/greet": b"#!/bin/sh\necho hello\n"})))
    original = rig.shared / 'on the host, "quoted".txt'
    original.write_text("original\n")
    original.chmod(0o666)
    inputs = [
        rig.source("sent", b"sent\n")._replace(shared=True),
        rig.source("there", b"original\n")._replace(shared=True, origin=str(original)),
    ]
    script = """\
    greet; cat sent there "$OUTHAUL_NEEDS_FIT"
    for file in sent there "$OUTHAUL_PLUGIN_TOOL/bin/greet"; do
        chmod u+w "$file" || true
        if (echo more >> "$file"); then echo "wrote $file"; fi
    done
    """

    needs = {"OUTHAUL_NEEDS_FIT": ("needs/fit",)}

    ended = rig.run(rig.job(script, inputs=inputs, plugins={"tool": plugin}, needs=needs))

    assert output(rig, ended) == "hello\nsent\noriginal\nneeds/fit\n"


def test_a_job_that_ignores_signals_ends_at_its_time_limit(rig):
    ended = rig.run(rig.job("trap '' TERM; echo > ready; sleep 600", time=2.0))

    assert (ended.outcome, ended.reason) == ("time", "time limit exceeded")
    assert rig.is_empty()


def test_a_job_that_is_cancelled_while_its_container_starts_leaves_nothing(rig):
    specs = [rig.job("sleep 600"), rig.job(("/busybox", "sleep", "600"), image="bare")]
    rig.submit(*specs)
    rig.signal("cancel", *(spec.attempt for spec in specs))

    assert [rig.ended(spec.attempt).outcome for spec in specs] == ["cancelled", "cancelled"]
    assert rig.is_empty()


def test_a_job_over_its_memory_is_killed_for_it(rig):
    ended = rig.run(rig.job("x=$(head -c 400000000 /dev/zero | tr '\\0' x); sleep 60", memory=60_000_000))

    assert (ended.outcome, ended.reason) == ("memory", "memory limit exceeded")


def test_a_paused_job_stands_still_and_then_goes_on(rig):
    attempt = rig.start(COUNTER, "count")

    rig.signal("pause", attempt)
    rig.next(Frozen, attempt)
    time.sleep(0.3)
    count = rig.job_file(attempt, "count")
    time.sleep(0.5)
    assert rig.job_file(attempt, "count") == count

    rig.signal("thaw", attempt)
    rig.until(lambda: rig.job_file(attempt, "count") != count)
    rig.signal("pause", attempt)
    rig.until(lambda: len(rig.seen(Frozen, attempt)) == 3)
    rig.signal("cancel", attempt)
    assert rig.ended(attempt).outcome == "cancelled"
    assert rig.is_empty()


def test_a_job_saves_its_checkpoint_behind_a_shell_and_takes_snapshots(rig):
    checkpoint = Checkpoint(("state",), "USR1", 30.0, every=2.0)
    attempt = rig.start("echo first; saver; echo never", "ready", checkpoint=checkpoint)

    snapshot = rig.next(Snapshot, attempt)
    rig.until(lambda: rig.job_file(attempt, "ready") != "0\n")
    rig.signal("pause", attempt)
    ended = rig.ended(attempt)

    assert (ended.outcome, ended.exit_code) == ("checkpointed", 85)
    assert int(rig.contents(ended)["state"]) > snapshot.number
    assert b"never" not in rig.contents(ended)["stdout.log"]


def test_shell_idioms_leave_the_same_files_as_in_plain_bash(rig, tmp_path):
    wanted = (
        "tee >(sort -r",
        "echo late",
        "exec 3>",
        "sleep $LINGER &",
        "sleep $LINGER | sleep",
        "echo one; echo two",
    )
    lines = [next(idiom for idiom in idioms.IDIOMS if part in idiom) for part in wanted]
    script = "\n".join(line.replace("@", f"f{number}") for number, line in enumerate(lines))

    ended = rig.run(rig.job(script, "bash", env={"LINGER": "600"}, outputs=["f*"]))

    assert ended.outcome == "succeeded", ended
    assert rig.contents(ended) == idioms.under_bash(script, tmp_path)
    assert rig.is_empty()


def test_an_image_with_no_shell_runs_a_list_and_keeps_its_limits(rig):
    commands = [("/busybox", "echo", "no shell"), "echo text", ("/busybox", "sleep", "600")]
    rig.submit(*(specs := [rig.job(command, "bare", time=4.0) for command in commands]))
    listed, text, slow = (rig.ended(spec.attempt) for spec in specs)

    assert output(rig, listed) == "no shell\n"
    assert text.reason == "the image has no /bin/sh, so the command must be a list of arguments"
    assert slow.outcome == "time"
    assert rig.is_empty()


def test_a_container_ends_with_a_killed_runner_while_no_controller_is_there(rig):
    attempt = rig.start("trap '' TERM HUP; echo > ready; sleep 600", "ready")
    rig.do(rig.site.close())

    kill_runner(rig)

    rig.until(rig.is_empty)
    rig.connect([attempt], secrets={"TOKEN": SECRET})
    assert (rig.ended(attempt).outcome, rig.ended(attempt).reason) == ("lost", "the runner died")


def test_the_next_runner_removes_a_container_that_could_not_end_itself(rig):
    rig.submit(spec := rig.job(("/busybox", "sleep", "600"), "bare"))
    rig.until(lambda: "/busybox sleep 600" in rig.bed.run("ps -eo args=", root=True).splitlines())
    rig.do(rig.site.close())
    kill_runner(rig)
    assert not rig.is_empty()

    rig.connect([spec.attempt], secrets={"TOKEN": SECRET})

    assert rig.next(Ended, spec.attempt).outcome == "lost"
    assert rig.is_empty()


def kill_runner(rig):
    assert os.system(f"ssh -F '{rig.bed.config}' {rig.host} kill -KILL {rig.daemon()}") == 0
