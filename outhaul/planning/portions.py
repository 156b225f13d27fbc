"""Sharing out a job's outputs among the jobs that were made from them."""

import posixpath
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence

from outhaul.planning.digests import digest
from outhaul.records import Source
from outhaul.runner.patterns import path_matches
from outhaul.spec.plan import Portion
from outhaul.storage.errors import SourceError
from outhaul.storage.locations import parents


def matching_paths(entries: Collection[tuple[str, bool]], pattern: str) -> list[str]:
    """`entries` has each path, and whether it is a file. A pattern that ends with a slash matches folders."""
    paths = {path for path, is_file in entries if is_file}
    if pattern.endswith("/"):
        paths = {folder for path, is_file in entries for folder in (*parents(path), *[path] * (not is_file))}
    parts = posixpath.normpath(pattern).split("/")
    return sorted(path for path in paths if path_matches(path.split("/"), parts))


class Portions:
    """One job's outputs, to be shared out. Raises `SourceError` if they would now make other jobs."""

    def __init__(self, job: str, sources: Sequence[Source], portion: Portion) -> None:
        self._sources = sorted(sources)
        self._names = [source.name for source in self._sources]
        self._common: list[Source] = []
        if portion.is_table:
            now = "".join(source.key for source in self._under(portion.pattern))
            withheld = {source.name for path in portion.withheld for source in self._under(path)}
            self._common = [source for source in self._sources if source.name not in withheld]
        else:
            now = digest(
                matching_paths([(source.name, bool(source.key)) for source in sources], portion.pattern)
            )
        if now != portion.digest:
            raise SourceError(
                f"{job} has run again since this job was made from it, and {portion.pattern} has changed\n"
                "Run the job file again."
            )

    def _under(self, path: str) -> Iterator[Source]:
        """The file of this name, or all that the folder holds."""
        names, sources = self._names, self._sources
        if (at := bisect_left(names, path)) < len(names) and names[at] == path:
            yield sources[at]
        yield from sources[bisect_left(names, path + "/", at) : bisect_left(names, path + "0", at)]

    def of(self, picks: Sequence[str]) -> list[Source]:
        own = [source for path in picks for source in self._under(path)]
        return list(dict.fromkeys([*self._common, *own])) if self._common or len(picks) > 1 else own
