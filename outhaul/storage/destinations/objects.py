"""Results at an fsspec URL. Only calls that take one literal path are used: the others expand globs."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from itertools import takewhile
from typing import Any, TypeVar

import fsspec

from outhaul.storage import remote
from outhaul.storage.destinations.base import Destination
from outhaul.storage.destinations.s3_copy import copy_object
from outhaul.storage.locations import escape, is_web, locate, parents
from outhaul.storage.remote import Entry, request, turn

T = TypeVar("T")
R = TypeVar("R")

REQUESTS_AT_ONCE = 32
_MOST_PARTS = 9_000
# These need no folder to be made for a file. Asking one of them to make one may make a bucket.
_FLAT = {"s3", "gs", "abfs", "memory"}
# Not UTF-8, not allowed in the XML of a listing, or read by s3fs as a version.
_UNSTORABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]|\?versionId=")
# Azure turns a backslash into a slash, and drops a final dot.
_UNSTORABLE_IN_AZURE = re.compile(r"\\|\.$")


class ObjectStore(Destination):
    local = False

    def __init__(self, url: str) -> None:
        self.url = url
        self._filesystem, self._root = remote.connect(url)
        protocol = self._filesystem.protocol
        self._protocols = {protocol} if isinstance(protocol, str) else set(protocol)
        self.identity = f"{min(self._protocols)}://{self._root}"
        self._azure = "abfs" in self._protocols
        if self._azure:
            self.former_identity = self.identity
            self.identity = f"abfs://{self._filesystem.account_name}/{self._root.rstrip('/')}"
        self._flat = bool(self._protocols & _FLAT)
        self._worker = threading.local()

    @property
    def filesystem(self) -> Any:
        return self._filesystem

    @property
    def hierarchical(self) -> bool:
        """Whether this is, or may be, an Azure account where a file's folders stay after it has gone."""
        return self._azure and request(self._filesystem, "is_hierarchical", self._root) is not False

    def each(self, call: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if len(items) < 2 or not self._filesystem.async_impl or hasattr(self._worker, "busy"):
            return super().each(call, items)
        with ThreadPoolExecutor(
            REQUESTS_AT_ONCE, initializer=setattr, initargs=(self._worker, "busy", 1)
        ) as pool:
            return list(pool.map(call, items))

    def name_for(self, path: str) -> str:
        return "/".join(part if self._holds(part) else escape(part) for part in path.split("/"))

    def _holds(self, name: str) -> bool:
        if _UNSTORABLE.search(name) or (self._azure and _UNSTORABLE_IN_AZURE.search(name)):
            return False
        # Some file systems parse every path as a URL, and lose what follows "#" or "?".
        return bool(self._filesystem._strip_protocol(self.at(name)).endswith(name))

    def at(self, path: str) -> str:
        """The path that `filesystem` knows a file of the results by."""
        return locate(self._root, path) if self._root else path

    def _make_parents(self, path: str) -> None:
        if not self._flat:
            request(self._filesystem, "makedirs", self.at(path).rpartition("/")[0], exist_ok=True)

    def probe(self) -> None:
        if is_web(self.url):
            raise OSError("a web address can only be read")
        existed = self._flat or self.exists("")
        new_folders = self._missing_azure_folders()
        name = f".outhaul-probe-{os.urandom(6).hex()}"
        try:
            self.put(name, b"\n")
        except Exception:
            with suppress(Exception), turn(self._filesystem):
                self._filesystem.rm_file(self.at(name))
            raise
        self.remove(name)
        if not existed:
            self.prune([""])
        self._prune_azure(new_folders)

    def _missing_azure_folders(self) -> list[str]:
        """The root and the folders above it, as far as a first file would bring them into being."""
        in_container = list(parents(f"{self._root.rstrip('/')}/"))[:-1] if self.hierarchical else []
        return list(takewhile(lambda folder: not self._has(folder), in_container))

    def exists(self, path: str) -> bool:
        return self._has(self.at(path))

    def _has(self, full_path: str) -> bool:
        try:
            remote.look(self._filesystem, full_path)
        except FileNotFoundError:
            return False
        return True

    def entries(self, folder: str) -> dict[str, Entry]:
        return remote.listing(self._filesystem, self.at(folder))

    def get(self, path: str) -> bytes:
        # Otherwise s3fs asks for the size first.
        options = {"max_concurrency": 1} if "s3" in self._protocols else {}
        return bytes(request(self._filesystem, "cat_file", self.at(path), **options))

    def chunks(self, path: str, offset: int = 0) -> Iterator[bytes]:
        return remote.download(self._filesystem, self.at(path), offset)

    def put(self, path: str, data: bytes, mode: int = 0o666) -> None:
        self._make_parents(path)
        request(self._filesystem, "pipe_file", self.at(path), data)

    def create(self, path: str, data: bytes) -> None:
        """Write a file only if there is none, where the store can tell. Raises `FileExistsError`."""
        self._make_parents(path)
        try:
            with turn(self._filesystem):
                self._filesystem.pipe_file(self.at(path), data, mode="create")
        except Exception as error:
            # Stores disagree on how to say that the condition failed, and some have no conditions.
            if self.exists(path):
                raise FileExistsError(path) from error
            self.put(path, data)

    def writer(self, path: str, size: int, mode: int = 0o666) -> "_ObjectWriter":
        self._make_parents(path)
        block = max(remote.BLOCK, size // _MOST_PARTS)
        file = request(self._filesystem, "open", self.at(path), "wb", block_size=block)
        return _ObjectWriter(file, turn(self._filesystem))

    def make_folder(self, path: str) -> None:
        if "s3" in self._protocols:
            self.put(f"{path}/", b"")
        elif not self._flat:
            self._make_parents(f"{path}/")
        elif self._azure and request(self._filesystem, "is_hierarchical", self._root):
            request(self._filesystem, "make_folder", self.at(path))

    def copy(self, source: str, target: str) -> None:
        self._make_parents(target)
        if "s3" in self._protocols:
            copy_object(self._filesystem, self.at(source), self.at(target))
            return
        if self._flat:
            request(self._filesystem, "cp_file", self.at(source), self.at(target))
            return
        # SFTP and FTP cannot copy.
        writer = self.writer(target, 0)
        try:
            for chunk in self.chunks(source):
                writer.write(chunk)
            writer.finish()
        finally:
            writer.abandon()

    def move(self, source: str, target: str) -> None:
        if self._flat or type(self._filesystem).mv is fsspec.AbstractFileSystem.mv:
            self.copy(source, target)
            self.remove(source)
        else:
            self._make_parents(target)
            with turn(self._filesystem):
                self._filesystem.mv(self.at(source), self.at(target))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            request(self._filesystem, "rm_file", self.at(path))

    def prune(self, folders: Iterable[str]) -> None:
        if self._azure:
            self._prune_azure(map(self.at, folders))
            return
        for folder in sorted(set(folders), reverse=True):
            with suppress(OSError), turn(self._filesystem):
                if "s3" in self._protocols:
                    self.remove(f"{folder}/")
                elif not self._flat:
                    self._filesystem.rmdir(self.at(folder))

    def _prune_azure(self, full_paths: Iterable[str]) -> None:
        staying: set[str] = set()
        for folder in sorted(set(full_paths), reverse=True):
            # As on a disk, a folder that cannot be removed is no reason to fail.
            with suppress(Exception):
                if folder in staying or not self.hierarchical:
                    continue
                if not request(self._filesystem, "remove_folder", folder):
                    staying.update(parents(folder))

    def clear(self, folder: str) -> None:
        entries = self.entries(folder)
        files = [f"{folder}/{name}" for name, entry in entries.items() if entry.kind != "folder"]
        self.each(self.remove, files)
        if self._azure or not self._flat:
            inner = (name for name, entry in entries.items() if entry.kind == "folder")
            self.prune([folder, *(f"{folder}/{name}" for name in inner)])


class _ObjectWriter:
    def __init__(self, file: Any, turn: AbstractContextManager[object]) -> None:
        self._file = file
        self._turn = turn

    def write(self, data: bytes) -> None:
        with self._turn:
            self._file.write(data)

    def finish(self) -> None:
        with self._turn:
            self._file.close()
        self._file = None

    def abandon(self) -> None:
        if self._file is None:
            return
        # The parts of an unfinished upload are billed until it is discarded.
        with suppress(Exception), self._turn:
            if isinstance(self._file, fsspec.spec.AbstractBufferedFile):
                self._file.closed = True
                self._file.discard()
            else:
                self._file.close()
