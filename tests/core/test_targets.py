"""A run with several targets: which one gets a job, and how each is kept apart from the others."""

import pytest

from outhaul.core import events
from outhaul.core.budget import WIND_DOWN_SECONDS
from outhaul.core.model import JobGroup, Needs
from outhaul.core.state import UNDELIVERED_LIMIT
from outhaul.core.supply import ASKING_SECONDS, MOST_ASKED_AT_ONCE, TRIES
from tests.core.driver import Core, allocations, batch, host, pool, targets

PRICE = 3600.0
"""So that a cost is a number of seconds."""
FIRST, SECOND, EITHER = Needs(targets=(0,)), Needs(targets=(1,)), Needs(targets=(0, 1))


def two_hosts(jobs, waits=None, cores=1, **record):
    core = Core(targets(host("a", cores), host("b", cores)), jobs, waits, target_names=["a", "b"], **record)
    core.ready(1, 2)
    return core


# Overflow


@pytest.mark.parametrize(
    ("jobs", "launched"), [(2, ["host"]), (3, ["host", "on-demand"]), (9, ["host", "on-demand", "on-demand"])]
)
def test_a_pool_is_asked_only_for_the_jobs_that_the_hosts_before_it_have_no_room_for(jobs, launched):
    assert Core(targets(host(cores=2), pool(most=2)), [EITHER] * jobs).launched == launched


def test_each_step_has_its_own_order_of_targets():
    core = two_hosts([Needs(targets=(1, 0)), EITHER], cores=2)
    assert (core.jobs_on(1), core.jobs_on(2)) == ([1], [0])


def test_a_later_target_leaves_jobs_for_an_earlier_machine_that_is_about_to_be_ready():
    core = Core(targets(host(cores=2), pool(cores=4)), [EITHER] * 3)
    core.ready(2)
    assert core.jobs_on(2) == [0]
    core.ready(1)
    assert core.jobs_on(1) == [1, 2]


def test_the_jobs_that_were_left_for_a_machine_overflow_when_it_fails():
    core = Core(targets(host(cores=2), pool(cores=4)), [EITHER] * 3)
    core.ready(2)
    core.refuse(1, capacity=False)
    assert core.jobs_on(2) == [0, 1, 2]


def test_a_free_slot_on_the_first_target_is_filled_before_one_on_the_second():
    core = two_hosts([EITHER] * 4, {2: JobGroup((0, 1)), 3: JobGroup((2,))})
    core.finish(1)
    core.finish(2)
    assert (core.jobs_on(1), core.jobs_on(2)) == ([2], [])


def test_a_site_that_schedules_itself_takes_only_what_its_nodes_hold_when_it_comes_first():
    core = Core(targets(batch(nodes=2), host()), [EITHER] * 4)
    core.ready(1, 2)
    assert (core.jobs_on(1), core.jobs_on(2)) == ([0, 1], [2, 3])


def test_a_site_that_schedules_itself_leaves_jobs_for_the_host_when_it_comes_last():
    core = Core(targets(host(), batch(nodes=2)), [EITHER] * 9)
    core.ready(2)
    core.ready(1)
    assert core.jobs_on(2) == [0, 1]
    core.finish(1)
    assert (core.jobs_on(1), core.jobs_on(2)) == ([2, 3], [1, 4])


def test_a_site_that_schedules_itself_takes_every_job_that_has_no_other_target():
    core = Core(targets(host(), batch(nodes=2)), [SECOND] * 9)
    core.ready(1)
    assert (core.launched, len(core.jobs_on(1))) == (["batch"], 9)


def test_jobs_do_not_overflow_while_more_allocations_may_yet_be_asked_for():
    most = MOST_ASKED_AT_ONCE + 2
    core = Core(targets(allocations(most, cores=1), pool(most=9)), [EITHER] * (most + 1))
    assert core.launched == ["allocation"] * MOST_ASKED_AT_ONCE + ["on-demand"]
    core.tick(ASKING_SECONDS)
    assert core.launched[MOST_ASKED_AT_ONCE + 1 :] == ["allocation"] * 2


def test_an_idle_machine_takes_the_jobs_of_an_allocation_that_waits_in_the_queue():
    core = Core(targets(allocations(1, cores=1), host(cores=2)), [EITHER] * 2)
    core.ready(2)
    assert core.jobs_on(2) == [0]
    core.tell(events.MachineWaits("run-m1", "waits in the queue"))
    assert core.jobs_on(2) == [0, 1]


# Fit


def test_a_job_passes_over_a_target_that_it_does_not_fit():
    core = Core(targets(host("small"), host("gpu", gpus=1)), [EITHER._replace(gpus=1)])
    assert core.launched == ["gpu"]


