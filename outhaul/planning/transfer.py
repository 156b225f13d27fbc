"""Refusing `transfer: direct` where machines could not use the object store themselves."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any

from outhaul.errors import BadInput
from outhaul.records import Source
from outhaul.runner import transfers
from outhaul.runner.layout import Layout
from outhaul.spec.targets import Target
from outhaul.storage.direct import is_in_bucket
from outhaul.storage.direct.route import Route
from outhaul.storage.errors import DestinationError
from outhaul.storage.results import ResultStore

_PLACE = "target.transfer"


def _is_direct(target: Target) -> bool:
    return getattr(target, "transfer", None) == "direct"


def check_transfer(target: Target, results: str, inputs: Iterable[Sequence[Source]]) -> None:
    urls = (source.url for sources in inputs for source in sources)
    if _is_direct(target) and not (is_in_bucket(results) or any(map(is_in_bucket, urls))):
        raise BadInput(
            "transfer is direct, but neither the results nor any input is in S3 or Azure Blob",
            place=_PLACE,
            remedy="Put the results there, or use `transfer: auto`.",
        )


async def try_direct_upload(target: Target, store: ResultStore) -> None:
    """This machine stands in for the target's, so that an unfit store is found before any is launched."""

    async def call(attempt: int, name: str, *arguments: object) -> Any:
        return await asyncio.to_thread(transfers.serve, Layout("/", "none"), lambda _: None, name, *arguments)

    if _is_direct(target):
        try:
            await store.begin_route(Route("direct", call, lambda _: None), is_new=True)
        except DestinationError as error:
            remedy = "With `transfer: auto`, outputs then go through this computer."
            raise BadInput(str(error), place=_PLACE, remedy=remedy) from None
