"""From a job's definition to the order that a site gets, and to the answer whether it need run at all."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from outhaul.backends.base import Order
from outhaul.core.events import Checked
from outhaul.core.records import Attempt, Job
from outhaul.engine.definitions import Definition, Definitions, FileSet, merged_summary
from outhaul.engine.upstream import gather
from outhaul.errors import OuthaulError
from outhaul.ledger.book import Book
from outhaul.storage.errors import DestinationError, SourceError
from outhaul.storage.inputs import merge_sources
from outhaul.storage.locations import redact
from outhaul.storage.results import ResultStore
from outhaul.values import Source

REMEMBERED_GROUPS = 256


class Brief(NamedTuple):
    """A job whose upstream results are all in."""

    definition: Definition
    upstream: Sequence[FileSet]

    def identity(self) -> dict[str, Any]:
        return self.definition.identity(self.upstream)


class Orders:
    def __init__(self, book: Book, store: ResultStore, jobs: Sequence[Job]) -> None:
        self.ids = book.job_ids()
        self.definitions = Definitions(book)
        self._book = book
        self._store = store
        self._jobs = jobs
        self._groups = [(g["members"], g["layout"], g["into"]) for g in book.parts("group")]
        self._gathered: OrderedDict[int, FileSet] = OrderedDict()
        self._gathering = threading.Lock()
        self._stored_steps: dict[str, bool] = {}

    def step(self, job: Job) -> str:
        return self.ids[job.index].partition("/")[0]

    def _group(self, number: int) -> FileSet:
        with self._gathering:
            if number not in self._gathered:
                members, layout, into = self._groups[number]
                succeeded = (self.ids[m] for m in members if self._jobs[m].state == "succeeded")
                self._gathered[number] = gather(self._store, succeeded, layout, into)
                if len(self._gathered) > REMEMBERED_GROUPS:
                    self._gathered.popitem(last=False)
            self._gathered.move_to_end(number)
            return self._gathered[number]

    async def briefs(self, jobs: Sequence[Job]) -> list[Brief | OuthaulError]:
        definitions = self.definitions.read([job.index for job in jobs])

        def brief(job: Job) -> Brief | OuthaulError:
            try:
                return Brief(definitions[job.index], [self._group(number) for number in job.groups])
            except OuthaulError as error:
                return error

        if any(job.groups for job in jobs):
            return await asyncio.to_thread(lambda: [brief(job) for job in jobs])
        return [Brief(definitions[job.index], ()) for job in jobs]

    def remember(self, briefs: Mapping[int, Brief]) -> None:
        """Call this before the attempts with these ids are sent."""
        if summaries := {n: merged_summary(brief.upstream) for n, brief in briefs.items() if brief.upstream}:
            self._book.save_upstream(summaries)

    def recall(self, attempts: Sequence[Attempt]) -> dict[int, Brief]:
        """What an earlier controller sent these attempts, as far as their manifests tell of it."""
        definitions = self.definitions.read([attempt.job.index for attempt in attempts])
        return {
            a.id: Brief(
                definitions[a.job.index], [FileSet((), self._book.upstream(a.id))] if a.job.groups else ()
            )
            for a in attempts
        }

    async def check(self, jobs: Sequence[Job]) -> Checked:
        """Sort jobs into those whose stored result stands, and those that must run."""
        reused = set[int]()
        # A result that cannot be read cannot be reused. If that lasts, delivery says so.
        with suppress(DestinationError):
            reused = await self._reusable(jobs)
        return Checked(sorted(reused), [job.index for job in jobs if job.index not in reused])

    async def _reusable(self, jobs: Sequence[Job]) -> set[int]:
        steps = [self.step(job) for job in jobs]
        for step in set(steps) - self._stored_steps.keys():
            self._stored_steps[step] = await asyncio.to_thread(self._store.has, step)
        candidates = [job for job, step in zip(jobs, steps, strict=True) if self._stored_steps[step]]
        if not candidates:
            return set()
        wanted = {
            job.index: (brief.definition.id, brief.identity()["fingerprint"])
            for job, brief in zip(candidates, await self.briefs(candidates), strict=True)
            if isinstance(brief, Brief)
        }
        found = await asyncio.to_thread(self._store.reusable, list(wanted.values()))
        return {index for index, one in zip(wanted, found, strict=True) if not isinstance(one, str)}

    async def order(self, attempt: Attempt, brief: Brief, plugins: Mapping[str, str]) -> Order:
        """`plugins` gives the place of each digest. Raises `OuthaulError` if its files cannot be had."""
        job, definition = attempt.job, brief.definition
        sets = [files.sources for files in (*definition.inputs, *brief.upstream)]
        limits = definition.time
        return Order(
            attempt.id,
            definition.id,
            attempt.number,
            definition.command,
            definition.shell,
            definition.env,
            definition.step.secrets,
            {plugin.name: plugins[plugin.digest] for plugin in definition.step.plugins},
            merge_sources(sets) if len(sets) > 1 else sets[0] if sets else (),
            definition.outputs,
            attempt.demand.shape,
            max(limits[min(job.time_rung, len(limits) - 1)] - attempt.spent, 0.001) if limits else None,
            definition.checkpoint,
            await asyncio.to_thread(self._restore, job.checkpoint) if job.checkpoint else (),
        )

    def _restore(self, folder: str) -> list[Source]:
        manifest = self._store.manifest(folder)
        if manifest is None:
            raise SourceError(f"its checkpoint is no longer at {redact(self._store.location(folder))}")
        return self._store.sources(folder, manifest, prefix="", logs=True, with_manifest=False)
