import asyncio

import pytest

from outhaul.core import budget, commands, sleep, supply
from outhaul.core.model import FINAL
from outhaul.engine.machine_session import MachineSession
from outhaul.ledger import writer
from outhaul.storage import fetching
from tests.simulation.backend import Site
from tests.simulation.history import draw_features, play
from tests.simulation.scenario import CHANCES
from tests.simulation.series import histories

FEWEST_HISTORIES = 300
RARE = (
    "late result accepted", "end beat a cancel", "loss cap reached", "budget reached and kept", "job frozen",
    "resumed from a checkpoint", "target given up", "down --discard", "VM powered itself off",
)  # fmt: skip
WALLTIME = {"saved before the walltime", "cut by the walltime", "job longer than any walltime"}


@pytest.mark.slow
def test_the_promises_hold_through_every_kind_of_fault(ledger):
    unseen, played = {*CHANCES, *RARE, *WALLTIME}, 0

    def may_show_more(scenario):
        return played < FEWEST_HISTORIES or unseen - WALLTIME or scenario.target == "allocations"

    for seen in histories(ledger, suits=may_show_more):
        unseen -= seen.keys()
        played += 1
        if played >= FEWEST_HISTORIES and not unseen:
            break
    assert unseen == set()


def test_a_history_replays_from_its_seed(ledger, capsys):
    def story(seed):
        play(ledger, seed, verbose=True)
        return capsys.readouterr().out

    first = [story(seed) for seed in range(12)]
    assert [story(seed) for seed in reversed(range(12))] == first[::-1]


def test_a_controller_that_dies_just_after_the_runs_end_has_left_nothing_to_do(ledger, monkeypatch):
    end = writer.RunWriter.end

    def end_and_die(self, outcome):
        end(self, outcome)
        if outcome in FINAL:
            asyncio.get_running_loop().callbacks_left = 1

    monkeypatch.setattr(writer.RunWriter, "end", end_and_die)
    assert play(ledger, 0)["controller died after the run's end"] == 1


def test_a_late_refusal_of_a_withdrawn_attempt_does_not_pause_its_job(ledger, capsys):
    seed = 148484
    seen = play(ledger, seed, draw_features(seed), verbose=True)
    assert seen["checkpoint replaced under a withdrawn attempt"] == 1
    assert "-> Pause" not in capsys.readouterr().out.partition("checkpoint replaced under")[2]


def without_the_teardown_rule(patch):
    patch.setattr(writer, "may_destroy", lambda machine, attempts: True)


def without_intent_before_create(patch):
    store = writer.RunWriter.store
    patch.setattr(
        writer.RunWriter, "store", lambda self, state, intents=None, **rest: store(self, state, **rest)
    )


def without_the_sticky_cancel(patch):
    def chosen(state, indexes):
        named = state.jobs if indexes is None else [state.jobs[index] for index in indexes]
        return [job for job in named if job.state not in FINAL]

    patch.setattr(commands, "_chosen", chosen)


def without_the_machine_limit(patch):
    patch.setattr(supply, "in_use", lambda state, source: 0)


def without_the_budget(patch):
    patch.setattr(budget, "enforce", lambda state: None)


def without_restarting_a_vm_after_a_sleep(patch):
    """The contract gives this duty to the site."""
    patch.setattr(Site, "restart", lambda site: None)


def without_the_cores_allowance_for_a_sleep(patch):
    patch.setattr(sleep, "on_waking", lambda state, seconds: None)


def without_the_checksum(patch):
    patch.setattr(fetching, "verify_size_and_hash", lambda file, size, sha256: None)


def without_waiting_for_a_silent_machines_deliveries(patch):
    async def stop_collecting(machine):
        pass

    patch.setattr(MachineSession, "stop_collecting", stop_collecting)


def without_keeping_files_until_they_are_home(patch):
    add_result = MachineSession.add_result

    def add_and_forget(machine, attempt):
        add_result(machine, attempt)
        machine.site.forget([attempt.id])

    patch.setattr(MachineSession, "add_result", add_and_forget)


def any_run(scenario):
    return True


def has_budget(scenario):
    return "budget" in scenario.record and len(scenario.chances) < 5


def has_requests(scenario):
    return scenario.requests >= 4


def has_sleeps(scenario):
    return any(fault.startswith("sleep") for fault in scenario.chances)


def has_vms_and_sleeps(scenario):
    return scenario.target == "pool" and has_sleeps(scenario)


def has_spot_vms_and_sleeps(scenario):
    return scenario.target.startswith("spot") and has_sleeps(scenario) and len(scenario.chances) < 6


def loses_machines_slowly(scenario):
    return "slow thread" in scenario.chances and scenario.chances.keys() & {"preemption", "lasting silence"}


FIRST_SEEDS = {
    without_the_cores_allowance_for_a_sleep: 16314,
    without_waiting_for_a_silent_machines_deliveries: 484,
}
"""Few histories show these, so the search starts at one that does. Any other start only takes longer."""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("remove_guard", "suits", "complaint"),
    [
        (without_the_teardown_rule, any_run, "was destroyed with attempt"),
        (without_intent_before_create, any_run, "no intent on disk"),
        (without_the_sticky_cancel, has_requests, "after its cancel|against a request|with no job to run"),
        (without_the_machine_limit, any_run, "machines work, and the most is"),
        (without_the_budget, has_budget, "was spent of a budget"),
        (
            without_restarting_a_vm_after_a_sleep,
            has_vms_and_sleeps,
            "repeated only because of a sleep|with nothing at fault",
        ),
        (
            without_the_cores_allowance_for_a_sleep,
            has_spot_vms_and_sleeps,
            "with nothing at fault|it stopped for",
        ),
        (without_the_checksum, any_run, "published with a damaged file"),
        (without_keeping_files_until_they_are_home, any_run, "deleted before they were home"),
        (
            without_waiting_for_a_silent_machines_deliveries,
            loses_machines_slowly,
            "after its job had moved on",
        ),
    ],
)
def test_the_simulation_notices_a_missing_guard(ledger, monkeypatch, remove_guard, suits, complaint):
    remove_guard(monkeypatch)
    with pytest.raises(AssertionError, match=complaint):
        list(histories(ledger, suits=suits, first=FIRST_SEEDS.get(remove_guard, 0)))
