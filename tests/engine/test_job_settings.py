"""What the controller works out for a job, and keeps of it."""

import functools
import http.server
import threading

import pytest

from outhaul import BadInput


def test_a_password_in_an_inputs_url_is_stored_nowhere_once_the_run_is_over(study, tmp_path):
    study.write("data", "served/in.txt")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=study.folder / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        site = f"http://ada:hunter2@127.0.0.1:{server.server_port}"
        spec = {
            "name": "job",
            "params": {"site": site},
            "inputs": ["{{site}}/in.txt"],
            "command": "cat in.txt",
        }
        try:
            run = study.run(spec)
        finally:
            server.shutdown()

    assert study.read("job/stdout.log") == "data"
    assert run.jobs[0].params == {"site": site.replace("hunter2", "***")}
    stored = [path for top in (tmp_path / "home", study.results) for path in top.rglob("*") if path.is_file()]
    assert [path for path in stored if b"hunter2" in path.read_bytes()] == []


@pytest.mark.parametrize(
    "value", ["x" * 140_000, "{{big}}", "\U0001f600" * 40_000], ids=["plain", "filled", "wide"]
)
def test_a_variable_that_no_program_could_be_given_is_refused(study, value):
    with pytest.raises(BadInput, match="the variable DATA is over the limit of 131,000 bytes"):
        study.run({"params": {"big": "x" * 140_000}, "env": {"DATA": value}, "command": "true"})
