import json
from pathlib import Path

import pytest

from outhaul.home import Home
from tests.server.support import output, python

RUNS = """
import gc, json, psutil, outhaul

def held_after(runs):
    for _ in range(runs):
        assert outhaul.run({"command": "true"}, force=True).ok
    gc.collect()
    kinds = [type(found).__name__ for found in gc.get_objects()]
    counts = {kind: kinds.count(kind) for kind in ("SSLContext", "Event", "FlowRun", "Ledger", "Controller")}
    return {**counts, "descriptors": psutil.Process().num_fds(), "threads": psutil.Process().num_threads()}

print(json.dumps([held_after(2), held_after(4)]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("server", ["the user's", "built-in"])
def test_many_runs_in_one_process_leave_nothing_behind(prefect_server, tmp_path, server):
    if server == "built-in":
        process = python(RUNS, home=Home(Path(prefect_server.env["PREFECT_HOME"]).parent), folder=tmp_path)
    else:
        process = python(RUNS, home=Home(tmp_path / "home"), folder=tmp_path, **prefect_server.env)

    before, after = json.loads(output(process))

    # Whatever each run left would be there four times. One thread may still be ending.
    assert {kind: (before[kind], count) for kind, count in after.items() if count >= before[kind] + 4} == {}
