"""The `outhaul` command, each time in a process of its own."""

import multiprocessing
import os
import signal
import sys
import threading
from contextlib import contextmanager, suppress

from tests.testbed.processes import eventually

_FORKING = multiprocessing.get_context("forkserver")
# Starting one process polls all the others, and two threads must not both read an exit code.
_turn = threading.Lock()


def prepare(folder, kinds):
    """Set up the environment, from which no setting of the caller's may reach Prefect or a cloud."""
    for name in list(os.environ):
        if name.startswith(("PREFECT_", "AWS_", "AZURE_", "OS_")):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        CAMPAIGN_TARGETS=" ".join(kinds),
        DO_NOT_TRACK="1",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        PREFECT_HOME=str(folder / "prefect"),
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
    )
    _FORKING.set_forkserver_preload([f"{__package__}.preload"])


def _be_outhaul(arguments, folder, environment, log):
    from outhaul.cli import main

    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.chdir(folder)
    os.environ.update(environment)
    sys.argv = ["outhaul", *arguments]
    sys.stdout.reconfigure(line_buffering=True)
    main()


class Command:
    def __init__(self, arguments, folder, environment, log):
        self.arguments = arguments
        self._log = log
        log.touch()
        self._process = _FORKING.Process(target=_be_outhaul, args=(arguments, folder, environment, log))
        with _turn:
            self._process.start()

    @property
    def code(self):
        """None while it runs."""
        with _turn:
            return self._process.exitcode

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait(self):
        eventually(lambda: self.code is not None, f"outhaul {self.arguments[0]}", 300)
        return self

    @contextmanager
    def suspended(self):
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def _signal(self, number):
        with _turn, suppress(ProcessLookupError):
            if self._process.exitcode is None:
                os.kill(self._process.pid, number)

    def kill(self):
        """Whether the signal is what ended it."""
        if self.code is not None:
            return False
        with _turn:
            self._process.kill()
        return self.wait().code == -9
