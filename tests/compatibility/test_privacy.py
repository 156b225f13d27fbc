import os
import stat

import pytest

from outhaul import server
from outhaul.home import Home
from tests.testbed.prefect_fixtures import with_database
from tests.testbed.processes import eventually

pytestmark = pytest.mark.slow


def open_to_others(path):
    return bool(stat.S_IMODE(path.stat().st_mode) & 0o077)


def test_keys_and_passwords_are_private_in_a_home_that_anyone_may_enter(project, ec2, monkeypatch):
    """Each file that holds a secret is private by its own mode, and so is all at the top of the home."""
    for name in project.server.env:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SOME_TOKEN", "a-token-in-the-environment")
    with_database(Home(project.home))
    project.home.chmod(0o755)
    credentials = {"access_key_id": "AKIATESTBED", "secret_access_key": "a-secret-in-the-job-file"}
    project.write({"command": "sleep 600", "results": "local"}, "local.yaml")
    project.write({"target": {**ec2.target, **credentials}, "command": "sleep 600"})
    for file in ("local.yaml", "jobs.yaml"):
        project.start("run", file, umask=0)
    eventually(lambda: list(project.home.glob("machine/runs/*/jobs/*")) and ec2.vms)

    password = server.running(Home(project.home)).password
    secrets = ["PRIVATE KEY", password, os.environ["SOME_TOKEN"], credentials["secret_access_key"]]
    files = [path for path in project.home.rglob("*") if path.is_file()]
    for secret in secrets:
        holders = [path for path in files if path.exists() and secret.encode() in path.read_bytes()]
        assert holders, secret
        assert list(filter(open_to_others, holders)) == []
    top = list(project.home.iterdir())
    assert {"ledger.db", "ledger.db-wal", "ledger.db-shm", "server"} <= {path.name for path in top}
    assert list(filter(open_to_others, top)) == []
