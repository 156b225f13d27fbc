"""Everyday use of a cluster: from its login node, with its data and software, and tidying up."""

import hashlib
import json
import random

import pytest
import yaml

from outhaul.home import Home
from tests.backends.slurm.conftest import BEGIN, WAIT, kill
from tests.testbed.prefect_fixtures import with_database
from tests.testbed.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]

HOME = "/home/alice/.local/state/outhaul"


def test_a_run_that_began_on_one_login_node_is_resumed_on_another(slurm):
    spec = {"name": "job", "target": {"kind": "slurm"}, "command": f"{BEGIN}; {WAIT}; echo $STRAY$SCRATCH"}
    slurm.write("/home/alice/jobs.yaml", yaml.safe_dump(spec))
    slurm.run(f"umask 077; mkdir -p {HOME}/server")
    with_database(Home(slurm.path(HOME)))
    slurm.run(f"chown -R alice: {HOME}", root=True)
    first = slurm.on_login_node(["outhaul", "run", "jobs.yaml"], env={"STRAY": "stray"})
    eventually(slurm.path("/scratch/alice/starts").exists, "the job to start")
    refused = slurm.on_login_node(["outhaul", "resume", "last"], on="login2")
    said = refused.communicate()[0]
    assert (refused.returncode, "login" in said) == (2, True), said
    slurm.power_off("login")
    first.communicate()
    slurm.write("/scratch/alice/go", "", on="login2")

    second = slurm.on_login_node(["outhaul", "resume", "last"], on="login2")

    said = second.communicate()[0]
    assert second.returncode == 0, said
    assert slurm.path("/home/alice/results/job/stdout.log").read_text().startswith("/scratch")
    assert slurm.path("/scratch/alice/starts").read_text() == "job\n"
    assert slurm.queue() == []


def test_data_on_the_cluster_is_hashed_there_and_a_change_runs_its_job_again(project, cluster, slurm):
    spec = {
        "inputs": [{"path": "/scratch/alice/genome.fa", "on_target": True}],
        "command": f"{BEGIN}; wc -c < genome.fa",
    }
    slurm.write("/scratch/alice/genome.fa", "ACGT")
    cluster.run(spec)
    cluster.run(spec)
    assert (project.read("job/stdout.log"), len(cluster.calls("sbatch"))) == ("4\n", 1)
    assert hashlib.sha256(b"ACGT").hexdigest() in json.dumps(project.manifest("job"))

    slurm.write("/scratch/alice/genome.fa", "ACGTA")
    cluster.run(spec)
    assert project.read("job/stdout.log") == "5\n"


def test_allocations_are_sent_a_plugin_and_a_large_input_once_between_them(project, cluster, slurm):
    project.write("", "tool/source").write_bytes(random.Random(1).randbytes(10**7))
    project.write("", "genome").write_bytes(genome := random.Random(2).randbytes(10**7))
    before = slurm.wire.carried["in"]
    slurm.add_module("extra/2", "setenv EXTRA two")
    spec = {
        "sweep": {"n": "1..8"},
        "plugins": [{"name": "tool", "source": "tool", "setup": "echo built >> /scratch/alice/builds"}],
        "modules": ["extra/2"],
        "inputs": ["genome"],
        "command": f"{BEGIN}; {WAIT}; test $EXTRA = two; sha256sum < genome",
    }
    controller = cluster.start(spec, slots=4)
    cluster.wait_for_starts(8)
    cluster.go()
    project.finish(controller)
    assert slurm.path("/scratch/alice/builds").read_text() == "built\n"
    assert 2 * 10**7 < slurm.wire.carried["in"] - before < 3 * 10**7
    hashes = {project.read(f"job/n={n}/stdout.log").split()[0] for n in range(1, 9)}
    assert hashes == {hashlib.sha256(genome).hexdigest()}


def test_down_collects_what_an_abandoned_run_made_and_gives_its_allocation_back(project, cluster, slurm):
    controller = cluster.start({"command": f"{BEGIN}; {WAIT}; echo kept"})
    allocation = cluster.wait_for_starts()
    kill(controller)
    cluster.go()
    assert f"job {allocation.id} on {allocation.node}" in project.cli("machines")

    project.cli("down", project.status().machines[0].id)

    assert project.read("job/stdout.log") == "kept\n"


def test_gc_finds_the_allocation_of_a_run_whose_ledger_is_gone(project, cluster, slurm):
    controller = cluster.start({"command": f"{BEGIN}; sleep 600"})
    allocation = cluster.wait_for_starts()
    kill(controller)
    slurm.run("sbatch -o /dev/null -J mine --wrap 'sleep 600'")
    for path in project.home.glob("ledger.*"):
        path.unlink()
    target = project.write(slurm.target, "cluster.yaml")

    assert allocation.name in project.cli("gc", "--target", target)
    project.cli("gc", "--target", target, "--yes", "--discard")

    assert [job.name for job in slurm.queue()] == ["mine"]
    slurm.run("scancel -n mine")


def test_a_large_output_is_read_on_the_login_node_or_else_on_its_own(project, cluster, slurm):
    """Each host has its own `/tmp`, so the link stands for a file that the login node cannot see yet."""
    make = "head -c 20000000 /dev/urandom | tee {} | sha256sum"
    steps = {
        "shared": {"command": make.format("out"), "outputs": ["out"]},
        "unseen": {"command": make.format("/tmp/out") + "; ln -s /tmp/out out", "outputs": ["out"]},
    }
    cluster.run({"steps": steps})
    for step in steps:
        found = hashlib.sha256((project.results / step / "out").read_bytes()).hexdigest()
        assert found == project.read(f"{step}/stdout.log").split()[0]


def test_srun_ends_by_itself_when_its_allocation_is_given_back(cluster, slurm):
    """Slurm keeps a node for seconds after an `srun` that was killed."""
    wrapper = '#!/bin/sh\nPATH=${PATH#*:} srun "$@"\necho "exit code $?" >> /scratch/alice/sruns\n'
    slurm.write("/home/alice/wrappers/srun", wrapper, mode=0o755)
    slurm.write("/home/alice/.bash_profile", "PATH=$HOME/wrappers:$PATH\n")

    cluster.run({"command": "true"})

    assert slurm.path("/scratch/alice/sruns").read_text() == "exit code 0\n"


def test_a_workdir_may_start_with_a_users_home(project, cluster, slurm):
    cluster.run({"command": "echo $PWD > out", "outputs": ["out"]}, workdir="~alice/work")

    assert project.read("job/out").startswith("/home/alice/work/runs/")
    assert slurm.run("cd; ls -A work/runs; ls -d ./~alice 2>/dev/null || true") == ""
