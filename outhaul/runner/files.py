"""Filling a job's folder, and listing what the job left in it."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from outhaul.records import AttemptSpec, File

from .layout import Layout, delivered_name, explain, names_in, own_name
from .wire import EMPTY_SHA256, LOGS

CHANGED = "it has changed since the job ended"
MOST_FILES = 250_000
_MOST_NAME_BYTES = 64 << 20
_FICLONE = 0x40049409
_BLOCK = 1 << 20
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ENAMETOOLONG)

QUICK_BYTES = 512 << 10
FILE_COST = 16 << 10
"""Work on files is counted in bytes, and is done on the loop only if it comes to less than `QUICK_BYTES`."""


class TooSlow(Exception):
    """This listing needs a thread."""


class Unlistable(Exception):
    """The message is the reason why the attempt fails."""


def copy(source: str, target: str, executable: bool = False) -> None:
    """Make a new file that shares no inode, so that a job cannot change the original."""
    mode = 0o777 if executable else 0o666
    with open(source, "rb", buffering=0) as reader, open(
        os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb"
    ) as writer:
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.ioctl(writer, _FICLONE, reader.fileno())
                return
        while block := reader.read(_BLOCK):
            writer.write(block)


def input_time(started: float) -> int:
    """The modification time of an attempt's inputs. A file that still has it was not written by the job."""
    return int(started) - 2


