"""Turning what a command left into the report of its attempt."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from outhaul.records import AttemptSpec, File, Outcome

from .files import copy_snapshot
from .layout import Layout, explain, remove
from .leftovers import Leftovers
from .listing import Listing, Unlistable
from .logs import tail_of
from .wire import LOGS

_MOST_WARNINGS = 5


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str | None = None
    exit_code: int | None = None


SUCCEEDED = Verdict("succeeded", None, 0)


class Remains(NamedTuple):
    verdict: Verdict
    files: Sequence[File] = ()
    stderr_tail: str = ""
    warnings: Sequence[str] = ()
    freed: int = 0
    """The bytes of the files that were deleted."""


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
    leftovers: Leftovers | None,
    *,
    quick: bool = False,
) -> Remains:
    """List what is to be delivered, and free the room that the rest takes.

    `input_time` is None if the command never ran. With `quick`, it may raise `TooSlow`.
    """
    listing = Listing(layout.job(spec.attempt), input_time or 0, spec.longest_path, quick=quick)
    if verdict is SUCCEEDED:
        inputs = {source.name for source in spec.inputs}.difference(source.name for source in spec.restore)
        try:
            if missing := listing.add_declared(spec.outputs, inputs):
                verdict = Verdict("failed", f"missing output: {missing}", 0)
        except (Unlistable, RecursionError, ValueError) as error:
            verdict = Verdict("failed", explain(error), 0)
    if verdict is not SUCCEEDED and input_time is not None:
        listing.add_leftovers(spec.outputs)
    for name, path in zip(LOGS, logs):
        listing.add_log(name, path)
    unlisted = listing.unlisted()
    for path in unlisted:
        remove(path)
    freed = sum(unlisted.values())
    if verdict is not SUCCEEDED:
        tail = tail_of(logs[1], secrets) if logs[1] else ""
        return Remains(verdict, list(listing.files.values()), tail, freed=freed)
    return Remains(verdict, listing.ranked(), "", _warnings(listing, leftovers) if leftovers else (), freed)


def _warnings(listing: Listing, leftovers: Leftovers) -> list[str]:
    cut = [
        f"{listing.names[file]} may be incomplete: `{program}` still had it open in the background when the "
        "command ended, and was stopped. End the command with `wait` to let it finish."
        for file, program in leftovers.cut_files.items()
        if file in listing.names
    ]
    return [*sorted(cut), *leftovers.warnings][:_MOST_WARNINGS]


def save_checkpoint(layout: Layout, spec: AttemptSpec, logs: Sequence[str], snapshot: int | None) -> Saved:
    """List the checkpoint, and copy it aside if it is to be a snapshot. Raises `Unlistable`."""
    assert spec.checkpoint
    listing = Listing(layout.job(spec.attempt), 0, spec.longest_path)
    missing = listing.add_declared((path, False) for path in spec.checkpoint.paths)
    if missing:
        raise Unlistable(f"{missing} is missing")
    for name, path in zip(LOGS, logs):
        listing.add_log(name, path)
    saved = listing.ranked(as_one_folder=True)
    if snapshot is None:
        return Saved(saved)
    try:
        # The one before this stays, because it may be on its way home.
        remove(layout.snapshot(spec.attempt, snapshot - 2))
        copy_snapshot(layout, spec.attempt, snapshot, saved)
    except OSError as error:
        remove(layout.snapshot(spec.attempt, snapshot))
        return Saved(saved, problem=explain(error))
    return Saved(saved, copied=True)
