"""Which of the files in a result's folder are Outhaul's."""

import hashlib
import json
import os
from collections.abc import Iterable

from outhaul.errors import NewerFormat
from outhaul.storage.destinations.base import Destination
from outhaul.storage.locations import BOOKKEEPING, parents
from outhaul.storage.manifest import Manifest, NotAManifest
from outhaul.storage.remote import Entry
from outhaul.storage.verification import edited
from outhaul.values import MANIFEST

CLAIM_FORMAT = 1


def label(name: str, is_folder: bool) -> str:
    """A user's file is not ours for having the name of our folder."""
    return f"{name}/" if is_folder else name


class FolderContents:
    """What a result's folder holds, and which of it we wrote.

    We wrote what its manifest lists. While a folder is being changed it has no manifest, so a claim in
    the bookkeeping folder lists those names instead.
    """

    def __init__(self, destination: Destination, folder: str) -> None:
        self.destination = destination
        self.folder = folder
        self.claim = f"{BOOKKEEPING}/claims/{hashlib.sha256(os.fsencode(folder)).hexdigest()}.json"
        self.manifest: Manifest | None = None
        self.entries: dict[str, Entry] = destination.entries(folder)
        listed = (
            set(self._in_manifest() or self._in_claim()) if self.entries and "" not in self.entries else set()
        )
        self.leftovers: set[str] = self._find_leftovers(self.manifest) if self.manifest else set()
        """Removed `temp` outputs that are still there, as after a crash. They too are ours."""
        listed.update(label(name, self.entries[name].kind == "folder") for name in self.leftovers)
        self.nested = {
            name.rpartition("/")[0]
            for name in self.entries
            if name.endswith(f"/{MANIFEST}") and name not in listed
        }
        """Folders in here that are other jobs' results."""
        self.ours = {
            name
            for name, entry in self.entries.items()
            if entry.kind != "link"
            and label(name, entry.kind == "folder") in listed
            and self.nested.isdisjoint(parents(name))
        }
        self.leftovers &= self.ours

    def _find_leftovers(self, manifest: Manifest) -> set[str]:
        there = {
            name: file
            for file in manifest.removed
            if (entry := self.entries.get(name := manifest.stored(file.path).name))
            and entry.kind == ("file" if file.sha256 else "folder")
        }
        return set(there).difference(edited(self.destination, self.folder, manifest, list(there.values())))

    def _in_manifest(self) -> list[str]:
        path = f"{self.folder}/{MANIFEST}"
        if MANIFEST not in self.entries or self.entries[MANIFEST].kind == "folder":
            return []
        try:
            self.manifest = manifest = Manifest(self.destination.get(path), self.destination.show(path))
        except (NotAManifest, FileNotFoundError):
            return []
        return [
            MANIFEST,
            *(label(manifest.stored(file.path).name, not file.sha256) for file in manifest.files),
        ]

    def _in_claim(self) -> list[str]:
        try:
            claim = json.loads(self.destination.get(self.claim))
            if claim["format"] > CLAIM_FORMAT:
                raise NewerFormat(self.destination.show(self.claim), claim["format"], CLAIM_FORMAT)
            return [str(name) for name in claim["names"]]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return []

    def disown_edited(self) -> list[str]:
        """Name the files that someone has changed since their delivery. They no longer count as ours."""
        manifest = self.manifest
        names = edited(self.destination, self.folder, manifest, manifest.files) if manifest else []
        names = [name for name in names if name in self.ours]
        self.ours.difference_update(names)
        return names

    def remove_all(self, scratch: str) -> None:
        """Remove our files, the manifest first, and the folders that this leaves empty."""
        if self.ours:
            self.write_claim([], scratch)
            self.remove(self.ours & {MANIFEST})
            self.remove(self.ours - {MANIFEST})
            self.destination.remove(self.claim)
        self.destination.prune([self.folder, *parents(self.folder)])

    def write_claim(self, labels: Iterable[str], scratch: str) -> None:
        """Record our names and these others, by way of the scratch path `scratch`."""
        ours = (label(name, self.entries[name].kind == "folder") for name in self.ours - {MANIFEST})
        claim = {"format": CLAIM_FORMAT, "folder": self.folder, "names": sorted({*ours, *labels})}
        self.destination.put(scratch if self.destination.local else self.claim, json.dumps(claim).encode())
        if self.destination.local:
            self.destination.move(scratch, self.claim)

    def remove(self, names: Iterable[str]) -> None:
        """Remove some of our files, and the folders that this leaves empty."""
        names = list(names)
        folders = {name for name in names if self.entries[name].kind == "folder"}
        self.destination.each(
            self.destination.remove, [self.at(name) for name in names if name not in folders]
        )
        self.destination.prune(self.at(name) for name in folders.union(*map(parents, names)))

    def at(self, name: str) -> str:
        return f"{self.folder}/{name}"
