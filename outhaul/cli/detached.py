"""The program of a controller that runs in the background: `RUN [LOCK DESCRIPTOR]`."""

import asyncio
import os
import sys

from outhaul import driving
from outhaul.cli import collect_seldom
from outhaul.errors import OuthaulError
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.entry import Entry
from outhaul.ledger.locks import ControllerLock
from outhaul.ledger.notes import CONTROLLER_STOPPED


def main(run: str, descriptor: str | None = None) -> None:
    lock = None
    if descriptor is not None:
        os.set_inheritable(int(descriptor), False)
        lock = ControllerLock(int(descriptor))
    try:
        asyncio.run(driving.carry_on(Home(), run, lock=lock))
    except OuthaulError as error:
        with Ledger(Home()) as ledger:
            Entry.find(ledger, run).note(f"{CONTROLLER_STOPPED}: {error}")
        sys.exit(str(error))


if __name__ == "__main__":
    collect_seldom()
    main(*sys.argv[1:])
