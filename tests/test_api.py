"""`outhaul.run` and its kin, in scripts, notebooks and flows."""

import asyncio
import runpy
import signal

import pytest

import outhaul
from tests.flows import support
from tests.project import EXAMPLES, named

pytestmark = pytest.mark.slow

ECHO = {"name": "job", "sweep": {"state": ["a", "b"]}, "command": "test {{state}} = a"}


def parent_of(project, run):
    caller = project.api(f"/flow_runs/{run.flow_run_ids[-1]}")["parent_task_run_id"]
    return project.api(f"/task_runs/{caller}")["flow_run_id"]


def test_the_script_with_typed_objects_prints_its_answer_and_nothing_of_prefects(project):
    output = project.finish(support.spawn(project, EXAMPLES / "python" / "sweep.py"))

    rows = [f"square/n={n} succeeded" for n in range(1, 5)]
    assert output.splitlines() == [*rows, "total succeeded", "The sum of the squares is 30"]


def test_bad_arguments_raise_before_anything_starts(project, in_process):
    with pytest.raises(outhaul.BadInput, match="comand"):
        outhaul.run({"comand": "true"})
    with pytest.raises(outhaul.BadInput, match="missing"):
        asyncio.run(outhaul.arun({"command": "true", "inputs": ["missing"]}))
    with pytest.raises(TypeError, match="slot"):
        outhaul.run(ECHO, slot=1)
    for budget in (0, "50", float("nan")):
        with pytest.raises(outhaul.BadInput, match="not a budget"):
            outhaul.resume(budget=budget)
    assert project.status() is None


def test_a_missing_secret_is_refused_and_a_saved_one_is_found(project, in_process):
    from prefect.blocks.system import Secret

    project.write({"name": "job", "secrets": ["SAVED_KEY"], "command": 'test "$SAVED_KEY" = opened'})
    with pytest.raises(outhaul.BadInput, match="saved-key"):
        outhaul.run("jobs.yaml")

    Secret(value="opened").save("saved-key")

    assert outhaul.run("jobs.yaml").ok


def test_a_notebooks_running_loop_may_call_run_and_await_several_at_once(project, in_process):
    async def cell():
        return [outhaul.run(ECHO), *await asyncio.gather(*(outhaul.arun(ECHO, results=r) for r in "xy"))]

    runs = asyncio.run(cell())

    assert [(run.ok, run.exit_code) for run in runs] == [(False, 1)] * 3
    assert len({run.id for run in runs}) == 3
    rows = runs[0].rows()
    assert [(row["params.state"], row["state"]) for row in rows] == [("a", "succeeded"), ("b", "failed")]
    assert not [value for row in rows for value in row.values() if isinstance(value, dict | list | tuple)]


def test_cancelling_arun_cancels_the_run(project, in_process):
    async def cell():
        call = asyncio.create_task(outhaul.arun(support.gated(project)))
        await asyncio.to_thread(support.wait_for_starts, project, 2)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(cell())

    [flow_run] = support.wait_for_run(project, "cancelled").flow_run_ids
    support.wait_for_flow(project, flow_run, "Cancelled")
    support.assert_nothing_left(project)


def test_ctrl_c_winds_the_run_up_and_is_then_raised(project):
    script = f"""
import signal, outhaul
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    outhaul.run({str(support.gated(project))!r})
except KeyboardInterrupt:
    print("interrupted:", outhaul.status().state)
"""
    process = support.spawn(project, "-c", script)
    support.wait_for_starts(project, 2)

    process.send_signal(signal.SIGINT)

    assert project.finish(process) == "interrupted: cancelled\n"
    support.assert_nothing_left(project)


def test_in_a_sync_flow_it_is_a_subflow_whose_retry_adopts_the_unfinished_run(
    project, in_process, quick_retries
):
    from prefect import flow

    in_the_way = project.results / "job" / "n=1"
    file = support.gated(project, 1, first=f"mkdir -p {in_the_way.parent}; touch {in_the_way}; ")
    project.write("", "go")
    runs = []

    @flow(retries=1)
    def study():
        runs.append(outhaul.run(file))
        if not runs[-1].ok:
            in_the_way.unlink()
            raise RuntimeError("not yet")

    state = study(return_state=True)

    assert [(run.id, run.state) for run in runs] == [(runs[0].id, "held"), (runs[0].id, "succeeded")]
    assert parent_of(project, runs[1]) == str(state.state_details.flow_run_id)
    assert support.starts(project) == [1]


def test_in_an_async_flow_it_is_a_subflow_that_obeys_its_parents_cancel(project, in_process):
    from prefect import flow
    from prefect.runtime import flow_run

    runs = []

    @flow
    async def study():
        call = asyncio.create_task(outhaul.arun(support.gated(project)))
        await asyncio.to_thread(support.wait_for_starts, project, 2)
        assert parent_of(project, project.status()) == flow_run.id
        support.set_state(project, flow_run.id, "CANCELLING", "Cancelling")
        runs.append(await call)

    asyncio.run(study(return_state=True))

    assert [run.state for run in runs] == ["cancelled"]
    support.assert_nothing_left(project)


def test_the_teardown_rule_protects_a_graph_of_ones_own(project, in_process, quick_retries):
    """The example asks for `teardown` whatever became of its collections."""
    own_graph = runpy.run_path(str(EXAMPLES / "python" / "own_graph.py"))["own_graph"]
    in_the_way = project.results / "job" / "n=2"
    project.write("x", "tool/data")
    first = f"mkdir -p {in_the_way.parent}; touch {in_the_way}; "
    file = support.gated(project, first=first, plugins=["tool"])
    project.write("", "go")

    state = asyncio.run(own_graph(str(file), return_state=True))

    held = project.status()
    assert (state.name, [job.state for job in held.jobs]) == ("Held", ["succeeded", "held"])
    assert [machine.state for machine in held.machines] == ["held"]
    tasks = project.task_runs(held.flow_run_ids[0])
    assert [task["state_type"] for task in named(tasks, "teardown")] == ["FAILED"]
    assert sum(t["name"].startswith("announce") for t in tasks) == 1

    in_the_way.unlink()

    assert outhaul.resume(held.id).ok
    assert (project.read("job/n=2/out"), support.starts(project)) == ("2\n", [1, 2])
    support.assert_nothing_left(project)


STUDY = """
import outhaul
from prefect import flow

@flow
def study():
    outhaul.run("jobs.yaml")
    open("went-on", "w").close()
"""


def test_a_users_deployed_flow_takes_its_run_along_through_suspend_resume_and_cancel(project):
    support.gated(project)
    project.write(STUDY, "mine.py")
    flow = project.api("/flows/", {"name": "study"})["id"]
    settings = {"name": support.unique("study"), "flow_id": flow, "entrypoint": "mine.study"}
    parent = support.create_flow_run(project, project.api("/deployments/", settings)["id"])
    process = support.execute(project, parent)
    support.wait_for_starts(project, 2)

    support.suspend(project, parent)
    project.finish(process)
    paused = project.status()
    project.api(f"/flow_runs/{parent}/resume", {})
    process = support.execute(project, parent)
    project.wait_for("running", 2)
    support.set_state(project, parent, "CANCELLING", "Cancelling")
    process.terminate()

    cancelled = support.wait_for_run(project, "cancelled")
    assert (paused.state, paused.id, support.starts(project)) == ("paused", cancelled.id, [1, 2])
    process.communicate(timeout=120)
    support.wait_for_flow(project, cancelled.flow_run_ids[-1], "Cancelled")
    support.assert_nothing_left(project)
    assert not (project.folder / "went-on").exists()
