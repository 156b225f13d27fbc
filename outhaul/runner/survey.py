"""Lists and hashes the inputs that lie on a host, before a run starts. It writes only a cache of hashes.

This file arrives on standard input. The runner's archive follows it, and then the request.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import tempfile
import threading
from typing import Any

_BEAT_SECONDS = 0.25


def main(archive_size: str, workdir: str) -> None:
    with tempfile.NamedTemporaryFile(suffix=".pyz") as archive:
        archive.write(sys.stdin.buffer.read(int(archive_size)))
        archive.flush()
        sys.path.insert(0, archive.name)
        from outhaul.records import encode
        from outhaul.runner import wire
        from outhaul.runner.hash_cache import Hashes
        from outhaul.runner.layout import explain
        from outhaul.runner.search import Search

    requests = json.loads(sys.stdin.buffer.readline())
    root = os.path.realpath(os.path.expanduser(workdir))
    progress: dict[str, tuple[int, int]] = {}
    answers: list[list[Any]] = []
    # Hosts may share a home folder, and each numbers its disks in its own way.
    hashes = Hashes(
        f"{root}/hashes/{socket.gethostname()}", lambda path, *sizes: progress.update({path: sizes})
    )

    def look() -> None:
        search = Search(hashes, frozenset([root]))
        for path, exclude in requests:
            try:
                answers.append(["found", encode(search.find(os.path.expanduser(path), exclude))])
            except Exception as error:
                answers.append(["unreadable", getattr(error, "filename", None) or path, explain(error)])
                return

    def send(message: object) -> None:
        sys.stdout.buffer.write(wire.frame(message))
        sys.stdout.buffer.flush()

    print("\nouthaul-runner ready", flush=True)
    worker = threading.Thread(target=look, daemon=True)
    worker.start()
    try:
        while worker.is_alive():
            worker.join(_BEAT_SECONDS)
            # This also shows that the host is alive, and fails once nobody waits for the answer.
            send(["hashing", {path: progress.pop(path) for path in list(progress)}])
    finally:
        hashes.close()
    for answer in answers:
        send(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
