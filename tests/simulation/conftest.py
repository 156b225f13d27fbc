import pytest

from tests.simulation.history import scratch_ledger


@pytest.fixture
def ledger():
    with scratch_ledger() as scratch:
        yield scratch
