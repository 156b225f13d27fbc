"""From a job's definition to the order that a site gets, and to the answer whether it need run at all."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from outhaul.core.records import Attempt, Job
from outhaul.errors import OuthaulError
from outhaul.ledger.writer import RunWriter
from outhaul.planning.file_sets import FileSet, Member, gather, merged_summary
from outhaul.planning.jobs import Definition, Definitions
from outhaul.records import AttemptSpec, Source
from outhaul.storage.errors import SourceError
from outhaul.storage.inputs import merge_sources
from outhaul.storage.locations import redact
from outhaul.storage.results import ResultStore

REMEMBERED_GROUPS = 256


class Brief(NamedTuple):
    """A job whose upstream results are all in."""

    definition: Definition
    upstream: Sequence[FileSet]

    def identity(self) -> dict[str, Any]:
        return self.definition.identity(self.upstream)


class Orders:
    def __init__(self, writer: RunWriter, store: ResultStore, jobs: Sequence[Job]) -> None:
        self.ids = writer.job_ids()
        self.definitions = Definitions(writer)
        self._writer = writer
        self._store = store
        self._jobs = jobs
        self._groups = [(g["members"], g["layout"], g["into"]) for g in writer.parts("group")]
        self._gathered: OrderedDict[tuple[int, bool], FileSet] = OrderedDict()
        self._gathering = threading.Lock()

    def step(self, job: Job) -> str:
        return self.ids[job.index].partition("/")[0]

    def _group(self, number: int, by_params: bool) -> FileSet:
        key = number, by_params
        with self._gathering:
            if key not in self._gathered:
                members, layout, into = self._groups[number]
                succeeded = (self.ids[m] for m in members if self._jobs[m].state == "succeeded")
                self._gathered[key] = gather(
                    self._store, (Member(job, job) for job in succeeded), layout, into, by_params
                )
                if len(self._gathered) > REMEMBERED_GROUPS:
                    self._gathered.popitem(last=False)
            self._gathered.move_to_end(key)
            return self._gathered[key]

    async def briefs(self, jobs: Sequence[Job]) -> list[Brief | OuthaulError]:
        definitions = self.definitions.read([job.index for job in jobs])

        def brief(job: Job) -> Brief | OuthaulError:
            definition = definitions[job.index]
            try:
                return Brief(definition, [self._group(n, definition.reads_manifests) for n in job.groups])
            except OuthaulError as error:
                return error

        if any(job.groups for job in jobs):
            return await asyncio.to_thread(lambda: [brief(job) for job in jobs])
        return [Brief(definitions[job.index], ()) for job in jobs]

    def remember(self, briefs: Mapping[int, Brief]) -> None:
        """Call this before the attempts with these ids are sent."""
        if summaries := {n: merged_summary(brief.upstream) for n, brief in briefs.items() if brief.upstream}:
            self._writer.save_upstream(summaries)

    def recall(self, attempts: Sequence[Attempt]) -> dict[int, Brief]:
        """What an earlier controller sent these attempts, as far as their manifests tell of it."""
        definitions = self.definitions.read([attempt.job.index for attempt in attempts])
        return {
            a.id: Brief(
                definitions[a.job.index], [FileSet((), self._writer.upstream(a.id))] if a.job.groups else ()
            )
            for a in attempts
        }

    async def order(self, attempt: Attempt, brief: Brief, plugins: Mapping[str, str]) -> AttemptSpec:
        """`plugins` gives the place of each digest. Raises `OuthaulError` if its files cannot be had."""
        job, definition = attempt.job, brief.definition
        sets = [files.sources for files in (*definition.inputs, *brief.upstream)]
        limits = definition.time
        return AttemptSpec(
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
            max(limits[min(job.time_level, len(limits) - 1)] - attempt.spent, 0.001) if limits else None,
            definition.checkpoint,
            await asyncio.to_thread(self._restore, job.checkpoint) if job.checkpoint else (),
            limit_threads=definition.step.limit_threads,
        )

    def _restore(self, folder: str) -> list[Source]:
        manifest = self._store.manifest(folder)
        if manifest is None:
            raise SourceError(f"its checkpoint is no longer at {redact(self._store.location(folder))}")
        return self._store.sources(folder, manifest, prefix="", logs=True, with_manifest=False)
