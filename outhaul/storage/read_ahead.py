"""Reading many inputs in order, without waiting for a distant store's answers one after another."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from outhaul.records import Source
from outhaul.storage.locations import local_path
from outhaul.storage.sources import read_source

AT_ONCE = 32
_LARGEST = 1 << 20


def read_ahead(sources: Sequence[Source]) -> Iterator[Iterable[bytes]]:
    """Each one's `read_source`. Small remote ones are fetched before their turn."""
    with ThreadPoolExecutor(AT_ONCE) as pool:
        window: deque[Iterable[bytes]] = deque()
        for source in sources:
            chunks = read_source(source)
            is_early = source.size <= _LARGEST and local_path(source.url) is None
            window.append(_awaited(pool.submit(list, chunks)) if is_early else chunks)
            if len(window) > 2 * AT_ONCE:
                yield window.popleft()
        yield from window


def _awaited(future: Future[list[bytes]]) -> Iterator[bytes]:
    yield from future.result()
