"""What earlier runs of a job file have published, so that its globs and folders do not take it for input."""

import os
import stat
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from outhaul.errors import OuthaulError
from outhaul.home import Home
from outhaul.runner.files import stamp
from outhaul.runner.layout import names_in
from outhaul.spec.files import results_on_disk
from outhaul.storage.destinations import open_destination
from outhaul.storage.locations import local_path
from outhaul.storage.publish.claims import Claim, Claims
from outhaul.storage.sources import measure, read_file

_DRAFT = ".outhaul-partial-"


def find_published(home: Home, results: str, steps: Sequence[str]) -> frozenset[str]:
    """The real paths of the files that are as they were published, and of folders that hold no others."""
    run = f"run-{os.urandom(8).hex()}"
    try:
        claims = list(Claims(open_destination(results.replace("{{run}}", run)), home, run, steps).items())
    except (OuthaulError, OSError):
        # Whatever is wrong with the results or the record is reported where the run comes to use it.
        return frozenset()
    files = {path for path, claim in claims if claim.sha256 and _is_as_published(path, claim)}
    folders = {os.path.dirname(path) if claim.sha256 else path for path, claim in claims}
    return with_folders(files, folders, results)


def with_folders(published: Collection[str], folders: Iterable[str], results: str) -> frozenset[str]:
    """Add each of these folders, and of those above them, that holds nothing of the user's."""
    ours = set(published)
    on_disk = local_path(results)
    stored = set(map(os.path.realpath, results_on_disk(on_disk) if on_disk else ()))
    pending: set[str] = set()
    for folder in folders:
        while folder not in pending:
            pending.add(folder)
            folder = os.path.dirname(folder)
    for folder in sorted(pending, key=len, reverse=True):
        paths = {os.path.join(folder, name): name for name in names_in(folder)}
        ours.update(path for path, name in paths.items() if name.startswith(_DRAFT))
        is_listed = os.path.isdir(folder) and os.access(folder, os.R_OK)
        if is_listed and all(path in ours or path in stored for path in paths):
            ours.add(folder)
    return frozenset(ours)


def _is_as_published(path: str, claim: Claim) -> bool:
    with suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode):
            return stamp(status) == claim.stamp or claim.covers(measure(read_file(path))[0])
    return False
