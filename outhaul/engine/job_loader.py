"""A run's jobs with their files: their inputs from the ledger, and the results that they need."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache

from outhaul.core.model import Attempt, Job
from outhaul.errors import OuthaulError
from outhaul.ledger.writer import RunWriter
from outhaul.planning.file_sets import FileSet, Member, gather, merged_summary
from outhaul.planning.jobs import PreparedJob
from outhaul.planning.recording import load_input, load_job_spec, load_urls
from outhaul.storage.results import ResultStore


class JobLoader:
    """It reads jobs as they are needed, so that a large run stays small."""

    def __init__(self, writer: RunWriter, store: ResultStore, jobs: Sequence[Job]) -> None:
        self.ids = writer.job_ids()
        self._writer = writer
        self._store = store
        self._jobs = jobs
        self._groups = list(writer.parts("group"))
        urls = load_urls(writer.handle)
        self._input = lru_cache(maxsize=1024)(lambda n: load_input(writer.part("input", n), urls.get(str(n))))
        self._group = lru_cache(maxsize=256)(self._gather)
        self._gathering = threading.Lock()

    def step(self, job: Job) -> str:
        return self.ids[job.index].partition("/")[0]

    def _read(self, jobs: Sequence[Job]) -> list[PreparedJob]:
        found, steps = {}, self._writer.handle.steps
        for index, name, step, values, stored in self._writer.definitions([job.index for job in jobs]):
            spec, inputs = load_job_spec(stored)
            found[index] = PreparedJob(name, steps[step], values, spec, list(map(self._input, inputs)))
        return [found[job.index] for job in jobs]

    def _gather(self, number: int, by_params: bool) -> FileSet:
        group = self._groups[number]
        succeeded = (self.ids[m] for m in group["members"] if self._jobs[m].state == "succeeded")
        members = (Member(job, job) for job in succeeded)
        shared = group.get("shared", False)
        return gather(self._store, members, group["layout"], group["into"], by_params, shared=shared)

    def _with_upstream(self, job: Job, prepared: PreparedJob) -> PreparedJob | OuthaulError:
        try:
            with self._gathering:
                return prepared._replace(
                    upstream=[self._group(n, prepared.reads_manifests) for n in job.groups]
                )
        except OuthaulError as error:
            return error

    async def prepare(self, jobs: Sequence[Job]) -> Sequence[PreparedJob | OuthaulError]:
        """For jobs whose upstream results are all in."""
        prepared = self._read(jobs)
        if any(job.groups for job in jobs):
            return await asyncio.to_thread(lambda: list(map(self._with_upstream, jobs, prepared)))
        return prepared

    def remember(self, jobs: Mapping[int, PreparedJob]) -> None:
        """Call this before the attempts with these ids are sent."""
        if summaries := {
            number: merged_summary(job.upstream) for number, job in jobs.items() if job.upstream
        }:
            self._writer.save_upstream(summaries)

    def recall(self, attempts: Sequence[Attempt]) -> dict[int, PreparedJob]:
        """What an earlier controller sent these attempts, as far as their manifests tell of it."""
        return {
            attempt.id: job._replace(upstream=[FileSet((), self._writer.upstream(attempt.id))])
            for attempt, job in zip(attempts, self._read([attempt.job for attempt in attempts]), strict=True)
        }
