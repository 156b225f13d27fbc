import pytest

from outhaul import server


@pytest.fixture
def blocks(prefect_server):
    """`outhaul.blocks`, pointed at the test's server."""
    with server.use(prefect_server):
        from outhaul import blocks

        yield blocks
