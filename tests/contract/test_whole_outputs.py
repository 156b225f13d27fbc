"""On every target, a job leaves the same bytes as its command does under plain bash."""

import pytest

import outhaul
from tests.runner.idioms import files_in, scripts, under_bash

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process")]


def test_shell_idioms_leave_the_same_bytes_as_under_bash(project, target, tmp_path):
    commands = {f"script{number}": script for number, script in enumerate(scripts(seed=1, count=12))}
    keys = {"outputs": ["*"], "env": {"LINGER": "600"}}
    steps = {name: {"command": script, **keys} for name, script in commands.items()}

    run = outhaul.run(project.write({"target": target, "steps": steps}))

    assert run.ok, [job.reason for job in run.jobs]
    for name, script in commands.items():
        assert files_in(project.folder / "results" / name) == under_bash(script, tmp_path / name), script
