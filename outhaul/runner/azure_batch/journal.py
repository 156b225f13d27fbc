"""What a Batch task writes to storage: its journal, its attempts' files, and their logs so far."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from outhaul.records import Ended, Notice, RunnerReport, Snapshot, Started, encode_report
from outhaul.runner.layout import Layout
from outhaul.runner.wire import LARGEST_CHUNK, LOGS, to_json

from . import protocol
from .storage import Storage

_CREATE = {"x-ms-blob-type": "AppendBlob", "If-None-Match": "*"}
_LONGEST_APPEND = 2 << 20
# An append blob takes 50,000 blocks, and the last ones are kept for the attempts' ends.
_MOST_APPENDS_FOR_SNAPSHOTS = 45_000


class Fenced(Exception):
    """The journal is another's: a controller has sealed it, or an earlier run of this task claimed it."""


def _at(position: int) -> dict[str, str]:
    return {"x-ms-blob-condition-appendpos": str(position)}


class TaskJournal:
    def __init__(self, storage: Storage, layout: Layout) -> None:
        self._storage = storage
        self._task = layout.machine
        self._layout = layout
        self._blob = protocol.JOURNALS + self._task
        self._length = 0
        self._appends = 0
        self._packs = itertools.count(1)
        self._complained = False

    def claim(self, node: str) -> None:
        self._storage.request("PUT", self._blob, headers=_CREATE, accept=(409, 412))
        self.write([{"claim": os.urandom(8).hex(), "node": node}])

    def write(self, lines: Sequence[Mapping[str, Any]]) -> None:
        body = "".join(to_json(line) + "\n" for line in lines).encode()
        if len(body) > _LONGEST_APPEND:
            self.write([{"see": self._upload(iter([body]), len(body))}])
            return
        storage, start = self._storage, self._length
        reply = storage.request(
            "PUT", self._blob, "comp=appendblock", body, _at(start), accept=(404, 409, 412)
        )
        if reply.status != 201:
            # An earlier try may have worked, and only its answer been lost.
            wanted = {"x-ms-range": f"bytes={start}-{start + len(body) - 1}"}
            if storage.request("GET", self._blob, headers=wanted, accept=(404, 416)).body != body:
                raise Fenced
        self._length += len(body)
        self._appends += 1

    def publish(self, reports: Sequence[RunnerReport], after: Sequence[Mapping[str, Any]] = ()) -> None:
        """Upload the reports' files, and only then write the reports."""
        ends = [report for report in reports if isinstance(report, Ended)]
        over = {report.attempt for report in ends}
        lines: list[Mapping[str, Any]] = [
            {"report": encode_report(report)}
            for report in reports
            if not isinstance(report, (Ended, Snapshot))
            and not (isinstance(report, Started) and report.attempt in over)
        ]
        if self._appends < _MOST_APPENDS_FOR_SNAPSHOTS:
            newest = {report.attempt: report for report in reports if isinstance(report, Snapshot)}
            for snapshot in newest.values():
                lines += self._pack([snapshot])
        lines += [*self._pack(ends), *after]
        if lines:
            self.write(lines)

    def _pack(self, reports: Sequence[Ended | Snapshot]) -> list[dict[str, Any]]:
        offsets = [0, *itertools.accumulate(sum(file.size for file in report.files) for report in reports)]
        chunks = itertools.chain.from_iterable(map(self._content, reports))
        pack = self._upload(chunks, offsets[-1]) if offsets[-1] else 0
        return [
            {"report": encode_report(report), "pack": pack, "offset": offset}
            for report, offset in zip(reports, offsets)
        ]

    def _content(self, report: Ended | Snapshot) -> Iterator[bytes]:
        snapshot = report.number if isinstance(report, Snapshot) else 0
        for file in report.files:
            left = file.size
            if left:
                with suppress(OSError), open(
                    self._layout.file(report.attempt, snapshot, file.path), "rb"
                ) as source:
                    while left and (chunk := source.read(min(left, LARGEST_CHUNK))):
                        left -= len(chunk)
                        yield chunk
            # Zeros keep the other files in their places. The controller finds that this one is damaged.
            for start in range(0, left, LARGEST_CHUNK):
                yield bytes(min(LARGEST_CHUNK, left - start))

    def _upload(self, chunks: Iterator[bytes], size: int) -> int:
        number = next(self._packs)
        self._storage.upload(protocol.pack(self._task, number), chunks, size, self._complain)
        return number

    def _complain(self, problem: str) -> None:
        if not self._complained:
            self._complained = True
            self.publish(
                [Notice(f"a node cannot upload outputs, and keeps them while it tries again: {problem}")]
            )


class LiveLogs:
    """Copies running attempts' logs, for `outhaul logs`. Whatever fails is tried again the next time."""

    def __init__(self, storage: Storage, layout: Layout) -> None:
        self._storage = storage
        self._layout = layout
        self._lengths: dict[str, int] = {}

    def push(self, attempt: int) -> None:
        for name in LOGS:
            blob = protocol.log(attempt, name)
            length = self._lengths.get(blob, 0)
            try:
                with open(self._layout.log(attempt, name), "rb") as file:
                    file.seek(length)
                    more = file.read(_LONGEST_APPEND)
            except OSError:
                continue
            if not more:
                continue
            if not length:
                self._storage.try_once("PUT", blob, headers=_CREATE)
            status = self._storage.try_once("PUT", blob, "comp=appendblock", more, _at(length)).status
            if status == 201:
                self._lengths[blob] = length + len(more)
            elif status == 412 and (reply := self._storage.try_once("HEAD", blob)).status == 200:
                self._lengths[blob] = reply.length
