"""The Prefect server that a run talks to: the user's own, or a built-in one.

Importing this package does not import Prefect. A command that runs a flow does:

    prestart(home)
    with importing(home):
        from outhaul import flows
    with use(connect(home)):
        ...
"""

from outhaul.server.choice import connect, importing, prestart
from outhaul.server.connection import Connection, use, with_one_root
from outhaul.server.launcher import kept_alive, running, start, stop

__all__ = [
    "Connection",
    "connect",
    "importing",
    "kept_alive",
    "prestart",
    "running",
    "start",
    "stop",
    "use",
    "with_one_root",
]
