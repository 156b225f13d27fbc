"""What a controller and a runner send each other.

A frame is a length, a CRC-32 and some JSON. The content of a file travels as chunks: a length and that
many bytes, until a length of 0, and then a frame that says how the sending went.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

PROTOCOL = 1
FRAME = struct.Struct(">II")
CHUNK = struct.Struct(">I")
LARGEST_FRAME = 128 << 20
LARGEST_CHUNK = 1 << 20

LOGS = ("stdout.log", "stderr.log")
EMPTY_SHA256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Garbled(ValueError):
    """What arrived is not what the protocol allows."""


def frame(message: object) -> bytes:
    body = to_json(message).encode()
    return FRAME.pack(len(body), zlib.crc32(body)) + body


def frame_header(header: bytes) -> tuple[int, int]:
    size, checksum = FRAME.unpack(header)
    if size > LARGEST_FRAME:
        raise Garbled(f"a message of {size} bytes is too large")
    return size, checksum


def frame_body(body: bytes, checksum: int) -> Any:
    if zlib.crc32(body) != checksum:
        raise Garbled("a message was damaged on its way")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise Garbled("a message is not JSON") from None


class Shape(NamedTuple):
    cores: int
    memory: int
    gpus: int


class Input(NamedTuple):
    """A file to copy from the blob called `key`. An empty folder has no key."""

    name: str
    key: str
    size: int
    executable: bool


class Checkpoint(NamedTuple):
    paths: Sequence[str]
    signal: str
    grace: float
    every: float | None
    exit_code: int


class Order(NamedTuple):
    """One attempt. Each output is a path and whether it is optional; each plugin is a name and a folder."""

    attempt: int
    job: str
    number: int
    command: str | Sequence[str]
    shell: str
    env: Mapping[str, str]
    secrets: Sequence[str]
    plugins: Mapping[str, str]
    outputs: Sequence[tuple[str, bool]]
    time: float | None
    shape: Shape
    checkpoint: Checkpoint | None
    inputs: Sequence[Input]
    restore: Sequence[Input]


def decode_order(fields: Sequence[Any]) -> Order:
    shape, checkpoint, inputs, restore = fields[10:]
    return Order._make(
        (
            *fields[:10],
            Shape._make(shape),
            checkpoint and Checkpoint._make(checkpoint),
            inputs and [Input._make(entry) for entry in inputs],
            restore and [Input._make(entry) for entry in restore],
        )
    )


class File(NamedTuple):
    """An empty folder has no `sha256`."""

    path: str
    size: int
    sha256: str
    executable: bool


class Started(NamedTuple):
    attempt: int
    at: float


class Ended(NamedTuple):
    attempt: int
    outcome: str
    reason: str | None = None
    exit_code: int | None = None
    started: float | None = None
    ended: float | None = None
    seconds: float = 0.0
    peak_memory: int = 0
    files: Sequence[File] = ()
    stderr_tail: str = ""


class Snapshot(NamedTuple):
    attempt: int
    number: int
    seconds: float
    files: Sequence[File]


class Frozen(NamedTuple):
    attempt: int
    frozen: bool


class Notice(NamedTuple):
    text: str


def encode_report(report: Started | Ended | Snapshot | Frozen | Notice) -> tuple[Any, ...]:
    """Something that JSON can carry."""
    return (type(report).__name__, *report)
