"""The graph that Prefect records for a run."""

import pytest

import outhaul
from outhaul.engine.pacing import Pacer
from tests.project import named, upstream

slow = pytest.mark.slow


@slow
def test_teardown_has_an_edge_from_every_collect_and_the_plugin_is_staged_once(project, in_process):
    project.write("x", "tool/data")
    plugin = {"name": "tool", "source": "tool", "setup": f"echo staged >> {project.folder}/stagings"}
    spec = {"name": "job", "plugins": [plugin], "sweep": {"n": "1..10"}, "command": "true", "target": "local"}

    run = outhaul.run(project.write(spec))

    tasks = project.task_runs(run.flow_run_ids[0])
    by_name = {task["name"]: task for task in tasks}
    [provision], [staging], [teardown] = (named(tasks, n) for n in ("provision", "stage_plugin", "teardown"))
    assert len(tasks) == 33
    assert upstream(teardown) == {task["id"] for task in named(tasks, "collect")}
    assert upstream(staging) == {provision["id"]}
    for n in range(1, 11):
        submit, monitor, collect = (by_name[f"{task} job/n={n}"] for task in ("submit", "monitor", "collect"))
        assert [upstream(t) for t in (submit, monitor, collect)] == [
            {t["id"]} for t in (staging, submit, monitor)
        ]

    again = outhaul.run("jobs.yaml", force=True, limit=1)

    [cached] = named(project.task_runs(again.flow_run_ids[0]), "stage_plugin")
    assert (staging["state_name"], cached["state_name"]) == ("Completed", "Cached")
    assert (project.folder / "stagings").read_text() == "staged\n"


@slow
def test_a_damaged_plugin_misses_the_cache_and_is_staged_again(project, in_process):
    project.write("whole", "tool/data")
    project.write({"name": "job", "plugins": ["tool"], "command": 'cat "$OUTHAUL_PLUGIN_TOOL/data"'})
    assert outhaul.run("jobs.yaml").ok
    [copy] = (project.home / "machine/plugins").rglob("data")
    copy.write_text("torn!")

    assert outhaul.run("jobs.yaml", force=True).ok

    assert project.read("job/stdout.log") == "whole"


@slow
@pytest.mark.parametrize("jobs", [2, 60])
def test_a_steps_submit_has_the_collect_of_what_it_needs_upstream(project, in_process, jobs):
    steps = {
        "first": {"sweep": {"n": f"1..{jobs}"}, "command": "true"},
        "second": {"needs": ["first"], "command": "true"},
    }
    run = outhaul.run(project.write({"steps": steps}))

    tasks = project.task_runs(run.flow_run_ids[0])
    last = max(named(tasks, "submit"), key=lambda task: task["start_time"])
    earlier = {task["id"] for task in named(tasks, "collect") if task["start_time"] < last["start_time"]}
    assert earlier
    assert earlier <= upstream(last)


@slow
def test_ten_thousand_jobs_need_few_task_runs_and_upset_nothing(project):
    """One task run for each job has flooded other tools' servers and logs."""
    spec = {"name": "job", "sweep": {"n": "1..10000"}, "shell": "sh", "command": "echo {{n}} > out.txt"}

    output = project.cli("run", project.write({**spec, "outputs": ["out.txt"]}), "--slots", 2)

    assert "10,000 succeeded" in output
    assert [project.read(f"job/n={n}/out.txt") for n in range(1, 10001)] == [
        f"{n}\n" for n in range(1, 10001)
    ]
    tasks = project.task_runs(project.status().flow_run_ids[0])
    assert len(tasks) <= 300
    assert upstream(named(tasks, "teardown")[0]) == {task["id"] for task in named(tasks, "collect")}


@slow
def test_a_slow_job_does_not_delay_its_siblings_in_a_large_run(project):
    command = f"test {{{{n}}}} != 1 || until test -e {project.folder}/go; do sleep 0.1; done"
    controller = project.start(
        "run", project.write({"sweep": {"n": "1..60"}, "command": command}), "--slots", 2
    )

    project.wait_for("succeeded", 59)

    project.write("", "go")
    project.finish(controller)


@slow
def test_jobs_still_run_once_the_graph_has_no_room_left(project, in_process, monkeypatch):
    monkeypatch.setattr("outhaul.engine.pacing.NODE_LIMIT", 4)

    run = outhaul.run(project.write({"sweep": {"n": "1..5"}, "command": "true"}))

    assert run.ok
    tasks = project.task_runs(run.flow_run_ids[0])
    assert len(tasks) <= 5
    assert [len(named(tasks, name)) for name in ("provision", "teardown")] == [1, 1]


@pytest.mark.parametrize("jobs", [10, 1_000_000])
def test_a_year_of_steady_work_on_ten_machines_fits_the_graph(jobs):
    pacer, elapsed = Pacer(jobs), 0.0
    while elapsed < 365 * 86400:
        assert all(pacer.spend() for _ in range(3 * 10))
        elapsed += max(pacer.shift(), 1)
