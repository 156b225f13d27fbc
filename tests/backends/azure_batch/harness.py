"""Drives a Batch site as the engine would."""

import asyncio
import hashlib
import tarfile
from contextlib import asynccontextmanager

from outhaul.backends import open_backend
from outhaul.backends.base import Context
from outhaul.home import Home
from outhaul.records import Ended, Started
from outhaul.spec.targets import AzureBatchTarget
from outhaul.values import FileRef, PackedPlugin
from tests.backends import support
from tests.backends.support import eventually


def make_spec(attempt, command="echo $OUTHAUL_JOB > out.txt", *, outputs=("out.txt",), **fields):
    """Unless it is told otherwise, the job delivers its id in out.txt."""
    return support.make_spec(attempt, command, outputs=outputs, **fields)


def plugin(folder, setup):
    (folder / "data").write_text("plugin data\n")
    with tarfile.open(folder / "plugin.tar", "w") as archive:
        archive.add(folder / "data", "data")
    return PackedPlugin("tool", hashlib.sha256(setup.encode()).hexdigest(), str(folder / "plugin.tar"), setup)


class Lab:
    """One run on the testbed, which may have several controllers in turn."""

    def __init__(self, bed, folder):
        self.bed = bed
        self.batch = bed.batch
        self.home = Home(folder / "home")
        self.shared = bed.shared / folder.name
        self.shared.mkdir()
        self.shared.chmod(0o777)
        self.record = None
        self._epoch = 0

    def backend(self, *, secrets=None, plugins=(), epoch=None, **settings):
        settings = self.bed.target | {"poll": 0.05} | settings
        if "pool" in settings:
            del settings["vm_size"]
        self._epoch += 1
        context = Context(self.home, "Study_1-3f9a", epoch or self._epoch, secrets or {}, plugins=plugins)
        return open_backend(AzureBatchTarget(**settings), context)

    @asynccontextmanager
    async def controller(self, attempts=(), *, provision=True, **settings):
        """Leaving it is like the controller's death: nothing is torn down."""
        backend = self.backend(**settings)
        try:
            offer, *_ = await backend.list_offers()
            self.record = self.record or backend.intend("m1", offer)
            controller = Controller(backend, backend.site("m1", offer, self.record, None))
            watching = asyncio.create_task(controller.watch())
            try:
                if provision:
                    await controller.site.provision(attempts)
                yield controller
            finally:
                await controller.site.close()
                await watching
        finally:
            await backend.close()

    @property
    def job(self):
        return self.batch.job(self.record["name"])

    @property
    def pool(self):
        return self.batch.pool(self.record["pool"])

    async def do(self, operation, *arguments):
        """Do something to the Batch job behind Outhaul's back."""
        await asyncio.to_thread(
            self.bed.call, getattr(self.batch, operation), self.record["name"], *arguments
        )

    def blobs(self, prefix=""):
        with self.bed.blobs() as blobs:
            return list(
                blobs.get_container_client(self.record["name"]).list_blob_names(name_starts_with=prefix)
            )

    def gated(self, attempt, **fields):
        """A job that notes each start, and waits for `open_gate`."""
        wait = f"until [ -e {self.shared}/gate ]; do sleep 0.05; done"
        return make_spec(
            attempt, f"echo {attempt} >> {self.shared}/starts; {wait}; echo done > out.txt", **fields
        )

    def open_gate(self):
        (self.shared / "gate").touch()

    def starts(self):
        path = self.shared / "starts"
        return sorted(map(int, path.read_text().split())) if path.exists() else []


class Controller:
    def __init__(self, backend, site):
        self.backend = backend
        self.site = site
        self.reports = []

    async def watch(self):
        async for reports in self.site.watch():
            self.reports += reports

    def of(self, kind):
        return [report for report in self.reports if isinstance(report, kind)]

    async def until(self, condition, what):
        try:
            return await eventually(condition, what)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; the last reports: {self.reports[-20:]}") from None

    async def report(self, kind, **fields):
        """Wait for the first report of this kind whose fields contain these values."""

        def matches(report):
            pairs = ((getattr(report, name), value) for name, value in fields.items())
            return all(value in has if isinstance(value, str) else value == has for has, value in pairs)

        return (await self.until(lambda: [*filter(matches, self.of(kind))], f"{kind.__name__} {fields}"))[0]

    async def start(self, *specs):
        assert await self.site.submit(specs) == {}
        return [await self.report(Started, attempt=spec.attempt) for spec in specs]

    async def ends(self, *attempts):
        await self.until(lambda: {end.attempt for end in self.of(Ended)} >= set(attempts), "attempts to end")
        ends = {end.attempt: end for end in self.of(Ended)}
        assert len(ends) == len(self.of(Ended)), "an attempt ended twice"
        return [ends[attempt] for attempt in attempts]

    async def outcomes(self, *attempts):
        return [end.outcome for end in await self.ends(*attempts)]

    async def run(self, *specs):
        assert await self.site.submit(specs) == {}
        return await self.ends(*(spec.attempt for spec in specs))

    async def files(self, report):
        refs = [FileRef(report.attempt, getattr(report, "number", 0), file) for file in report.files]
        return {ref.file.path: content for ref, content in zip(refs, await self.site.read(refs), strict=True)}
