"""The one way in which a job's final state changes."""

from collections.abc import Iterable

from outhaul.core.records import Job
from outhaul.core.state import State


def fail_vanished(state: State, jobs: Iterable[Job]) -> None:
    """These jobs succeeded, but their results were gone by the end of the run."""
    for job in jobs:
        state.counts[job.state] -= 1
        state.counts["failed"] += 1
        job.state, job.reused, job.reason = "failed", False, "its result was removed during the run"
        state.changes.jobs.add(job)
