"""Listing tar and zip archives without trusting them."""

import bz2
import gzip
import lzma
import os
import re
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, Any, Literal, NamedTuple

from outhaul.errors import BadInput
from outhaul.storage.remote import CHUNK

MOST_MEMBERS = 200_000
MOST_BYTES = 50 << 30
MOST_GROWTH = 200
ALWAYS_ALLOWED_BYTES = 256 << 20

DAMAGE = (tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, EOFError)
"""What a damaged archive raises, as it is listed or as a member is read."""

is_archive = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.\w+)$", re.IGNORECASE).search

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}


class Member(NamedTuple):
    name: str
    kind: Literal["file", "folder", "link"]
    size: int = 0
    executable: bool = False
    target: str = ""
    open: Callable[[], Any] | None = None


def archive_members(file: IO[bytes], name: str, stack: ExitStack) -> Iterator[Member]:
    """The members, with names as the archive has them. They can be opened until `stack` closes."""
    allowed = min(MOST_BYTES, max(ALWAYS_ALLOWED_BYTES, MOST_GROWTH * file.seek(0, os.SEEK_END)))
    file.seek(0)
    total = 0
    for member in _zip(file, stack) if name.lower().endswith(".zip") else _tar(file, allowed, stack):
        total += member.size
        _check_size(total, allowed)
        yield member


def _check_size(size: int, allowed: int) -> None:
    if size > allowed:
        raise BadInput(
            f"it unpacks to more than {allowed >> 20:,} MiB, the limit for an archive of its size",
            remedy="If you trust it, unpack it and name the folder.",
        )


def _tar(file: IO[bytes], allowed: int, stack: ExitStack) -> Iterator[Member]:
    decompress = _DECOMPRESSORS.get(file.read(3))
    file.seek(0)
    if decompress:
        # Unpacked first, so that the limit covers headers too and members can be read in any order.
        packed = stack.enter_context(decompress(file))
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        while chunk := _unpack(packed):
            _check_size(file.tell() + len(chunk), allowed)
            file.write(chunk)
        file.seek(0)
    archive = stack.enter_context(tarfile.TarFile(fileobj=file))
    files: dict[str, Member] = {}
    for info in archive:
        if info.isdir():
            yield Member(info.name, "folder")
        elif info.issym():
            yield Member(info.name, "link", target=info.linkname)
        elif info.isreg():
            opener = partial(archive.extractfile, info)
            files[info.name] = Member(
                info.name, "file", info.size, bool(info.mode & stat.S_IXUSR), "", opener
            )
            yield files[info.name]
        elif info.islnk() and info.linkname in files:
            yield files[info.linkname]._replace(name=info.name)
        else:
            raise BadInput(
                f"{info.name!r} is not a file, a folder or a link to another member",
                remedy="Remove it from the archive.",
            )


def _unpack(packed: IO[bytes]) -> bytes:
    try:
        return packed.read(CHUNK)
    except OSError as error:
        # Without a number, it is gzip or bzip2 that objects, and not the disk.
        raise error if error.errno else tarfile.ReadError(error) from None


def _zip(file: IO[bytes], stack: ExitStack) -> Iterator[Member]:
    archive = stack.enter_context(zipfile.ZipFile(file))
    for info in archive.infolist():
        mode = info.external_attr >> 16
        if info.is_dir():
            yield Member(info.filename, "folder")
        elif stat.S_ISLNK(mode):
            with archive.open(info) as link:
                yield Member(info.filename, "link", target=os.fsdecode(link.read(4096)))
        else:
            opener = partial(archive.open, info)
            yield Member(info.filename, "file", info.file_size, bool(mode & stat.S_IXUSR), "", opener)
