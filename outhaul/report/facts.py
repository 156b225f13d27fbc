"""What the page shows, read from the ledger. Jobs and attempts go by column, which keeps them small."""

import json
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from outhaul import __version__
from outhaul.ledger.handle import RunHandle
from outhaul.ledger.views import read_failures, read_machines, total_cost
from outhaul.ledger.writer import stored_offers
from outhaul.storage.locations import redact

FAILURE_GROUPS = 20
TAILS = 5000
"""How many attempts bring the end of their stderr along."""

_JOB = ("id", "step", "values", "state", "reason", "reused")
_ATTEMPT = (
    "job", "number", "machine", "node", "outcome", "reason", "start", "end",
    "seconds", "timeLimit", "memory", "memoryLimit", "cores", "stderr",
)  # fmt: skip


def gather(handle: RunHandle) -> dict[str, Any]:
    # One snapshot, as the run may still be at work.
    handle.ledger.rows("BEGIN")
    try:
        return _gather(handle, time.time())
    finally:
        handle.ledger.rows("COMMIT")


def _gather(handle: RunHandle, now: float) -> dict[str, Any]:
    created, ended = handle.times()
    record = handle.record()
    budget = record.get("budget")
    return {
        "version": __version__,
        "run": handle.id,
        "state": handle.state(),
        "note": record.get("note"),
        "target": handle.spec["target"]["settings"]["kind"],
        "results": redact(handle.spec["results"]),
        "created": created,
        "seconds": (ended or now) - created,
        "cost": total_cost(read_machines(handle.ledger, handle)),
        # `resume --budget inf` lifts a budget, and a browser's JSON has no infinity.
        "budget": budget if budget and math.isfinite(budget) else None,
        "steps": [{"name": name, "parameters": names} for name, names, *_ in handle.spec["steps"]],
        "failures": [
            {**failure._asdict(), "leftovers": failure.leftovers and redact(failure.leftovers)}
            for failure in read_failures(handle, FAILURE_GROUPS)
        ],
        "machines": _machines(handle, created, now),
        "jobs": _columns(_JOB, _jobs(handle)),
        "attempts": _columns(_ATTEMPT, _attempts(handle, created, ended or now)),
    }


def _columns(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> dict[str, list[Any]]:
    columns: list[list[Any]] = [[] for _ in names]
    for row in rows:
        for column, value in zip(columns, row, strict=True):
            column.append(value)
    return dict(zip(names, columns, strict=True))


def _machines(handle: RunHandle, created: float, now: float) -> list[dict[str, Any]]:
    # A site that places jobs itself has no fixed number of cores.
    cores = {
        offer.name: None if offer.schedules_itself else offer.shape.cores for offer in stored_offers(handle)
    }
    query = "SELECT offer, created, closed FROM machines WHERE run = ? ORDER BY rowid"
    return [
        {
            "id": machine.id,
            "state": machine.state,
            "address": machine.address,
            "note": machine.note,
            "cost": machine.cost,
            "cores": cores[offer],
            "start": opened - created,
            "end": (closed or now) - created,
        }
        for machine, (offer, opened, closed) in zip(
            read_machines(handle.ledger, handle), handle.ledger.rows(query, handle.key), strict=True
        )
    ]


def _jobs(handle: RunHandle) -> Iterator[Sequence[Any]]:
    query = """
        SELECT d.id, d.step, d.parameters, j.state, coalesce(j.reason, ''), j.reused
        FROM definitions d JOIN jobs j USING (run, job) WHERE d.run = ? ORDER BY d.job"""
    return handle.ledger.scan(query, handle.key)


def _attempts(handle: RunHandle, created: float, until: float) -> Iterator[Sequence[Any]]:
    """Those that started, oldest first."""
    query = """
        SELECT a.job, a.number, a.machine, a.node, coalesce(a.outcome, a.state), coalesce(a.reason, ''),
               a.started, coalesce(a.ended, m.closed, ?), iif(a.ended IS NULL, NULL, a.spent + a.seconds),
               json_extract(d.recipe, '$[5]'), a.peak_memory, a.memory, a.cores, a.stderr_tail
        FROM attempts a CROSS JOIN definitions d USING (run, job) JOIN machines m ON m.id = a.machine
        WHERE a.run = ? AND a.started IS NOT NULL ORDER BY a.id"""
    ladder_of, overruns, tails = lru_cache(maxsize=1024)(json.loads), Counter[int](), 0
    for row in handle.ledger.scan(query, until, handle.key):
        job, number, machine, node, outcome, reason, start, end, seconds, limits, *use, tail = row
        ladder = ladder_of(limits)
        limit = ladder[min(overruns[job], len(ladder) - 1)] if ladder else 0
        if outcome == "time":
            overruns[job] += 1
        tail = tail if outcome != "succeeded" and tails < TAILS else ""
        tails += bool(tail)
        span = (round(start - created, 4), round(max(start, end) - created, 4))
        yield (
            job,
            number,
            machine,
            node,
            outcome,
            reason,
            *span,
            seconds and round(seconds, 4),
            limit,
            *use,
            tail,
        )
