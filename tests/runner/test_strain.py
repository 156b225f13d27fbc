"""Jobs that meet the limits of their machine: memory, disk, open files and cores."""

import os
import sys
from contextlib import contextmanager

import pytest

from outhaul.records import Ended, Notice
from tests.runner.rig import Rig, make_spec, private_mounts
from tests.runner.test_jobs import run

MB = 1 << 20
POOLS = """
import multiprocessing, time
data = b"a" * (100 << 20)
def work(i):
    time.sleep(0.03)
    return data[i]
for _ in range(20):
    with multiprocessing.get_context("fork").Pool(8) as pool:
        pool.map(work, range(8))
"""


@pytest.mark.slow
@pytest.mark.parametrize("limit", [0, 190 * MB])
def test_workers_that_come_and_go_share_their_parents_memory(shared, limit):
    specs = [make_spec(shared.fresh(), (sys.executable, "-c", POOLS), memory=limit) for _ in range(3)]
    shared.submit(*specs)
    for ended in (shared.ended(spec.attempt) for spec in specs):
        assert ended.outcome == "succeeded"
        assert 100 * MB < ended.peak_memory < 190 * MB


@contextmanager
def small_disk(folder, megabytes):
    disk = f"mkdir {folder}/root; mount -t tmpfs -o size={megabytes}m disk {folder}/root"
    with private_mounts(disk) as prefix, Rig(folder, prefix=prefix) as rig:
        yield rig.connect(slots=2)


def test_ended_jobs_keep_no_copies_of_inputs_and_no_scratch_files(tmp_path):
    with small_disk(tmp_path, 20) as rig:
        inputs = [rig.source("data/in", bytes(2 * MB))]
        command = "cp data/in scratch; wc -c < scratch > out"
        rig.submit(*(make_spec(n, command, inputs=inputs, outputs=["out"]) for n in range(1, 41)))
        assert {rig.contents(rig.ended(n))["out"] for n in range(1, 41)} == {b"2097152\n"}


def test_an_input_that_an_output_links_to_is_kept(shared):
    inputs = [shared.source("in", bytes(MB))]
    assert shared.contents(run(shared, "ln -s in out", inputs=inputs, outputs=["out"]))["out"] == bytes(MB)


def test_jobs_wait_for_the_room_that_collecting_others_will_free(tmp_path):
    with small_disk(tmp_path, 20) as rig:
        rig.submit(
            *(make_spec(n, f"head -c {3 * MB} /dev/zero > out", outputs=["out"]) for n in range(1, 21))
        )
        rig.ended(4)
        for n in range(1, 21):
            assert len(rig.contents(rig.ended(n))["out"]) == 3 * MB
            rig.site.forget([n])


@pytest.mark.slow
def test_inputs_are_sent_ahead_only_as_far_as_there_is_room(tmp_path):
    with small_disk(tmp_path, 20) as rig:
        sources = [rig.source("in", bytes([n]) * 2 * MB) for n in range(1, 21)]
        rig.submit(*(make_spec(n, "sleep 0.1", inputs=[one]) for n, one in enumerate(sources, 1)))
        assert {rig.ended(n).outcome for n in range(1, 21)} == {"succeeded"}


def test_a_job_that_can_never_fit_fails_and_does_not_wait(tmp_path):
    with small_disk(tmp_path, 10) as rig:
        ended = rig.run(make_spec(1, "true", inputs=[rig.source("in", bytes(6 * MB))]))
        assert ended.reason == "cannot prepare the job's folder: the machine's disk is full"


def test_fewer_jobs_run_at_once_where_few_files_may_be_open(tmp_path):
    with Rig(tmp_path, prefix=["prlimit", "--nofile=256"]) as rig:
        rig.connect(slots=150).submit(*(make_spec(n, "echo 1; echo 2 >&2; sleep 0.2") for n in range(1, 151)))
        rig.until(lambda: len(rig.seen(Ended)) == 150)
        assert {ended.outcome for ended in rig.seen(Ended)} == {"succeeded"}
        assert "27 jobs run at once on its 150 slots" in rig.next(Notice).text


@pytest.mark.parametrize(
    ("fields", "prefix", "expected"),
    [
        ({"limit_threads": True}, "", "2 2 2"),
        ({}, "", "- - -"),
        ({"limit_threads": True, "env": {"MKL_NUM_THREADS": "5"}}, "", "2 2 5"),
        ({"limit_threads": True, "env": {"OMP_NUM_THREADS": "5"}}, "", "5 - -"),
        ({"limit_threads": True}, "export OMP_NUM_THREADS=5; ", "5 - -"),
    ],
)
def test_threads_follow_cores_unless_the_user_set_them(rig, fields, prefix, expected):
    rig.connect(environment={name: value for name, value in os.environ.items() if "THREADS" not in name})
    command = prefix + "echo ${OMP_NUM_THREADS--} ${OPENBLAS_NUM_THREADS--} ${MKL_NUM_THREADS--}"
    assert (
        rig.contents(rig.run(make_spec(1, command, cores=2, **fields)))["stdout.log"].decode().strip()
        == expected
    )


def test_each_line_of_a_secret_is_starred(rig):
    rig.connect(secrets={"KEY": "{\r\n  first-line\r\nsecond-line\r\n}"})
    ended = rig.run(make_spec(1, 'echo "{bad}" $(sed -n 2p <<< "$KEY") >&2; exit 1', secrets=("KEY",)))
    assert ended.stderr_tail.strip() == "{bad} **********"
