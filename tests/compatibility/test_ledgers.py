import sqlite3
from contextlib import closing

from outhaul.core import events, reactor
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import RunHandle
from outhaul.ledger.writer import RunWriter
from tests.compatibility.sample import SAMPLES, restore


def test_a_run_in_a_ledger_of_format_1_is_carried_on(tmp_path):
    restore("version-1", tmp_path)
    home = Home(tmp_path / "home")
    with closing(sqlite3.connect(home.path / "ledger.db")) as db:
        db.executescript((SAMPLES / "mid-run-1.sql").read_text())
    with Ledger(home) as ledger:
        writer = RunWriter(RunHandle.find(ledger, "trial-0001"))
        state = writer.load()
        assert [job.state for job in state.jobs] == ["succeeded", "running", "held", "cancelling", "waiting"]
        assert (state.jobs[1].checkpoint, state.run.budget) == (".checkpoints/1", 90)
        assert [request[1:] for request in writer.handle.requests()] == [("pause", {"jobs": [1]})]
        assert writer.machine_record("trial-0001-m1") == {"key": "private"}

        reactor.handle(state, [events.Tick()], 10.0)
        reactor.handle(state, [events.MachineReady("trial-0001-m1"), events.Collected(3, "step/2")], 11.0)
        writer.store(state)
        assert writer.load().jobs[2].state == "succeeded"
