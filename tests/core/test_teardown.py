import pytest

from outhaul.core import events
from outhaul.core.machines import TEARDOWN_RETRY_SECONDS
from outhaul.core.state import UNDELIVERED_LIMIT
from outhaul.core.teardown_rule import may_destroy
from tests.core.driver import Core, host, pool, running


@pytest.mark.parametrize("state", ["sent", "running", "frozen", "ended", "held"])
def test_one_unsettled_attempt_forbids_the_teardown(state):
    assert not may_destroy("draining", ["collected", state, "withdrawn"])


@pytest.mark.parametrize("state", ["starting", "ready"])
def test_a_machine_that_takes_jobs_may_not_be_destroyed(state):
    assert not may_destroy(state, [])


def test_a_machine_whose_attempts_are_all_settled_may_be_destroyed():
    assert may_destroy("draining", ["collected", "withdrawn", "replaced", "discarded", "lost"])


def test_a_machine_outlives_the_last_collection_of_jobs_that_ended_together():
    """Several jobs ended at once on a VM, which was deleted when the first of them had been fetched."""
    core = Core(pool(cores=8), 8)
    core.ready(1)
    for attempt in range(1, 9):
        core.end(attempt)
    for attempt in range(1, 9):
        assert core.machine(1).state == "ready"
        core.collect(attempt)
    assert core.retired == [1]


def held():
    core = Core(pool(), 1)
    core.ready(1)
    core.strand(1)
    core.hold(1)
    return core


def test_a_failed_collection_holds_the_machine_and_only_the_collection_is_repeated():
    """A long job was run again because its upload had failed."""
    core = held()
    assert (core.outcome, core.states, core.machine(1).note) == ("held", ["held"], "disk full")
    core.restart(events.Resume())
    core.ready(1)
    core.finish(1)
    core.destroy(1)
    assert (core.outcome, core.job(0).attempts) == ("succeeded", 1)


def test_a_held_machine_that_cannot_be_restarted_does_not_make_its_job_run_again():
    core = held()
    core.restart(events.Resume())
    core.refuse(1)
    core.hold(1)
    assert (core.outcome, core.states, len(core.launched)) == ("held", ["held"], 1)


def test_an_end_that_is_heard_while_a_machine_is_being_held_is_still_collected():
    core = Core(pool(), 1)
    core.ready(1)
    core.tell(events.Pause())
    core.freeze(1)
    core.end(1, "lost")
    core.hold(1, bills=True)
    assert core.decided(events.Open)
    core.ready(1)
    core.end(1, "lost")
    assert core.collecting == [1]


def test_no_more_jobs_start_once_results_keep_being_refused():
    core = Core(pool(), 20)
    core.ready(1)
    for attempt in range(1, UNDELIVERED_LIMIT + 1):
        core.strand(attempt)
    for attempt in core.signalled("withdraw"):
        core.end(attempt, "withdrawn")
    core.hold(1)
    assert (core.outcome, core.states.count("held"), len(core.launched)) == ("held", UNDELIVERED_LIMIT, 1)


def test_a_failed_teardown_leaves_the_run_held_until_it_is_repeated():
    core = Core(pool(), 1)
    core.ready(1)
    core.finish(1)
    core.hold(1, error="503")
    assert (core.outcome, core.machine(1).note) == ("held", "could not be torn down: 503")
    core.restart()
    core.destroy(1)
    assert core.outcome == "succeeded"


def test_a_failed_teardown_is_tried_again_while_the_run_goes_on():
    core = Core(pool(most=2), 2)
    core.ready(1)
    core.start(1, 2)
    core.hold(2, bills=True, error="503")
    core.tick()
    assert core.retired == []
    core.tick(TEARDOWN_RETRY_SECONDS)
    assert core.retired == [2]


def test_down_lets_running_jobs_end_and_moves_the_queued_ones():
    core = running(pool(), 2)
    core.tell(events.Down("run-m1"))
    assert (core.signalled("withdraw"), core.signalled("cancel")) == ([2], [])
    core.end(2, "withdrawn")
    core.finish(1)
    core.destroy(1)
    core.ready(2)
    assert (core.job(0).state, core.jobs_on(2)) == ("succeeded", [1])


def test_only_a_discard_gives_up_held_outputs():
    core = held()
    core.restart(events.Down("run-m1"), only="run-m1")
    core.ready(1)
    core.strand(1)
    core.hold(1)
    assert core.outcome == "held"
    core.restart(events.Down("run-m1", discard=True), only="run-m1")
    core.destroy(1)
    assert (core.outcome, core.states) == ("cancelled", ["cancelled"])


def test_taking_down_the_only_host_fails_no_job():
    core = Core(host(), 1)
    core.tell(events.Down("run-m1"))
    core.destroy(1)
    assert (core.outcome, core.states) == ("held", ["waiting"])


def test_a_controller_for_one_machine_leaves_the_rest_of_the_run_alone():
    core = Core(pool(most=2), 9)
    core.restart(events.Down("run-m1"), only="run-m1")
    core.destroy(1)
    assert (core.outcome, core.machine(2).state, len(core.launched)) == ("interrupted", "found_starting", 2)
