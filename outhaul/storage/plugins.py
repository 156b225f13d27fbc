"""Freezing a plugin: whatever its source, it becomes a plain tar that is named by its content."""

import hashlib
import json
import os
import re
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from outhaul import traffic
from outhaul.errors import BadInput
from outhaul.runner.hash_cache import BIG, settle, signature
from outhaul.spec.plan import PluginSource
from outhaul.storage import remote
from outhaul.storage.archives import DAMAGE, MOST_MEMBERS, Member, archive_members, is_archive
from outhaul.storage.errors import cause
from outhaul.storage.locations import base_name, is_web, local_path, locate, parents, redact, stays_inside
from outhaul.storage.plugin_cache import PluginCache
from outhaul.storage.sources import read_location
from outhaul.values import PackedPlugin

_IGNORED = frozenset({"__pycache__", ".git", "__MACOSX"})
_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib)$")
_MOST_HOPS = 40
_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}
# A fixed time, the same for every member. Zip, and so `pip install`, refuses any before 1980.
_TIME = 946_684_800


def pack_plugin(
    plugin: PluginSource,
    into: Path | None,
    *,
    skip: Sequence[str] = (),
    published: Iterable[str] = (),
    cache: Path | None = None,
) -> PackedPlugin:
    """Write the plugin to `<into>/<digest>.tar`. With no folder, only work out its digest.

    Folders in `skip`, such as the results, and the real paths in `published` are left out of a plugin that
    holds them. A large plugin that has not changed is taken from the folder `cache`. Raises `BadInput`.
    """
    skipped = {os.path.realpath(folder) for folder in map(local_path, skip) if folder}.union(published)
    try:
        state = _state(plugin.source, skipped) if cache else None
        if not cache or not state:
            digest = _freeze(plugin, skipped, into)
        else:
            slot = PluginCache(cache, plugin.source, plugin.setup)
            digest = _recall(slot, state, into)
            if not digest:
                digest = _freeze(plugin, skipped, into)
                if _state(plugin.source, skipped) == state:
                    slot.remember(state, digest, into and into / f"{digest}.tar")
            slot.evict_others()
        return PackedPlugin(plugin.name, digest, str(into / f"{digest}.tar") if into else "", plugin.setup)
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


def _state(source: str, skipped: set[str]) -> str:
    """A text that changes whenever the source does. Empty for a small one, or where only reading tells."""
    marks: dict[str, str] = {}
    size = 0
    if (path := local_path(source)) is None:
        filesystem, path = remote.connect(source)
        top = remote.look(filesystem, path)
        is_folder = top.kind == "folder" and not is_web(source)
        for name, entry in (remote.listing(filesystem, path) if is_folder else {"": top}).items():
            if (entry.kind != "folder" or not is_folder) and not entry.version:
                return ""
            marks[name] = f"{entry.kind}:{entry.size}:{entry.version}"
            size += tarfile.BLOCKSIZE + (BIG if entry.size is None else entry.size)
    else:
        path, statuses = os.path.realpath(path), []
        members = _local_folder(path, "", skipped) if os.path.isdir(path) else [Member("", "file")]
        for member in islice(members, MOST_MEMBERS + 1):
            # A folder's own times move when a file that is left out, such as a cache, comes or goes.
            if member.kind != "folder":
                statuses.append(os.lstat(locate(path, member.name)))
            marks[member.name] = "" if member.kind == "folder" else signature(statuses[-1])
        size = sum(tarfile.BLOCKSIZE + status.st_size for status in statuses)
        if size >= BIG and not all(map(settle, statuses)):
            return ""
    return hashlib.sha256(json.dumps(marks, sort_keys=True).encode()).hexdigest() if size >= BIG else ""


def _recall(cache: PluginCache, state: str, into: Path | None) -> str:
    """The digest, if it is remembered and any archive that is wanted could be linked."""
    if not (remembered := cache.recall(state)):
        return ""
    if into:
        with _draft(into) as draft:
            if not cache.link(remembered, draft):
                return ""
            _name(draft, remembered.digest)
    return remembered.digest


def _freeze(plugin: PluginSource, skipped: set[str], into: Path | None) -> str:
    with ExitStack() as stack:
        members = _arrange(plugin.source, skipped, stack)
        if into is None:
            return _pack(members, plugin, os.devnull)
        draft = stack.enter_context(_draft(into))
        digest = _pack(members, plugin, str(draft))
        _sync(draft)
        _name(draft, digest)
        return digest


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{os.urandom(8).hex()}"
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _name(draft: Path, digest: str) -> None:
    draft.replace(draft.with_name(f"{digest}.tar"))
    _sync(draft.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _arrange(source: str, skipped: set[str], stack: ExitStack) -> list[Member]:
    """The checked members of the plugin's folder, in order."""
    path = local_path(source)
    executable = False
    if path is not None:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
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
    def __init__(self, file: IO[bytes], on_read: Callable[[int], None]) -> None:
        self._file = file
        self._on_read = on_read
        self.digest = hashlib.sha256()

    def read(self, size: int = -1, /) -> bytes:
        chunk = self._file.read(size)
        self.digest.update(chunk)
        self._on_read(len(chunk))
        return chunk


def _pack(members: list[Member], plugin: PluginSource, path: str) -> str:
    """Write the tar, and return a digest of the very bytes that went into it."""
    digest = hashlib.sha256(json.dumps(plugin.setup).encode())
    done, total = 0, sum(member.size for member in members)

    def count(size: int) -> None:
        nonlocal done
        done += size
        if total >= BIG:
            traffic.hashing(f"the plugin {plugin.name}", done, total)

    with tarfile.TarFile(path, "w", format=tarfile.PAX_FORMAT, copybufsize=remote.CHUNK) as archive:
        for member in members:
            info = tarfile.TarInfo(member.name)
            info.type, info.size, info.linkname = _TYPES[member.kind], member.size, member.target
            info.mode = 0o755 if member.executable or member.kind != "file" else 0o644
            info.mtime = _TIME
            content = member.target
            if member.open:
                with member.open() as file:
                    reader = _HashingReader(file, count)
                    archive.addfile(info, reader)
                content = reader.digest.hexdigest()
            else:
                archive.addfile(info)
            digest.update(json.dumps([member.name, member.kind, member.executable, content]).encode())
    return digest.hexdigest()
