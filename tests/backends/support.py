"""What the tests of every back end use."""

import asyncio
import hashlib
import time

from outhaul.records import AttemptSpec, Output, Shape, Source


async def eventually(condition, what="a condition", seconds=120):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        await asyncio.sleep(0.02)
    return value


def make_spec(attempt, command, *, outputs=(), **fields):
    defaults = {
        "job": f"step/{attempt}",
        "number": 1,
        "shell": "bash",
        "env": {},
        "secrets": (),
        "plugins": {},
        "inputs": (),
        "shape": Shape(1, 0),
        "time": None,
        "checkpoint": None,
    }
    return AttemptSpec(
        attempt=attempt, command=command, outputs=tuple(map(Output, outputs)), **defaults | fields
    )


def source(path, content):
    path.write_bytes(content)
    return Source(path.name, str(path), hashlib.sha256(content).hexdigest(), len(content))
