"""A run's unfinished uploads to its results."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from outhaul.records import File
from outhaul.storage.destinations.base import Destination
from outhaul.storage.direct import find_bucket
from outhaul.storage.direct.base import Upload, part_size
from outhaul.storage.direct.s3 import S3Bucket, S3Upload
from outhaul.storage.errors import DestinationError
from outhaul.storage.locations import parents


class Pending(NamedTuple):
    """An upload, and the paths in the results of its file and of what stands for the upload itself."""

    upload: Upload
    path: str
    own: str
    tags: Sequence[str] = ()
    """Those of its parts, once it has them all."""
    is_resumable: bool = True
    """Whether the next try at its delivery finds it again."""


class Uploads:
    """Its methods block. `folder` is the run's own, in the results."""

    def __init__(self, destination: Destination, folder: str) -> None:
        self.bucket, self._root = find_bucket(destination.url)
        self._destination = destination
        self._folder = folder
        self._clearings = 0
        self.tags_are_md5 = False
        """Whether the store has been seen to list each part with its MD5."""

    def _key(self, path: str) -> str:
        return f"{self._root}/{path}" if self._root else path

    def open(self, path: str, file: File) -> Pending:
        """The upload of this content to this path, with the parts that any earlier controller got there."""
        own = f"{self._folder}/{hashlib.sha256(os.fsencode(f'{path} {file.sha256}')).hexdigest()}"
        return self._open(path, own)

    def trial(self) -> Pending:
        own = f"{self._folder}/trial-{os.urandom(8).hex()}"
        return self._open(f"{own}.data", own)

    def writer(self, path: str, size: int) -> "PartWriter | None":
        """For a file that passes through this process, on a store that can hold back its final key."""
        if not isinstance(self.bucket, S3Bucket):
            return None
        own = f"{self._folder}/relay-{os.urandom(8).hex()}"
        pending = self._open(path, own)
        assert isinstance(pending.upload, S3Upload)
        return PartWriter(pending.upload, pending, part_size(size))

    def _open(self, path: str, own: str) -> Pending:
        clearings = self._clearings
        upload = self.bucket.upload(self._key(path), self._key(own))
        if clearings != self._clearings:
            upload.abandon()
            raise DestinationError("the run let go of its results during the delivery")
        return Pending(upload, path, own)

    def finish(self, pending: Pending) -> None:
        pending.upload.finish(pending.tags)
        if not pending.upload.is_in_place:
            self._destination.move(pending.own, pending.path)

    def abandon_all(self) -> None:
        self._clearings += 1
        self.bucket.abandon_all(self._key(self._folder))
        if not isinstance(self.bucket, S3Bucket):
            self._destination.prune([self._folder, *parents(self._folder)])


class PartWriter:
    """A `Writer` whose `finish` leaves the file complete, and still unseen."""

    def __init__(self, upload: S3Upload, pending: Pending, part_size: int) -> None:
        self._upload = upload
        self._part_size = part_size
        self._buffer = bytearray()
        self._tags: list[str] = []
        self._is_whole = False
        self.pending = pending._replace(tags=self._tags, is_resumable=False)

    def write(self, data: bytes) -> None:
        self._buffer += data
        while len(self._buffer) >= self._part_size:
            self._put()

    def _put(self) -> None:
        with memoryview(self._buffer) as view:
            part = bytes(view[: self._part_size])
        del self._buffer[: self._part_size]
        self._tags.append(self._upload.put(len(self._tags) + 1, part))

    def finish(self) -> None:
        if self._buffer:
            self._put()
        self._is_whole = True

    def abandon(self) -> None:
        if not self._is_whole:
            # What cannot be removed now is removed when the run lets go of its results.
            with suppress(Exception):
                self._upload.abandon()
