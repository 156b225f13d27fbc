"""Reading an input, and checking that it is still what the run started with."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator

from outhaul.records import Source
from outhaul.storage import remote
from outhaul.storage.direct import is_in_bucket
from outhaul.storage.errors import Changed, SourceError, SourceOutage, cause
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
        if source.version:
            chunks = remote.download_version(*remote.connect(source.url), source.version)
        else:
            chunks = read_location(source.url)
        for chunk in chunks:
            size += len(chunk)
            if size > source.size:
                raise Changed
            if not source.version:
                digest.update(chunk)
            if held:
                yield held
            held = chunk
    except Changed:
        raise changed from None
    except Exception as error:
        kind = SourceOutage if is_in_bucket(source.url) and remote.may_pass(error) else SourceError
        raise kind(f"cannot read the input {redact(source.url)}: {cause(error)}") from None
    if size != source.size or not (source.version or digest.hexdigest() == source.key):
        raise changed
    if held:
        yield held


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
