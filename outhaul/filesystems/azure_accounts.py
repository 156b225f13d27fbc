"""Which Azure storage account a URL means, and which credentials belong to that account."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from azure.storage.blob.aio import BlobServiceClient

# A token from Entra ID opens every account of its owner, so it goes to no host outside these.
_CLOUDS = (
    "core.windows.net",
    "core.chinacloudapi.cn",
    "core.usgovcloudapi.net",
    "storage.azure.net",
    "fabric.microsoft.com",
)
_SERVICE = re.compile(r"\.(?:dfs|blob)\.")


class Access(NamedTuple):
    """The way into an account. With no secret, it is through Entra ID or anonymous."""

    account: str
    endpoint: str = ""
    connection_string: str | None = None
    key: str | None = None
    sas: str | None = None


def named_host(url: str) -> str:
    """The host in `abfss://container@host/path` or `abfss://host/container/path`, or nothing."""
    container, at, host = url.partition("://")[2].partition("/")[0].rpartition("@")
    return host.lower() if (container and at) or _SERVICE.search(host) else ""


def find_access(host: str, options: Mapping[str, Any]) -> Access:
    """`host` is the URL's, if it has one, and `options` are from fsspec's settings. Raises `ValueError`."""
    configured = options.get("account_name")
    exported = os.environ.get("AZURE_STORAGE_ACCOUNT_NAME") or os.environ.get("AZURE_STORAGE_ACCOUNT")
    strings = [options.get("connection_string"), os.environ.get("AZURE_STORAGE_CONNECTION_STRING")]
    account = host.partition(".")[0]
    for string in filter(None, strings):
        if not host:
            return _connected(string)
        with suppress(ValueError):
            access = _connected(string)
            if access.account == account and _same_cloud(host, urlsplit(access.endpoint).hostname or ""):
                return access
    if not (account := account or configured or exported or ""):
        raise ValueError(
            "it names no Azure storage account; write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH, "
            "or set AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING"
        )

    def secret(option: str, variable: str, owner_unless_named: str | None) -> str | None:
        given = (
            (options.get(option), configured or exported),
            (os.environ.get(variable), exported or configured),
        )
        mine = (value for value, owner in given if value and (owner or owner_unless_named) == account)
        return next(mine, None)

    # A key only signs, and stays here. A SAS is itself sent, so something must say whose it is.
    key = secret("account_key", "AZURE_STORAGE_ACCOUNT_KEY", None if any(strings) else account)
    sas = secret("sas_token", "AZURE_STORAGE_SAS_TOKEN", None)
    own_host = options.get("account_host") if account == (configured or exported) else None
    return Access(account, f"https://{own_host or _blob_host(host or account)}", key=key, sas=sas)


def _connected(string: str) -> Access:
    client = BlobServiceClient.from_connection_string(string)
    endpoint = client.url.partition("?")[0].rstrip("/")
    host = urlsplit(endpoint).hostname or ""
    account = client.account_name or (host.partition(".")[0] if _cloud(host) else host)
    return Access(account.lower(), endpoint, string, getattr(client.credential, "account_key", None))


def _cloud(host: str) -> str | None:
    return next((cloud for cloud in _CLOUDS if host.endswith(f".{cloud}")), None)


def _same_cloud(host: str, other: str) -> bool:
    """Two clouds may each have an account of one name. An emulator or a custom domain is in none."""
    return len({_cloud(host), _cloud(other)} - {None}) < 2


def _blob_host(host: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9-]+", host):
        return f"{host}.blob.{_CLOUDS[0]}"
    if not (re.fullmatch(r"[a-z0-9.-]+", host) and _cloud(host) and _SERVICE.search(host)):
        raise ValueError(f"{host} is not the host of an Azure storage account, such as NAME.dfs.{_CLOUDS[0]}")
    return _SERVICE.sub(".blob.", host, count=1)
