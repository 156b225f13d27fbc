"""The results that a job gets from the jobs that it needs."""

from collections.abc import Iterable

from outhaul.engine.definitions import FileSet
from outhaul.storage.errors import SourceError
from outhaul.storage.inputs import merge_sources
from outhaul.storage.locations import redact
from outhaul.storage.results import ResultStore
from outhaul.values import MANIFEST, Source


def gather(store: ResultStore, members: Iterable[str], layout: str, into: str | None) -> FileSet:
    """The stored outputs of these jobs, laid out for a job that needs them. Raises `SourceError`."""
    parts: list[list[Source]] = []
    manifests = set()
    for member in members:
        manifest = store.manifest(member)
        if manifest is None:
            raise SourceError(f"the result of {member} is no longer at {redact(store.location(member))}")
        prefix = f"needs/{member}" if layout == "needs" else into or ""
        parts.append(
            store.sources(member, manifest, prefix=prefix, logs=False, with_manifest=layout == "needs")
        )
        manifests.add(f"needs/{member}/{MANIFEST}")
    sources = merge_sources(parts)
    # A manifest holds times, so it differs even when a job that ran again made the same outputs.
    return FileSet.of(sources, judged=[source for source in sources if source.name not in manifests])
