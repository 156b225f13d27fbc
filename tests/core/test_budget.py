import pytest

from outhaul.core import events
from outhaul.core.budget import WIND_DOWN_SECONDS
from tests.core.driver import CHECKPOINTING, PLAIN, Core, pool, running

PRICE = 3600.0
"""So that a cost is a number of seconds."""


def budgeted(jobs):
    return running(pool(price=PRICE), jobs, budget=1000)


def test_a_machine_costs_from_its_launch_to_its_teardown():
    core = budgeted(1)
    core.tick(100)
    core.finish(1)
    core.tick(10)
    core.destroy(1)
    assert core.machine(1).cost_at(core.now + 1000) == pytest.approx(110, abs=0.1)


def test_no_job_is_started_that_would_not_end_within_the_budget():
    core = budgeted(5)
    core.tick(400)
    core.finish(1, seconds=400)
    core.start(2)
    core.tick(30)
    assert (core.signalled("withdraw"), core.signalled("cancel")) == ([3], [])
    assert [say.topic for say in core.decided(events.Say)] == ["budget.reached"]


@pytest.mark.parametrize(("needs", "verb", "outcome"), [
    (PLAIN, "cancel", "cancelled"), (CHECKPOINTING, "pause", "checkpointed"),
])  # fmt: skip
def test_running_jobs_are_stopped_in_time_and_go_on_with_a_larger_budget(needs, verb, outcome):
    core = budgeted([needs])
    core.tick(999 - WIND_DOWN_SECONDS)
    assert core.signalled(verb) == []
    core.tick(2)
    assert core.signalled(verb) == [1]
    core.finish(1, outcome)
    core.destroy(1)
    assert (core.outcome, core.states, core.job(0).failures) == ("paused", ["waiting"], 0)
    core.restart(events.Resume())
    assert (core.outcome, len(core.launched)) == ("paused", 1)
    core.restart(events.Resume(budget=5000))
    assert len(core.launched) == 2


def test_no_more_machines_are_launched_than_the_budget_can_wind_down():
    core = Core(pool(most=100, price=PRICE), 100, budget=1200)
    assert 1 < len(core.launched) < 1200 / WIND_DOWN_SECONDS


def test_a_small_budget_still_buys_one_machine():
    assert len(Core(pool(most=100, price=PRICE), 100, budget=60).launched) == 1


def test_a_run_that_finishes_near_its_budget_has_simply_succeeded():
    core = budgeted(2)
    core.tick(500)
    core.finish(1, seconds=500)
    core.start(2)
    core.tick()
    assert core.state.over_budget
    core.finish(2)
    core.destroy(1)
    assert (core.outcome, core.state.run.note) == ("succeeded", None)