def test_an_idle_machine_takes_no_job_from_the_queue_of_a_target_that_is_its_only_one():
    core = two_hosts([FIRST, FIRST, FIRST, SECOND, SECOND], {4: JobGroup((2,))})
    core.finish(core.job(3).current)
    assert (core.jobs_on(2), core.queued_on(1), core.signalled("withdraw")) == ([], [1], [])


def test_each_target_has_its_own_most():
    core = Core(targets(pool(most=1, name="a"), pool(most=2, name="b")), [FIRST] * 5 + [SECOND] * 5)
    assert core.launched == ["a", "b", "b"]


# Budgets


def priced(jobs, budgets, second=None):
    offers = targets(pool(name="a", price=PRICE), second or pool(name="b", price=PRICE))
    core = Core(offers, jobs, budgets=budgets, target_names=["a", "b"])
    core.ready(*range(1, len(core.launched) + 1))
    core.start(*core.state.attempts)
    return core


def test_a_budget_stops_only_the_jobs_on_its_own_target():
    core = priced([FIRST, SECOND], [1000, 5000])
    core.tick(1001 - WIND_DOWN_SECONDS)
    assert core.signalled("cancel") == [core.job(0).current]
    assert core.said == ["Starting no more jobs on a: 821.00 of the budget of 1000 is spent."]


def test_a_job_that_is_stopped_for_one_targets_budget_goes_to_its_next():
    core = priced([EITHER], [1000, None])
    core.tick(1000)
    core.finish(1, "cancelled")
    core.destroy(1)
    core.ready(2)
    core.finish(2)
    core.destroy(2)
    assert (core.launched, core.outcome, core.state.run.note) == (["a", "b"], "succeeded", None)


def test_a_run_pauses_for_a_targets_budget_only_once_the_others_have_done_their_work():
    core = priced([FIRST, SECOND, SECOND], [1000, None], host())
    stopped = core.job(0).current
    core.tick(1000)
    core.finish(stopped, "cancelled")
    core.destroy(1)
    assert core.outcome is None
    for attempt in list(core.machine(2).attempts):
        core.finish(attempt)
    core.destroy(2)
    assert (core.outcome, core.states) == ("paused", ["waiting", "succeeded", "succeeded"])


def test_a_new_budget_counts_what_all_targets_spend_together():
    core = priced([FIRST, SECOND], [5000, 5000])
    core.tell(events.Resume(budget=2000))
    core.tick(1001 - WIND_DOWN_SECONDS)
    assert sorted(core.signalled("cancel")) == [1, 2]


def test_a_new_budget_replaces_a_targets_own_and_leaves_a_free_target_alone():
    core = priced([FIRST, SECOND], [1000, None], host())
    core.tell(events.Resume(budget=3000))
    core.tick(2000)
    assert core.signalled("cancel") == []
    core.tick(1000)
    assert core.signalled("cancel") == [core.job(0).current]
    assert [target.is_halted for target in core.state.targets] == [True, False]


# Faults of one target


def test_a_target_whose_results_cannot_be_delivered_stops_and_its_jobs_go_to_the_next():
    core = Core(targets(host("a", UNDELIVERED_LIMIT), host("b")), [EITHER] * 7, target_names=["a", "b"])
    core.ready(1)
    queued = list(core.machine(1).queued)
    for attempt in range(1, UNDELIVERED_LIMIT + 1):
        core.strand(attempt)
    assert core.said == ["Starting no more jobs on a, as results cannot be delivered: disk full"]
    assert core.signalled("withdraw") == queued
    for attempt in queued:
        core.end(attempt, "withdrawn")
    core.hold(1)
    core.ready(2)
    while core.machine(2).attempts:
        core.finish(min(core.machine(2).attempts))
    core.destroy(2)
    assert (core.outcome, core.states) == ("held", ["held"] * 3 + ["succeeded"] * 4)


def test_failed_deliveries_of_two_targets_do_not_add_up():
    core = two_hosts([FIRST, FIRST, SECOND, SECOND, FIRST], cores=2)
    for job in range(4):
        core.strand(core.job(job).current)
    assert (core.said, core.signalled("withdraw")) == ([], [])


def test_a_plugin_that_is_broken_on_one_target_fails_only_the_jobs_that_have_no_other():
    plugins = frozenset({"p"})
    jobs = [FIRST._replace(plugins=plugins), EITHER._replace(plugins=plugins)]
    core = Core(targets(pool(cores=2, name="a"), pool(name="b")), jobs)
    core.ready(1)
    core.tell(events.PluginBroken("run-m1", "p", "its setup failed"))
    core.end(1, "withdrawn")
    core.end(2, "withdrawn")
    core.tick()
    core.ready(2)
    assert (core.job(0).reason, core.jobs_on(2)) == ("its setup failed", [1])


