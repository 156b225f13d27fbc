"""Programs that were written against the first release find every name that it made public."""

import asyncio
import json

import pytest

pytestmark = pytest.mark.slow

PUBLIC = """
import inspect, json, outhaul, outhaul.spec.model
from pydantic import BaseModel

def parameters(thing):
    if isinstance(thing, type):
        return sorted(thing.model_fields) if issubclass(thing, BaseModel) else []
    return list(inspect.signature(getattr(thing, "fn", thing)).parameters)

names = {module: module.__all__ for module in (outhaul, outhaul.flows, outhaul.tasks, outhaul.blocks)}
names[outhaul.spec.model] = "JobFile Step Resources Output Need Plugin Checkpoint Glob Table".split()
print(json.dumps({
    f"{module.__name__}.{name}": parameters(getattr(module, name))
    for module in names for name in names[module]
}))
"""


def test_public_functions_tasks_and_models_keep_their_names_and_parameters(project, released):
    then, now = (
        json.loads(project.finish(p)) for p in [released("-c", PUBLIC), project.python("-c", PUBLIC)]
    )

    assert then["outhaul.tasks.stage_plugin"] == ["machine", "plugin", "generation"]
    for name, parameters in then.items():
        assert [parameter for parameter in now[name] if parameter in parameters] == parameters, name
        if name.startswith("outhaul.tasks."):
            assert now[name] == parameters, name


def test_a_graph_of_your_own_has_every_name_that_the_releases_manual_gave(project, in_process):
    from prefect import flow

    from outhaul.flows import conduct, control, final_state
    from outhaul.tasks import collect, hold, monitor, provision, stage_plugin, submit, teardown

    project.write("#!/bin/sh\necho hello\n", "tool/bin/greet").chmod(0o755)
    file = project.write({"plugins": ["tool"], "command": "greet"})

    async def send(machine, lane):
        while await lane.has_jobs():
            for plugin in lane.unstaged():
                generation = await machine.plugin_generation(plugin)
                await stage_plugin(machine=machine.id, plugin=plugin, generation=generation)
            await submit(lane=lane.id)

    async def receive(lane):
        while await lane.has_ends():
            if harvest := await monitor(lane=lane.id):
                await collect(harvest=harvest)

    async def use(machine):
        if machine.in_service:
            await provision(machine=machine.id)
            async with asyncio.TaskGroup() as group:
                async for lane in machine.lanes():
                    group.create_task(send(machine, lane))
                    group.create_task(receive(lane))
        await (teardown if machine.may_destroy() else hold)(machine=machine.id)

    @flow
    async def own():
        async with control(file) as run:
            await asyncio.gather(*[asyncio.create_task(use(machine)) async for machine in run.machines()])
        assert final_state(run.id).is_completed()
        async with control(file, force=True) as run:
            await conduct(run)
        return final_state(run.id)

    assert asyncio.run(own(return_state=True)).is_completed()
    assert project.read("jobs/stdout.log") == "hello\n"
