import json
import socket
from pathlib import Path

import pytest

from outhaul import server
from outhaul.errors import BadInput
from outhaul.home import Home
from outhaul.server.address import Address
from tests.server.support import FLOW, api, output, python
from tests.testbed.processes import eventually

CONNECT = """
import json, sys
from outhaul import server
from outhaul.home import Home
server.prestart(Home())
found = server.connect(Home())
print(json.dumps([found.api_url, found.builtin, "prefect" in sys.modules]))
"""


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def its_home(prefect_server):
    return Home(Path(prefect_server.env["PREFECT_HOME"]).parent)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "PREFECT_API_URL={url}"),
        ("prefect.toml", '[api]\nurl = "{url}"'),
        ("pyproject.toml", '[tool.prefect]\napi.url = "{url}"'),
        (".prefect/profiles.toml", 'active = "lab"\n[profiles.lab]\nPREFECT_API_URL = "{url}"'),
    ],
)
def test_server_named_in_a_settings_file_is_used(prefect_server, tmp_path, name, text):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text.format(url=prefect_server.api_url))
    home = Home(tmp_path / "home")
    process = python(CONNECT, home=home, folder=tmp_path, PREFECT_API_AUTH_STRING=prefect_server.password)
    try:
        assert json.loads(output(process))[:2] == [prefect_server.api_url, False]
    finally:
        assert not server.stop(home)


@pytest.mark.slow
@pytest.mark.parametrize("exported", [False, True])
def test_running_builtin_server_is_found_without_importing_prefect(
    prefect_server, its_home, tmp_path, exported
):
    (tmp_path / ".prefect").mkdir()
    profiles = 'active = "a"\n[profiles.a]\n[profiles.b]\nPREFECT_API_URL = "http://127.0.0.1:1/api"'
    (tmp_path / ".prefect/profiles.toml").write_text(profiles)
    process = python(CONNECT, home=its_home, folder=tmp_path, **(prefect_server.env if exported else {}))
    assert json.loads(output(process)) == [prefect_server.api_url, True, False]


def test_former_port_names_the_builtin_server_only_with_its_password():
    address = Address(15000, "outhaul:secret", (14999,))
    assert address.is_named_by("http://localhost:15000/api/", None)
    assert address.is_named_by("http://127.0.0.1:14999/api", "outhaul:secret")
    assert not address.is_named_by("http://127.0.0.1:14999/api", None)
    assert not address.is_named_by("http://127.0.0.1:4200/api", "outhaul:secret")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("PREFECT_API_URL", "http://me:hunter2@127.0.0.1:{port}/api", "does not answer"),
        ("PREFECT_API_URL", "{url}/nothing", "HTTP 404"),
        ("PREFECT_API_AUTH_STRING", "outhaul:wrong", "refuses your credentials"),
    ],
)
def test_unusable_server_is_bad_input(prefect_server, tmp_path, closed_port, name, value, message):
    env = {**prefect_server.env, name: value.format(port=closed_port, url=prefect_server.api_url)}
    named = server.Connection(env["PREFECT_API_URL"], "", builtin=False, env=env)
    with server.use(named), pytest.raises(BadInput, match=f"(?s){message}.*unset PREFECT_API_URL") as refusal:
        server.connect(Home(tmp_path))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.slow
def test_flow_logs_reach_the_api_and_not_the_console(prefect_server, tmp_path):
    flow_run = output(python(FLOW, 1, home=Home(tmp_path / "home"), folder=tmp_path, **prefect_server.env))

    def messages():
        logs = api(prefect_server, "POST", "/logs/filter", logs={"flow_run_id": {"any_": [flow_run]}})
        return {log["message"] for log in logs}

    eventually(lambda: {"from the flow", "from a task"} <= messages())


@pytest.mark.slow
def test_builtin_server_is_reached_past_a_proxy(prefect_server, monkeypatch, closed_port):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("no_proxy", "lab.example")
    with server.use(prefect_server):
        from prefect import get_client

        with get_client(sync_client=True) as client:
            assert client.hello().status_code == 200
