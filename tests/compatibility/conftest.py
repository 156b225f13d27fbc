import os
import subprocess

import pytest

from tests.flows.support import ROOT

RELEASE = "9081255"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with the source of the first release, from this repository's history."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture
def released(project, release):
    """Starts Python as `project.python` does, with the release installed in place of today's code."""

    def python(*arguments):
        return project.python(*arguments, env={**os.environ, "PYTHONPATH": str(release)})

    assert project.finish(python("-c", "import outhaul; print(outhaul.__file__)")).startswith(str(release))
    return python
