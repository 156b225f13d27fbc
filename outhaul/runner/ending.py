"""Turning what a command left into the report of its attempt."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from outhaul.records import AttemptSpec, File, Outcome

from . import files
from .layout import Layout, explain, remove
from .wire import LOGS


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str | None = None
    exit_code: int | None = None


SUCCEEDED = Verdict("succeeded", None, 0)


class Remains(NamedTuple):
    verdict: Verdict
    files: Sequence[File] = ()
    stderr_tail: str = ""


class Saved(NamedTuple):
    """A whole checkpoint, with the logs so far."""

    files: Sequence[File]
    copied: bool = False
    problem: str | None = None
    """Why it could not be copied aside."""


def describe_end(code: int, *, signalled: bool = False) -> str:
    name = None
    with suppress(ValueError):
        name = signal.Signals(code - 128).name
    if signalled:
        return f"killed by signal {name or code - 128}"
    if code == 127:
        return "command not found (exit code 127)"
    return f"exit code {code} (signal {name})" if name else f"exit code {code}"


def list_remains(
    layout: Layout,
    spec: AttemptSpec,
    verdict: Verdict,
    logs: Sequence[str | None],
    input_time: int | None,
    secrets: Iterable[str],
    *,
    quick: bool = False,
) -> Remains:
    """`input_time` is None if the command never ran. With `quick`, it may raise `TooSlow`."""
    listing = files.Listing(layout.job(spec.attempt), quick=quick)
    if verdict is SUCCEEDED:
        try:
            missing = listing.add_declared(spec.outputs)
            if missing:
                verdict = Verdict("failed", f"missing output: {missing}", 0)
        except (files.Unlistable, RecursionError, ValueError) as error:
            verdict = Verdict("failed", explain(error), 0)
    if verdict is not SUCCEEDED and input_time is not None:
        listing.add_leftovers(spec.outputs, input_time)
    for name, path in zip(LOGS, logs):
        listing.add_log(name, path)
    tail = files.tail_of(logs[1], secrets) if logs[1] and verdict is not SUCCEEDED else ""
    return Remains(verdict, list(listing.files.values()), tail)


def save_checkpoint(layout: Layout, spec: AttemptSpec, logs: Sequence[str], snapshot: int | None) -> Saved:
    """List the checkpoint, and copy it aside if it is to be a snapshot. Raises `Unlistable`."""
    assert spec.checkpoint
    listing = files.Listing(layout.job(spec.attempt))
    missing = listing.add_declared((path, False) for path in spec.checkpoint.paths)
    if missing:
        raise files.Unlistable(f"{missing} is missing")
    for name, path in zip(LOGS, logs):
        listing.add_log(name, path)
    saved = list(listing.files.values())
    if snapshot is None:
        return Saved(saved)
    try:
        # The one before this stays, because it may be on its way home.
        remove(layout.snapshot(spec.attempt, snapshot - 2))
        files.copy_snapshot(layout, spec.attempt, snapshot, saved)
    except OSError as error:
        remove(layout.snapshot(spec.attempt, snapshot))
        return Saved(saved, problem=explain(error))
    return Saved(saved, copied=True)
