"""Freezing a plugin: whatever its source, it becomes a plain tar that is named by its content."""

import hashlib
import json
import os
import re
import stat
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

from outhaul.errors import BadInput
from outhaul.spec.plan import PluginSource
from outhaul.storage import remote
from outhaul.storage.archives import DAMAGE, MOST_MEMBERS, Member, archive_members, is_archive
from outhaul.storage.errors import cause
from outhaul.storage.locations import base_name, is_web, local_path, locate, parents, redact, stays_inside
from outhaul.storage.sources import read_location
from outhaul.values import PackedPlugin

_IGNORED = frozenset({"__pycache__", ".git", "__MACOSX"})
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib)$")
_MOST_HOPS = 40
_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}
# A fixed time, the same for every member. Zip, and so `pip install`, refuses any before 1980.
_TIME = 946_684_800


def pack_plugin(plugin: PluginSource, into: Path | None, *, skip: Sequence[str] = ()) -> PackedPlugin:
    """Write the plugin to `<into>/<digest>.tar`. With no folder, only work out its digest.

    Folders in `skip`, such as the results, are left out of a plugin that holds them. Raises `BadInput`.
    """
    try:
        with ExitStack() as stack:
            members = _arrange(plugin.source, skip, stack)
            if into is None:
                return PackedPlugin(plugin.name, _pack(members, plugin.setup, os.devnull), "", plugin.setup)
            into.mkdir(parents=True, exist_ok=True)
            draft = into / f".{os.urandom(8).hex()}"
            stack.callback(draft.unlink, missing_ok=True)
            digest = _pack(members, plugin.setup, str(draft))
            _sync(draft)
            archive = draft.replace(into / f"{digest}.tar")
            _sync(into)
            return PackedPlugin(plugin.name, digest, str(archive), plugin.setup)
    except DAMAGE:
        problem = "it is damaged, or not a kind of archive that Outhaul reads"
        remedy = "Use a zip, or a tar that is plain or compressed with gzip, bzip2 or xz."
    except BadInput as error:
        problem, remedy = error.problem, error.remedy
    except Exception as error:
        culprit = getattr(error, "filename", None) or plugin.source
        problem = f"{redact(str(culprit))}: {cause(error)}"
        remedy = "Check that it is there and that you may read it."
    raise BadInput(f"cannot use the plugin {plugin.name}: {problem}", place=plugin.place, remedy=remedy)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _arrange(source: str, skip: Sequence[str], stack: ExitStack) -> list[Member]:
    """The checked members of the plugin's folder, in order."""
    path = local_path(source)
    executable = False
    if path is not None:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            skipped = {os.path.realpath(folder) for folder in map(local_path, skip) if folder}
            return _checked(_tidy(_local_folder(os.path.realpath(path), "", skipped)))
        if not stat.S_ISREG(mode):
            raise BadInput(f"{path} is not a regular file", remedy="Name a folder, a file or an archive.")
        name, executable = os.path.basename(path), bool(mode & stat.S_IXUSR)
        file: IO[bytes] = stack.enter_context(open(path, "rb"))  # noqa: SIM115
    elif not is_web(source) and remote.look(*remote.connect(source)).kind == "folder":
        return _checked(_tidy(_remote_folder(source, stack)))
    else:
        name = base_name(source)
        path = _download(source, stack.enter_context(tempfile.TemporaryDirectory()))
        file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
        executable = _is_program(path)
    if is_archive(name):
        return _checked(_unwrap(_tidy(archive_members(file, name, stack))))
    return _checked(_tidy(_single_file(_file(name, path, executable))))


def _file(name: str, path: str, executable: bool) -> Member:
    return Member(name, "file", os.path.getsize(path), executable, open=partial(open, path, "rb"))


def _single_file(member: Member) -> Iterator[Member]:
    yield member
    folder = "lib" if _LIBRARY.search(member.name) else "bin" if member.executable else None
    if folder and folder != member.name:
        yield Member(f"{folder}/{member.name}", "link", target=f"../{member.name}")


def _local_folder(path: str, prefix: str, skipped: set[str]) -> Iterator[Member]:
    with os.scandir(path) as scan:
        entries = [entry for entry in scan if entry.name not in _IGNORED and entry.path not in skipped]
    for entry in entries:
        name = prefix + entry.name
        if entry.is_symlink():
            yield Member(name, "link", target=os.readlink(entry.path))
        elif entry.is_dir():
            yield Member(name, "folder")
            yield from _local_folder(entry.path, f"{name}/", skipped)
        elif entry.is_file():
            yield _file(name, entry.path, bool(entry.stat().st_mode & stat.S_IXUSR))


