"""Reading the manifests of upstream jobs, many at once and each only once."""

from collections import OrderedDict
from collections.abc import Iterable

from outhaul.storage.results import Manifest, ResultStore

KEPT_BYTES = 16 << 20


class Manifests:
    """It keeps the latest ones from a store that is far away. Only one thread may use it at a time."""

    def __init__(self, store: ResultStore) -> None:
        self._store = store
        self._kept: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0

    def keep(self, folder: str, content: bytes) -> None:
        if self._store.is_local:
            return
        self.forget(folder)
        self._kept[folder] = content
        self._size += len(content)
        while self._size > KEPT_BYTES:
            self._size -= len(self._kept.popitem(last=False)[1])

    def forget(self, folder: str) -> None:
        self._size -= len(self._kept.pop(folder, b""))

    def read(self, folders: Iterable[str]) -> dict[str, Manifest]:
        """Those of these folders' manifests that are there and valid. Raises `DestinationError`."""
        wanted = dict.fromkeys(folders)
        found = {folder: Manifest(self._kept[folder]) for folder in wanted if folder in self._kept}
        missing = [folder for folder in wanted if folder not in found]
        for folder, manifest in zip(missing, self._store.each(self._store.manifest, missing), strict=True):
            if manifest is not None:
                found[folder] = manifest
                self.keep(folder, manifest.content)
        return found
