import asyncio
import os
from contextlib import aclosing

import pytest

from outhaul.backends import open_backend
from outhaul.backends.base import Context
from outhaul.home import Home
from outhaul.records import Ended
from outhaul.spec.targets.local import LocalTarget
from outhaul.values import FileRef
from tests.runner.rig import make_spec


def test_the_offer_has_the_slots_asked_for_and_the_visible_gpus(tmp_path):
    context = Context(Home(tmp_path), "run", environment={"CUDA_VISIBLE_DEVICES": "0,1"})
    (offer,) = asyncio.run(open_backend(LocalTarget(slots=500), context).list_offers())
    assert (offer.shape.cores, offer.shape.gpus, offer.static) == (500, 2, True)
    (offer,) = asyncio.run(open_backend(LocalTarget(), context).list_offers())
    assert 1 <= offer.shape.cores <= os.cpu_count()


def test_a_local_job_inherits_the_environment_of_the_run_and_not_of_the_process(tmp_path, monkeypatch):
    monkeypatch.setenv("OF_THE_PROCESS", "no")
    context = Context(Home(tmp_path), "run", environment={"PATH": os.environ["PATH"], "OF_THE_RUN": "yes"})

    async def run():
        backend = open_backend(LocalTarget(), context)
        site = backend.site("run-1", (await backend.list_offers())[0], {}, print)
        try:
            await site.provision([])
            await site.submit([make_spec(1, 'echo "$OF_THE_RUN${OF_THE_PROCESS-}"')])
            async with aclosing(site.watch()) as watch:
                async for reports in watch:
                    if isinstance(reports[-1], Ended):
                        return await site.read([FileRef(1, 0, reports[-1].files[0])])
        finally:
            await site.destroy()
        return None

    assert asyncio.run(run()) == [b"yes\n"]
    assert not list(tmp_path.glob("machine/runs/*"))


@pytest.mark.slow
def test_a_local_jobs_output_comes_home_without_being_copied(project):
    project.write({"command": "echo data > out; stat -c %i out", "outputs": ["out"]})
    project.cli("run", "jobs.yaml")
    status = (project.results / "jobs/out").stat()
    assert (status.st_ino, status.st_nlink) == (int(project.read("jobs/stdout.log")), 1)
