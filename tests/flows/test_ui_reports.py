"""What the Prefect UI is told of a run."""

import json

import pytest

import outhaul
from tests.flows import support
from tests.testbed.processes import eventually

pytestmark = pytest.mark.slow


def test_failures_reach_the_state_the_logs_the_artifacts_and_an_automation(
    project, in_process, quick_retries
):
    alarm, name = support.deploy(project, "/nowhere.yaml"), support.unique("job")
    for event, match in (
        ("job.failed", f"outhaul.job.{name}*"),
        ("machine.held", f"outhaul.machine.{name}*"),
    ):
        trigger = {"type": "event", "posture": "Reactive", "expect": [f"outhaul.{event}"]}
        action = {"type": "run-deployment", "source": "selected", "deployment_id": alarm}
        automation = {
            "name": support.unique(event),
            "trigger": {**trigger, "match": {"prefect.resource.id": match}},
            "actions": [{**action, "parameters": {"file": "{{ event.payload.message }}"}}],
        }
        project.api("/automations/", automation)
    in_the_way = project.results / name / "n=held"
    command = f"""case {{{{n}}}} in
        bad) printf '\\033[31m<b>50%%s</b>\\0 off\\n' >&2; exit 3;;
        held) mkdir -p {in_the_way.parent}; touch {in_the_way};;
    esac"""

    run = outhaul.run({"name": name, "sweep": {"n": ["good", "bad", "held"]}, "command": command})

    [flow_run] = run.flow_run_ids
    state = support.flow_state(project, flow_run)
    assert (state["type"], state["name"]) == ("FAILED", "Held")
    assert f"{name}/n=bad failed: exit code 3." in state["message"]
    assert state["message"].endswith(f"outhaul resume {run.id}")

    found = project.api("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [flow_run]}}})
    artifacts = {artifact["type"]: artifact["data"] for artifact in found}
    assert round(artifacts["progress"]) == 67
    assert [row["state"] for row in json.loads(artifacts["table"])] == ["failed", "held", "succeeded"]

    eventually(
        lambda: any(line.startswith("Finished in state Held") for line in support.logs(project, flow_run))
    )
    logs = "\n".join(support.logs(project, flow_run))
    assert f"{name}/n=bad failed: exit code 3\n<b>50%s</b> off" in logs
    assert "could not be delivered" in logs
    assert "Traceback" not in logs
    assert "Completed()" not in logs

    def alarms():
        runs = project.api("/flow_runs/filter", {"deployments": {"id": {"any_": [alarm]}}})
        return len(runs) == 2 and sorted(run["parameters"]["file"] for run in runs)

    held, failed = eventually(alarms)
    assert failed == f"{name}/n=bad failed: exit code 3"
    assert held.startswith(f"{run.id}-m1 is held")


def test_a_password_in_the_url_of_the_results_is_not_told_to_the_server(project, in_process):
    run = outhaul.run({"command": "true"}, results="memory://me:hunter2@store/results")

    [flow_run] = run.flow_run_ids
    [logged] = eventually(lambda: [line for line in support.logs(project, flow_run) if "delivers to" in line])
    artifacts = project.api("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [flow_run]}}})
    [described] = [artifact["description"] for artifact in artifacts if artifact["type"] == "table"]
    for text in (logged, described.replace("\\", ""), repr(run)):
        assert "memory://store/results" in text


def test_a_table_cell_that_could_be_read_as_markdown_is_fenced():
    from outhaul.flows.ui_reports import _cell

    assert _cell("fit_all/seed=1,max_depth=4") == "fit_all/seed=1,max_depth=4"
    assert _cell("missing output: [a](b) `c`\nmore") == "`` missing output: [a](b) `c` ``"
