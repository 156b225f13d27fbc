import pytest

from outhaul.core import events
from outhaul.core.model import Needs
from tests.core.driver import PLAIN, Core, batch, host, running


@pytest.mark.parametrize(
    ("needs", "at_once"), [(PLAIN, 8), (Needs(cores=3), 2), (Needs(memory=(5,)), 3), (Needs(gpus=1), 2)]
)
def test_jobs_are_packed_by_cores_memory_and_gpus(needs, at_once):
    core = Core(host(cores=8, memory=16, gpus=2), [needs] * 20)
    core.ready(1)
    assert len(core.jobs_on(1)) - len(core.queued_on(1)) == at_once


def test_large_jobs_are_placed_first_and_small_ones_fill_the_gaps():
    core = Core(host(cores=4), [PLAIN, PLAIN, Needs(cores=3)])
    core.ready(1)
    assert core.jobs_on(1) == [2, 0, 1]
    assert core.queued_on(1) == [1]


def test_a_job_goes_only_to_a_host_that_it_fits():
    core = Core([host("plain"), host("graphics", gpus=1)], [Needs(gpus=1)] * 3)
    assert core.launched == ["graphics"]


def test_a_job_that_fits_no_machine_fails_and_launches_none():
    core = Core(host(), [Needs(cores=2)])
    assert (core.outcome, core.job(0).reason, core.launched) == ("failed", "it fits no machine", [])


@pytest.mark.parametrize(("seconds", "queued"), [(60, 1), (0.01, 100)])
def test_a_queue_holds_about_a_second_of_work_and_at_least_one_job(seconds, queued):
    core = running(host(), 500)
    core.start(2)
    core.end(1, seconds=seconds)
    core.finish(2, seconds=seconds)
    core.start(*list(core.machine(1).queued)[:1])
    assert queued // 2 <= len(core.queued_on(1)) <= queued
    assert core.queued_on(1)


def test_a_machine_gets_no_more_jobs_while_collection_lags_far_behind():
    core = Core(host(), 100)
    core.ready(1)
    while waiting := [a.id for a in core.machine(1).attempts.values() if a.state == "sent"]:
        core.end(waiting[0])
    assert len(core.jobs_on(1)) < 15
    for attempt in list(core.machine(1).attempts):
        core.collect(attempt)
    assert core.jobs_on(1)


def two_hosts_one_queue():
    core = running([host("first"), host("second")], 2)
    assert core.queued_on(1) == [1]
    return core


def test_an_idle_slot_takes_a_queued_job_only_once_it_is_withdrawn():
    core = two_hosts_one_queue()
    core.ready(2)
    assert (core.signalled("withdraw"), core.jobs_on(2)) == ([2], [])
    core.end(2, "withdrawn")
    assert core.jobs_on(2) == [1]
    assert core.job(1).attempts == 0


def test_a_queued_job_that_starts_before_it_is_withdrawn_stays_where_it_is():
    core = two_hosts_one_queue()
    core.ready(2)
    core.start(2)
    assert (core.jobs_on(1), core.retired) == ([0, 1], [2])


def test_an_earlier_controllers_queue_can_give_jobs_to_an_idle_machine():
    core = two_hosts_one_queue()
    core.restart()
    core.ready(1, 2)
    assert core.signalled("withdraw") == [2]


def test_a_machine_stops_waiting_for_a_job_from_one_that_falls_silent():
    core = two_hosts_one_queue()
    core.ready(2)
    core.silence(1)
    for attempt in list(core.machine(2).attempts):
        core.finish(attempt, "failed")
    assert core.states == ["failed"] * 2
    assert core.machine(2).state == "retiring"


def test_a_site_that_places_jobs_itself_gets_them_all_at_once():
    core = Core(batch(nodes=2), 50)
    core.ready(1)
    assert (len(core.jobs_on(1)), core.queued_on(1), core.launched) == (50, [], ["batch"])


def test_a_job_queued_behind_a_frozen_one_is_taken_back():
    core = Core(host(), 2)
    core.ready(1)
    core.tell(events.Pause([0]))
    core.freeze(1)
    assert core.signalled("withdraw") == [2]


def test_a_job_queued_behind_a_frozen_one_is_taken_back_by_the_next_controller_too():
    core = Core(host(), 2)
    core.ready(1)
    core.tell(events.Pause([0]))
    core.freeze(1)
    core.restart()
    core.ready(1)
    assert core.signalled("withdraw") == [2]


def test_a_site_whose_nodes_are_all_full_of_frozen_jobs_gives_its_queue_back():
    core = Core(batch(nodes=2), 3)
    core.ready(1)
    core.start(1, node="a")
    core.start(2, node="b")
    core.tell(events.Pause([0, 1]))
    core.freeze(1)
    assert core.signalled("withdraw") == []
    core.freeze(2)
    assert core.signalled("withdraw") == [3]
    core.end(3, "withdrawn")
    core.hold(1, bills=True)
    assert core.outcome == "paused"
