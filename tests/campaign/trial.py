"""One run: start it, strike it, heal it, resume it until it ends, and judge it."""

import json
import random
import shutil
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import psutil

from tests.campaign import evidence
from tests.campaign.commands import Command
from tests.campaign.disks import small_disk
from tests.campaign.faults import FAULTS
from tests.testbed.processes import eventually

STUCK_SECONDS = 240
LINGER_SECONDS = 45
SETTLE_SECONDS = 1
POLL = 0.03


class Broken(Exception):
    """The run cannot be brought to its end."""


class Trial:
    def __init__(self, story, lane, folder):
        self.story, self.lane, self.bed, self.folder = story, lane, lane.bed, folder
        self.project, self.home = folder / "project", folder / "home"
        self.results = self.project / "results"
        self.witness = self.bed.shared / f"witness-{story.seed}"
        self.commands, self.command = [], None
        self.landed, self.problems = [], []
        self.reruns = 0
        self._waiting = list(story.blows)
        self._striking = []
        self._over = False
        self._start = time.monotonic()

    def run(self):
        """Fills `landed` and `problems`. With problems, the folder stays."""
        with ExitStack() as stack:
            for disk in (self.home, self.home / "machine", self.results):
                stack.enter_context(small_disk(disk))
            # The lane's runs share one built-in server, which any of them may start again.
            (self.home / "server").symlink_to(self.lane.folder / "server")
            self.witness.touch()
            self.witness.chmod(0o666)
            self.story.write(self.project, self.bed.target, self.witness)
            try:
                self._drive()
                self._judge()
            except Broken as error:
                self.problems.append(str(error))
            except Exception:
                self.problems.append(f"the campaign itself failed:\n{traceback.format_exc()}")
            finally:
                self._stop()
        if not self.problems:
            shutil.rmtree(self.folder)

    # What faults use

    def lines(self):
        return evidence.read_lines(self.witness)

    def stirrings(self):
        return self._jobs("start"), self._jobs("end"), len(self.commands), self.command.code

    def is_collecting(self):
        return len(self._jobs("end")) > self._delivered()

    def wait(self, seconds, enough=lambda: False):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not (self._over or enough()):
            time.sleep(POLL)

    @contextmanager
    def endangering(self, host=evidence.ANY_HOST):
        self.tell(f"danger - - - {host}")
        try:
            yield
        finally:
            # A job that a runner began just before its death may not have logged its start yet.
            self.wait(SETTLE_SECONDS)
            self.tell(f"safe - - - {host}")

    def processes(self):
        """The local runners and jobs that this run's commands started."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = process.environ().get("OUTHAUL_HOME") == str(self.home)
                if is_ours and "outhaul.server" not in process.cmdline():
                    found.append(process)
        return found

    # Driving

    def _drive(self):
        with ThreadPoolExecutor(len(self._waiting)) as threads:
            try:
                self._see_through(threads)
            finally:
                self._over = True
        for strike in self._striking:
            strike.result()

    def _see_through(self, threads):
        self.command = self._outhaul("run", "jobs.yaml")
        impatient, calm_tries, calm_since = self.story.impatient, [], time.monotonic()
        while (code := self.command.code) != 0:
            if code is None:
                self._strike_those_due(threads)
            if not all(strike.done() for strike in self._striking):
                calm_tries, calm_since = [], time.monotonic()
                if code is not None and impatient:
                    impatient, self.command = False, self._outhaul("resume", "last")
            elif code is not None:
                arguments = self._next_command()
                # Once all is healed, one `resume` must end the run, and one `run` must mend what failed.
                if {"run", arguments[0]} & {*calm_tries}:
                    raise Broken(f"with no fault left, `{self.command.arguments[0]}` exited with {code}")
                calm_tries.append(arguments[0])
                self.command = self._outhaul(*arguments)
            elif time.monotonic() > calm_since + STUCK_SECONDS:
                raise Broken(f"stuck for {STUCK_SECONDS} s with no fault left: {self._status()}")
            time.sleep(POLL)

    def _next_command(self):
        status = self._status()
        if status["state"] != "failed":
            return "resume", "last"
        had_no_room = any(blow.fault == "fill-machine" for blow in {*self.story.blows} - {*self._waiting})
        for job in status["jobs"]:
            if job["state"] == "failed" and not (had_no_room and "disk is full" in job["reason"]):
                self.problems.append(f"{job['id']} failed: {job['reason']}")
        self.reruns += 1
        return "run", "jobs.yaml"

    def _strike_those_due(self, threads):
        if self._waiting:
            ended = self._jobs("end")
            reached = {
                "announced": 0 if "Run " in self.commands[0].output else -1,
                "started": len(self._jobs("start")),
                "ended": len(ended),
                "delivered": self._delivered(),
                "finished": 0 if "total" in ended else -1,
            }
            for blow in [blow for blow in self._waiting if reached[blow.after] >= blow.jobs]:
                self._waiting.remove(blow)
                self._striking.append(threads.submit(self._strike, blow))
        # The last job waits for this, so that the run cannot outpace its faults.
        if all(blow.after == "finished" for blow in self._waiting):
            self.witness.with_suffix(".gate").touch()

    def _strike(self, blow):
        self.wait(blow.delay)
        if self.command.code == 0:
            return
        self._note(f"strike: {blow}")
        landed = FAULTS[blow.fault](self, random.Random(blow.seed), blow.seconds)
        self._note(f"{'healed' if landed else 'missed'}: {blow}")
        if landed:
            self.landed.append(blow.fault)

    def _outhaul(self, *arguments):
        log = self.folder / f"{len(self.commands)}-{arguments[0]}.log"
        self._note(log.stem)
        environment = {**self.bed.env, "OUTHAUL_HOME": str(self.home)}
        self.commands.append(Command(arguments, self.project, environment, log))
        return self.commands[-1]

    def _status(self):
        command = self._outhaul("status", "last", "--json").wait()
        try:
            return json.loads(command.output)
        except ValueError:
            raise Broken(f"`status` said: {command.output}") from None

    def _jobs(self, event):
        return {line.job for line in self.lines() if line.event == event}

    def _delivered(self):
        return sum((self.results / job / "outhaul.json").exists() for job in self._jobs("end"))

    def tell(self, line):
        with self.witness.open("a") as log:
            log.write(f"{line}\n")

    def _note(self, text):
        with (self.folder / "timeline").open("a") as timeline:
            print(f"{time.monotonic() - self._start:6.2f} s, line {len(self.lines())}: {text}", file=timeline)

    # Judging

    def _judge(self):
        # A runner takes a moment to exit, and Batch to delete what it was told to.
        with suppress(TimeoutError):
            eventually(lambda: not self._leftovers() or time.sleep(1), seconds=LINGER_SECONDS)
        self.problems += [f"left on the target: {thing}" for thing in self._leftovers()]
        self.problems += evidence.wrong_results(self.results, self.story.outputs(), self.lines())
        self.problems += evidence.repeats(self.lines())
        self.problems += [
            f"a traceback from `{c.arguments[0]}`" for c in self.commands if "Traceback" in c.output
        ]

    def _leftovers(self):
        folders = [f"folder {path.name}" for path in self.home.glob("machine/runs/*")]
        left = folders + [f"process {process.pid}" for process in self.processes()] + self.bed.leftovers()
        return evidence.unexcused(left, "".join(command.output for command in self.commands), self.landed)

    def _stop(self):
        for command in self.commands:
            command.kill()
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        if self.problems:
            shutil.copy(self.witness, self.folder / "witness")
            for disk in (self.home, self.results):
                with suppress(shutil.Error):
                    shutil.copytree(disk, self.folder / f"kept-{disk.name}", symlinks=True)
        self.bed.reset()
