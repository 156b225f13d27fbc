"""Publishing whole, verified results. A crash at any point leaves a state that a repeat completes.

A new local folder takes one rename. Any other goes through the steps of `Replacement`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from outhaul.storage import history
from outhaul.storage.contents import FolderContents, label
from outhaul.storage.destinations.base import Destination
from outhaul.storage.errors import DestinationError, UnsafeResult
from outhaul.storage.fetching import check_small_files
from outhaul.storage.history import Remark
from outhaul.storage.locations import parents
from outhaul.storage.manifest import Manifest, Stored, encode_manifest
from outhaul.storage.remote import Entry
from outhaul.storage.staging import StagedResult, advance
from outhaul.values import MANIFEST


def publish(
    batch: Sequence[StagedResult], destination: Destination, check_lock: Callable[[], None], kept: int
) -> list[Remark]:
    """Publish staged results for different folders. Each ends up durable in its folder, or with an error.

    Each job keeps the latest `kept` of its replaced results.
    """

    def sync(group: Sequence[StagedResult], paths: Callable[[StagedResult], Iterable[str]]) -> None:
        try:
            destination.sync(path for staged in group if not staged.error for path in paths(staged))
        except OSError as error:
            for staged in group:
                staged.fail(error)

    if destination.local:
        batch = advance(batch, _complete)
        sync(batch, lambda staged: staged.paths(staged.place))
        batch = advance(batch, _rename)
        replacing = [staged for staged in batch if staged.begun]
    else:
        replacing = batch = advance(batch, check_small_files)
    replacements = {staged: Replacement(staged, kept) for staged in replacing}

    def step(method: Callable[[Replacement], None], *, removes: bool = False) -> None:
        def guarded(staged: StagedResult) -> None:
            check_lock()
            method(replacements[staged])

        advance(replacing, guarded, removes=removes)

    step(Replacement.claim)
    sync(replacing, lambda staged: replacements[staged].claimed_paths())
    step(Replacement.retire, removes=True)
    sync(replacing, lambda staged: [staged.delivery.folder])
    step(Replacement.move_in, removes=True)
    sync(replacing, lambda staged: staged.paths(staged.delivery.folder))
    step(Replacement.seal)
    sync(batch, lambda staged: [staged.delivery.folder, *parents(staged.delivery.folder), ""])
    advance(replacing, lambda staged: replacements[staged].finish(), removes=True)
    return [remark for replacement in replacements.values() for remark in replacement.remarks]


def displaced(place: str) -> str:
    """Where the files go that were in the way of what is staged at this path."""
    return place.replace("/staging/", "/displaced/", 1)


def _complete(staged: StagedResult) -> None:
    check_small_files(staged)
    staged.stage_received()
    staged.make_empty_folders(staged.place)
    staged.destination.put(
        f"{staged.place}/{MANIFEST}", encode_manifest(staged.delivery.about, staged.delivery.files, {})
    )


def _rename(staged: StagedResult) -> None:
    staged.begun = not staged.destination.rename_folder(staged.place, staged.delivery.folder)


class Replacement:
    """Puts a result into a folder that may hold an older one, other jobs' results and the user's files."""

    contents: FolderContents

    def __init__(self, staged: StagedResult, kept: int) -> None:
        self.remarks: list[Remark] = []
        self._staged = staged
        self._kept = kept
        self._copies: list[str] = []
        self._replaced: Remark | None = None
        self._aside = f"{displaced(staged.place)}/{staged.delivery.folder}"
        self._destination = staged.destination
        self._folder = staged.delivery.folder
        self._files = {staged.names[file.path] for file in staged.delivery.files if file.sha256}
        self._folders = set(staged.names.values()) - self._files
        self._folders.update(*map(parents, staged.names.values()))

    def claim(self) -> None:
        """Check the folder, and record whose files are whose. The older result is still whole afterwards."""
        self.contents = contents = FolderContents(self._destination, self._folder)
        in_the_way = self._in_the_way()
        if MANIFEST in contents.ours and self._staged.received:
            self._staged.stage_received()
        if contents.manifest:
            self._preserve(contents.manifest)
        for name in in_the_way:
            self._destination.move(contents.at(name), f"{self._aside}/{name}")
        labels = [label(name, name not in self._files) for name in self._staged.names.values()]
        contents.write_claim(labels, f"{self._staged.place}.claim")

    def _preserve(self, older: Manifest) -> None:
        about = self._staged.delivery.about
        # A controller that died before it could record a delivery makes that delivery again.
        is_same = all(
            older.data.get(key) == about.get(key) for key in ("run", "attempt", "ended", "fingerprint")
        ) or older.is_completed_by(about, self._staged.delivery.files)
        if self._kept and not is_same and not self._folder.startswith("."):
            self._copies = history.keep(self.contents)
        else:
            self.remarks += history.set_edits_aside(self.contents, self._folder, self._aside)
        if not is_same and not self._folder.startswith("."):
            self._replaced = Remark(self._folder, "replaced" if self._kept else "deleted", older.run)

    def claimed_paths(self) -> Iterator[str]:
        yield from self._copies
        yield self.contents.claim
        yield from parents(self.contents.claim)

    def _in_the_way(self) -> list[str]:
        """Files that we did not write, where the new result needs to be."""
        contents, show = self.contents, self._destination.show
        if top := contents.entries.get(""):
            kind = UnsafeResult if top.kind == "link" else DestinationError
            raise kind(
                f"{show(self._folder)} is a {top.kind}, where the result's folder must be; move it away"
            )
        taken = {MANIFEST, *self._files}
        for folder in contents.nested:
            if folder in self._folders or not taken.isdisjoint([folder, *parents(folder)]):
                raise UnsafeResult(
                    f"the job's files would change {show(contents.at(folder))}, another result"
                )
        names = []
        for name, entry in contents.entries.items():
            if entry.kind == "link" and name in self._folders:
                raise UnsafeResult(
                    f"{show(contents.at(name))} is a link, where the result has a folder; move it away"
                )
            foreign = entry.kind != "folder" and name not in contents.ours
            if foreign and (name in self._folders or not taken.isdisjoint([name, *parents(name)])):
                names.append(name)
        return names

    def retire(self) -> None:
        if MANIFEST in self.contents.ours:
            self._destination.remove(self.contents.at(MANIFEST))
        if self._replaced:
            self.remarks.append(self._replaced)

    def move_in(self) -> None:
        staged, contents = self._staged, self.contents
        taken = {MANIFEST, *self._files}
        emptied = [
            name
            for name, entry in contents.entries.items()
            if entry.kind == "folder" and not taken.isdisjoint([name, *parents(name)])
        ]
        contents.remove([*(contents.ours - taken), *emptied])
        elsewhere = [*staged.pending, *(file.path for file, _ in staged.received)]
        staged_names = sorted(self._files.difference(map(staged.names.get, elsewhere)))
        if staged.uploads:
            self._destination.each(staged.uploads.finish, list(staged.pending.values()))
        self._destination.each(
            lambda name: self._destination.move(f"{staged.place}/{name}", contents.at(name)), staged_names
        )
        staged.put_received(self._folder)
        staged.make_empty_folders(self._folder)

    def seal(self) -> None:
        staged, path = self._staged, self.contents.at(MANIFEST)
        if self._destination.local:
            self._destination.move(f"{staged.place}/{MANIFEST}", path)
            return
        entries = self._destination.entries(self._folder)
        stored = {}
        for file in staged.delivery.files:
            name = staged.names[file.path]
            entry = entries.get(name, Entry("folder"))
            if file.sha256 and entry.size != file.size:
                raise DestinationError(
                    f"{self._destination.show(self.contents.at(name))} was not stored whole"
                )
            stored[file.path] = Stored(name, entry.version)
        self._destination.put(path, encode_manifest(staged.delivery.about, staged.delivery.files, stored))

    def finish(self) -> None:
        # The result is complete, and a claim that stays is replaced by the next one.
        with suppress(Exception):
            self._destination.remove(self.contents.claim)
