"""Which run a call in a user's flow started, so that the same call adopts it when the flow runs again."""

import hashlib
import os
import threading
from collections import Counter
from contextlib import suppress

from prefect.context import FlowRunContext

from outhaul.errors import BadInput
from outhaul.home import write_private
from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import ENDED, RunHandle
from outhaul.planning.preflight import Request

_made: Counter[tuple[str, int]] = Counter()
_counting = threading.Lock()


class Call:
    """Known by its flow run, its arguments, and how many calls like it came before."""

    def __init__(self, ledger: Ledger, request: Request) -> None:
        self._ledger = ledger
        self._path = None
        context = FlowRunContext.get()
        if context is not None and context.flow_run is not None:
            # Each attempt at a deployment's flow run has a working folder of its own.
            arguments = request.describe().replace(os.getcwd(), ".").encode(errors="backslashreplace")
            name = f"{context.flow_run.id}-{hashlib.sha256(arguments).hexdigest()[:16]}"
            with _counting:
                _made[name, context.flow_run.run_count] += 1
                ordinal = _made[name, context.flow_run.run_count]
            self._path = ledger.home.folder("calls") / f"{name}-{ordinal}"

    def unfinished_run(self) -> RunHandle | None:
        if self._path is not None:
            with suppress(FileNotFoundError, BadInput):
                handle = RunHandle.find(self._ledger, self._path.read_text())
                return None if handle.state() in ENDED else handle
        return None

    def remember(self, handle: RunHandle) -> None:
        if self._path is not None:
            write_private(self._path, handle.id)

    def forget_if_ended(self, handle: RunHandle) -> None:
        if self._path is not None and handle.state() in ENDED:
            self._path.unlink(missing_ok=True)
