"""Checking files against their size and SHA-256: as they arrive from a machine, and once they are stored."""

import hashlib
import stat
from collections.abc import Iterator, Mapping, Sequence

from outhaul.records import File
from outhaul.runner.wire import EMPTY_SHA256
from outhaul.storage.destinations.base import Destination
from outhaul.storage.destinations.folder import Folder
from outhaul.storage.errors import ChecksumMismatch, UnsafeResult, cause
from outhaul.storage.manifest import Manifest
from outhaul.storage.remote import CHUNK, Entry
from outhaul.storage.sources import measure

_MISSING = "is missing"
_ALTERED = "has other content"


def verify_size_and_hash(file: File, size: int, sha256: str) -> None:
    check_not_longer(file, size)
    if size < file.size:
        raise ChecksumMismatch(f"only {size:,} of the {file.size:,} bytes of {file.path!r} arrived")
    if sha256 != file.sha256:
        raise ChecksumMismatch(f"{file.path!r} arrived with another SHA-256 than it had on the machine")


def check_not_longer(file: File, size: int) -> None:
    if size > file.size:
        raise UnsafeResult(f"the machine sent more of {file.path!r} than the {file.size:,} bytes it declared")


def differences(destination: Destination, folder: str, manifest: Manifest, *, full: bool) -> Iterator[str]:
    """Name each file that differs. Unless `full`, an object store's own checksum saves a download."""
    return (
        f"{file.path} {how}" for file, how in _compare(destination, folder, manifest, manifest.files, full)
    )


def is_listed_intact(listing: Mapping[str, Entry], prefix: str, manifest: Manifest) -> bool:
    """Whether an object store's listing alone shows that a result, under `prefix` in it, is intact."""
    for file in manifest.files:
        name, version = manifest.stored(file.path)
        entry = listing.get(prefix + name)
        if file.sha256 and not (
            entry and entry.size == file.size and (not file.size or (version and version == entry.version))
        ):
            return False
    return True


def edited(destination: Destination, folder: str, manifest: Manifest, files: Sequence[File]) -> list[str]:
    """The stored names of those of these files that are there, and are not what was delivered."""
    changed = _compare(destination, folder, manifest, files, full=False) if files else ()
    return [manifest.stored(file.path).name for file, how in changed if file.sha256 and how != _MISSING]


def _compare(
    destination: Destination, folder: str, manifest: Manifest, files: Sequence[File], full: bool
) -> Iterator[tuple[File, str]]:
    if isinstance(destination, Folder):
        for file in files:
            if difference := _local_difference(destination, f"{folder}/{file.path}", file):
                yield file, difference
        return
    entries = destination.entries(folder)
    for file in files:
        if not file.sha256:
            continue
        name, version = manifest.stored(file.path)
        entry = entries.get(name)
        if entry is None or entry.size is None:
            yield file, _MISSING
        elif entry.size != file.size:
            yield file, _resized(entry.size, file)
        elif not file.size or (version and version == entry.version and not full):
            continue
        elif measure(destination.chunks(f"{folder}/{name}"))[0] != file.sha256:
            yield file, _ALTERED


def _local_difference(destination: Folder, path: str, file: File) -> str | None:
    try:
        status = destination.status(path)
        if not file.sha256:
            return None if stat.S_ISDIR(status.st_mode) else "is not a folder"
        if not stat.S_ISREG(status.st_mode):
            return "is not a file"
        if status.st_size != file.size:
            return _resized(status.st_size, file)
        if file.size > CHUNK:
            return None if measure(destination.chunks(path))[0] == file.sha256 else _ALTERED
        found = hashlib.sha256(destination.get(path)).hexdigest() if file.size else EMPTY_SHA256
        return None if found == file.sha256 else _ALTERED
    except (FileNotFoundError, NotADirectoryError):
        return _MISSING
    except OSError as error:
        return f"cannot be read: {cause(error)}"


def _resized(size: int, file: File) -> str:
    return f"has {size:,} bytes, not {file.size:,}"
