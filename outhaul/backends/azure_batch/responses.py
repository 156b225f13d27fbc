"""Reading what Azure's SDKs return."""

from collections.abc import AsyncIterable, Awaitable
from typing import TypeVar

from outhaul.backends.azure_batch.calls import CallFailed, once

T = TypeVar("T")

_LOG_TAIL = 2000


def word(state: object) -> str:
    """One of the SDK's enumerations in lower case. The service has not kept to one letter case."""
    return str(getattr(state, "value", state)).lower()


async def everything(listing: AsyncIterable[T]) -> list[T]:
    return [item async for item in listing]


async def log_tail(download: Awaitable[AsyncIterable[bytes]]) -> str:
    """The end of a file on a node, if it can be had."""

    async def read() -> bytes:
        end = b""
        async for chunk in await download:
            end = (end + chunk)[-_LOG_TAIL:]
        return end

    try:
        return (await once("read a node's log", read())).decode(errors="replace")
    except CallFailed:
        return ""
