"""Reading through fsspec, with every name taken literally and nothing answered from a cache."""

import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from outhaul.errors import BadInput, OuthaulError, require
from outhaul.retry import backoff, retry_blocking
from outhaul.storage.errors import cause, http_status
from outhaul.storage.locations import is_web, redact, split_chain

CHUNK = 1 << 20
BLOCK = 16 << 20
RETRY_WAITS = (0.2, 1.0, 4.0)

_EXTRAS = {
    "s3": ("s3fs", "s3"),
    "s3a": ("s3fs", "s3"),
    "az": ("adlfs", "azure"),
    "abfs": ("adlfs", "azure"),
    "abfss": ("adlfs", "azure"),
}
# Times of modification are left out: two writes can share one.
_VERSIONS = ("md5Hash", "crc32c", "ETag", "etag", "Content-MD5", "Digest", "generation")
_SERVER = re.compile(r"[^:]*://[^/]*")

_connections: dict[object, Any] = {}
_connecting = threading.Lock()
_one_at_a_time = threading.RLock()


class Entry(NamedTuple):
    """What a listing says about one name."""

    kind: Literal["file", "folder", "link"]
    size: int | None = None
    version: str = ""


def connect(url: str) -> tuple[Any, str]:
    """The file system of a URL, and the URL's path in it. Raises `BadInput`."""
    scheme = url.partition("://")[0]
    if scheme in _EXTRAS:
        require(*_EXTRAS[scheme])
    import fsspec

    try:
        if "::" in scheme or split_chain(url)[1]:
            filesystem, path = fsspec.url_to_fs(url, skip_instance_cache=True)
            return filesystem, path
        filesystem = _shared_filesystem(url, scheme.lower())
        if is_web(url):
            return filesystem, quote(url, safe="%/:?#[]@!$&'()*+,;=")
        return filesystem, filesystem._strip_protocol(url)
    except (ImportError, ValueError) as error:
        raise BadInput(
            f"cannot use this URL: {cause(error)}",
            place=redact(url),
            remedy="Check its spelling, and that the fsspec package for its protocol is installed.",
        ) from None


def _shared_filesystem(url: str, scheme: str) -> Any:
    import fsspec

    server = _SERVER.findall(url)[0]
    # A notebook or a worker may change its credentials between runs.
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("AWS_", "AZURE_")))
    key = (os.getpid(), server, *settings)
    with _connecting:
        if key not in _connections:
            kind = fsspec.get_filesystem_class(scheme)
            options = _web_options() if is_web(url) else kind._get_kwargs_from_urls(server)
            filesystem = kind(skip_instance_cache=True, **options)
            filesystem.dircache.use_listings_cache = False
            _connections[key] = filesystem
        return _connections[key]


def _web_options() -> dict[str, Any]:
    import aiohttp

    # By default aiohttp ends every download after five minutes, and requotes signed URLs.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=120)
    return {"encoded": True, "client_kwargs": {"timeout": timeout, "trust_env": True}}


def _may_pass(error: Exception) -> bool:
    """Whether the same request could succeed a moment later."""
    if status := http_status(error):
        return status >= 500 or status in (408, 429)
    if isinstance(error, FileNotFoundError):
        return isinstance(error.__cause__, OSError) and not isinstance(error.__cause__, FileNotFoundError)
    if type(error).__name__ == "NoCredentialsError":
        return False
    lasting = (OuthaulError, PermissionError, FileExistsError, IsADirectoryError, NotADirectoryError)
    return not isinstance(error, (*lasting, ValueError, NotImplementedError))


def turn(filesystem: Any) -> AbstractContextManager[object]:
    """Hold this during each call. FTP, SFTP and their like have one connection, and no lock on it."""
    return nullcontext() if filesystem.async_impl else _one_at_a_time


def request(filesystem: Any, method: str, *arguments: object, **options: object) -> Any:
    """Call a file system's method, and again after errors that may pass."""

    def call() -> Any:
        with turn(filesystem):
            return getattr(filesystem, method)(*arguments, **options)

    return retry_blocking(call, backoff(RETRY_WAITS), _may_pass)


def _entry(info: Mapping[str, Any]) -> Entry:
    if info["type"] == "directory" or info["name"].endswith("/"):
        return Entry("folder")
    return Entry("link" if info["type"] == "link" else "file", info.get("size"), _version(info))


def _version(info: Mapping[str, Any]) -> str:
    for name in _VERSIONS:
        value = str(info.get(name) or "")
        if value and not value.startswith("W/"):
            return value.strip('"')
    return ""


def look(filesystem: Any, path: str) -> Entry:
    """Raises `FileNotFoundError`."""
    info = request(filesystem, "info", path)
    return _entry({**info, "name": ""})


def listing(filesystem: Any, path: str, depth: int | None = None) -> dict[str, Entry]:
    """Everything under a folder, by its relative path. A missing folder is empty."""
    try:
        found = request(filesystem, "find", path, maxdepth=depth, withdirs=True, detail=True)
    except FileNotFoundError:
        return {}
    if not isinstance(found, dict):
        # adlfs's answer for a file.
        return {}
    start = path.rstrip("/") + "/" if path else ""
    entries = {}
    for name, info in found.items():
        if name.startswith(start) and (relative := name[len(start) :].rstrip("/")):
            entry = _entry({**info, "name": name})
            if entry.kind != "folder" or relative not in entries:
                entries[relative] = entry
    return entries


def download(filesystem: Any, path: str, offset: int = 0) -> Iterator[bytes]:
    """A file's bytes. After an error that may pass, it carries on from where it was."""
    chunks = _chunks(filesystem, path, offset)

    def next_chunk() -> bytes:
        nonlocal chunks
        try:
            return next(chunks, b"")
        except Exception:
            chunks = _chunks(filesystem, path, offset)
            raise

    while chunk := retry_blocking(next_chunk, backoff(RETRY_WAITS), _may_pass):
        offset += len(chunk)
        yield chunk


def _chunks(filesystem: Any, path: str, offset: int) -> Iterator[bytes]:
    # Many web servers ignore ranges, so those files are read from the start in one request.
    web = is_web(path)
    with turn(filesystem):
        file = filesystem.open(path, "rb", block_size=0 if web else BLOCK)
    try:
        if not web:
            file.seek(offset)
        unwanted = offset if web else 0
        while True:
            with turn(filesystem):
                chunk = file.read(CHUNK)
            if not chunk:
                return
            if len(chunk) > unwanted:
                yield chunk[unwanted:]
            unwanted = max(0, unwanted - len(chunk))
    finally:
        with turn(filesystem):
            file.close()
