"""Starting a controller that outlives the process that starts it."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from outhaul.home import Home
from outhaul.ledger.locks import ControllerLock

_children: list[subprocess.Popen[bytes]] = []


def detach(
    home: Home,
    run: str,
    lock: ControllerLock | None = None,
    *,
    env: Mapping[str, str] | None = None,
    folder: Path | None = None,
    program: Sequence[str] = ("outhaul.cli.detached",),
) -> None:
    """With `lock`, it takes over at once. Otherwise it waits for its turn, and leaves if nothing is left."""
    # Prefect's private variables would make the new process take itself for the same flow run.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}
    descriptors = [] if lock is None else [lock.descriptor]
    log = os.open(home.folder("runs", run) / "controller.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", *program, run, *map(str, descriptors)],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**inherited, **(env or {}), "OUTHAUL_HOME": str(home.path)},
            pass_fds=descriptors,
            start_new_session=True,
        )
    finally:
        os.close(log)
    _children[:] = [child, *(other for other in _children if other.poll() is None)]
    if lock is not None:
        lock.pass_on()
