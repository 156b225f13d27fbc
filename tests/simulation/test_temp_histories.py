import pytest

from outhaul.engine import temp_outputs
from tests.simulation.series import crash_at_every_point, histories
from tests.simulation.temp import CRASH

FEWEST_HISTORIES = 60
RARE = {CRASH, "temp output removed", "job remade", "job checked again"}


@pytest.mark.slow
def test_the_promises_of_temp_outputs_hold_through_faults(ledger):
    unseen = set(RARE)
    for played, seen in enumerate(histories(ledger, ["temp"]), 1):
        unseen -= seen.keys()
        if played >= FEWEST_HISTORIES and not unseen:
            break
    assert unseen == set()


@pytest.mark.slow
def test_a_crash_at_any_point_never_removes_a_temp_output_that_a_job_still_needs(ledger, monkeypatch):
    def is_telling(seen):
        return seen["job remade"] >= 2 and seen["controller left the run succeeded"] and seen["events"] < 60

    crashes = crash_at_every_point(ledger, monkeypatch, ["temp"], is_telling)
    assert crashes >= {CRASH, "crash before store", "crash between store and act"}


def test_the_simulation_notices_a_removal_that_does_not_wait_for_every_job(ledger, monkeypatch):
    def at_once(state, changed, lacks_files):
        return [job for job in changed if job.index in state.gates_of]

    monkeypatch.setattr(temp_outputs, "no_longer_needed", at_once)
    with pytest.raises(AssertionError, match="still needs"):
        list(histories(ledger, ["temp"]))
