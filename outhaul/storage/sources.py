"""Reading an input, and checking that it is still what the run started with."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator

from outhaul.records import Source
from outhaul.storage import remote
from outhaul.storage.errors import SourceError, cause
from outhaul.storage.locations import local_path, redact


def read_source(source: Source) -> Iterator[bytes]:
    """Yield an input's bytes, blocking. Raises `SourceError` if it is unreadable or has changed.

    The last chunk comes only after the check, so whoever has `source.size` bytes has the right ones.
    """
    if not source.key:
        return
    changed = SourceError(f"the input {redact(source.url)} has changed since the run started")
    digest = hashlib.sha256()
    size = 0
    held = b""
    try:
        if source.version and _version(source.url) != source.version:
            raise changed
        for chunk in read_location(source.url):
            size += len(chunk)
            if size > source.size:
                raise changed
            if not source.version:
                digest.update(chunk)
            if held:
                yield held
            held = chunk
        intact = (
            _version(source.url) == source.version if source.version else digest.hexdigest() == source.key
        )
    except SourceError:
        raise
    except Exception as error:
        raise SourceError(f"cannot read the input {redact(source.url)}: {cause(error)}") from None
    if not intact or size != source.size:
        raise changed
    if held:
        yield held


def _version(url: str) -> str:
    return remote.look(*remote.connect(url)).version


def read_location(location: str) -> Iterator[bytes]:
    """The bytes at a path or URL, unchecked."""
    path = local_path(location)
    return remote.download(*remote.connect(location)) if path is None else read_file(path)


def read_file(path: str, offset: int = 0) -> Iterator[bytes]:
    # Opening a named pipe would otherwise wait for ever.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError("it is not a regular file")
        while chunk := os.pread(descriptor, remote.CHUNK, offset):
            offset += len(chunk)
            yield chunk
    finally:
        os.close(descriptor)


def measure(chunks: Iterable[bytes]) -> tuple[str, int]:
    """The SHA-256 and the size of some content."""
    digest = hashlib.sha256()
    size = 0
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
    return digest.hexdigest(), size
