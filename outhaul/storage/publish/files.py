"""Placing and removing one published file. It appears whole or not at all."""

import errno
import fcntl
import hashlib
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from outhaul.records import Source
from outhaul.runner.files import mode_of, stamp
from outhaul.storage.destinations.folder import with_parents
from outhaul.storage.errors import SourceError
from outhaul.storage.locations import local_path, parents, redact
from outhaul.storage.sources import measure, read_file

_FICLONE = 0x40049409


class Stopped(Exception):
    """The run does not wait for the end of a large file."""


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_link_to(source: Source, status: os.stat_result) -> bool:
    original = local_path(source.url)
    found = None if original is None else status_of(original)
    return found is not None and os.path.samestat(found, status)


class Files:
    """`owner` keeps its drafts apart from others'. `on_written` hears of bytes, on the caller's thread."""

    def __init__(self, owner: str, on_written: Callable[[int], None]) -> None:
        self.stopped = False
        self._owner = owner
        self._on_written = on_written

    def _draft(self, path: str) -> str:
        """The same in each run, so that what a crash has left is found again."""
        key = hashlib.sha256(os.fsencode(self._owner + path)).hexdigest()[:16]
        return f"{os.path.dirname(path)}/.outhaul-partial-{key}"

    def _until_stopped(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if self.stopped:
                raise Stopped
            yield chunk

    def content(self, path: str, status: os.stat_result) -> str | None:
        """The SHA-256 of a file, "" for a folder, and None for anything else."""
        if stat.S_ISREG(status.st_mode):
            return measure(self._until_stopped(read_file(path)))[0]
        return "" if stat.S_ISDIR(status.st_mode) else None

    def place(self, source: Source, chunks: Iterable[bytes], path: str, replaces: str | None) -> str:
        """Return the new file's stamp. Raises `FileExistsError` unless `replaces` is that of what is there.

        `chunks` are read only if the source can be neither linked nor cloned.
        """
        if self.stopped:
            raise Stopped
        if not source.key:
            os.makedirs(path, exist_ok=True)
            return ""
        draft = self._draft(path)
        self.drop_draft(path)
        try:
            self._write(source, chunks, draft)
            made = os.lstat(draft)
            if made.st_size != source.size:
                raise _damaged(source)
            _rename(draft, path, replaces)
        finally:
            self.drop_draft(path)
        return stamp(made)

    def _write(self, source: Source, chunks: Iterable[bytes], draft: str) -> None:
        original = local_path(source.url)
        if original is not None:
            with suppress(OSError):
                with_parents(draft, lambda draft: os.link(original, draft))
                return
        mode = mode_of(source)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(with_parents(draft, lambda draft: os.open(draft, flags, mode)), "wb") as file:
            if original is None or not _clone(original, file.fileno()):
                digest = hashlib.sha256()
                for chunk in self._until_stopped(chunks if source.size else ()):
                    digest.update(chunk)
                    self._on_written(file.write(chunk))
                if digest.hexdigest() != source.key:
                    raise _damaged(source)
            file.flush()
            os.fsync(file.fileno())

    def drop_draft(self, path: str) -> None:
        with suppress(OSError):
            os.unlink(self._draft(path))

    def remove(self, path: str, folder: str) -> None:
        """Remove a file or an empty folder, and the folders that this leaves empty inside `folder`."""
        if not os.path.isdir(path):
            os.unlink(path)
        name = os.path.relpath(path, folder)
        for inner in (name, *parents(name)):
            with suppress(OSError):
                os.rmdir(f"{folder}/{inner}")


def _clone(original: str, target: int) -> bool:
    with suppress(OSError), open(original, "rb", buffering=0) as file:
        if sys.platform == "linux":
            fcntl.ioctl(target, _FICLONE, file.fileno())
            return True
    return False


def _damaged(source: Source) -> SourceError:
    return SourceError(f"{redact(source.url)} is no longer what its job made")


def _rename(draft: str, path: str, replaces: str | None) -> None:
    if replaces is None:
        # Unlike a rename, this fails if someone else has got there first. Some disks have no links.
        with suppress(OSError):
            os.link(draft, path)
            return
    if (there := status_of(path)) and stamp(there) != replaces:
        raise FileExistsError(errno.EEXIST, "another program has just written it")
    os.rename(draft, path)
