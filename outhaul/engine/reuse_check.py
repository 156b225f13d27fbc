"""Sorting a run's jobs into those whose stored result stands, and those that must run."""

import asyncio
from collections.abc import Sequence

from outhaul.core.events import Checked, Event, Pause
from outhaul.core.model import Job
from outhaul.engine.job_loader import JobLoader
from outhaul.engine.step_lock import StepLock
from outhaul.errors import describe
from outhaul.ledger.writer import RunWriter
from outhaul.planning.jobs import PreparedJob
from outhaul.planning.reuse import Finder, adopt
from outhaul.storage.errors import DestinationError
from outhaul.storage.results import ResultStore


class ReuseCheck:
    def __init__(self, writer: RunWriter, store: ResultStore, jobs: JobLoader, step_lock: StepLock) -> None:
        self._writer = writer
        self._store = store
        self._jobs = jobs
        self._step_lock = step_lock
        self._ids: set[str] = set()
        self._unclaimed = set(writer.parts("unclaimed")) if writer.handle.spec["partial"] else None
        self._finder = Finder(store, self._has_left)

    def _has_left(self, folder: str) -> bool:
        if self._unclaimed is not None:
            return folder in self._unclaimed
        self._ids = self._ids or set(self._jobs.ids)
        return folder not in self._ids

    async def check(self, jobs: Sequence[Job]) -> list[Event]:
        try:
            makers, errors = await self._reuse(jobs)
        except DestinationError as error:
            makers, errors = {}, dict.fromkeys((job.index for job in jobs), error)
        self._writer.save_makers(makers)
        self._writer.save_remarks(self._store.take_remarks())
        checked = Checked(sorted(makers), [job.index for job in jobs if job.index not in makers])
        if not errors:
            return [checked]
        # To run them could be to do finished work again, so they wait until the results can be reached.
        self._writer.handle.note(
            f"Jobs are paused, as their results cannot be checked: {describe(errors[min(errors)])}"
        )
        return [Pause(sorted(errors)), checked]

    async def _reuse(self, jobs: Sequence[Job]) -> tuple[dict[int, str], dict[int, Exception]]:
        """The run that made each reused job's result, and why any other that was found cannot be had."""
        self._store.require_present()
        steps = [self._jobs.step(job) for job in jobs]
        stored = await asyncio.to_thread(lambda: set(filter(self._finder.has_results, set(steps))))
        candidates = [job for job, step in zip(jobs, steps, strict=True) if step in stored]
        if not candidates or not self._step_lock.held:
            return {}, {}
        wanted = {
            job.index: prepared.wanted()
            for job, prepared in zip(candidates, await self._jobs.prepare(candidates), strict=True)
            if isinstance(prepared, PreparedJob)
        }
        findings = await asyncio.to_thread(self._finder.find, list(wanted.values()))
        found = {index: one for index, one in zip(wanted, findings, strict=True) if one.reason is None}
        failed = await asyncio.to_thread(adopt, self._store, [(wanted[n], one) for n, one in found.items()])
        errors = {index: failed[wanted[index].job] for index in found if wanted[index].job in failed}
        return {n: one.manifest.run for n, one in found.items() if one.manifest and n not in errors}, errors
