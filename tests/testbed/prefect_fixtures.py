"""A real Prefect server for the tests."""

import fcntl
import shutil
from importlib.metadata import version

import pytest

from outhaul import server
from outhaul.home import Home
from outhaul.server.database import DATABASE, create_database
from tests.testbed.processes import CACHE


def with_database(home):
    """The home, with a copy of a new database for its server. Prefect takes half a minute to make one."""
    kept = CACHE / f"prefect-{version('prefect')}"
    kept.mkdir(parents=True, exist_ok=True)
    with open(kept / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (kept / DATABASE).exists():
            create_database(kept)
    shutil.copy(kept / DATABASE, home.folder("server"))
    (home.folder("server") / DATABASE).chmod(0o600)
    return home


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """Its `env` makes it "the user's own server" for any other home."""
    home = Home(tmp_path_factory.mktemp("prefect-server"))
    try:
        yield server.start(with_database(home))
    finally:
        server.stop(home)
