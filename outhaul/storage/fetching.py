"""Bringing the files of staged results from their machine, in bounded memory."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from outhaul.records import File
from outhaul.storage.deliveries import Fetcher
from outhaul.storage.destinations.base import Writer
from outhaul.storage.errors import UnsafeResult
from outhaul.storage.staging import StagedResult, advance, clear
from outhaul.storage.verification import check_not_longer, verify_size_and_hash

SMALL_FILE = 256 << 10
BATCH_BYTES = 8 << 20
BATCH_FILES = 4096
STREAMS_AT_ONCE = 4
_WRITE_SIZE = 2 << 20


async def fetch(results: Sequence[StagedResult], fetcher: Fetcher) -> None:
    """Stage every file, except that the last batch of small ones stays in `received`, unchecked.

    So a harvest of small results needs just the one thread that then publishes it.
    """
    wanted = [(staged, file) for staged in results if not staged.error for file in staged.wanted]
    large = [item for item in wanted if item[1].size > SMALL_FILE]
    if large:
        queue = iter(large)
        async with asyncio.TaskGroup() as group:
            for _ in range(min(len(large), STREAMS_AT_ONCE)):
                group.create_task(_stream_each(queue, fetcher))
        # A result that filled the disk must make room for the others.
        await asyncio.to_thread(clear, [staged for staged in results if staged.error])
    holding: list[StagedResult] = []
    for batch in _batches([item for item in wanted if item[1].size <= SMALL_FILE]):
        if holding:
            await asyncio.to_thread(advance, holding, _stage)
        await _read(batch, fetcher)
        holding = list(dict.fromkeys(staged for staged, _ in batch))


def check_small_files(staged: StagedResult) -> None:
    for file, data in staged.received:
        if file.size:
            verify_size_and_hash(file, len(data), hashlib.sha256(data).hexdigest())


def _stage(staged: StagedResult) -> None:
    check_small_files(staged)
    staged.stage_received()


def _batches(wanted: Sequence[tuple[StagedResult, File]]) -> Iterator[list[tuple[StagedResult, File]]]:
    batch: list[tuple[StagedResult, File]] = []
    size = 0
    for staged, file in wanted:
        if len(batch) == BATCH_FILES or size + file.size > BATCH_BYTES:
            yield batch
            batch, size = [], 0
        if staged.error:
            staged.received.clear()
        else:
            batch.append((staged, file))
            size += file.size
    if batch:
        yield batch


async def _read(batch: Sequence[tuple[StagedResult, File]], fetcher: Fetcher) -> None:
    try:
        answers = await fetcher.read([staged.reference(file) for staged, file in batch])
        if len(answers) != len(batch):
            raise UnsafeResult(f"the machine sent {len(answers)} files when asked for {len(batch)}")
    except Exception as error:
        answers = [error] * len(batch)
    for (staged, file), answer in zip(batch, answers, strict=True):
        if isinstance(answer, Exception):
            staged.error = staged.error or answer
        elif not staged.error:
            staged.received.append((file, answer))


async def _stream_each(queue: Iterator[tuple[StagedResult, File]], fetcher: Fetcher) -> None:
    for staged, file in queue:
        if staged.error:
            continue
        sink = _Sink(staged, file)
        try:
            await _stream(staged, file, fetcher, sink)
        except Exception as error:
            staged.error = staged.error or error
        finally:
            await sink.close()


async def _stream(staged: StagedResult, file: File, fetcher: Fetcher, sink: "_Sink") -> None:
    chunks = fetcher.stream(staged.reference(file))
    gathered: list[bytes] = []
    size = passed_on = 0
    try:
        async for chunk in chunks:
            size += len(chunk)
            check_not_longer(file, size)
            gathered.append(chunk)
            if size - passed_on >= _WRITE_SIZE:
                await sink.add(gathered)
                gathered, passed_on = [], size
            if staged.error:
                return
    finally:
        if close := getattr(chunks, "aclose", None):
            with suppress(Exception):
                await close()
    await sink.add(gathered)
    await sink.finish(size)


class _Sink:
    """Hashes in one thread and writes in another, while the loop fetches what comes next."""

    def __init__(self, staged: StagedResult, file: File) -> None:
        self._staged = staged
        self._file = file
        self._digest = hashlib.sha256()
        self._writer: Writer | None = None
        self._hashing = ThreadPoolExecutor(1)
        self._writing = ThreadPoolExecutor(1)
        self._under_way: list[asyncio.Future[None]] = []

    async def add(self, chunks: list[bytes]) -> None:
        await asyncio.gather(*self._under_way)
        loop = asyncio.get_running_loop()
        self._under_way = [
            loop.run_in_executor(self._hashing, self._hash, chunks),
            self._in_writing_thread(lambda writer: writer.write(b"".join(chunks))),
        ]

    async def finish(self, size: int) -> None:
        await asyncio.gather(*self._under_way)
        verify_size_and_hash(self._file, size, self._digest.hexdigest())
        await self._in_writing_thread(lambda writer: writer.finish())

    async def close(self) -> None:
        # Queued behind any write under way, and carried out even if the wait for it is cancelled.
        abandoned = self._writing.submit(self._abandon)
        self._writing.shutdown(wait=False)
        self._hashing.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(abandoned))

    def _abandon(self) -> None:
        if self._writer:
            self._writer.abandon()

    def _hash(self, chunks: list[bytes]) -> None:
        for chunk in chunks:
            self._digest.update(chunk)

    def _in_writing_thread(self, step: Callable[[Writer], None]) -> asyncio.Future[None]:
        def write(staged: StagedResult) -> None:
            if self._writer is None:
                self._writer = staged.writer(self._file)
            step(self._writer)

        def guarded() -> None:
            advance([self._staged], write)

        return asyncio.get_running_loop().run_in_executor(self._writing, guarded)
