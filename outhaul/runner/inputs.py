"""Filling a job's folder."""

from __future__ import annotations

import os

from outhaul.records import AttemptSpec

from .files import FILE_COST, QUICK_BYTES, copy
from .layout import Layout, own_name
from .wire import LOGS

_SECOND = 1_000_000_000


def input_time(started: float) -> int:
    """The second in which an attempt's inputs are dated. A file that is still so dated is unchanged."""
    return int(started) - 2


def _inside(folder: str, name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError(f"{name} is outside the job's folder")
    return f"{folder}/{name}"


def size_of_inputs(spec: AttemptSpec) -> int:
    if not (spec.inputs or spec.restore):
        return 0
    return sum(entry.size + FILE_COST for entry in (*spec.inputs, *spec.restore))


def is_slow_to_prepare(spec: AttemptSpec) -> bool:
    return size_of_inputs(spec) > QUICK_BYTES


def prepare(layout: Layout, spec: AttemptSpec, second: int) -> bool:
    """Say whether the file system made clones."""
    folder = layout.job(spec.attempt)
    cloned = bool(spec.inputs or spec.restore) and _copy_inputs(layout, spec, second)
    for path, _ in spec.outputs:
        if "/" in path:
            parents = path.rstrip("/").split("/")[:-1]
            while any("*" in part or "?" in part for part in parents):
                parents.pop()
            os.makedirs(_inside(folder, "/".join(parents)), exist_ok=True)
    return cloned


def _copy_inputs(layout: Layout, spec: AttemptSpec, second: int) -> bool:
    """The files of a folder keep their order, for `make`.

    All stay within one second, and the oldest of each input has the same time, so that no index looks stale
    beside a separate input. A checkpoint is newer than the inputs that it was made from.
    """
    folder = layout.job(spec.attempt)
    entries = {_inside(folder, entry.name): entry for entry in spec.inputs}
    after_inputs = 1 + max((entry.time_rank for entry in spec.inputs), default=0)
    for entry in spec.restore:
        is_log = entry.name in LOGS
        path = layout.log(spec.attempt, entry.name) if is_log else _inside(folder, own_name(entry.name))
        entries[path] = entry._replace(time_rank=after_inputs + entry.time_rank)
    for parent in {os.path.dirname(path) if entry.key else path for path, entry in entries.items()}:
        if parent != folder:
            os.makedirs(parent, exist_ok=True)
    step = _SECOND // max(1000, 1 + max(entry.time_rank for entry in entries.values()))
    cloned = False
    for path, entry in entries.items():
        if entry.key:
            cloned |= copy(layout.blob(entry.key), path, entry)
            os.utime(path, ns=(second * _SECOND + entry.time_rank * step,) * 2)
    return cloned
