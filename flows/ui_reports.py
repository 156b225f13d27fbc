"""What the Prefect UI shows of a run: logs, events, a progress bar and a table of results.

The server may be slow or down, so no call to it ever keeps a job waiting.
"""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import UUID

from prefect import get_run_logger
from prefect.artifacts import acreate_progress_artifact, acreate_table_artifact, aupdate_progress_artifact
from prefect.events import emit_event

from outhaul import tasks
from outhaul.core.events import Say
from outhaul.core.model import FINAL, Attempt, Job
from outhaul.engine.controller import Controller
from outhaul.errors import OuthaulError, describe
from outhaul.flows.states import PATIENCE
from outhaul.flows.task_runs import EXPECTED
from outhaul.ledger.handle import RunHandle
from outhaul.ledger.views import read_overview
from outhaul.storage.locations import redact
from outhaul.tasks._context import current_controller

INTERVAL = 3.0
TABLE_ROWS = 500
REPORTED_FAILURES = 200
LONGEST_LABEL = 400

_MARKUP = re.compile(r"[\\`*\[<>|~&#]|\b_|^[-+]")
_PUNCTUATION = re.compile(r"([!-/:-@\[-`{-~])")
# PostgreSQL refuses NUL, JSON refuses lone surrogates, and a worker prints logs on a terminal.
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub("", text)


def _cell(text: str) -> str:
    """Prefect's present UI shows a cell as it is, but the older one reads it as Markdown."""
    line = _printable(text.partition("\n")[0])
    if not _MARKUP.search(line):
        return line
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}"


def _tidy(record: logging.LogRecord) -> bool:
    """Our errors explain themselves. Tracebacks, and our tasks' lines of level INFO, would bury them."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, (OuthaulError, *EXPECTED)):
        record.msg, record.args, record.exc_info = _printable(describe(error)), (), None
    is_ours = getattr(record, "task_name", None) in tasks.__all__ and current_controller.get(None) is not None
    return not (is_ours and record.levelno == logging.INFO)


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_tidy)


async def _briefly(call: Awaitable[Any]) -> Any:
    with suppress(Exception):
        return await asyncio.wait_for(call, PATIENCE)


class Reporter:
    def __init__(self, handle: RunHandle) -> None:
        self._handle = handle
        self._results = _printable(redact(handle.spec["results"]))
        self._log = get_run_logger()
        self._failures = 0
        self._bar: UUID | None = None
        self._shown: dict[str, int] = {}
        # A new run's notes are about its target, and no earlier flow run has logged them.
        self._last_note: int | None = max(dict(handle.notes()), default=0) if handle.flow_runs() else 0

    def listen_to(self, controller: Controller) -> None:
        self._log_notes()
        self._last_note = None
        controller.on_say = self._say
        controller.on_failure = self._job_failed

    @asynccontextmanager
    async def reporting(self) -> AsyncIterator[None]:
        self._log.info("Run %s delivers to %s", self._handle.id, self._results)
        ended = asyncio.Event()
        progress = asyncio.create_task(self._keep_showing(ended))
        try:
            yield
        except BaseException:
            progress.cancel()
            raise
        ended.set()
        await _briefly(asyncio.gather(progress, self._show_table()))

    async def _keep_showing(self, ended: asyncio.Event) -> None:
        last = False
        while not last:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), INTERVAL)
            last = ended.is_set()
            self._log_notes()
            await _briefly(self._show_progress())

    def _log_notes(self) -> None:
        """Until this flow run is the controller, only the ledger tells what the run is waiting for."""
        if self._last_note is not None:
            for number, text in self._handle.notes(self._last_note):
                self._log.info("%s", _printable(text))
                self._last_note = number

    async def _show_progress(self) -> None:
        counts = self._handle.counts()
        if counts == self._shown:
            return
        done = 100 * sum(counts.get(state, 0) for state in FINAL) / max(sum(counts.values()), 1)
        words = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        if self._bar is None:
            self._bar = await acreate_progress_artifact(done, f"{self._handle.id}-progress", words)
        else:
            await aupdate_progress_artifact(self._bar, done, words)
        self._shown = counts

    async def _show_table(self) -> None:
        handle, columns = self._handle, ("job", "state", "reason", "attempts", "seconds", "machine")
        rows = [
            dict(zip(columns, (_cell(job), state, _cell(reason), *rest), strict=True))
            for job, state, reason, *rest in read_overview(handle, TABLE_ROWS)
        ]
        where = _PUNCTUATION.sub(r"\\\1", self._results)
        total = sum(handle.counts().values())
        part = f" These are {len(rows)} of {total:,} jobs, failures first." if total > len(rows) else ""
        await acreate_table_artifact(rows, f"{handle.id}-results", f"The results are in {where}.{part}")

    def _say(self, say: Say) -> None:
        text = _printable(say.text)
        self._log.log(logging.WARNING if say.is_warning else logging.INFO, "%s", text)
        if say.topic:
            kind = say.topic.partition(".")[0] if say.subject else "run"
            self._emit(say.topic, kind, say.subject or self._handle.id, {"message": text})

    def _job_failed(self, name: str, job: Job, attempt: Attempt | None) -> None:
        self._failures += 1
        if self._failures > REPORTED_FAILURES:
            if self._failures == REPORTED_FAILURES + 1:
                self._log.error("More jobs have failed. To see all: outhaul status %s", self._handle.id)
            return
        reason, tail = _printable(job.reason or ""), _printable(attempt.stderr_tail if attempt else "")
        message = f"{name} failed: {reason}"
        self._log.error("%s", f"{message}\n{tail}".rstrip())
        payload = {"message": message, "job": name, "reason": reason, "exit_code": job.exit_code}
        self._emit("job.failed", "job", name, payload)

    def _emit(self, topic: str, kind: str, name: str, payload: dict[str, Any]) -> None:
        run, name = self._handle.id, name[:LONGEST_LABEL]
        identity = f"outhaul.job.{run}.{name}" if kind == "job" else f"outhaul.{kind}.{name}"
        resource = {"prefect.resource.id": identity, "prefect.resource.name": name, "outhaul.run": run}
        emit_event(f"outhaul.{topic}", resource, payload={"run": run, **payload})