def test_a_plugin_that_works_on_another_target_is_not_tried_on_machine_after_machine():
    plugins = frozenset({"p"})
    jobs = [FIRST._replace(plugins=plugins), SECOND._replace(plugins=plugins)]
    core = Core(targets(host(), pool(most=5)), jobs)
    core.ready(1)
    core.start(1)
    core.ready(2)
    core.tell(events.PluginBroken("run-m2", "p", "its setup failed"))
    core.end(2, "withdrawn")
    core.tick(60)
    assert (core.states, len(core.launched)) == (["running", "failed"], 2)


def test_a_target_that_never_gave_a_machine_fails_its_jobs_though_another_works():
    core = Core(targets(host(), pool()), [FIRST, SECOND])
    core.ready(1)
    core.start(1)
    for machine in range(2, TRIES + 2):
        core.refuse(machine, capacity=False)
        core.destroy(machine)
        core.tick(60)
    assert (core.states, core.job(1).reason) == (
        ["running", "failed"],
        "no machine could be started: bad image",
    )


def test_each_target_has_its_own_max_losses():
    core = Core(targets(pool(name="a"), pool(name="b")), [FIRST, SECOND], loss_limits=[0, 1])
    core.ready(1, 2)
    core.start(1, 2)
    core.preempt(1)
    core.preempt(2)
    assert core.states == ["failed", "waiting"]


# Letting machines go


def test_a_machine_goes_as_soon_as_no_waiting_job_may_use_its_target():
    core = two_hosts([FIRST, SECOND, FIRST], {2: JobGroup((0,))})
    core.finish(core.job(1).current)
    assert core.retired == [2]


def test_a_machine_waits_for_a_later_job_of_its_target():
    core = two_hosts([FIRST, SECOND, SECOND], {2: JobGroup((0,))})
    core.finish(core.job(1).current)
    core.tick(1000)
    core.finish(core.job(0).current)
    assert (core.retired, core.jobs_on(2)) == ([1], [2])


def test_an_idle_machine_goes_when_the_last_job_that_may_use_it_starts_elsewhere():
    core = two_hosts([FIRST, SECOND, EITHER, FIRST], {2: JobGroup((0,)), 3: JobGroup((2,))})
    core.finish(core.job(1).current)
    core.finish(core.job(0).current)
    assert core.retired == []
    core.start(core.job(2).current)
    assert core.retired == [2]


def test_a_machine_does_not_wait_for_a_job_that_needs_the_user_while_another_target_works():
    core = two_hosts([FIRST, SECOND, FIRST, SECOND, FIRST], {2: JobGroup((0,)), 3: JobGroup((2,)), 4: 0})
    core.finish(core.job(1).current)
    core.tell(events.Pause([2]))
    assert core.retired == [2]


def test_min_machines_are_started_only_once_a_job_for_their_target_is_ready():
    core = Core(targets(host(), pool(most=3, least=2)), [FIRST, SECOND], {1: JobGroup((0,))})
    core.ready(1)
    assert core.launched == ["host"]
    core.finish(1)
    assert core.launched == ["host", "on-demand", "on-demand"]


def test_min_machines_are_not_started_on_a_target_that_no_ready_job_fits():
    core = Core(targets(pool(most=2, least=2), host(cores=2)), [EITHER._replace(cores=2)])
    assert core.launched == ["host"]


def test_min_machines_are_not_kept_for_the_sake_of_a_silent_machine():
    core = Core(targets(host(), pool(most=2, least=2)), [FIRST, SECOND])
    core.ready(1, 2)
    core.ready(3)
    core.start(1, 2)
    core.silence(2)
    core.hold(2, bills=True)
    core.finish(core.job(1).current, "failed")
    assert core.retired == [3]


def test_min_machines_are_kept_while_their_target_works_and_no_longer():
    core = Core(targets(host(), pool(most=2, least=2, idle=0)), [FIRST, SECOND])
    core.ready(1, 2)
    core.ready(3)
    core.start(1, 2)
    core.tick(1000)
    assert core.retired == []
    core.finish(core.job(1).current)
    assert sorted(core.retired) == [2, 3]


def test_min_machines_go_as_soon_as_the_last_fallback_machine_of_their_target_does():
    spot, fallback = pool(most=2, name="spot", least=2, idle=0), pool(most=2, fallback=True, idle=0)
    core = Core([host(), spot._replace(target=1), fallback._replace(target=1)], [FIRST, SECOND, SECOND])
    core.refuse(3)
    core.destroy(3)
    core.ready(1, 2, 4)
    core.start(1, 2, 3)
    assert (core.launched[3], core.jobs_on(2), core.jobs_on(4)) == ("on-demand", [2], [1])
    core.finish(core.job(2).current)
    assert core.retired == []
    core.finish(core.job(1).current)
    assert sorted(core.retired) == [2, 4]
