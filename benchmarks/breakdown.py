"""Where the cores' time goes in a run of tiny jobs."""

import json
import statistics
import threading
from contextlib import suppress
from datetime import datetime

import psutil

from benchmarks.bench import Row
from benchmarks.peers import time_peer

JOBS = 10_000


class RunnerWatch(threading.Thread):
    """The runner is nobody's child, so its times are read for as long as it lives."""

    def __init__(self, home):
        super().__init__()
        self.home = home
        self.over = threading.Event()
        self.own = self.jobs = 0.0

    def run(self):
        while not self.over.wait(0.05):
            with suppress(StopIteration, OSError, ValueError, psutil.Error):
                runner = psutil.Process(int(next(self.home.glob("machine/runs/*/lock")).read_text()))
                while not self.over.wait(0.05):
                    times = runner.cpu_times()
                    self.own = times.user + times.system
                    self.jobs = times.children_user + times.children_system


def _server_seconds(bench):
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if "outhaul.server" in process.cmdline() and process.cwd() == str(bench.home / "server"):
                return sum(process.cpu_times()[:2])
    raise RuntimeError("the built-in server is not running")


def _moment(folder, job, key):
    manifest = json.loads((folder / f"results/job/n={job}/outhaul.json").read_text())
    return datetime.fromisoformat(manifest[key]).timestamp()


def _measure(bench):
    xargs = time_peer(bench, "xargs", JOBS)
    fixed = bench.tiny(1).cpu
    folder, runner = bench.folder(), RunnerWatch(bench.home)
    server = _server_seconds(bench)
    runner.start()
    try:
        run = bench.tiny(JOBS, folder)
    finally:
        runner.over.set()
        runner.join()
    working = _moment(folder, JOBS, "ended") - _moment(folder, 1, "started")
    return {
        "xargs, from start to end": xargs,
        "Outhaul, from start to end": run.seconds,
        "Of that, before the first job and after the last": run.seconds - working,
        "CPU time of the jobs": runner.jobs,
        "CPU time of the runner": runner.own,
        "CPU time of the controller, as for one job": fixed,
        "CPU time of the controller, beyond that": run.cpu - fixed,
        "CPU time of the server": _server_seconds(bench) - server,
        "Idle time of the cores": run.idle,
    }


def profile(bench):
    """Where the time goes with 10,000 tiny jobs."""
    rounds = [_measure(bench) for _ in range(bench.repeats)]
    for name in rounds[0]:
        yield Row(name, f"{statistics.median(figures[name] for figures in rounds):.1f} s")
