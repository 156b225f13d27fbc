"""`outhaul verify`: hashing a run's stored results again."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from outhaul.ledger.handle import RunHandle
from outhaul.ledger.views import read_numbered_jobs
from outhaul.operations.own_results import OwnResults, Whereabouts
from outhaul.storage.results import ResultStore


class Verified(NamedTuple):
    job: str
    whereabouts: Whereabouts
    differences: list[str]


def verify_run(handle: RunHandle) -> Iterator[Verified]:
    """Each result that the run made or reused, wherever it is now."""
    jobs = [(index, job) for index, job in read_numbered_jobs(handle) if job.state == "succeeded"]
    with closing(ResultStore(handle.spec["results"], handle.ledger.home, handle.id)) as store:
        own = OwnResults(handle, store)
        if jobs:
            own.require_folder()
        for index, job in jobs:
            found = own.find(index, job.id, reused=job.reused)
            yield Verified(job.id, found, store.verify(found.folder) if found.folder else [])
