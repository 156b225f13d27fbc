from itertools import count

import pytest

from outhaul.engine import temp_outputs
from tests.simulation.history import play, scratch_ledger
from tests.simulation.temp import CRASH
from tests.simulation.world import World

FEWEST_HISTORIES = 60
SEEDS = range(1500)
RARE = {CRASH, "temp output removed", "job remade", "job checked again"}


@pytest.fixture
def ledger():
    with scratch_ledger() as scratch:
        yield scratch


def histories(ledger):
    for seed in SEEDS:
        try:
            yield play(ledger, seed, temp=True)
        except Exception as error:
            error.add_note(f"To replay it: python -m tests.simulation --temp --seed {seed} --verbose")
            raise


def calm_but_for_a_crash(patch, at):
    """The controller dies at its `at`th chance. It has one around each commit and each step of removal."""
    chances = count()

    def strikes(world, fault):
        if not fault.startswith("crash") or fault == "crash at any time" or next(chances) != at:
            return False
        world.witness(fault)
        return True

    patch.setattr(World, "strikes", strikes)


@pytest.mark.slow
def test_the_promises_of_temp_outputs_hold_through_faults(ledger):
    unseen = set(RARE)
    for played, seen in enumerate(histories(ledger), 1):
        unseen -= seen.keys()
        if played >= FEWEST_HISTORIES and not unseen:
            break
    assert unseen == set()


@pytest.mark.slow
def test_a_crash_at_any_point_never_removes_a_temp_output_that_a_job_still_needs(ledger, monkeypatch):
    def is_telling(seed):
        calm_but_for_a_crash(monkeypatch, None)
        seen = play(ledger, seed, temp=True)
        return seen["job remade"] >= 2 and seen["controller left the run succeeded"] and seen["events"] < 60

    seed, crashes = next(filter(is_telling, SEEDS)), set()
    for point in count():
        calm_but_for_a_crash(monkeypatch, point)
        seen = play(ledger, seed, temp=True)
        if not seen["controller left the run by dying"]:
            break
        crashes.update(fault for fault in seen if fault.startswith("crash"))
    assert crashes >= {CRASH, "crash before store", "crash between store and act"}


def test_the_simulation_notices_a_removal_that_does_not_wait_for_every_job(ledger, monkeypatch):
    def at_once(state, changed, lacks_files):
        return [job for job in changed if job.index in state.gates_of]

    monkeypatch.setattr(temp_outputs, "no_longer_needed", at_once)
    with pytest.raises(AssertionError, match="still needs"):
        list(histories(ledger))
