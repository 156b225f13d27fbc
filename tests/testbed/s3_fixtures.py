"""Fixtures for MinIO. `minio_bed` starts once for a session, and `minio` lends it to one test."""

import pytest

from tests.testbed.machine_fixtures import lent


@pytest.fixture(scope="session")
def minio_bed(tmp_path_factory):
    from tests.testbed import minio

    if problem := minio.missing():
        pytest.skip(problem)
    with minio.start(tmp_path_factory.mktemp("minio")) as bed:
        yield bed


@pytest.fixture
def minio(minio_bed, monkeypatch):
    """The store, with its keys in the environment, no faults, no unfinished uploads and an empty log."""
    yield from lent(minio_bed, monkeypatch)
