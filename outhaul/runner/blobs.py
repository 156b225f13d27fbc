"""The run's inputs on this machine, each under its key. Others put them there; this drops spent ones."""

from __future__ import annotations

import os
from collections import Counter, OrderedDict

from outhaul.records import AttemptSpec

from .layout import Layout, free_bytes, remove

_MOST_SPENT = 20_000


def _sizes(spec: AttemptSpec) -> dict[str, int]:
    return {entry.key: entry.size for entry in (*spec.inputs, *spec.restore) if entry.key}


def has(layout: Layout, key: str) -> bool:
    """Whether the run has this blob, or can have it without anything being sent."""
    return os.path.exists(layout.blob(key))


def store(layout: Layout, key: str, draft: str) -> None:
    """Make a whole, checked file in `layout.blobs` the blob with this key."""
    os.replace(draft, layout.blob(key))


class Blobs:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._users: Counter[str] = Counter()
        self._spent: OrderedDict[str, int] = OrderedDict()
        self._spent_bytes = 0

    def lacking(self, spec: AttemptSpec) -> list[str]:
        return [
            key
            for key in _sizes(spec)
            if key not in self._users and not os.path.exists(self._layout.blob(key))
        ]

    def hold(self, spec: AttemptSpec) -> None:
        for key in _sizes(spec):
            self._users[key] += 1
            self._spent_bytes -= self._spent.pop(key, 0)

    def release(self, spec: AttemptSpec) -> None:
        for key, size in _sizes(spec).items():
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                self._spent[key] = size
                self._spent_bytes += size
        # A later job may want a spent blob again, so they stay until they crowd the disk.
        while self._spent and (
            len(self._spent) > _MOST_SPENT or self._spent_bytes > free_bytes(self._layout.blobs) // 2
        ):
            self.drop_one()

    def drop_one(self) -> bool:
        """Delete the oldest spent blob, if there is one."""
        if not self._spent:
            return False
        key, size = self._spent.popitem(last=False)
        self._spent_bytes -= size
        remove(self._layout.blob(key))
        return True
