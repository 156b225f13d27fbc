"""The files from which jobs get their inputs, and whether each still has the content that its key names."""

from __future__ import annotations

import os
import stat
import threading
from weakref import WeakValueDictionary

from outhaul.records import Source

from . import input_cache, seals
from .blobs import Blobs
from .files import ABSENT, TooSlow, copy, hash_open_file, mode_of, stamp
from .layout import Layout


class BlobGone(Exception):
    """It has changed or vanished, and must be sent again."""


class OriginChanged(Exception):
    """The message is the reason why the attempt fails."""


def is_untouched(before: os.stat_result, now: os.stat_result) -> bool:
    """A tool may put a file's time back, but not its ctime. That also moves when it gains or loses a name."""
    same_ctime = before.st_ctime_ns == now.st_ctime_ns
    return stamp(before) == stamp(now) and (same_ctime or before.st_nlink != now.st_nlink)


def _sha256_of(path: str, size: int) -> str | None:
    """None unless it is a regular file of that size."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size != size:
            return None
        return hash_open_file(descriptor, size)[1]
    finally:
        os.close(descriptor)


class Originals:
    """Attempts that use one file at the same time have one `Original`, so that a doubt is settled once."""

    def __init__(self, layout: Layout, blobs: Blobs) -> None:
        self.layout = layout
        self.blobs = blobs
        self._lock = threading.Lock()
        self._in_use: WeakValueDictionary[tuple[str, str], Original] = WeakValueDictionary()
        self.hashed: set[Original] = set()
        """These stay, for later attempts."""

    def of(self, source: Source) -> Original:
        with self._lock:
            original = self._in_use.get((source.origin, source.key))
            if original is None:
                original = self._in_use[source.origin, source.key] = Original(self, source)
            return original


class Original:
    """A blob, or an input where the user has it. Its methods may be called from several threads."""

    def __init__(self, originals: Originals, source: Source) -> None:
        self._originals = originals
        self._source = source
        self.path = source.origin or originals.layout.blob(source.key)
        self._lock = threading.RLock()
        self._sha256 = None if source.version else source.key
        self._status: os.stat_result | None = None
        self._intact = False
        self._shown: tuple[int, int, int, int] | None = None
        """The mode and time that its links were asked to show, and those that the file system then gave."""
        self.linked: set[int] = set()
        """The attempts that have links to it."""
        self.changes = 0
        """How often it has been found to have other content."""

    def check(self, source: Source, *, quick: bool = False) -> os.stat_result | None:
        """Its status, if it is intact. With `quick`, it raises `TooSlow` if that takes more than a look."""
        if not self._lock.acquire(blocking=not quick):
            raise TooSlow
        try:
            return self._check(source, quick)
        finally:
            self._lock.release()

    def require(self, source: Source) -> os.stat_result:
        status = self.check(source)
        if status is None:
            raise self._changed()
        return status

    def has_content_of(self, path: str) -> bool:
        try:
            return self._sha256 is not None and _sha256_of(path, self._source.size) == self._sha256
        except OSError as error:
            if error.errno in ABSENT:
                return False
            raise

    def copy(self, source: Source, target: str) -> bool:
        """As `files.copy`, and it makes sure of the content."""
        before = self.require(source)
        try:
            cloned = copy(self.path, target, source)
            after = os.stat(self.path)
        except OSError:
            self.require(source)
            raise
        steady = is_untouched(before, after) or (not source.origin and seals.is_sealed(after))
        if not (steady or self.has_content_of(target)):
            self.require(source)
            raise self._changed()
        return cloned

    def link(self, source: Source, target: str, time: int, attempt: int) -> int | None:
        """Return `changes`, or None if the job cannot see it as it should, and needs a copy.

        A blob is dated `time`, in nanoseconds, and an origin is left as it is.
        """
        with self._lock:
            status = self.require(source)
            if source.origin:
                suits = bool(status.st_mode & stat.S_IXUSR) == source.executable
            else:
                if self._sha256 is None:
                    # Its key is no hash, and a `touch` must still be told from a write.
                    self._originals.hashed.add(self)
                    self._sha256 = _sha256_of(self.path, source.size)
                suits = self._show(self.require(source), mode_of(source) & 0o555, time)
            if not suits:
                return None
            os.symlink(self.path, target)
            self.linked.add(attempt)
            return self.changes

    def _show(self, status: os.stat_result, mode: int, time: int) -> bool:
        if self.linked and self._shown:
            return self._shown == (mode, time, status.st_mode, status.st_mtime_ns)
        names = 1 + input_cache.count_names(self._originals.layout, self._source.key)
        if not seals.prepare_for_links(self.path, mode, time, names):
            return False
        self._status = status = os.stat(self.path)
        self._shown = mode, time, status.st_mode, status.st_mtime_ns
        return True

    def _check(self, source: Source, quick: bool) -> os.stat_result | None:
        before, status = self._status, None
        try:
            status = os.stat(self.path)
        except OSError as error:
            if error.errno not in ABSENT:
                raise
        if status is None:
            intact = False
        elif before and is_untouched(before, status):
            intact = self._intact
        elif self._looks_intact(source, status) and not (before and self.linked and self._sha256):
            intact = True
        elif quick:
            raise TooSlow
        else:
            self._originals.hashed.add(self)
            intact = self.has_content_of(self.path)
        self._status, self._intact = status, intact
        if intact:
            return status
        self.changes += 1
        if not source.origin:
            self._status = self._shown = None
            self._originals.blobs.discard(source.key)
        return None

    @staticmethod
    def _looks_intact(source: Source, status: os.stat_result) -> bool:
        if source.origin:
            return stamp(status) == source.stamp
        return seals.is_sealed(status) and status.st_size == source.size

    def _changed(self) -> Exception:
        if self._source.origin:
            return OriginChanged(f"the input {self.path} has changed since the run started")
        return BlobGone()
