"""Has Prefect make the built-in server's database."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from outhaul.server.address import client_variables

DATABASE = "prefect.db"
# Relative, because the home's path may hold characters that mean something in a URL.
DATABASE_URL = f"sqlite+aiosqlite:///{DATABASE}"


def create_database(folder: Path) -> None:
    """It is made in a draft folder, because Prefect cannot finish a migration that was cut short."""
    for abandoned in folder.glob("draft-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="draft-", dir=folder) as draft:
        ours = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_DATABASE_CONNECTION_URL": DATABASE_URL}
        subprocess.run(
            [sys.executable, "-m", "prefect", "server", "database", "upgrade", "--yes"],
            cwd=draft,
            env={**os.environ, **client_variables(Path(draft)), **ours},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        # A log that outlived its database would be replayed into the new one.
        for suffix in ("wal", "shm"):
            (folder / f"{DATABASE}-{suffix}").unlink(missing_ok=True)
        Path(draft, DATABASE).replace(folder / DATABASE)
