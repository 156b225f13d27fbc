import pytest

from outhaul.core import events
from outhaul.records import Ended
from tests.core.driver import Core, batch, pool, running

NIGHT = 8 * 3600.0
VMS = pool(most=2, price=3600.0, stops_after=100.0)


def cost(core):
    return sum(machine.cost_at(core.now) for machine in core.state.machines.values())


def test_a_vm_that_powered_itself_off_costs_only_what_it_ran_and_stops_no_job_for_the_budget():
    core = running(VMS._replace(most=1), 3, budget=2000)
    core.sleep(NIGHT)
    assert not core.state.over_budget
    core.tell(Ended(1, "succeeded", started=0, ended=50), events.MachineRejoined("run-m1", 0))
    core.tick(0)
    assert (cost(core), core.state.over_budget) == (pytest.approx(150, abs=1), False)


def test_a_vm_that_ran_through_the_sleep_is_paid_for_in_full():
    core = running(VMS, 1, budget=2000)
    core.sleep(NIGHT / 2)
    core.sleep(NIGHT / 2)
    core.tell(events.MachineRejoined("run-m1", 1), events.Tick())
    assert (cost(core), core.signalled("cancel")) == (pytest.approx(NIGHT, abs=1), [1])


def test_nodes_that_a_pool_gets_after_the_sleep_are_not_paid_for_as_if_they_had_run_through_it():
    core = running(batch(nodes=3)._replace(price=3600.0, stops_after=100.0), 9)
    core.tell(events.MachineBills("run-m1", 2))
    core.sleep(NIGHT)
    core.tell(*(events.MachineBills("run-m1", nodes) for nodes in (0, 3)))
    core.tell(Ended(2, "succeeded", started=core.now, ended=core.now))
    core.tell(events.MachineRejoined("run-m1", 3))
    assert cost(core) == pytest.approx(200, abs=1)


def test_a_vm_that_never_powers_itself_off_is_paid_for_at_once():
    core = running(VMS._replace(stops_after=None), 1)
    core.sleep(NIGHT)
    assert cost(core) == pytest.approx(NIGHT, abs=1)


def test_only_a_machine_that_goes_after_it_has_answered_again_counts_as_a_loss():
    core = running(VMS, 1, max_losses=0)
    core.sleep(NIGHT)
    core.preempt(1)
    assert (core.states, core.job(0).losses) == (["waiting"], 0)
    core.tick()
    core.ready(2)
    core.start(2)
    core.sleep(NIGHT)
    core.tell(events.MachineRejoined("run-m2", 1))
    core.preempt(2)
    assert core.states == ["failed"]


def test_machines_that_expire_unattended_while_they_start_do_not_make_the_run_give_up():
    core = Core(VMS, 1)
    for machine in range(1, 6):
        core.sleep(NIGHT)
        core.refuse(machine, capacity=False)
        core.destroy(machine)
    assert (core.states, len(core.launched)) == (["waiting"], 6)