def _remote_folder(url: str, stack: ExitStack) -> Iterator[Member]:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    for name, entry in remote.listing(*remote.connect(url)).items():
        if entry.kind == "folder":
            yield Member(name, "folder")
        elif _IGNORED.isdisjoint(name.split("/")):
            path = _download(locate(url, name), folder)
            yield _file(name, path, name.startswith("bin/") or _is_program(path))


def _download(url: str, folder: str) -> str:
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        file.writelines(read_location(url))
        return file.name


def _is_program(path: str) -> bool:
    """URLs have no execute bits, so the content must tell."""
    with open(path, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))


def _tidy(members: Iterable[Member]) -> dict[str, Member]:
    """Members by their plain names, with the folders that they imply. The last of a name wins."""
    tidy: dict[str, Member] = {}
    for count, member in enumerate(members):
        parts = [part for part in member.name.split("/") if part not in ("", ".")]
        name = "/".join(parts)
        if max(count + 1, len(tidy)) > MOST_MEMBERS:
            raise BadInput(
                f"it has more than {MOST_MEMBERS:,} files", remedy="Have its `setup` install the rest."
            )
        if not name and member.kind == "folder":
            continue
        if member.name.startswith("/") or len(name) > 4096 or not stays_inside(name):
            raise BadInput(
                f"{member.name[:200]!r} is not a path inside its folder", remedy="Remove that member."
            )
        if _IGNORED.isdisjoint(parts):
            tidy[name] = member._replace(name=name)
            for folder in parents(name):
                tidy.setdefault(folder, Member(folder, "folder"))
    return tidy


def _unwrap(members: dict[str, Member]) -> dict[str, Member]:
    """Most archives wrap everything in one folder, such as `tool-1.2/`. That folder is the plugin."""
    tops = [member for name, member in members.items() if "/" not in name]
    if len(tops) != 1 or tops[0].kind != "folder" or tops[0].name in ("bin", "lib"):
        return members
    inner = (member._replace(name=name.partition("/")[2]) for name, member in members.items())
    return {member.name: member for member in inner if member.name}


def _checked(members: dict[str, Member]) -> list[Member]:
    for name, member in members.items():
        folder = name.rpartition("/")[0]
        if folder and members[folder].kind != "folder":
            raise BadInput(
                f"{name!r} lies under {folder!r}, which is not a folder", remedy="Remove one of them."
            )
        if member.kind == "link" and not _link_stays_inside(name, members):
            raise BadInput(
                f"the link {name!r} leads out of its folder, to {member.target!r}",
                remedy="Put the file itself there, or have the plugin's `setup` make the link.",
            )
    return [members[name] for name in sorted(members)]


def _link_stays_inside(name: str, members: dict[str, Member]) -> bool:
    """Follow it as the kernel would: `a/..` is not the top when `a` is itself a link."""
    here: list[str] = []
    ahead = name.split("/")[::-1]
    hops = 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            if not here:
                return False
            here.pop()
        elif part not in ("", "."):
            member = members.get("/".join([*here, part]))
            if member is None or member.kind != "link":
                here.append(part)
                continue
            hops += 1
            if hops > _MOST_HOPS or member.target[:1] in ("", "/") or "\0" in member.target:
                return False
            ahead += member.target.split("/")[::-1]
    return True


class _HashingReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.digest = hashlib.sha256()

    def read(self, size: int = -1, /) -> bytes:
        chunk = self._file.read(size)
        self.digest.update(chunk)
        return chunk


def _pack(members: list[Member], setup: str | None, path: str) -> str:
    """Write the tar, and return a digest of the very bytes that went into it."""
    digest = hashlib.sha256(json.dumps(setup).encode())
    with tarfile.TarFile(path, "w", format=tarfile.PAX_FORMAT, copybufsize=remote.CHUNK) as archive:
        for member in members:
            info = tarfile.TarInfo(member.name)
            info.type, info.size, info.linkname = _TYPES[member.kind], member.size, member.target
            info.mode = 0o755 if member.executable or member.kind != "file" else 0o644
            info.mtime = _TIME
            content = member.target
            if member.open:
                with member.open() as file:
                    reader = _HashingReader(file)
                    archive.addfile(info, reader)
                content = reader.digest.hexdigest()
            else:
                archive.addfile(info)
            digest.update(json.dumps([member.name, member.kind, member.executable, content]).encode())
    return digest.hexdigest()
