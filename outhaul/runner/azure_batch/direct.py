"""A task's direct transfers: its inputs from the user's store, and its outputs to the results.

Outputs go to the run's container first, as the controller may be away. If it is there, it then has the
task upload the large ones to the results too, and need not carry them itself.
"""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

from outhaul.records import Ended, RunnerReport
from outhaul.runner import transfers
from outhaul.runner.layout import Layout

from . import protocol
from .journal import TaskJournal
from .storage import Storage

_POLLS_OF_PATIENCE = 60
_POLLS_BEFORE_RETRIES = (1, 2, 4, 8)
_TIMEOUT = 30.0


class Barred(Exception):
    """An input cannot be had from its store. The argument is the journal's line."""


class Direct:
    def __init__(
        self, storage: Storage, journal: TaskJournal, layout: Layout, bundle: Mapping[str, Any]
    ) -> None:
        self._storage = storage
        self._journal = journal
        self._layout = layout
        self.signed: Mapping[str, Sequence[Any]] = bundle.get("signed", {})
        self._expires: float = bundle.get("signed_until", 0.0)
        self._offer_above: int | None = bundle.get("offer_above")
        self._answered: set[str] = set()

    def download(self, keys: Sequence[str]) -> None:
        """Make these inputs blobs. Raises `Barred`."""
        moved: list[int] = []
        left = list(keys)
        for polls in (0, *_POLLS_BEFORE_RETRIES):
            time.sleep(polls * self._storage.poll)
            wanted = [self.signed[key][1] for key in left]
            answer = transfers.Transfers(self._layout, _TIMEOUT, moved.append).download(wanted)
            problems = {key: problem for key, problem in zip(left, answer) if problem}
            if not (left := list(problems)):
                self._journal.write(
                    [{"moved": sum(moved), "from": list({self.signed[key][0] for key in keys})}]
                )
                return
            if time.time() > self._expires:
                raise Barred({"barred": {}})
        raise Barred({"barred": problems})

    def worth_offering(self, reports: Sequence[RunnerReport]) -> list[int]:
        least = self._offer_above
        if least is None:
            return []
        ends = [report for report in reports if isinstance(report, Ended)]
        return [end.attempt for end in ends if any(file.size > least for file in end.files)]

    def serve(self, attempts: Sequence[int]) -> None:
        """Do as the controller asks, until it has done with these attempts or seems to be away."""
        storage, heard = self._storage, time.monotonic()
        while time.monotonic() - heard < _POLLS_OF_PATIENCE * storage.poll:
            reply = storage.try_once("GET", protocol.REQUESTS + self._layout.machine)
            asked = json.loads(reply.body) if reply.status == 200 else {"calls": {}, "released": ()}
            if set(attempts).issubset(asked["released"]):
                return
            for name in [name for name in asked["calls"] if name not in self._answered]:
                moved: list[int] = []
                value = transfers.serve(self._layout, moved.append, *asked["calls"][name])
                self._journal.write([{"answer": name, "value": value, "moved": sum(moved)}])
                self._answered.add(name)
                heard = time.monotonic()
            time.sleep(storage.poll / 2)
        self._offer_above = None
