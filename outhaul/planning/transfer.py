"""Refusing `transfer: direct` where machines could not use the object store themselves."""

from collections.abc import Iterable, Sequence

from outhaul.errors import BadInput
from outhaul.records import Source
from outhaul.spec.targets import Target
from outhaul.storage.locations import local_path


def check_transfer(target: Target, results: str, inputs: Iterable[Sequence[Source]]) -> None:
    if getattr(target, "transfer", None) != "direct":
        return
    if all(map(local_path, [results, *(source.url for sources in inputs for source in sources)])):
        raise BadInput(
            "transfer is direct, but neither the results nor any input is in S3 or Azure Blob",
            place="target.transfer",
            remedy="Put the results there, or use `transfer: auto`.",
        )
