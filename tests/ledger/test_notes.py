from outhaul.ledger.notes import resume_command
from tests.core.driver import pool, running


def test_only_a_run_that_its_budget_stopped_is_told_to_get_a_new_one():
    core = running(pool(price=3600), 1, budget=1000)
    core.tick(900)

    assert resume_command("a", core.state.run.note) == "outhaul resume a --budget AMOUNT"
    assert resume_command("a", "index.csv could not be written: /budget is full") == "outhaul resume a"
