"""Which task waits for which.

                         ┌─ submit ─ monitor ─ collect ─┐
provision ─ stage_plugin ┼─ submit ─ monitor ─ collect ─┼─ teardown, or hold
              (cached)   └─ submit ─ monitor ─ collect ─┘
"""

import asyncio

from prefect import State

from outhaul.engine.controller import Controller
from outhaul.engine.lane import Lane
from outhaul.engine.machine_session import MachineSession
from outhaul.flows.task_runs import Graph, answer
from outhaul.tasks import collect, hold, monitor, provision, stage_plugin, submit, teardown


async def conduct(run: Controller) -> None:
    """Run the standard graph on each machine, until the run has nothing left to do."""
    await run_graph(Graph(run))


async def run_graph(graph: Graph) -> None:
    async with asyncio.TaskGroup() as group:
        async for machine in graph.run.machines():
            group.create_task(_serve(graph, machine))


async def _serve(graph: Graph, machine: MachineSession) -> None:
    nodes = graph.of(machine)
    if machine.in_service:
        nodes.provision = await graph.call(provision, machine.id)
        async with asyncio.TaskGroup() as group:
            async for lane in machine.lanes():
                group.create_task(_work(graph, machine, lane))
    collects = nodes.everything_collected()
    if machine.may_destroy():
        # Prefect refuses to run a task whose gate has failed, whatever the ledger says.
        ended = await graph.call(teardown, machine.id, after=collects, gates=graph.undelivered(machine))
        if not ended.is_pending():
            return
    await graph.call(hold, machine.id, after=collects)


async def _work(graph: Graph, machine: MachineSession, lane: Lane) -> None:
    submits: list[State] = []
    if not lane.adopted:
        if not await lane.has_jobs():
            return
        submits.append(await _submit(graph, machine, lane))
    async with asyncio.TaskGroup() as group:
        group.create_task(_keep_submitting(graph, machine, lane, submits))
        while await lane.has_ends():
            ended = await graph.call(monitor, lane.id, after=graph.of(machine).submitted(submits))
            if harvest := answer(ended):
                collecting = group.create_task(graph.call(collect, harvest, after=[ended]))
                graph.add_collect(machine, harvest, collecting)


async def _keep_submitting(graph: Graph, machine: MachineSession, lane: Lane, submits: list[State]) -> None:
    while await lane.has_jobs():
        submits.append(await _submit(graph, machine, lane))


async def _submit(graph: Graph, machine: MachineSession, lane: Lane) -> State:
    nodes = graph.of(machine)
    if lane.unstaged():
        async with nodes.staging:
            for plugin in lane.unstaged():
                generation = await machine.plugin_generation(plugin)
                staging = graph.caching(stage_plugin)
                staged = await graph.call(staging, machine.id, plugin, generation, after=[nodes.provision])
                nodes.stagings[plugin] = staged
                if location := answer(staged):
                    machine.plugin_staged(plugin, location)
    needed = await graph.collects(lane.upstream())
    return await graph.call(submit, lane.id, after=[*nodes.prepared(), *needed])
