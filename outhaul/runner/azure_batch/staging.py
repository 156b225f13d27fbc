"""Bringing plugins and inputs to a Batch node, once for all of its tasks."""

from __future__ import annotations

import base64
import fcntl
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from outhaul.records import AttemptSpec
from outhaul.runner import temporary
from outhaul.runner.layout import Layout, free_bytes, make_private, names_in, remove
from outhaul.runner.plugins import Plugins

from . import protocol
from .storage import Storage, StorageError

_TRIES = 3


class Staging:
    def __init__(self, storage: Storage, layout: Layout, bundle: Mapping[str, Any]) -> None:
        self._storage = storage
        self._layout = layout
        self._bundle = bundle
        self._cache = f"{layout.root}/downloads"
        self._locks = f"{layout.root}/locks"
        make_private(self._cache, self._locks)

    def plugin(self, digest: str, environment: Mapping[str, str]) -> str:
        """Its folder. Raises `SetupError`."""
        plugins = Plugins(self._layout.root)
        if folder := plugins.find(digest):
            return folder
        name, setup, size, sha256 = self._bundle["plugins"][digest]
        archive = self._layout.blob(f"plugin-{digest}")
        self._fetch(protocol.PLUGINS + digest, size, sha256, archive)
        return plugins.install(digest, name, setup, archive, environment)

    def inputs(self, spec: AttemptSpec) -> None:
        for entry in (*spec.inputs, *spec.restore):
            path = self._layout.blob(entry.key)
            if not entry.key or os.path.exists(path):
                continue
            if entry.key in self._bundle["inline"]:
                with open(path, "wb") as file:
                    file.write(base64.b64decode(self._bundle["inline"][entry.key]))
            else:
                self._fetch(protocol.INPUTS + entry.key, entry.size, self._bundle["stored"][entry.key], path)

    def tidy(self) -> None:
        """Drop this task's files. Downloads stay for other tasks, until they crowd the disk."""
        temporary.remove_all(self._layout)
        remove(self._layout.folder)
        unused = []
        for name in names_in(self._cache):
            with suppress(OSError):
                info = os.stat(f"{self._cache}/{name}")
                if info.st_nlink == 1 and not name.endswith(".part"):
                    unused.append((info.st_ctime, info.st_size, name))
        total = sum(size for _, size, _ in unused)
        for _, size, name in sorted(unused):
            if total <= free_bytes(self._cache) // 2:
                break
            remove(f"{self._cache}/{name}")
            total -= size

    @contextmanager
    def _turn(self, sha256: str) -> Iterator[None]:
        with open(f"{self._locks}/{sha256[:3]}", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _fetch(self, blob: str, size: int, sha256: str, path: str) -> None:
        cached = f"{self._cache}/{sha256}"
        with self._turn(sha256):
            with suppress(FileNotFoundError):
                os.link(cached, path)
                return
            for _ in range(_TRIES):
                digest = hashlib.sha256()
                with open(f"{cached}.part", "wb") as file:
                    for chunk in self._storage.download(blob, size):
                        digest.update(chunk)
                        file.write(chunk)
                    file.flush()
                    os.fsync(file.fileno())
                if digest.hexdigest() == sha256:
                    os.link(f"{cached}.part", path)
                    os.rename(f"{cached}.part", cached)
                    return
        raise StorageError(f"{blob} arrived damaged {_TRIES} times")
