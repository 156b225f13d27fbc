"""Resolving a step's software as a run does, and a real runner on an SSH host to install it on."""

import asyncio
import shutil
import sys
from functools import partial
from pathlib import Path

from outhaul.backends.base import Context
from outhaul.backends.runner_site import RunnerSite
from outhaul.backends.ssh.connect import Login
from outhaul.backends.ssh.transport import SshTransport
from outhaul.home import Home
from outhaul.planning.software import resolve_software
from outhaul.records import Platform, Shape
from outhaul.runner import machine
from outhaul.spec.load import load_plan
from outhaul.spec.targets import LocalTarget
from outhaul.values import Offer
from tests.runner.rig import PYTHON, Rig, Wire

HERE = Platform(*machine.platform())


def resolve(folder, *, platforms=(HERE,), engine=None, upgrade=False, notices=None, **keys):
    """The software of a step with these keys, packed. Its lock is `jobs.lock` in the folder."""
    home, plan = Home(folder / "home"), load_plan({"command": "true", **keys}, folder=folder)
    offers = [Offer("machine", Shape(1, 0), platform=platform) for platform in platforms]
    notices = [] if notices is None else notices
    targets = {"jobs": [LocalTarget(engine=engine)]}
    resolving = resolve_software(home, plan, targets, {"jobs": offers}, notices, upgrade=upgrade, save=True)
    [resolved] = asyncio.run(resolving).values()
    return resolved.pack(home.folder("packed"))


def python_on(bed):
    """The runner's interpreter. A host sees only /usr and the shared folder, so any other is copied there."""
    if sys.executable == PYTHON:
        return "python3"
    path = Path(shutil.which(PYTHON)).resolve()
    if path.is_relative_to("/usr"):
        return str(path)
    if not (copy := bed.shared / "runner-python").exists():
        shutil.copytree(path.parents[1], copy, symlinks=True)
    return str(copy / "bin" / path.name)


class HostRig(Rig):
    """Its root is in the testbed's shared folder, so that a test sees it."""

    def __init__(self, folder, bed, host="node1"):
        super().__init__(folder)
        self.bed, self.host = bed, host
        self.shared = bed.shared / folder.name
        self.shared.mkdir()
        self.shared.chmod(0o777)
        self.root = self.shared / "root"
        self.run_folder = self.root / "runs" / self.machine

    def make_site(self, *, epoch, secrets=None, plugins=(), **options):
        context = Context(Home(self.folder / "home"), "run", epoch, secrets or {}, plugins=plugins)
        transport = SshTransport(partial(Login(self.bed.config).connect, self.host))
        options = {
            "slots": 4,
            "silence": None,
            "python": python_on(self.bed),
            "root": str(self.root),
            **options,
        }
        site = RunnerSite(transport, context, self.machine, identity="host", address=self.host, **options)
        self._sites.append(site)
        return site, Wire()


def stage(rig, engine=None, **keys):
    """Resolve and install it, and return what a job's `software` is."""
    return rig.do(rig.site.stage_plugin(resolve(rig.folder, engine=engine, **keys)))


def output(rig, ended):
    assert ended.outcome == "succeeded", ended
    return rig.contents(ended)["stdout.log"].decode()
