"""From a URL to the fsspec file system that serves it. Importing this loads no library."""

import os
import re
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

from outhaul.errors import require
from outhaul.filesystems.base import Store

SEARCH_AGAIN_SECONDS = 10.0
"""Looking for credentials may take seconds, so one that found none is not repeated sooner than this."""

_STORE_LINK = re.compile(r"(?i)(?:^|(?<=::))(s3a?|az|abfss?)(?=://)")
_SERVER = re.compile(r"[^:]*://[^/]*")

_connections: dict[Hashable, tuple[Any, float]] = {}
_connecting = threading.Lock()


def open_url(url: str, **options: object) -> tuple[Any, str]:
    """Like `fsspec.url_to_fs`, with Outhaul's own classes for S3 and Azure, also inside a chain."""
    import fsspec

    if link := _STORE_LINK.match(url):
        kind = _store_class(link[0])
        url = link[0].lower() + url[link.end() :]
        named = kind._get_kwargs_from_urls(url)
        return _shared((kind, *named.items()), kind, lambda: named), kind._strip_protocol(url)

    def rename(link: re.Match[str]) -> str:
        kind = _store_class(link[0])
        fsspec.register_implementation(kind.alias, kind, clobber=True)
        options[kind.alias] = {"settings": _settings()}
        return str(kind.alias)

    filesystem, path = fsspec.url_to_fs(_STORE_LINK.sub(rename, url), **options)
    return filesystem, path


def shared_filesystem(url: str) -> Any:
    """The one file system that this process uses for the server of a URL that is not a chain."""
    import fsspec

    if _STORE_LINK.match(url):
        return open_url(url)[0]
    server, scheme = _SERVER.findall(url)[0], url.partition("://")[0].lower()
    kind = fsspec.get_filesystem_class(scheme)
    is_web = scheme in ("http", "https")
    return _shared(server, kind, _web_options if is_web else lambda: kind._get_kwargs_from_urls(server))


def _store_class(scheme: str) -> Any:
    if scheme.lower().startswith("s3"):
        require("s3fs", "s3")
        from outhaul.filesystems.s3 import S3

        return S3
    require("adlfs", "azure")
    from outhaul.filesystems.azure import Azure

    return Azure


def _settings() -> tuple[tuple[str, str], ...]:
    """A notebook or a worker may change its credentials between runs."""
    names = sorted(name for name in os.environ if name.startswith(("AWS_", "AZURE_")))
    return tuple((name, os.environ.get(name, "")) for name in names)


def _shared(server: Hashable, kind: Any, options: Callable[[], dict[str, Any]]) -> Any:
    key = (os.getpid(), server, _settings())
    with _connecting:
        filesystem, made = _connections.get(key, (None, 0.0))
        # Whoever was told that there are no credentials may have signed in since.
        refused = isinstance(filesystem, Store) and filesystem.lacks_credentials
        if filesystem is None or (refused and time.monotonic() - made >= SEARCH_AGAIN_SECONDS):
            filesystem = kind(skip_instance_cache=True, **options())
            filesystem.dircache.use_listings_cache = False
            _connections[key] = filesystem, time.monotonic()
        return filesystem


def _web_options() -> dict[str, Any]:
    import aiohttp

    # By default aiohttp ends every download after five minutes, and requotes signed URLs.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=120)
    return {"encoded": True, "client_kwargs": {"timeout": timeout, "trust_env": True}}
