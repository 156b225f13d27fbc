"""A run's progress: a live line on a terminal, and plain lines in a pipe."""

import sys
import time
from collections import deque

from outhaul import terminal
from outhaul.cli.hashing import Hashing
from outhaul.cli.text import (
    FIRST_GAP,
    count,
    counts_line,
    duration,
    is_terminal,
    moved_line,
    next_line_due,
    plain,
    say,
)
from outhaul.core.model import FINAL
from outhaul.ledger.handle import RunHandle
from outhaul.ledger.transfers import read_moved
from outhaul.ledger.views import count_reused, read_machines, steps_to_come


class Estimate:
    """The time left, from how fast jobs have been ending."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque(maxlen=300)

    def left(self, now: float, done: int, remaining: int) -> float | None:
        """`done` leaves out reused jobs, which say nothing of how long the others take."""
        if not self._samples or done != self._samples[-1][1]:
            self._samples.append((now, done))
        (first_time, first_done), (last_time, last_done) = self._samples[0], self._samples[-1]
        if last_done <= first_done or not remaining:
            return None
        each = (last_time - first_time) / (last_done - first_done)
        return max(remaining * each - (now - last_time), min(each, 1.0))


class Progress:
    """It reads only the ledger, but for what `hashing` hears in this process."""

    def __init__(self, handle: RunHandle, *, from_start: bool) -> None:
        self.hashing = Hashing()
        self._handle = handle
        self._start = time.monotonic()
        self._note = 0 if from_start else max((number for number, _ in handle.notes()), default=0)
        self._estimate = Estimate()
        self._working = False
        self._counts: dict[str, int] = {}
        self._reused = 0
        self._counted = 0.0
        self._to_come = steps_to_come(handle)
        self._screen = _Live() if is_terminal(sys.stdout) else _Lines()

    def tell(self, text: str) -> None:
        self._screen.tell(plain(text))

    def _tell_notes(self) -> None:
        for number, text in self._handle.notes(self._note):
            self._note = number
            self.tell(text)

    def erase(self) -> None:
        """The next `update` draws it again."""
        self._screen.close()

    def update(self) -> None:
        with terminal.drawing() as may_draw:
            if may_draw:
                self._draw()

    def _draw(self) -> None:
        self._tell_notes()
        now, counts = time.monotonic(), self._handle.counts()
        total, done = sum(counts.values()), sum(counts.get(state, 0) for state in FINAL)
        # Counting reused jobs reads every row, so a large run does it seldom.
        if counts != self._counts and now - self._counted > total / 20_000:
            self._reused, self._counted = count_reused(self._handle), now
            self._to_come = self._to_come and steps_to_come(self._handle)
        self._counts = counts
        self._working |= "running" in counts or "collecting" in counts
        left = self._estimate.left(now, done - self._reused, total - done) if self._working else None
        words = counts_line(counts)
        if self._to_come:
            words, left = f"{words}; more to come for {plain(', '.join(self._to_come))}", None
        if counts.keys() == {"waiting"}:
            machines = read_machines(self._handle.ledger, self._handle)
            starting = sum(machine.state == "starting" for machine in machines)
            words += f"; starting {count(starting, 'machine')}" if starting else ""
        totals, rates = read_moved(self._handle)
        moving = moved_line({kind: totals[kind] for kind in rates}, rates)
        lines = list(filter(None, (words, moving, self.hashing.line())))
        self._screen.show(done, total, lines, now - self._start, left)

    def close(self) -> None:
        self._tell_notes()
        self._screen.close()


class _Lines:
    def __init__(self) -> None:
        self._words = ""
        self._due = FIRST_GAP

    def tell(self, text: str) -> None:
        say(text)

    def show(self, done: int, total: int, lines: list[str], elapsed: float, left: float | None) -> None:
        words = "; ".join(lines)
        if words != self._words and elapsed >= self._due:
            self._words, self._due = words, next_line_due(elapsed)
            rest = "" if left is None else f"; about {duration(left)} left"
            say(f"[{duration(elapsed)}] {done:,}/{total:,} done: {words}{rest}")

    def close(self) -> None:
        pass


class _Live:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._live = Live(console=Console(highlight=False), auto_refresh=False, transient=True)

    def tell(self, text: str) -> None:
        self._live.console.print(text, markup=False, emoji=False, soft_wrap=True)

    def show(self, done: int, total: int, lines: list[str], elapsed: float, left: float | None) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        line = Table.grid(padding=(0, 2))
        rest = "" if left is None else f", about {duration(left)} left"
        bar = ProgressBar(max(total, 1), done, width=30, complete_style="green")
        line.add_row(bar, Text(f"{done:,}/{total:,}", "bold"), Text(duration(elapsed) + rest))
        self._live.start()
        self._live.update(Group(line, Text("\n".join(lines), "dim")), refresh=True)

    def close(self) -> None:
        self._live.stop()
