"""One attempt, from the moment it leaves the queue until it has ended."""

from __future__ import annotations

import os
import resource
import signal
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from outhaul.records import AttemptSpec, Ended, Frozen, Notice, Outcome, Snapshot, Started

from . import files
from .checkpoint import Request, exit_code, is_heard
from .ending import SUCCEEDED, Remains, Saved, Verdict, describe_end, list_remains, save_checkpoint
from .journal import Start
from .launch import CannotStart
from .layout import DISK_FULL, explain
from .logs import Log
from .memory import proportional_size
from .processes import Process, send
from .wire import LOGS

if TYPE_CHECKING:
    from .supervisor import Supervisor

SOON = 0.02
_FIRST_LOOK = 0.1
_TIME_TO_TIDY_UP = 2.0
_UNKILLABLE_AFTER = 30.0
_SHUTDOWN_LAG = 1.0


class Attempt:
    """Its command runs once, or once more after each snapshot.

    While there is a `pid`, the supervisor calls `look` with the attempt's processes. At other times a
    thread may be busy with its files, and requests wait for that thread.
    """

    def __init__(self, supervisor: Supervisor, spec: AttemptSpec, devices: Sequence[str]) -> None:
        self._supervisor = supervisor
        self._layout = supervisor.layout
        self.spec = spec
        self._devices = devices
        self._input_time = files.input_time(time.time())
        self._logs: list[Log] = []
        self.started: float | None = None
        self._ended: float | None = None
        self.pid = 0
        self._spawned = 0.0
        self._status: int | None = None
        self._exited = 0.0
        self._alone = True
        self._on_record = False
        self._seconds = 0.0
        self._running_since: float | None = None
        self._peak = 0
        self._verdict: Verdict | None = None
        self._kill_at: float | None = None
        self._pausing = False
        self._stopped: dict[int, Process] = {}
        self.frozen = False
        self._request: Request | None = None
        self._grace_ends = 0.0
        self._snapshots = self._postponements = 0
        self._snapshot_due = float("inf")

    # Starting

    def begin(self) -> None:
        spec = self.spec
        prepare = partial(files.prepare, self._layout, spec, self._input_time)
        try:
            self._supervisor.folders.make(spec.attempt)
            if files.is_slow_to_prepare(spec):
                self._supervisor.loop.in_thread(prepare, self._prepared)
                return
            prepare()
        except (OSError, ValueError) as error:
            self._prepared(error)
        else:
            self._prepared(None)

    def _prepared(self, error: Exception | None) -> None:
        supervisor, attempt, restore = self._supervisor, self.spec.attempt, self.spec.restore
        if attempt not in supervisor.journal.history.open:
            supervisor.abandon(self)
            return
        now = time.time()
        if error is None:
            try:
                for name in LOGS:
                    continued = restore and any(entry.name == name for entry in restore)
                    log = Log(self._layout.log(attempt, name)) if continued else supervisor.spares.take()
                    self._logs.append(log)
                stdout, stderr = self._logs
                supervisor.journal.start(attempt, Start(now, self._input_time, (stdout.spare, stderr.spare)))
            except OSError as failure:
                error = failure
        self.started = now
        if error:
            supervisor.check_disk()
            self._end(Verdict("failed", f"cannot prepare the job's folder: {explain(error)}"))
        elif self._spawn():
            supervisor.report(Started(attempt, now))

    def _spawn(self) -> bool:
        supervisor, spec = self._supervisor, self.spec
        now = time.monotonic()
        supervisor.kernel_kills.look(now)
        stdout, stderr = self._logs
        try:
            self.pid = supervisor.launcher.spawn(spec, self._devices, stdout.descriptor, stderr.descriptor)
        except CannotStart as error:
            self._end(Verdict("failed", str(error), error.exit_code))
            return False
        except (OSError, ValueError) as error:
            self._end(Verdict("failed", f"cannot start the command: {explain(error)}"))
            return False
        supervisor.trees.leaders[self.pid] = spec.attempt
        self._spawned = self._running_since = now
        self._status, self._request, self._on_record = None, None, False
        self._snapshot_due = self._seconds + ((spec.checkpoint and spec.checkpoint.every) or float("inf"))
        supervisor.look_within(_FIRST_LOOK)
        return True

    # Requests

    def kill(self, outcome: Outcome, reason: str, *, gently: bool = True) -> None:
        """It has no effect on the outcome of a command that has ended by itself."""
        if self._status is not None and not self._request:
            return
        if self._status is not None and self._true_code() == 0:
            return
        self._verdict = self._verdict or Verdict(outcome, reason)
        if not gently:
            self._kill_at = 0.0
        self._supervisor.look_within(0)

    def pause(self) -> None:
        self._pausing = True
        if self.frozen:
            self._supervisor.report(Frozen(self.spec.attempt, True))
        self._supervisor.look_within(0)

    def thaw(self) -> None:
        if self.spec.checkpoint or self._status is not None:
            # The signal cannot be taken back, but what it brings can be treated as a snapshot.
            self._pausing = False
            return
        self._let_go()
        self._supervisor.report(Frozen(self.spec.attempt, False))

    def snapshot(self) -> None:
        if self.spec.checkpoint and not self._request:
            self._snapshot_due = 0.0
            self._supervisor.look_within(0)

    def _let_go(self) -> None:
        send(self._stopped.values(), signal.SIGCONT)
        if self.frozen:
            self._running_since = time.monotonic()
        self._pausing, self.frozen, self._stopped = False, False, {}

    # Running

    def _elapsed(self, now: float) -> float:
        return self._seconds if self._running_since is None else self._seconds + now - self._running_since

    def _stop_clock(self, now: float) -> None:
        self._seconds, self._running_since = self._elapsed(now), None

    def look(self, tree: Sequence[Process], now: float) -> float:
        """Do what is due, and say how soon to look again."""
        living = [process for process in tree if not process.dead]
        if self._status is not None:
            return self._sweep(tree, now)
        spec, elapsed = self.spec, self._elapsed(now)
        if not self._on_record and (now - self._spawned >= _FIRST_LOOK or spec.checkpoint):
            self._record(tree)
        self._measure(living)
        waits = [0.1 if spec.shape.memory else max(0.1, min(1.0, (now - self._spawned) / 2))]
        if self._request:
            if now >= self._grace_ends:
                self.kill(*self._no_checkpoint("it did not stop within its grace time"), gently=False)
        elif spec.time is not None and not self.frozen:
            waits.append(spec.time - elapsed)
            if elapsed >= spec.time:
                self.kill("time", "time limit exceeded")
        if self._verdict:
            self._strike(living, now)
            return SOON
        if elapsed >= self._snapshot_due and not self._request and not self._pausing:
            self._postpone_unheard_snapshot(living, elapsed)
        if spec.checkpoint and (self._request or self._pausing or elapsed >= self._snapshot_due):
            if not self._request:
                self._request, self._grace_ends = Request(spec.checkpoint, now), now + spec.checkpoint.grace
            self._request.advance(tree, now)
            return SOON
        if self._pausing and not self.frozen:
            self._freeze(living, now)
            return SOON
        return min(*waits, self._snapshot_due - elapsed)

    def _postpone_unheard_snapshot(self, tree: Sequence[Process], elapsed: float) -> None:
        """The signal would kill a job that has no handler yet, and gain nothing."""
        checkpoint = self.spec.checkpoint
        if checkpoint and not is_heard(checkpoint, tree):
            self._snapshot_due = elapsed + 0.25
            self._postponements += 1
            if self._postponements == 40:
                text = f"{self.spec.job} takes no snapshot until it handles the signal {checkpoint.signal}"
                self._supervisor.report(Notice(text))

    def _record(self, tree: Sequence[Process]) -> None:
        """It has lasted, so make its logs easy to follow and its processes easy for a new runner to find."""
        self._on_record = True
        attempt, journal = self.spec.attempt, self._supervisor.journal
        for name, log in zip(LOGS, self._logs):
            log.rename(self._layout.log(attempt, name))
        start = journal.history.open.get(attempt)
        for process in tree:
            if start and process.pid == self.pid:
                journal.note("start", (attempt, start._replace(pid=process.pid, born=process.born)))

    def _measure(self, tree: Sequence[Process]) -> None:
        used, limit = sum(process.resident for process in tree), self.spec.shape.memory
        if limit and used > limit:
            used = proportional_size(tree)
            if used > limit:
                self.kill("memory", "memory limit exceeded", gently=False)
        self._peak = max(self._peak, used)

    def _strike(self, tree: Sequence[Process], now: float) -> None:
        if self._kill_at is None:
            self._kill_at = now + _TIME_TO_TIDY_UP
            send(tree, signal.SIGTERM)
            send(tree, signal.SIGCONT)
        elif now >= self._kill_at:
            send(tree, signal.SIGKILL)

    def _freeze(self, tree: Sequence[Process], now: float) -> None:
        # One may have forked just before it stopped, so this goes on until a look finds nothing new.
        fresh = [process for process in tree if process.pid not in self._stopped]
        send(fresh, signal.SIGSTOP)
        self._stopped.update((process.pid, process) for process in fresh)
        if tree and not fresh:
            self.frozen = True
            self._stop_clock(now)
            self._supervisor.report(Frozen(self.spec.attempt, True))

    # Ending

    def exited(self, status: int, usage: resource.struct_rusage) -> None:
        supervisor, now = self._supervisor, time.monotonic()
        self._status, self._exited, self._ended = status, now, time.time()
        self._stop_clock(now)
        self._peak = max(self._peak, supervisor.peaks.of_child(usage))
        self._alone = supervisor.trees.ended_alone(self.pid, now - self._spawned)
        if self._alone and not self._may_be_shutdown():
            self._judge()
        else:
            supervisor.look_within(0)

    def _may_be_shutdown(self) -> bool:
        """A machine that shuts down signals everything, and the job may hear of it before the runner."""
        if not self._status or self._verdict or self._request:
            return False
        code, checkpoint = exit_code(self._status), self.spec.checkpoint
        return code - 128 in (signal.SIGTERM, signal.SIGHUP) or bool(
            checkpoint and code == checkpoint.exit_code
        )

    def _sweep(self, tree: Sequence[Process], now: float) -> float:
        """A dead process counts until it has been reaped: its last act may have been to fork."""
        waited = now - self._exited
        if tree and waited < _UNKILLABLE_AFTER:
            # After a signal of ours, the end of a pipeline may still be writing.
            kill_at = self._exited + _TIME_TO_TIDY_UP if self._request else 0.0
            if now >= (kill_at if self._kill_at is None else self._kill_at):
                send(tree, signal.SIGKILL)
            return SOON
        if self._may_be_shutdown() and waited < _SHUTDOWN_LAG and not self._supervisor.stopping:
            return SOON
        self._judge()
        return SOON

    def _true_code(self) -> int:
        code = exit_code(self._status or 0)
        return self._request.true_code(code) if self._request else code

    def _no_checkpoint(self, why: str) -> tuple[Outcome, str]:
        if self._pausing:
            return "interrupted", f"paused with no checkpoint: {why}"
        return "lost", f"stopped for a snapshot, and left no checkpoint: {why}"

    def _judge(self) -> None:
        supervisor, status, checkpoint = self._supervisor, self._status or 0, self.spec.checkpoint
        del supervisor.trees.leaders[self.pid]
        self.pid = 0
        code = self._true_code()
        if self._verdict or code == 0:
            self._end(self._verdict or SUCCEEDED)
            return
        how = describe_end(code, signalled=os.WIFSIGNALED(status) and code == exit_code(status))
        if self._request and checkpoint and code == checkpoint.exit_code:
            logs, number = [log.path for log in self._logs], None if self._pausing else self._snapshots + 1
            supervisor.loop.in_thread(
                partial(save_checkpoint, self._layout, self.spec, logs, number), self._saved
            )
        elif supervisor.stopping:
            self._end(Verdict("lost", supervisor.stopping))
        elif code == 128 + signal.SIGKILL and supervisor.kernel_kills.claim(self._spawned):
            self._end(Verdict("memory", "out of memory: killed by the kernel"))
        elif self._request:
            self._end(Verdict(*self._no_checkpoint(how), code))
        else:
            self._end(Verdict("failed", how if supervisor.check_disk() else f"{how}; {DISK_FULL}", code))

    def _saved(self, saved: Saved | Exception) -> None:
        supervisor, spec = self._supervisor, self.spec
        if isinstance(saved, Exception):
            self._end(self._verdict or Verdict(*self._no_checkpoint(explain(saved)), self._true_code()))
            return
        if saved.copied:
            self._snapshots += 1
            snapshot = Snapshot(spec.attempt, self._snapshots, self._seconds, saved.files)
            supervisor.journal.note("snapshot", snapshot)
            supervisor.report(snapshot)
        elif saved.problem:
            supervisor.report(Notice(f"{spec.job} goes on without a new snapshot: {saved.problem}"))
        if self._verdict:
            self._end(self._verdict)
        elif self._pausing:
            self._leave_slot()
            self._report(Remains(Verdict("checkpointed", None, self._true_code()), saved.files))
        else:
            self._spawn()

    def _leave_slot(self, *, succeeded: bool = False) -> list[str | None]:
        """Return where each log is, unless it is empty."""
        supervisor, attempt = self._supervisor, self.spec.attempt
        paths: list[str | None] = [None, None]
        # A process that is left would write to the next job's logs, or in its folder.
        reusable = self._alone and supervisor.trees.adopting
        if reusable and succeeded and not self._on_record:
            supervisor.folders.was_brief(attempt)
        for index, log in enumerate(self._logs):
            paths[index] = supervisor.spares.finish(log, attempt, LOGS[index], reusable=reusable)
        supervisor.queue.release(attempt)
        supervisor.fill()
        return paths

    def _end(self, verdict: Verdict) -> None:
        self._status, self._request = self._status or 0, None
        logs = self._leave_slot(succeeded=verdict is SUCCEEDED)
        self._supervisor.with_other_ends(partial(self._list, verdict, logs))

    def _list(self, verdict: Verdict, logs: list[str | None]) -> None:
        input_time = self._input_time if self._spawned else None
        arguments = self._layout, self.spec, verdict, logs, input_time, self._supervisor.secrets
        try:
            remains = list_remains(*arguments, quick=True)
        except files.TooSlow:
            self._supervisor.loop.in_thread(partial(list_remains, *arguments), self._report)
        else:
            self._report(remains)

    def _report(self, remains: Remains | Exception) -> None:
        if isinstance(remains, Exception):
            remains = Remains(Verdict("failed", f"cannot list the job's files: {explain(remains)}"))
        verdict, listed, tail = remains
        times = self.started, self._ended or time.time(), self._seconds
        self._supervisor.finish(self, Ended(self.spec.attempt, *verdict, *times, self._peak, listed, tail))
