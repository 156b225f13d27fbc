"""The program of a controller that runs in the background: `RUN [LOCK DESCRIPTOR]`."""

import asyncio
import os
import sys

from outhaul import launch
from outhaul.cli import collect_seldom
from outhaul.errors import OuthaulError
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import RunHandle
from outhaul.ledger.locks import ControllerLock
from outhaul.ledger.notes import CONTROLLER_STOPPED


def main(run: str, descriptor: str | None = None) -> None:
    lock = None
    if descriptor is not None:
        os.set_inheritable(int(descriptor), False)
        lock = ControllerLock(int(descriptor))
    try:
        asyncio.run(launch.carry_on(Home(), run, lock=lock))
    except OuthaulError as error:
        with Ledger(Home()) as ledger:
            RunHandle.find(ledger, run).note(f"{CONTROLLER_STOPPED}: {error}")
        sys.exit(str(error))


if __name__ == "__main__":
    collect_seldom()
    main(*sys.argv[1:])
