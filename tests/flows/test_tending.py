import asyncio

import pytest

import outhaul
from outhaul import launch
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.writer import RunWriter
from outhaul.planning.preflight import Request
from outhaul.planning.recording import record_run
from tests.backends.machines import Driver
from tests.flows import support
from tests.testbed.processes import eventually

pytestmark = pytest.mark.slow


def left(name, *, request=None, outcome=None):
    """A run whose controller has gone, having recorded `outcome` or not."""
    asked = Request({"name": name, "command": "true"})
    with Ledger(Home()) as ledger:
        draft = asyncio.run(record_run(ledger, asked, asked.plan(), launch.LazyBlockStore(Home())))
        if outcome:
            RunWriter(draft.handle).end(outcome)
        if request:
            draft.handle.request(request)
        draft.lock.release()
        return draft.handle.id


def test_interrupted_runs_go_on_and_no_pause_or_cancel_is_undone(project, in_process):
    from outhaul.flows import tend

    ends = {
        left("killed"): "succeeded",
        left("pausing", request="pause"): "paused",
        left("cancelling", outcome="paused", request="cancel"): "cancelled",
    }
    untouched = {left(state, outcome=state): state for state in ("paused", "held")}

    state = asyncio.run(tend(return_state=True))

    assert state.is_completed()
    assert state.message.startswith(f"Resumed: {', '.join(ends)}.")
    for run, end in ends.items():
        assert support.wait_for_run(project, end, run).jobs[0].attempts == (end == "succeeded")
    assert {run: project.status(run).state for run in untouched} == untouched
    assert [project.status(run).flow_run_ids for run in untouched] == [[], []]


@pytest.mark.xdist_group("ec2")
def test_garbage_is_removed_but_a_run_paused_by_its_budget_is_left_alone(ec2, project, in_process):
    from outhaul.flows import tend

    target = {**ec2.target, "price_per_hour": 3600, "budget": 0.01}
    run = outhaul.run({"command": "sleep 60", "target": target})
    assert (run.state, "budget" in run.note) == ("paused", True)

    async def leave_key_and_group():
        async with Driver(ec2.target, project.home.parent) as driver:
            await (await driver.provisioned()).destroy(keep_plugins=False)

    asyncio.run(leave_key_and_group())
    assert ec2.leftovers() != []

    state = asyncio.run(tend(return_state=True))

    assert state.is_completed()
    assert state.message.startswith("Resumed: no run.")
    assert ec2.leftovers() == []
    assert (project.status().state, project.status().flow_run_ids) == ("paused", run.flow_run_ids)
    about = {"event": {"name": ["outhaul.budget.reached"]}, "resource": {"id": [f"outhaul.run.{run.id}"]}}
    eventually(lambda: project.api("/events/filter", {"filter": about})["events"])
