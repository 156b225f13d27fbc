"""Run faulted runs, and say what landed and what broke. It needs root, for its mounts and testbeds."""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

from outhaul import server
from outhaul.home import Home
from tests import testbed
from tests.campaign import commands, disks, evidence
from tests.campaign.faults import MENU
from tests.campaign.story import Story
from tests.campaign.trial import Trial
from tests.testbed.prefect_fixtures import with_database


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="how many runs on each target")
    parser.add_argument("--target", action="append", choices=MENU, help="by default, each in turn")
    parser.add_argument("--first", type=int, default=1, metavar="SEED", help="the seed of the first run")
    parser.add_argument("--lanes", type=int, default=1, help="runs at one time, each with its own testbed")
    options = parser.parse_args()
    if min(options.runs, options.lanes) < 1:
        parser.error("--runs and --lanes must be 1 or more")
    return options


@contextmanager
def open_lane(kind, folder):
    """A testbed and a Prefect server, for one run after another."""
    home = Home(folder)
    local = SimpleNamespace(target={"kind": kind}, env={}, shared=folder, leftovers=list, reset=lambda: None)
    try:
        server.prestart(with_database(home))
        with nullcontext(local) if kind == "local" else testbed.start(kind, home.folder("bed")) as bed:
            yield SimpleNamespace(bed=bed, folder=folder)
    finally:
        server.stop(home)


def work(kind, seeds, folder, number, trials):
    with open_lane(kind, folder / f"{kind}-lane-{number}") as lane:
        while True:
            try:
                seed = seeds.popleft()
            except IndexError:
                return
            start = time.monotonic()
            trial = Trial(Story(kind, seed), lane, folder / f"{kind}-{seed}")
            trial.run()
            trials.append(trial)
            print(describe(trial, time.monotonic() - start), flush=True)


def describe(trial, seconds):
    kind, seed = trial.story.kind, trial.story.seed
    verdict = "FAILED" if trial.problems else "ok"
    lines = [f"{kind} {seed} {verdict} in {seconds:.0f} s; landed: {' '.join(trial.landed) or 'nothing'}"]
    if trial.reruns:
        lines[0] += "; the file was run again"
    if evidence.shared_numbers(trial.lines()):
        lines[0] += "; two attempts had one number"
    if trial.problems:
        lines += [*trial.problems, f"evidence: {trial.folder}"]
        lines.append(f"replay: python -m tests.campaign --target {kind} --first {seed} --runs 1")
    return "\n    ".join(lines)


def summarise(trials):
    drawn = Counter(blow.fault for trial in trials for blow in trial.story.blows)
    landed = Counter(fault for trial in trials for fault in trial.landed)
    for fault in sorted(drawn):
        print(f"{fault}: {landed[fault]} landed of {drawn[fault]}")
    faulted, failed = (sum(bool(getattr(t, name)) for t in trials) for name in ("landed", "problems"))
    print(f"{len(trials)} runs, {faulted} with a fault that landed, {failed} failed")
    return failed


def main():
    options = parse()
    kinds = options.target or list(MENU)
    disks.keep_mounts_private()
    folder = Path(tempfile.mkdtemp(prefix="outhaul-campaign-"))
    commands.prepare(folder, kinds)
    trials = []
    for kind in kinds:
        seeds = deque(range(options.first, options.first + options.runs))
        with ThreadPoolExecutor(options.lanes) as threads:
            lanes = [threads.submit(work, kind, seeds, folder, n, trials) for n in range(options.lanes)]
            try:
                for lane in lanes:
                    lane.result()
            except KeyboardInterrupt:
                print("Stopping after the runs that are under way.", flush=True)
                break
            finally:
                seeds.clear()
    if summarise(trials):
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
