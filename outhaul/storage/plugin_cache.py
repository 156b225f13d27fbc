"""The packed archives of large plugins, kept between runs. Losing any of it only costs time."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from outhaul.home import write_private
from outhaul.runner.files import stamp

FORMAT = 1
MOST_BYTES = 10 << 30
KEPT_SECONDS = 30 * 86400


class Remembered(NamedTuple):
    state: str
    """A hash of what the source's files looked like from outside when they were packed."""
    digest: str
    stamp: str
    """That of the archive. Empty if only the digest was worked out."""


class PluginCache:
    """Each source and `setup` has one slot, so a new version takes the place of the old one.

    A run has its own link to an archive, which nothing that happens here can take away.
    """

    def __init__(self, folder: Path, source: str, setup: str | None) -> None:
        slot = hashlib.sha256(json.dumps([source, setup]).encode()).hexdigest()[:32]
        self._record = folder / f"{slot}.json"
        self._archive = folder / f"{slot}.tar"

    def recall(self, state: str) -> Remembered | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(self._record.read_bytes())
            if stored["format"] == FORMAT and stored["state"] == state:
                os.utime(self._record)
                return Remembered(state, stored["digest"], stored["stamp"])
        return None

    def link(self, remembered: Remembered, path: Path) -> bool:
        """Give the archive a new name, and say whether it is still the one that was remembered."""
        with suppress(OSError):
            os.link(self._archive, path)
            if stamp(path.stat()) == remembered.stamp:
                return True
            path.unlink()
        return False

    def remember(self, state: str, digest: str, archive: Path | None) -> None:
        with suppress(OSError):
            self._record.parent.mkdir(mode=0o700, exist_ok=True)
            self._archive.unlink(missing_ok=True)
            remembered = Remembered(state, digest, stamp(archive.stat()) if archive else "")
            write_private(self._record, json.dumps({"format": FORMAT, **remembered._asdict()}))
            if archive:
                os.link(archive, self._archive)

    def evict_others(self) -> None:
        """Remove the slots that have long been unused, and the least recently used of too many."""
        slots = []
        for record in self._record.parent.glob("*.json"):
            with suppress(OSError):
                archive = record.with_suffix(".tar")
                size = archive.stat().st_size if archive.exists() else 0
                slots.append((record.stat().st_mtime, size, record, archive))
        total = 0
        for used, size, record, archive in sorted(slots, reverse=True):
            total += size
            if record != self._record and (total > MOST_BYTES or time.time() - used > KEPT_SECONDS):
                total -= size
                with suppress(OSError):
                    archive.unlink(missing_ok=True)
                    record.unlink()
