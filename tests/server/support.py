import os
import subprocess
import sys

import httpx

from tests.testbed.processes import eventually

FLOW = """
import os, sys
from outhaul import server
from outhaul.home import Home

environment = dict(os.environ)
home = Home()
server.prestart(home)
with server.import_settings(home):
    from prefect import flow, get_run_logger, task

@task
def step():
    get_run_logger().warning("from a task")

@flow
def steps(count):
    get_run_logger().warning("from the flow")
    for _ in range(count):
        step()
    assert os.environ == environment
    if "wait" in sys.argv:
        print("waiting", flush=True)
        sys.stdin.read()

with server.use(server.connect(home)):
    print(steps(int(sys.argv[1]), return_state=True).state_details.flow_run_id)
"""


def python(code, *arguments, home, folder, **env):
    """A process of a user who has no Prefect settings, and whose own home is `folder`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env={**inherited, "HOME": str(folder), "OUTHAUL_HOME": str(home.path), **env},
        cwd=folder,
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def output(process):
    stdout, stderr = process.communicate(timeout=300)
    assert (process.returncode, stderr) == (0, ""), stderr
    return stdout.strip()


def api(connection, method, path, /, **body):
    """Call a Prefect server, and again while it answers 503 because SQLite is busy."""
    options = {"auth": tuple(connection.password.split(":")), "timeout": 120, "trust_env": False}

    def answered():
        url = connection.api_url + path
        response = httpx.request(method, url, json=None if method == "GET" else body, **options)
        return response.status_code != 503 and response

    response = eventually(answered, f"an answer to {path}").raise_for_status()
    return response.json() if response.content else None
