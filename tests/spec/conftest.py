import textwrap

import pytest

from outhaul.errors import BadInput
from outhaul.spec.load import load_plan


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(name, content=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def load(write):
    def load(text, name="jobs.yaml", **options):
        write(name, textwrap.dedent(text).lstrip("\n") if isinstance(text, str) else text)
        return load_plan(name, **options)

    return load


@pytest.fixture
def refusal(load):
    """The message for a file that is refused when it is loaded or when its jobs are filled in."""

    def refusal(*arguments, **options):
        with pytest.raises(BadInput) as caught:  # noqa: PT012
            plan = load(*arguments, **options)
            for job in plan.jobs:
                plan.job_spec(job, "run-1")
        assert caught.value.remedy
        return str(caught.value)

    return refusal
