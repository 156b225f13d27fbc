"""Telling Prefect of controllers that died, from commands that otherwise only read."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from outhaul.errors import OuthaulError
from outhaul.ledger.handle import RunHandle


def close_dead_flow_runs(handles: Sequence[RunHandle]) -> None:
    """It starts no server for this: a later command that needs one anyway does it then."""
    servers = {api for handle in handles for _, api in handle.dead_flow_runs()}
    if not servers:
        return
    import asyncio

    from outhaul import launch, server

    sys.stdout.flush()
    home = handles[0].ledger.home
    with suppress(OuthaulError):
        builtin = server.running(home)
        if (os.environ.get("PREFECT_API_URL") or (builtin and builtin.api_url)) in servers:
            with launch.prefect_ready(home):
                from outhaul.flows import states

                asyncio.run(states.close_dead_flow_runs(list(handles)))
