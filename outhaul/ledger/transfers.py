"""The bytes that a run has moved, how fast they are moving, and the time that went into copying inputs."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from outhaul.ledger.database import encode
from outhaul.ledger.handle import RunHandle

PUBLIC_KINDS = ("sent", "fetched", "direct")
STALE_SECONDS = 5.0
"""A controller saves rates each second, so older ones are those of one that has died or sleeps."""
LEAST_COPY_SECONDS = 1.0
LEAST_COPY_SHARE = 0.1


class Moved(NamedTuple):
    """By the fields of `Traffic`."""

    totals: dict[str, int]
    """Over all of the run's controllers."""
    rates: dict[str, float]
    """Bytes a second, of the kinds that are in a long transfer now."""

    @property
    def public(self) -> dict[str, int]:
        return {kind: self.totals.get(kind, 0) for kind in PUBLIC_KINDS}


def save_moved(handle: RunHandle, moved: Moved) -> None:
    handle.save_part("bytes", {**moved._asdict(), "at": time.time()})


def read_moved(handle: RunHandle) -> Moved:
    saved = handle.part("bytes")
    if saved is None:
        return Moved({}, {})
    return Moved(saved["totals"], saved["rates"] if time.time() - saved["at"] < STALE_SECONDS else {})


def save_copy_seconds(handle: RunHandle, attempts: Mapping[int, float]) -> None:
    """By attempt, so that one which a later controller hears of again counts once."""
    with handle.ledger.transaction() as db:
        rows = ((handle.key, attempt, encode(seconds)) for attempt, seconds in attempts.items())
        db.executemany("REPLACE INTO parts VALUES (?, 'copying', ?, ?)", rows)


def describe_copying(handle: RunHandle) -> list[str]:
    """A sentence, if copying inputs took a noticeable part of the time of all the run's jobs."""
    query = """
        SELECT d.step, total(p.value)
        FROM parts p CROSS JOIN attempts a ON a.run = p.run AND a.id = p.number
        CROSS JOIN definitions d ON d.run = a.run AND d.job = a.job
        WHERE p.run = ? AND p.kind = 'copying' GROUP BY d.step"""
    steps: dict[int, float] = dict(handle.ledger.rows(query, handle.key))
    copying = sum(steps.values())
    if copying < LEAST_COPY_SECONDS:
        return []
    (running,) = handle.ledger.rows("SELECT total(seconds) FROM attempts WHERE run = ?", handle.key)[0]
    if copying < LEAST_COPY_SHARE * (copying + running):
        return []
    least = LEAST_COPY_SHARE * max(steps.values())
    names = [handle.steps[step].name for step, seconds in steps.items() if seconds >= least]
    return [
        f"Copying inputs into the jobs' folders took {copying:,.1f}s, and the commands took {running:,.1f}s. "
        f"If the jobs of step{'s' * (len(names) > 1)} {', '.join(names)} only read their inputs and needs, "
        "`shared: true` saves the copies."
    ]
