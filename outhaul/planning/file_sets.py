"""The files that a job's folder starts with, and how its manifest sums them up."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from outhaul.records import Source
from outhaul.storage.errors import SourceError
from outhaul.storage.inputs import merge_sources
from outhaul.storage.locations import redact
from outhaul.storage.results import Manifest, ResultStore
from outhaul.values import MANIFEST

canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True, check_circular=False).encode
# A manifest names each input file of a small set, and gives one hash for a large one.
LISTED_FILES = 20
# Tools leave these in a folder merely by looking at it.
CACHES = frozenset(
    {
        "__pycache__",
        ".ipynb_checkpoints",
        ".pytest_cache",
        ".mypy_cache",
        ".ruff_cache",
        ".DS_Store",
        "Thumbs.db",
    }
)


def digest(value: object) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()


def summarise(sources: Iterable[Source]) -> dict[str, str]:
    keys = {source.name: source.key + ("+x" if source.executable else "") for source in sources}
    return keys if len(keys) <= LISTED_FILES else {f"{min(keys)} and {len(keys) - 1} more": digest(keys)}


class FileSet(NamedTuple):
    """One entry of `inputs`, or the outputs of one group of upstream jobs."""

    sources: Sequence[Source]
    summary: Mapping[str, str]
    with_caches: Mapping[str, str] | None = None
    """The summary that manifests had while caches still counted."""
    lacking: Sequence[str] = ()
    """The upstream jobs whose `temp` outputs are among the sources, and have been removed."""

    @classmethod
    def of_input(cls, sources: Sequence[Source]) -> "FileSet":
        """Caches are left out, unless they are all that the entry names."""
        wanted = [source for source in sources if CACHES.isdisjoint(source.name.split("/"))] or sources
        return cls(wanted, summarise(wanted), summarise(sources) if len(wanted) < len(sources) else None)


def merged_summary(sets: Sequence[FileSet]) -> dict[str, str]:
    return {name: key for files in sets for name, key in files.summary.items()} if sets else {}


class Member(NamedTuple):
    """An upstream job, and the folder in the results that has its outputs."""

    job: str
    folder: str
    params: Mapping[str, str] | None = None
    """By default, those in its manifest."""


def membership(members: Sequence[Member], by_params: bool) -> dict[str, str]:
    """The line of a summary that stands for the folders in `needs/STEP/`, whose names a job can read.

    With `by_params`, for a job that reads their manifests, it stands for their parameters too.
    """
    named = [(member.job, member.params) if by_params else member.job for member in sorted(members)]
    return {f"needs/{members[0].job.partition('/')[0]}/": digest(named)} if members else {}


def gather(
    store: ResultStore,
    manifests: Mapping[str, Manifest],
    members: Iterable[Member],
    layout: str,
    into: str | None,
    by_params: bool = False,
    *,
    shared: bool = False,
) -> FileSet:
    """These jobs' outputs, laid out for a job that needs them. `manifests` is by folder.

    Raises `SourceError`.
    """
    parts: list[list[Source]] = []
    found, lacking = [], []
    for job, folder, params in members:
        manifest = manifests.get(folder)
        if manifest is None:
            raise SourceError(f"the result of {job} is no longer at {redact(store.location(folder))}")
        if manifest.lacks_files:
            lacking.append(job)
        prefix = f"needs/{job}" if layout == "needs" else into or ""
        parts.append(
            store.sources(folder, manifest, prefix=prefix, logs=False, with_manifest=layout == "needs")
        )
        found.append(Member(job, folder, manifest.data.get("params") if params is None else params))
    sources = merge_sources(parts)
    # A manifest holds times, so it differs even when a job that ran again made the same outputs.
    records = {f"needs/{member.job}/{MANIFEST}" for member in found}
    summary = summarise(source for source in sources if source.name not in records)
    if shared:
        # A manifest stays private, as it may be rewritten while the job reads it.
        sources = [source._replace(shared=source.name not in records) for source in sources]
    summary |= membership(found, by_params) if layout == "needs" else {}
    return FileSet(sources, summary, lacking=lacking)


def split_upstream(manifest: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """The files in a manifest's `upstream`, and its lines of `membership`, which older ones lack."""
    lines = manifest.get("upstream") or {}
    return {k: v for k, v in lines.items() if k[-1:] != "/"}, {
        k: v for k, v in lines.items() if k[-1:] == "/"
    }
