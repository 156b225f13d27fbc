"""The ids that start with some text, for a shell's completion."""

from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import RunHandle


def _starting(ledger: Ledger, query: str, *values: object) -> list[str]:
    return [name for (name,) in ledger.rows(f"{query} AND instr(id, ?) = 1 LIMIT 200", *values)]


def runs(ledger: Ledger, start: str) -> list[str]:
    query = "SELECT id FROM (SELECT * FROM runs ORDER BY key DESC) WHERE state != 'preparing'"
    return _starting(ledger, query, start)


def jobs(ledger: Ledger, run: str, start: str) -> list[str]:
    return _starting(
        ledger, "SELECT id FROM definitions WHERE run = ?", RunHandle.find(ledger, run).key, start
    )


def machines(ledger: Ledger, start: str) -> list[str]:
    return _starting(ledger, "SELECT id FROM machines WHERE closed IS NULL", start)
