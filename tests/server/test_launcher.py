import json
import os
import signal
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
from websockets.sync.client import connect

from outhaul import server
from outhaul.errors import BadInput, NewerFormat, OuthaulError
from outhaul.home import Home
from outhaul.server import launcher
from tests.server.support import FLOW, api, output, python
from tests.testbed.prefect_fixtures import with_database
from tests.testbed.processes import eventually

START = """
from outhaul import server
from outhaul.home import Home
print(server.connect(Home()).api_url, (Home().path / "server/pid").read_text())
"""


@pytest.fixture
def home(tmp_path):
    home = with_database(Home(tmp_path / "a home? 100%"))
    yield home
    server.stop(home)


def pid(home):
    return int((home.path / "server/pid").read_text())


@pytest.mark.slow
def test_concurrent_starters_share_one_private_server_that_ends_with_its_home(home, tmp_path):
    starters = [python(START, home=home, folder=tmp_path) for _ in range(6)]
    [_] = {output(starter) for starter in starters}
    connection, folder = server.running(home), home.path / "server"

    assert httpx.post(f"{connection.api_url}/flows/count", trust_env=False, timeout=60).status_code == 401
    settings = api(connection, "GET", "/admin/settings")
    assert settings["server"]["analytics_enabled"] is False
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", httpx.URL(connection.api_url).port))
    for name in ("cmdline", "environ"):
        assert connection.password.encode() not in Path(f"/proc/{pid(home)}/{name}").read_bytes()
    assert connection.password not in repr(connection)
    assert {path.name for path in [folder, *folder.iterdir()] if path.stat().st_mode & 0o077} == set()
    assert not (tmp_path / ".prefect").exists()
    assert (folder / "server.log").read_text() == ""

    (folder / "pid").rename(tmp_path / "pid")
    eventually(lambda: not answers(connection))


def answers(connection):
    with socket.socket() as link:
        return link.connect_ex(("127.0.0.1", httpx.URL(connection.api_url).port)) == 0


@pytest.mark.slow
def test_stopping_records_the_task_runs_that_still_wait(home, tmp_path):
    """Task runs reach the database late, and Prefect drops those that still wait when it stops."""
    flow = python(FLOW, 10, home=home, folder=tmp_path)
    flow_run = output(flow)
    connection = server.running(home)
    assert not (tmp_path / ".prefect").exists()
    events = {"event": {"name": ["prefect.task-run.Completed"]}}
    [sample] = eventually(lambda: api(connection, "POST", "/events/filter", filter=events, limit=1)["events"])

    # While the database is locked, all that arrives must wait in memory.
    with closing(sqlite3.connect(home.path / "server/prefect.db", timeout=60)) as database:
        database.execute("BEGIN IMMEDIATE")
        send(connection, [copy_of(sample) for _ in range(900)])
        os.kill(pid(home), signal.SIGTERM)
        eventually(lambda: not answers(connection))
        time.sleep(1.5)
        database.rollback()
        server.stop(home)
        query = "SELECT count(*) FROM task_run WHERE state_type = 'COMPLETED' AND flow_run_id = ?"
        assert database.execute(query, [flow_run]).fetchone() == (910,)
    assert server.running(home) is None
    assert server.stop(home) is False


def copy_of(event):
    identity = event["resource"]["prefect.resource.id"].rpartition(".")[2]
    other = str(uuid4())
    copy = json.loads(json.dumps(event).replace(identity, other))
    copy["payload"]["task_run"]["dynamic_key"] = other
    return {**copy, "id": str(uuid4()), "follows": None}


def send(connection, events):
    url = f"{connection.api_url.replace('http', 'ws')}/events/in"
    with connect(url, subprotocols=["prefect"], proxy=None, close_timeout=60) as link:
        link.send(json.dumps({"type": "auth", "token": connection.password}))
        assert json.loads(link.recv())["type"] == "auth_success"
        for event in events:
            link.send(json.dumps(event))


@pytest.mark.slow
def test_killed_server_comes_back_on_its_port_and_waits_for_a_running_flow_to_end(home, tmp_path):
    flow = python(FLOW, 1, "wait", home=home, folder=tmp_path, OUTHAUL_SERVER_IDLE="inf")
    assert flow.stdout.readline() == "waiting\n"
    before = server.running(home)
    os.kill(pid(home), signal.SIGKILL)
    eventually(lambda: not server.running(home))

    second = python(FLOW, 1, "wait", home=home, folder=tmp_path, OUTHAUL_SERVER_IDLE="4")
    assert second.stdout.readline() == "waiting\n"
    assert server.running(home) == before
    assert api(before, "GET", f"/flow_runs/{output(flow)}")["state_type"] == "COMPLETED"

    time.sleep(6)
    assert answers(before)
    # Its flow run stays Running for good, which must not keep the server up.
    second.kill()
    second.communicate()
    eventually(lambda: not server.running(home))


@pytest.mark.slow
def test_a_killed_server_is_started_again_and_a_stopped_one_is_not(home, monkeypatch):
    monkeypatch.setattr(launcher, "_WATCH_SECONDS", 0.02)
    monkeypatch.setattr(launcher, "_RESTART_GAP_SECONDS", 0)
    written = (home.path / "server/pid").read_text
    launcher.launch(home)
    with server.kept_alive(home):
        first = eventually(written)
        os.kill(int(first), signal.SIGKILL)
        eventually(lambda: written() not in ("", first))

        assert server.stop(home)
        with pytest.raises(TimeoutError):
            eventually(lambda: server.running(home), seconds=0.5)


@pytest.mark.slow
def test_taken_port_is_given_up_and_a_damaged_database_is_named(home, tmp_path):
    folder = home.folder("server")
    (folder / "prefect.db").write_text("This is no database. " * 100)
    # A pid that has since gone to another process.
    (folder / "pid").write_text(str(os.getpid()))
    assert server.stop(home) is False

    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        stored = {"format": 1, "port": port, "password": "outhaul:kept", "former_ports": []}
        (folder / "server.json").write_text(json.dumps(stored))
        with pytest.raises(OuthaulError, match=r"(?s)did not start.*prefect\.db: file is not a database"):
            server.start(home)

    now = json.loads((folder / "server.json").read_text())
    assert now["port"] != port
    assert (now["password"], now["former_ports"]) == ("outhaul:kept", [port])
    assert (folder / "prefect.db").read_text().startswith("This is no database.")


def test_newer_format_is_refused(home):
    (home.folder("server") / "server.json").write_text('{"format": 2}')
    with pytest.raises(NewerFormat):
        server.start(home)
    assert server.running(home) is None


@pytest.mark.parametrize("text", ["soon", "0", "nan"])
def test_bad_idle_time_is_refused(home, monkeypatch, text):
    monkeypatch.setenv("OUTHAUL_SERVER_IDLE", text)
    with pytest.raises(BadInput, match="OUTHAUL_SERVER_IDLE"):
        server.start(home)


def test_looking_for_the_server_makes_no_folder(tmp_path):
    home = Home(tmp_path / "home")
    assert (server.running(home), server.stop(home), home.path.exists()) == (None, False, False)
