"""A job's logs, from its machine while it runs and from the results afterwards."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack

from outhaul.backends import open_backend
from outhaul.backends.base import Backend, Context, Site, SiteError
from outhaul.core.model import FINAL
from outhaul.errors import BadInput, OuthaulError
from outhaul.ledger.handle import RunHandle
from outhaul.ledger.views import locate_attempt
from outhaul.ledger.writer import RunWriter
from outhaul.operations.own_results import OwnResults
from outhaul.planning.targets import BlockStore, load_run_target
from outhaul.storage.locations import redact
from outhaul.storage.results import ResultStore
from outhaul.values import STDERR, STDOUT

POLL = 0.5


async def read_logs(
    handle: RunHandle, job: int, blocks: BlockStore, tell: Callable[[str], None], *, follow: bool
) -> AsyncIterator[tuple[str, bytes]]:
    """Pieces of the job's two logs, each with its log's name. `tell` hears if a later run moved them."""
    async with AsyncExitStack() as stack:
        store = ResultStore(handle.spec["results"], handle.ledger.home, handle.id)
        stack.callback(store.close)
        sites, own = _Sites(handle, blocks, stack), OwnResults(handle, store)
        offsets, reading = {STDOUT: 0, STDERR: 0}, None
        while True:
            where = locate_attempt(handle, job)
            if where[0].endswith("*"):
                remedy = f"It has no logs. `outhaul status {handle.id} --jobs` says how it stands."
                raise BadInput(f"{where[0]} stands for jobs that have not been made", remedy=remedy)
            name, state, checkpoint, reused, attempt, folder, machine, offer = where
            # An attempt that starts from a checkpoint continues the logs of the one before.
            if attempt != reading and not checkpoint and state != "succeeded":
                offsets = dict.fromkeys(offsets, 0)
            reading = attempt
            if folder or reused:
                own.require_folder()
            if state == "succeeded":
                folder, story = own.find(job, name, reused=reused)
                if folder is None:
                    raise OuthaulError(f"the result of {name} in run {handle.id} was {story}")
                if story:
                    tell(f"The result of {name} in run {handle.id} was {story}. These are its own logs.")
            manifest = store.manifest(folder) if folder else None
            # A checkpoint goes as soon as there is a newer one.
            if folder and manifest is None and not folder.startswith(".checkpoints/"):
                raise OuthaulError(f"the logs of {name} are no longer at {redact(store.location(folder))}")
            for log in offsets:
                if manifest is not None and any(file.path == log for file in manifest.files):
                    for piece in store.read(folder, log, offsets[log]):
                        offsets[log] += len(piece)
                        yield log, piece
                elif attempt is not None and not folder:
                    try:
                        site = await sites.get(machine, offer)
                        while piece := await site.tail(attempt, log, offsets[log]):
                            offsets[log] += len(piece)
                            yield log, piece
                    except SiteError:
                        if locate_attempt(handle, job) == where:
                            raise
            if locate_attempt(handle, job) != where:
                continue
            if not follow or state in FINAL or state in ("paused", "held"):
                return
            await asyncio.sleep(POLL)


class _Sites:
    def __init__(self, handle: RunHandle, blocks: BlockStore, stack: AsyncExitStack) -> None:
        self._handle = handle
        self._blocks = blocks
        self._stack = stack
        self._backends: dict[int, Backend] = {}
        self._sites: dict[str, Site] = {}

    async def get(self, machine: str, offer: str) -> Site:
        handle = self._handle
        found = handle.offers[offer]
        if (number := found.target) not in self._backends:
            target = await load_run_target(handle, self._blocks, number)
            self._backends[number] = open_backend(
                target, Context(handle.ledger.home, handle.id, target=number)
            )
            self._stack.push_async_callback(self._backends[number].close)
        if machine not in self._sites:
            record = RunWriter(handle).machine_record(machine)
            if record is None:
                raise SiteError(f"{machine} no longer exists")
            self._sites[machine] = self._backends[number].site(machine, found, record, lambda changed: None)
            self._stack.push_async_callback(self._sites[machine].close)
        return self._sites[machine]
