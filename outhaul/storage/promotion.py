"""Turning whole, verified drafts into results. A crash at any point leaves a state that a repeat completes.

A new local folder takes one rename. Any other goes through the steps of `Replacement`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from outhaul.storage import history
from outhaul.storage.destinations.base import Destination
from outhaul.storage.drafts import Draft, advance
from outhaul.storage.errors import DestinationError, UnsafeResult
from outhaul.storage.fetching import check_small_files
from outhaul.storage.history import Remark
from outhaul.storage.holdings import Holdings, label
from outhaul.storage.locations import parents
from outhaul.storage.manifest import Manifest, Stored, encode_manifest
from outhaul.storage.remote import Entry
from outhaul.values import MANIFEST


def promote(
    drafts: Sequence[Draft], destination: Destination, check_lock: Callable[[], None], kept: int
) -> list[Remark]:
    """Publish drafts for different folders. Each ends up durable in its folder, or with an error.

    Each job keeps the latest `kept` of its replaced results.
    """

    def sync(group: Sequence[Draft], paths: Callable[[Draft], Iterable[str]]) -> None:
        try:
            destination.sync(path for draft in group if not draft.error for path in paths(draft))
        except OSError as error:
            for draft in group:
                draft.fail(error)

    if destination.local:
        drafts = advance(drafts, _complete)
        sync(drafts, lambda draft: draft.paths(draft.place))
        drafts = advance(drafts, _rename)
        replacing = [draft for draft in drafts if draft.begun]
    else:
        replacing = drafts = advance(drafts, check_small_files)
    replacements = {draft: Replacement(draft, kept) for draft in replacing}

    def step(method: Callable[[Replacement], None], *, removes: bool = False) -> None:
        def guarded(draft: Draft) -> None:
            check_lock()
            method(replacements[draft])

        advance(replacing, guarded, removes=removes)

    step(Replacement.claim)
    sync(replacing, lambda draft: replacements[draft].claimed_paths())
    step(Replacement.retire, removes=True)
    sync(replacing, lambda draft: [draft.parcel.folder])
    step(Replacement.move_in, removes=True)
    sync(replacing, lambda draft: draft.paths(draft.parcel.folder))
    step(Replacement.seal)
    sync(drafts, lambda draft: [draft.parcel.folder, *parents(draft.parcel.folder), ""])
    advance(replacing, lambda draft: replacements[draft].finish(), removes=True)
    return [remark for replacement in replacements.values() for remark in replacement.remarks]


def displaced(staged: str) -> str:
    """Where the files go that were in the way of what is staged at this path."""
    return staged.replace("/staging/", "/displaced/", 1)


def _complete(draft: Draft) -> None:
    check_small_files(draft)
    draft.stage_received()
    draft.make_empty_folders(draft.place)
    draft.destination.put(
        f"{draft.place}/{MANIFEST}", encode_manifest(draft.parcel.about, draft.parcel.files, {})
    )


def _rename(draft: Draft) -> None:
    draft.begun = not draft.destination.rename_folder(draft.place, draft.parcel.folder)


class Replacement:
    """Puts a draft into a folder that may hold an older result, other jobs' results and the user's files."""

    holdings: Holdings

    def __init__(self, draft: Draft, kept: int) -> None:
        self.remarks: list[Remark] = []
        self._draft = draft
        self._kept = kept
        self._copies: list[str] = []
        self._replaced: Remark | None = None
        self._aside = f"{displaced(draft.place)}/{draft.parcel.folder}"
        self._destination = draft.destination
        self._folder = draft.parcel.folder
        self._files = {draft.names[file.path] for file in draft.parcel.files if file.sha256}
        self._folders = set(draft.names.values()) - self._files
        self._folders.update(*map(parents, draft.names.values()))

    def claim(self) -> None:
        """Check the folder, and record whose files are whose. The older result is still whole afterwards."""
        self.holdings = holdings = Holdings(self._destination, self._folder)
        in_the_way = self._in_the_way()
        if MANIFEST in holdings.ours and self._draft.received:
            self._draft.stage_received()
        if holdings.manifest:
            self._preserve(holdings.manifest)
        for name in in_the_way:
            self._destination.move(holdings.at(name), f"{self._aside}/{name}")
        labels = [label(name, name not in self._files) for name in self._draft.names.values()]
        holdings.write_claim(labels, f"{self._draft.place}.claim")

    def _preserve(self, older: Manifest) -> None:
        about = self._draft.parcel.about
        # A controller that died before it could record a delivery makes that delivery again.
        is_same = all(
            older.data.get(key) == about.get(key) for key in ("run", "attempt", "ended", "fingerprint")
        )
        if self._kept and not is_same and not self._folder.startswith("."):
            self._copies = history.keep(self.holdings)
        else:
            self.remarks += history.set_edits_aside(self.holdings, self._folder, self._aside)
        if not is_same and not self._folder.startswith("."):
            self._replaced = Remark(self._folder, "replaced" if self._kept else "deleted", older.run)

    def claimed_paths(self) -> Iterator[str]:
        yield from self._copies
        yield self.holdings.claim
        yield from parents(self.holdings.claim)

    def _in_the_way(self) -> list[str]:
        """Files that we did not write, where the new result needs to be."""
        holdings, show = self.holdings, self._destination.show
        if top := holdings.entries.get(""):
            kind = UnsafeResult if top.kind == "link" else DestinationError
            raise kind(
                f"{show(self._folder)} is a {top.kind}, where the result's folder must be; move it away"
            )
        taken = {MANIFEST, *self._files}
        for folder in holdings.nested:
            if folder in self._folders or not taken.isdisjoint([folder, *parents(folder)]):
                raise UnsafeResult(
                    f"the job's files would change {show(holdings.at(folder))}, another result"
                )
        names = []
        for name, entry in holdings.entries.items():
            if entry.kind == "link" and name in self._folders:
                raise UnsafeResult(
                    f"{show(holdings.at(name))} is a link, where the result has a folder; move it away"
                )
            foreign = entry.kind != "folder" and name not in holdings.ours
            if foreign and (name in self._folders or not taken.isdisjoint([name, *parents(name)])):
                names.append(name)
        return names

    def retire(self) -> None:
        if MANIFEST in self.holdings.ours:
            self._destination.remove(self.holdings.at(MANIFEST))
        if self._replaced:
            self.remarks.append(self._replaced)

    def move_in(self) -> None:
        draft, holdings = self._draft, self.holdings
        taken = {MANIFEST, *self._files}
        emptied = [
            name
            for name, entry in holdings.entries.items()
            if entry.kind == "folder" and not taken.isdisjoint([name, *parents(name)])
        ]
        holdings.remove([*(holdings.ours - taken), *emptied])
        staged = sorted(self._files - {draft.names[file.path] for file, _ in draft.received})
        self._destination.each(
            lambda name: self._destination.move(f"{draft.place}/{name}", holdings.at(name)), staged
        )
        draft.put_received(self._folder)
        draft.make_empty_folders(self._folder)

    def seal(self) -> None:
        draft, path = self._draft, self.holdings.at(MANIFEST)
        if self._destination.local:
            self._destination.move(f"{draft.place}/{MANIFEST}", path)
            return
        entries = self._destination.entries(self._folder)
        stored = {}
        for file in draft.parcel.files:
            name = draft.names[file.path]
            entry = entries.get(name, Entry("folder"))
            if file.sha256 and entry.size != file.size:
                raise DestinationError(
                    f"{self._destination.show(self.holdings.at(name))} was not stored whole"
                )
            stored[file.path] = Stored(name, entry.version)
        self._destination.put(path, encode_manifest(draft.parcel.about, draft.parcel.files, stored))

    def finish(self) -> None:
        # The result is complete, and a claim that stays is replaced by the next one.
        with suppress(Exception):
            self._destination.remove(self.holdings.claim)
