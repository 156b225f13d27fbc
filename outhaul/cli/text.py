"""Words and numbers for a terminal."""

import os
import re
import sys
from collections.abc import Mapping, Sequence

import click

# Jobs' output and file names must not steer the terminal.
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_COLOURS = {
    "succeeded": "green",
    "failed": "red",
    "cancelled": "yellow",
    "held": "yellow",
    "paused": "yellow",
    "interrupted": "yellow",
}
_ORDER = (
    "succeeded", "failed", "cancelled", "skipped", "held", "paused",
    "cancelling", "collecting", "running", "waiting",
)  # fmt: skip


def plain(text: str) -> str:
    return _CONTROLS.sub("?", _ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n"))


def say(text: str = "") -> None:
    """Print a line. A reader that has gone away must not end a run."""
    try:
        click.echo(text)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def complain(text: str) -> None:
    click.echo(plain(text), err=True)


def coloured(state: str) -> str:
    return click.style(state, fg=_COLOURS.get(state), bold=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def counts_line(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[state]:,} {state}" for state in _ORDER if counts.get(state)) or "no jobs"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d {hours % 24}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def money(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"{amount:,.2f}" if amount >= 0.1 or not amount else f"{amount:.4f}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[plain(cell).partition("\n")[0] for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
