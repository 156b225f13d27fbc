"""The program that watches a suspended flow run until it is resumed or over: `FLOW_RUN RUN DESCRIPTOR`."""

import asyncio
import os
import sys
from contextlib import suppress
from uuid import UUID

from prefect import get_client

from outhaul.flows.states import read_state, settle
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import ENDED, RunHandle

FIRST_GAP = 1.0
LONGEST_GAP = 15.0


async def watch(handle: RunHandle, flow_run: str) -> None:
    gap = FIRST_GAP
    while handle.ledger.path.exists():
        state = await read_state(UUID(flow_run))
        if state is not None and state.is_running():
            return
        with suppress(Exception):
            async with get_client() as client:
                if await settle(client, handle, flow_run):
                    return
        if state is None and handle.state() in ENDED:
            return
        await asyncio.sleep(gap)
        gap = min(gap * 1.05, LONGEST_GAP)


def main(flow_run: str, run: str, descriptor: str) -> None:
    os.set_inheritable(int(descriptor), False)
    with Ledger(Home()) as ledger:
        asyncio.run(watch(RunHandle.find(ledger, run), flow_run))


if __name__ == "__main__":
    main(*sys.argv[1:])
