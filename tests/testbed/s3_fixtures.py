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


@pytest.fixture
def ssh_s3(minio, ssh, monkeypatch):
    """The hosts of `ssh`, which can reach the store of `minio`."""
    from tests.testbed.ssh_s3 import SshS3Bed

    bed = SshS3Bed(ssh, minio)
    monkeypatch.setenv("OUTHAUL_TEST_BUCKET", bed.env["OUTHAUL_TEST_BUCKET"])
    return bed
