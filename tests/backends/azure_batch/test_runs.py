"""Whole runs on Azure Batch, for what the contract suite cannot do to every target."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import outhaul
from tests.testbed.azure_batch.identity import POOL_IDENTITY
from tests.testbed.azure_fixtures import started
from tests.testbed.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process")]

STEPS = {
    "quick": {"command": "echo done > out", "outputs": ["out"]},
    "long": {"needs": ["quick"], "sweep": {"n": "1..3"}, "command": "echo half > partial; sleep 600"},
}


def run_while(project, spec, meddle):
    """Run in this process while another thread meddles."""

    def guarded():
        try:
            meddle()
        except BaseException:
            project.cli("cancel", "last")
            raise

    with ThreadPoolExecutor(1) as pool:
        meddling = pool.submit(guarded)
        run = outhaul.run(project.write(spec))
        meddling.result()
    return run


def do(azure, operation, *arguments):
    azure.call(getattr(azure.batch, operation), *azure.batch.jobs, *arguments)


def long_states(project):
    return sorted(state for job, state in project.states().items() if job.startswith("long"))


def test_deleting_the_batch_job_cancels_the_run_with_that_reason(project, azure):
    def delete():
        eventually(lambda: long_states(project) == ["running", "running", "waiting"])
        azure.call(azure.batch.transitions.clear)
        do(azure, "delete_job")
        eventually(lambda: long_states(project) == ["cancelling"] * 3)
        azure.call(azure.batch.transitions.set)

    run = run_while(project, {"target": azure.target | {"max_machines": 1}, "steps": STEPS}, delete)

    assert (run.state, run.exit_code) == ("cancelled", 1)
    ends = [(job.state, job.reason) for job in run.jobs]
    assert ends == [("succeeded", None)] + [("cancelled", "someone deleted the Batch job")] * 3
    assert (project.read("quick/out"), azure.leftovers()) == ("done\n", [])


def test_a_cancel_collects_what_running_jobs_left_and_starts_no_other(project, azure):
    def cancel():
        eventually(lambda: long_states(project) == ["running", "running", "waiting"])
        (pool,) = azure.batch.pools.values()
        (node,) = pool.nodes.values()
        eventually(lambda: len(list(node.sandbox.path("/mnt").glob("**/partial"))) == 2)
        project.cli("cancel", "last")

    run = run_while(project, {"target": azure.target | {"max_machines": 1}, "steps": STEPS}, cancel)

    assert sorted((job.state, job.attempts) for job in run.jobs[1:]) == [("cancelled", n) for n in (0, 1, 1)]
    assert [path.read_text() for path in project.results.glob(".failed/**/partial")] == ["half\n"] * 2
    assert azure.leftovers() == []


def test_disabling_the_batch_job_pauses_the_run_and_resume_finishes_it_with_no_retry(project, azure):
    def disable():
        project.wait_for("running")
        do(azure, "disable_job", {"disableTasks": "requeue"})

    command = 'test "$OUTHAUL_ATTEMPT" = 2 || sleep 600'
    paused = run_while(project, {"target": azure.target | {"max_losses": 0}, "command": command}, disable)

    assert (paused.state, paused.exit_code, azure.leftovers()) == ("paused", 3, [])
    assert outhaul.resume().ok


def test_preemptions_use_no_retry_and_are_capped(project, azure):
    """Batch itself would requeue a preempted task for ever."""

    def preempt():
        for attempts in (1, 2):
            eventually(lambda: (azure.shared / f"capped-{attempts}").exists())  # noqa: B023
            (pool,) = azure.batch.pools.values()
            azure.call(azure.batch.preempt, pool.id, *pool.nodes)

    target = azure.target | {"spot": True, "max_machines": 1, "max_losses": 1}
    command = f"mkdir {azure.shared}/capped-$OUTHAUL_ATTEMPT; sleep 600"
    (job,) = run_while(project, {"target": target, "command": command}, preempt).jobs

    assert (job.state, job.attempts, azure.leftovers()) == ("failed", 2, [])
    assert job.reason == "lost 2 times; last: its Batch node was preempted, restarted or removed"


def test_inputs_and_results_can_be_in_blob_storage(project, azure):
    azure.add_container("study")
    with azure.blobs() as blobs:
        study = blobs.get_container_client("study")
        study.upload_blob("data/in.txt", b"from a blob\n")
        spec = {
            "name": "copy",
            "inputs": ["az://study/data/in.txt"],
            "command": "cp in.txt out",
            "outputs": ["out"],
        }
        run = outhaul.run(project.write(spec), target=azure.target, results="az://study/results")
        assert run.ok, run.jobs
        assert study.download_blob("results/copy/out").readall() == b"from a blob\n"


def test_gc_finds_a_site_whose_ledger_is_gone_and_spares_its_outputs_until_told(project, azure):
    controller = project.start("run", project.write({"target": azure.target, "command": "sleep 600"}))
    project.wait_for("running")
    controller.kill()
    controller.wait()
    for path in project.home.iterdir():
        if path.name != "id":
            shutil.rmtree(path) if path.is_dir() else os.unlink(path)
    target = project.write(azure.target, "target.yaml")

    project.cli("gc", "--target", target, "--yes")
    assert len(azure.leftovers()) == 3
    project.cli("gc", "--target", target, "--yes", "--discard")
    assert azure.leftovers() == []


def test_entra_id_needs_no_key_and_nodes_use_a_delegated_sas_or_the_pools_identity(
    project, tmp_path, monkeypatch
):
    with started(tmp_path / "entra", entra=True) as bed:
        for name, value in bed.env.items():
            monkeypatch.setenv(name, value)
        spec = {"name": "job", "command": "echo done"}
        output = project.cli("run", project.write({**spec, "target": bed.target}))
        assert "access to storage lasts 7 days" in " ".join(output.split())
        assert "skoid=" in bed.batch.added[-1]["resourceFiles"][0]["httpUrl"]

        bed.add_pool("theirs", 1, identity=POOL_IDENTITY)
        target = bed.target | {"vm_size": None, "pool": "theirs", "identity": POOL_IDENTITY}
        project.cli("run", project.write({**spec, "target": target}), "--force")
        assert bed.identity.node_tokens > 0
        assert "sig=" not in str(bed.batch.added[-1])
        assert (project.read("job/stdout.log"), bed.leftovers()) == ("done\n", [])
