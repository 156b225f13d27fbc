"""The flows that see a run through."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar
from typing import Annotated, NamedTuple

from prefect import State, flow, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.states import Failed
from pydantic import Field

from outhaul.engine.takeover import wait_for_control
from outhaul.errors import BadInput
from outhaul.flows.graph import conduct
from outhaul.flows.session import FlowSession, flow_context, start
from outhaul.flows.states import FILE_FLOW, RESUME_FLOW
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import ENDED, RunHandle
from outhaul.ledger.locks import ControllerLock
from outhaul.options import Options, request_for
from outhaul.storage.errors import ResultsGone

Count = Annotated[int, Field(ge=1)]


class Handover(NamedTuple):
    """What a command in this process has ready for `resume_run`."""

    handle: RunHandle
    lock: ControllerLock
    only: str | None = None


handover: ContextVar[Handover | None] = ContextVar("outhaul_handover", default=None)


async def _run_to_end(session: FlowSession, lock: ControllerLock | None, only: str | None = None) -> State:
    handle, outcome = session.handle, None
    async with session.attached():
        if lock is None:
            lock = await wait_for_control(handle)
            await session.ui_commands.look()
        while lock is not None:
            try:
                async with session.controlling(lock, only) as run:
                    await conduct(run)
            except ResultsGone:
                # The run is held, and its note says why.
                break
            lock, outcome = None, run.state.outcome
            taken_over = outcome == "paused" and await session.ui_commands.wait_while_paused()
            if taken_over or handle.requests():
                lock, outcome = await wait_for_control(handle), None
    return await session.conclude(outcome)


async def _resume(handle: RunHandle, budget: float | None = None) -> State:
    if handle.state() not in ENDED:
        handle.request("resume", budget=budget)
    return await _run_to_end(FlowSession(handle), None)


@flow(name=RESUME_FLOW, flow_run_name="{run}", retries=0, persist_result=False)
async def resume_run(run: str, budget: Annotated[float, Field(gt=0)] | None = None) -> State:
    """Carry a run on to its end.

    Args:
        run: The run's id, as `outhaul runs` shows it.
        budget: A new budget for the whole run.
    """
    if (ready := handover.get()) is not None and ready.handle.id == run:
        return await _run_to_end(FlowSession(ready.handle), ready.lock, ready.only)
    with Ledger(Home()) as ledger:
        try:
            handle = RunHandle.find(ledger, run)
        except BadInput as error:
            return _refused(error)
        return await _resume(handle, budget)


@flow(name=FILE_FLOW, persist_result=False)
async def run_file(
    file: str,
    target: str = "",
    results: str = "",
    params: dict[str, str | bool | int | float] | None = None,
    slots: Count | None = None,
    max_machines: Count | None = None,
    limit: Count | None = None,
    force: bool = False,
) -> State:
    """Run a job file. A retried or resumed flow run adopts the jobs and machines that it had.

    Args:
        file: The job file: an absolute path on the machine that runs this flow, or a URL.
        target: Where jobs run, in place of the file's target: a saved block's name, or a target file.
        results: Where results go, in place of the file's results: an absolute path or a URL.
        params: Values that override the file's constants, such as {"generations": "5"}.
        slots: Cores to use on each machine.
        max_machines: The most machines at work at one time, on a cloud target.
        limit: Try at most this many jobs of each step.
        force: Run every job, even those whose results could be reused.
    """
    flow_run = flow_context().flow_run
    assert flow_run is not None
    options = Options(
        target=target.strip() or None,
        results=results.strip() or None,
        params=params or {},
        slots=slots,
        max_machines=max_machines,
        limit=limit,
        force=force,
    )
    with Ledger(Home()) as ledger:
        if handle := await _run_to_adopt(ledger, flow_run):
            return await _resume(handle)
        try:
            handle, lock = await start(ledger, request_for(file.strip(), options))
        except BadInput as error:
            return _refused(error)
        renaming = asyncio.create_task(_rename(flow_run, handle.id))
        try:
            return await _run_to_end(FlowSession(handle), lock)
        finally:
            renaming.cancel()
            lock.release()


async def _run_to_adopt(ledger: Ledger, flow_run: FlowRun) -> RunHandle | None:
    """None also for a retry of a run that failed or was cancelled: a new one reuses all that succeeded."""
    handle = RunHandle.of_flow_run(ledger, str(flow_run.id))
    if handle is None or flow_run.empirical_policy.resuming:
        return handle
    if handle.state() == "cancelling" and (lock := await wait_for_control(handle)):
        lock.release()
    return None if handle.state() in ("failed", "cancelled") else handle


async def _rename(flow_run: FlowRun, name: str) -> None:
    flow_run.name = name
    with suppress(Exception):
        async with get_client() as client:
            await client.set_flow_run_name(flow_run.id, name)


def _refused(error: BadInput) -> State:
    return Failed(name="Refused", message=str(error), data=error)
