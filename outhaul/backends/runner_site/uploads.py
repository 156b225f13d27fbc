"""Sending inputs to a machine's store of blobs."""

import asyncio
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from outhaul.backends.runner_site.dialer import Line
from outhaul.backends.runner_site.helper_pool import Declined, HelperPool, answer
from outhaul.errors import describe
from outhaul.runner import wire
from outhaul.storage.errors import SourceError

Reader = Callable[[], Iterable[bytes]]

# The answers to a whole batch must fit in the channel's buffer, since they are read only at its end.
_BATCH = 200
_MOST_SENDS = 4
_MOST_REMEMBERED = 50_000


class Uploads:
    def __init__(self, helpers: HelperPool) -> None:
        self._helpers = helpers
        self._stored: set[str] = set()
        self._turn = asyncio.Lock()

    def has(self, key: str) -> bool:
        return key in self._stored

    def doubt(self, keys: Iterable[str]) -> None:
        self._stored.difference_update(keys)

    async def send(self, readers: Mapping[str, Reader]) -> dict[str, str]:
        """Make sure that the machine has these blobs. Return why any could not be read or stored."""
        if self._stored.issuperset(readers):
            return {}
        problems: dict[str, str] = {}
        async with self._turn:
            keys = [key for key in readers if key not in self._stored]
            for start in range(0, len(keys), _BATCH):
                batch = {key: readers[key] for key in keys[start : start + _BATCH]}
                problems |= await self._helpers.use("upload", partial(_send_batch, batch))
            if len(self._stored) > _MOST_REMEMBERED:
                self._stored.clear()
            self._stored.update(key for key in readers if key not in problems)
        return problems


async def _send_batch(readers: Mapping[str, Reader], line: Line) -> dict[str, str]:
    line.send(("lacking", list(readers)))
    lacking = await answer(line)
    if type(lacking) is not list:
        raise wire.Garbled("the machine did not say which inputs it lacks")
    keys = [key for key in readers if key in lacking]
    problems: dict[str, str] = {}
    for _ in range(_MOST_SENDS):
        if not keys:
            break
        pieces = _encode({key: readers[key] for key in keys}, problems)
        while data := await asyncio.to_thread(_gather, pieces):
            await line.write(data)
        damaged = []
        for key in keys:
            try:
                if not await answer(line) and key not in problems:
                    damaged.append(key)
            except Declined as error:
                problems.setdefault(key, f"cannot store an input on the machine: {error}")
        keys = damaged
    return problems | dict.fromkeys(keys, "an input was damaged each time that it was sent to the machine")


def _encode(readers: Mapping[str, Reader], problems: dict[str, str]) -> Iterator[bytes]:
    for key, read in readers.items():
        yield wire.frame(("put", key))
        digest = hashlib.sha256()
        try:
            for block in read():
                digest.update(block)
                for offset in range(0, len(block), wire.LARGEST_CHUNK):
                    chunk = block[offset : offset + wire.LARGEST_CHUNK]
                    yield wire.CHUNK.pack(len(chunk))
                    yield chunk
        except (SourceError, OSError) as error:
            problems[key] = describe(error)
        yield wire.CHUNK.pack(0) + wire.frame(None if key in problems else digest.hexdigest())


def _gather(pieces: Iterator[bytes]) -> bytes:
    """Enough to be worth a trip to a thread."""
    gathered, size = [], 0
    for piece in pieces:
        gathered.append(piece)
        size += len(piece)
        if size >= wire.LARGEST_CHUNK:
            break
    return b"".join(gathered)
