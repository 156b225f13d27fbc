"""What a run takes from the job file's folder."""

import asyncio

import pytest

from outhaul.home import Home
from outhaul.launch import LazyBlockStore
from outhaul.planning.dry_run import forecast
from outhaul.planning.preflight import Request


@pytest.mark.parametrize("results", ["out", "out/{{run}}", "out-{{run}}", "out-{{run}}.d/all"])
@pytest.mark.parametrize("inputs", [".", "**/*.csv"])
def test_earlier_results_are_no_part_of_an_input_or_a_plugin(tmp_path, results, inputs):
    folder, home = tmp_path / "study[1]", Home(tmp_path / "home")
    spec = {"command": "true", "inputs": [inputs], "plugins": ["."], "results": results}

    def taken_with(name):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).touch()
        preflight = asyncio.run(forecast(home, Request(spec, folder=folder), LazyBlockStore(home))).preflight
        return list(preflight.inputs.files(0).summary), preflight.steps(None)[0].plugins[0].digest

    before = taken_with("out-takes-2024/a.csv")

    assert before[0] == ["out-takes-2024/a.csv"]
    assert taken_with(results.replace("{{run}}", "jobs-3f9a") + "/index.csv") == before