def _inside(folder: str, name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError(f"{name} is outside the job's folder")
    return f"{folder}/{name}"


def is_slow_to_prepare(spec: AttemptSpec) -> bool:
    if not (spec.inputs or spec.restore):
        return False
    return sum(entry.size + FILE_COST for entry in (*spec.inputs, *spec.restore)) > QUICK_BYTES


def prepare(layout: Layout, spec: AttemptSpec, stamp: int) -> None:
    folder = layout.job(spec.attempt)
    if spec.inputs or spec.restore:
        entries = {_inside(folder, entry.name): entry for entry in spec.inputs}
        for entry in spec.restore:
            log = entry.name in LOGS
            path = layout.log(spec.attempt, entry.name) if log else _inside(folder, own_name(entry.name))
            entries[path] = entry
        for parent in {os.path.dirname(path) if entry.key else path for path, entry in entries.items()}:
            if parent != folder:
                os.makedirs(parent, exist_ok=True)
        for path, entry in entries.items():
            if entry.key:
                copy(layout.blob(entry.key), path, entry.executable)
                os.utime(path, (stamp, stamp))
    for path, _ in spec.outputs:
        if "/" in path:
            parents = path.rstrip("/").split("/")[:-1]
            while any("*" in part or "?" in part for part in parents):
                parents.pop()
            os.makedirs(_inside(folder, "/".join(parents)), exist_ok=True)


def hash_open_file(descriptor: int, expected_size: int) -> tuple[int, str]:
    digest = hashlib.sha256()
    size = 0
    while block := os.read(descriptor, min(expected_size + 4096, _BLOCK)):
        digest.update(block)
        size += len(block)
    return size, digest.hexdigest()


def damage(path: str, size: int, sha256: str) -> str | None:
    """How a file differs from what was reported of it, if it does."""
    if not sha256 or not size:
        return None
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            intact = os.fstat(file.fileno()).st_size == size
            intact = intact and hash_open_file(file.fileno(), size) == (size, sha256)
    except OSError as error:
        # A file that cannot be read just now may well be whole, and must not be given up.
        return explain(error) if error.errno in _ABSENT else None
    return None if intact else CHANGED


class Listing:
    """Files of one job's folder, hashed. With `quick`, it raises `TooSlow` before it does much work."""

    def __init__(self, folder: str, *, quick: bool = False) -> None:
        self._folder = folder
        self._budget = QUICK_BYTES if quick else 1 << 62
        self._name_bytes = 0
        self._unchanged: int | None = None
        self._lenient = False
        self.files: dict[str, File] = {}

    def add_declared(self, paths: Iterable[tuple[str, bool]]) -> str | None:
        """Add files, folders and globs, following links. Return the first required one that is missing."""
        missing = None
        for path, optional in paths:
            name = os.path.normpath(path)
            found = self._add("" if name == "." else name, (), None)
            if not found and any(character in name for character in "*?["):
                found = sum(self._add(match, (), None) for match in self._glob("", name.split("/"), ())) > 0
            if not (found or optional or missing):
                missing = path
        return missing

    def add_leftovers(self, outputs: Sequence[tuple[str, bool]], unchanged: int) -> None:
        """Add all that a job wrote and that can be read. Only an output's link may lead out of the folder."""
        self._unchanged, self._lenient = unchanged, True
        with suppress(Unlistable, RecursionError, ValueError):
            self.add_declared(outputs)
            self._add("", (), os.path.realpath(self._folder) + "/")

    def add_log(self, name: str, path: str | None) -> None:
        """`path` is None for a log that is known to be empty."""
        self.files[name] = File(name, 0, EMPTY_SHA256, False)
        if path:
            with suppress(OSError), open(path, "rb", buffering=0) as file:
                size = os.fstat(file.fileno()).st_size
                self._spend(size)
                self.files[name] = File(name, *hash_open_file(file.fileno(), size), False)

    def _spend(self, cost: int) -> None:
        self._budget -= cost + FILE_COST
        if self._budget < 0:
            raise TooSlow

    def _add(self, name: str, above: tuple[tuple[int, int], ...], within: str | None) -> bool:
        path = f"{self._folder}/{name}"
        delivered = delivered_name(name)
        if delivered in self.files:
            return True
        try:
            if within and not (os.path.realpath(path) + "/").startswith(within):
                return False
            info = os.stat(path)
            if stat.S_ISREG(info.st_mode):
                if info.st_mtime != self._unchanged:
                    self._spend(info.st_size)
                    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                    try:
                        size, sha256 = hash_open_file(descriptor, info.st_size)
                    finally:
                        os.close(descriptor)
                    self._keep(File(delivered, size, sha256, bool(info.st_mode & stat.S_IXUSR)))
                return True
            self._spend(0)
            identity = info.st_dev, info.st_ino
            if not stat.S_ISDIR(info.st_mode) or identity in above or self._leads_up(name, path):
                return False
            prefix = f"{name}/" if name else ""
            children = sorted(os.listdir(path))
            found = [self._add(prefix + child, (*above, identity), within) for child in children]
            if name and not any(found):
                self._keep(File(delivered, 0, "", False))
        except OSError as error:
            if self._lenient or error.errno in _ABSENT:
                return False
            raise Unlistable(f"cannot read {name}: {explain(error)}") from None
        return True

    def _leads_up(self, name: str, path: str) -> bool:
        """A link to a folder that holds the link itself is a loop, wherever the walk began."""
        if not name or not os.path.islink(path):
            return False
        target = os.path.realpath(path).rstrip("/") + "/"
        return (os.path.realpath(os.path.dirname(path)) + "/").startswith(target)

    def _keep(self, file: File) -> None:
        # JSON takes up to twelve bytes for one character.
        self._name_bytes += len(file.path) * (1 if file.path.isascii() and file.path.isprintable() else 12)
        if len(self.files) >= MOST_FILES or self._name_bytes > _MOST_NAME_BYTES:
            raise Unlistable(f"too many files (the limit is {MOST_FILES:,}); pack them into an archive")
        self.files[file.path] = file

    def _glob(self, prefix: str, parts: list[str], above: tuple[str, ...]) -> Iterator[str]:
        """As in bash with `globstar`: a wildcard skips hidden names, and `**` is any depth of folders."""
        if not parts:
            yield prefix.rstrip("/")
            return
        self._spend(0)
        folder = f"{self._folder}/{prefix}"
        part, rest = parts[0], parts[1:]
        names = sorted(names_in(folder))
        if part == "**":
            real = os.path.realpath(folder)
            if real in above:
                return
            yield from self._glob(prefix, rest or ["*"], above)
            for name in names if rest else ():
                path = folder + name
                if name[0] != "." and os.path.isdir(path) and not self._leads_up(name, path):
                    yield from self._glob(f"{prefix}{name}/", parts, (*above, real))
            return
        for name in [part] if part in names else names:
            if name == part or (fnmatchcase(name, part) and (name[0] != "." or part[0] == ".")):
                yield from self._glob(f"{prefix}{name}/", rest, above)


def copy_snapshot(layout: Layout, attempt: int, number: int, files: Iterable[File]) -> None:
    for file in files:
        target = layout.file(attempt, number, file.path)
        os.makedirs(os.path.dirname(target) if file.sha256 else target, exist_ok=True)
        if file.sha256:
            copy(layout.file(attempt, 0, file.path), target, file.executable)


def tail_of(path: str, secrets: Iterable[str] = (), size: int = 2000) -> str:
    """The end of a log, with no secret or part of one in it."""
    hidden = sorted({os.fsencode(secret) for secret in secrets if secret}, key=len, reverse=True)
    try:
        with open(path, "rb") as file:
            wanted = size + (len(hidden[0]) if hidden else 0)
            file.seek(max(0, file.seek(0, os.SEEK_END) - wanted))
            text = file.read(wanted)
    except OSError:
        return ""
    masked = bytearray(text)
    for secret in hidden:
        found = -1
        while (found := text.find(secret, found + 1)) >= 0:
            # The same length, so that the cut below falls beyond any secret that the read began inside.
            masked[found : found + len(secret)] = b"*" * len(secret)
    return masked[-size:].decode(errors="replace")
