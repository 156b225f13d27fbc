"""The Prefect UI itself, in Chromium."""

import re

import pytest

from tests.flows import support
from tests.project import named, upstream
from tests.testbed.browser import open_ui
from tests.testbed.processes import eventually

pytestmark = pytest.mark.slow


def outlast_busy_database(route):
    """SQLite now and then makes the server answer 503, and a user would press the button again."""
    route.fulfill(response=eventually(lambda: (answer := route.fetch()).status != 503 and answer))


def submit_form(project, page, deployment, file):
    page.goto(f"{project.server.ui_url}/deployments/deployment/{deployment}/run")
    page.get_by_text("an absolute path on the machine that runs this flow, or a URL").wait_for()
    page.get_by_role("textbox", name="file").fill(str(file))
    with page.expect_response("**/create_flow_run") as answer:
        page.get_by_role("button", name="Submit").click()
    flow_run = answer.value.json()["id"]
    page.goto("about:blank")
    return flow_run


def open_flow_run(project, page, flow_run):
    page.goto(f"{project.server.ui_url}/runs/flow-run/{flow_run}")


def press(project, page, flow_run, button):
    open_flow_run(project, page, flow_run)
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=button).click()
    dialog = page.get_by_role("dialog").or_(page.get_by_role("alertdialog"))
    with page.expect_response(re.compile("/(set_state|resume)$")):
        dialog.get_by_role("button", name=button).last.click()
    page.goto("about:blank")


def test_a_run_from_the_form_completes_and_another_is_paused_resumed_and_cancelled(project):
    waits = support.gated(project)
    quick = project.write({"name": "quick", "sweep": {"n": "1..2"}, "command": "echo {{n}}"}, "quick.yaml")
    _, deployment = support.serve(project, waits)

    with open_ui(project.server) as page:
        page.route(re.compile("/(create_flow_run|set_state|resume)$"), outlast_busy_database)
        first = submit_form(project, page, deployment, quick)
        support.wait_for_flow(project, first, "Completed")
        tasks = project.task_runs(first)
        with page.expect_response("**/graph-v2*") as drawn:
            open_flow_run(project, page, first)
        page.get_by_role("navigation", name="breadcrumb").get_by_text(project.status().id).wait_for()
        page.get_by_text("Completed", exact=True).first.wait_for()
        page.locator("canvas").first.wait_for()
        nodes = dict(drawn.value.json()["nodes"])
        page.goto("about:blank")
        # With no GPU, the graph would take a whole core from the rest of the test.
        page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
        [teardown] = named(tasks, "teardown")
        collects = {task["id"] for task in named(tasks, "collect")}
        assert len(collects) == 2
        assert {parent["id"] for parent in nodes[teardown["id"]]["parents"]} == upstream(teardown) == collects
        assert project.read("quick/n=2/stdout.log") == "2\n"

        second = submit_form(project, page, deployment, waits)
        support.wait_for_starts(project, 2)
        press(project, page, second, "Pause")
        support.wait_for_run(project, "paused")
        eventually(lambda: support.flow_state(project, second)["state_details"]["pause_timeout"] is None)
        press(project, page, second, "Resume")
        support.wait_for_run(project, "running")
        project.wait_for("running", 2)
        press(project, page, second, "Cancel")

    run = support.wait_for_run(project, "cancelled")
    support.wait_for_flow(project, second, "Cancelled")
    assert [job.state for job in run.jobs] == ["cancelled"] * 2
    assert support.starts(project) == [1, 2]
    support.assert_nothing_left(project)
