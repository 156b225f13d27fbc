"""A real runner on this machine, driven from synchronous tests."""

import asyncio
import hashlib
import io
import os
import subprocess
import sys
import tarfile
from contextlib import contextmanager, suppress
from pathlib import Path
from signal import SIGKILL

from outhaul.backends.base import Context, SiteError
from outhaul.backends.local import LocalTransport
from outhaul.backends.runner_site import Channel, RunnerSite
from outhaul.home import Home
from outhaul.records import AttemptSpec, Ended, Output, Shape, Source
from outhaul.runner.processes import look_up
from outhaul.values import FileRef, PackedPlugin
from tests.testbed.processes import eventually

PYTHON = os.environ.get("OUTHAUL_TEST_RUNNER_PYTHON", sys.executable)


def make_spec(attempt, command, *, outputs=(), cores=1, memory=0, gpus=0, **fields):
    outputs = tuple(Output(output) if isinstance(output, str) else output for output in outputs)
    shape = Shape(cores, memory, gpus)
    plain = AttemptSpec(
        attempt, f"job/{attempt}", 1, command, "bash", {}, (), {}, (), outputs, shape, None, None
    )
    return plain._replace(**fields)


def alive(pid):
    process = look_up(pid)
    return bool(process and not process.dead)


def pack(folder, files, setup=None, name="tool"):
    digest = hashlib.sha256(repr((files, setup)).encode()).hexdigest()
    path = Path(folder, f"{digest}.tar")
    with tarfile.open(path, "w") as tar:
        for member, content in files.items():
            info = tarfile.TarInfo(member)
            info.size, info.mode = len(content), 0o755
            tar.addfile(info, io.BytesIO(content))
    return PackedPlugin(name, digest, str(path), setup)


class Wire(LocalTransport):
    """A transport that can be cut, silenced or made to change what it carries."""

    def __init__(self, prefix=()):
        super().__init__()
        self.prefix = prefix
        self.down = False
        self.silent = False
        self.outbound = self.inbound = lambda data: data
        self.sent = 0
        self.most_open = 0
        self.commands = []

    async def open(self, argv):
        if self.down:
            raise SiteError("no route to the machine")
        self.commands.append(argv)
        channel = await super().open([*self.prefix, *argv])
        self.most_open = max(self.most_open, len(self._channels))
        return Tapped(self, channel)


class Tapped(Channel):
    def __init__(self, wire, channel):
        self.wire, self.channel = wire, channel
        self.drain, self.close, self.complaint = channel.drain, channel.close, channel.complaint

    drain = close = None

    async def readexactly(self, size):
        data = await self.channel.readexactly(size)
        while self.wire.silent:
            await self.channel.readexactly(1)
        return self.wire.inbound(data)

    async def readline(self):
        return await self.channel.readline()

    def write(self, data):
        self.wire.sent += len(data)
        if not self.wire.silent:
            self.channel.write(self.wire.outbound(data))


class Rig:
    """The event loop runs only during calls, which is enough for a site."""

    def __init__(self, folder, machine="run-1", prefix=()):
        self.folder = folder
        self.machine = machine
        self.prefix = prefix
        self.root = folder / "root"
        self.run_folder = self.root / "runs" / machine
        self._runner = asyncio.Runner()
        self._sites = []
        self.epoch = 0

    def do(self, awaitable):
        async def bounded():
            return await asyncio.wait_for(awaitable, 60)

        return self._runner.run(bounded())

    def spawn(self, coroutine):
        return self._runner.get_loop().create_task(coroutine)

    def call(self, function, *arguments):
        async def on_loop():
            return function(*arguments)

        return self.do(on_loop())

    def until(self, condition):
        return eventually(condition, sleep=lambda seconds: self.do(asyncio.sleep(seconds)))

    def make_site(self, *, epoch, secrets=None, plugins=(), **options):
        context = Context(Home(self.folder / "home"), "run", epoch, secrets or {}, plugins=plugins)
        options = {"slots": 4, "silence": None, "python": PYTHON, "root": str(self.root), **options}
        wire = Wire(self.prefix)
        site = RunnerSite(wire, context, self.machine, identity="here", address="here", **options)
        self._sites.append(site)
        return site, wire

    def connect(self, attempts=(), **options):
        """Be a new controller."""
        self.epoch += 1
        self.site, self.wire = self.make_site(epoch=self.epoch, **options)
        self.do(self.site.provision(attempts))
        self.reports = []
        self.watching = self.spawn(self._watch(self.site, self.reports))
        return self

    async def _watch(self, site, reports):
        async for batch in site.watch():
            reports.extend(batch)

    def submit(self, *specs):
        assert self.do(self.site.submit(specs)) == {}

    def signal(self, verb, *attempts):
        self.site.signal(attempts, verb)

    def seen(self, kind, attempt=None):
        return [
            report
            for report in self.reports
            if isinstance(report, kind) and attempt in (None, getattr(report, "attempt", None))
        ]

    def next(self, kind, attempt=None):
        return self.until(lambda: self.seen(kind, attempt))[-1]

    def ended(self, attempt):
        return self.next(Ended, attempt)

    def run(self, one):
        self.submit(one)
        return self.ended(one.attempt)

    def references(self, report):
        return [FileRef(report.attempt, getattr(report, "number", 0), file) for file in report.files]

    def contents(self, report):
        """Each file's bytes, checked against its hash. An empty folder gives None."""
        contents = {}
        for file, data in zip(report.files, self.do(self.site.read(self.references(report))), strict=True):
            assert file.sha256 in ("", hashlib.sha256(data).hexdigest())
            contents[file.path] = data if file.sha256 else None
        return contents

    def source(self, name, content, executable=False):
        key = hashlib.sha256(content).hexdigest()
        (self.folder / key).write_bytes(content)
        return Source(name, str(self.folder / key), key, len(content), executable)

    def job_file(self, attempt, name):
        """Wait until a running job has written a whole line to a file."""
        path = self.run_folder / "jobs" / str(attempt) / name
        self.until(lambda: path.exists() and path.read_text().endswith("\n"))
        return path.read_text()

    def daemon(self):
        return int((self.run_folder / "lock").read_text())

    def kill_daemon(self, number=SIGKILL):
        pid = self.daemon()
        os.kill(pid, number)
        eventually(lambda: not alive(pid))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        log = self.run_folder / "runner.log"
        crash = log.read_text() if log.exists() else ""
        try:
            with suppress(SiteError):
                if self.epoch:
                    self.wire.down = self.wire.silent = False
                    self.do(self.site.destroy())
            for site in self._sites:
                self.do(site.close())
        finally:
            self._runner.close()
        assert not crash, crash


@contextmanager
def private_mounts(script):
    """Yield the words that run a command in a mount namespace which `script` has set up."""
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-ec", f"{script}; echo ready; exec cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
