from collections import Counter

import pytest

from outhaul.core import budget, commands, sleep, supply
from outhaul.core.records import FINAL
from outhaul.ledger import writer
from tests.simulation.history import play, scratch_ledger
from tests.simulation.scenario import CHANCES
from tests.simulation.station import Station

SEEDS = range(1000)
RARE = (
    "late result accepted", "end beat a cancel", "loss cap reached", "budget reached and kept", "job frozen",
    "resumed from a checkpoint", "target given up", "down --discard", "VM powered itself off",
)  # fmt: skip


@pytest.fixture
def ledger():
    with scratch_ledger() as scratch:
        yield scratch


def play_all(ledger):
    seen = Counter()
    for seed in SEEDS:
        try:
            seen += play(ledger, seed)
        except Exception as error:
            error.add_note(f"To replay it: python -m tests.simulation --seed {seed} --verbose")
            raise
    return seen


@pytest.mark.slow
def test_the_promises_hold_through_every_kind_of_fault(ledger):
    seen = play_all(ledger)
    assert [happening for happening in (*CHANCES, *RARE) if not seen[happening]] == []


def test_a_history_replays_from_its_seed(ledger):
    first = [play(ledger, seed) for seed in range(15)]
    assert [play(ledger, seed) for seed in reversed(range(15))] == first[::-1]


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
    patch.setattr(Station, "restart", lambda station: None)


def without_the_cores_allowance_for_a_sleep(patch):
    patch.setattr(sleep, "on_waking", lambda state, seconds: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("remove_guard", "complaint"),
    [
        (without_the_teardown_rule, "was destroyed with attempt"),
        (without_intent_before_create, "no intent on disk"),
        (without_the_sticky_cancel, "after its cancel|against a request|with no job to run"),
        (without_the_machine_limit, "machines work, and the most is"),
        (without_the_budget, "was spent of a budget"),
        (without_restarting_a_vm_after_a_sleep, "repeated only because of a sleep|with nothing at fault"),
        (without_the_cores_allowance_for_a_sleep, "with nothing at fault|it stopped for"),
    ],
)
def test_the_simulation_notices_a_missing_guard(ledger, monkeypatch, remove_guard, complaint):
    remove_guard(monkeypatch)
    with pytest.raises(AssertionError, match=complaint):
        play_all(ledger)
