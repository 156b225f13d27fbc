"""A machine's side of a delivery, held in memory."""

import asyncio
import hashlib

import pytest

from outhaul.records import File
from outhaul.storage.fetching import SMALL_FILE
from outhaul.storage.results import Delivery

LARGE = bytes(range(256)) * (SMALL_FILE // 256 + 1)
LOGS = {"stdout.log": b"", "stderr.log": b""}

only_local = pytest.mark.parametrize("place", ["local"], indirect=True)
only_s3 = pytest.mark.parametrize("place", [pytest.param("s3", marks=pytest.mark.slow)], indirect=True)
without_s3 = pytest.mark.parametrize("place", ["local", "shelf"], indirect=True)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Machine:
    def __init__(self):
        self.disk = {}
        self.reads = []
        self.attempts = 0

    def delivery(self, folder, contents, fingerprint="one"):
        """An attempt that left these files. None is an empty folder, and a `.sh` file is executable."""
        self.attempts += 1
        files = []
        for path, content in contents.items():
            self.disk[self.attempts, path] = content
            if content is None:
                files.append(File(path, 0, ""))
            else:
                files.append(File(path, len(content), sha256(content), path.endswith(".sh")))
        return Delivery(folder, self.attempts, 0, files, {"job": folder, "fingerprint": fingerprint})

    def deliver(self, store, *deliveries):
        return asyncio.run(store.deliver(deliveries, self))

    def path_of(self, file):
        return None

    async def read(self, files):
        self.reads.append(files)
        return [self.disk[file.attempt, file.file.path] for file in files]

    async def stream(self, file):
        content = self.disk[file.attempt, file.file.path]
        if isinstance(content, Exception):
            yield b"\0"
            raise content
        for start in range(0, len(content), 100_000):
            yield content[start : start + 100_000]


def deliver(store, folder, contents, fingerprint="one"):
    machine = Machine()
    [error] = machine.deliver(store, machine.delivery(folder, contents, fingerprint))
    if error:
        raise error
