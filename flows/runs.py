"""The flows that see a run through."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar
from typing import Annotated, NamedTuple

from prefect import State, flow, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.states import Failed
from pydantic import Field

from outhaul.engine.turns import take_turn
from outhaul.errors import BadInput
from outhaul.flows.charge import Charge, flow_context, start
from outhaul.flows.graph import conduct
from outhaul.flows.states import FILE_FLOW, RESUME_FLOW
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.entry import ENDED, Entry
from outhaul.ledger.locks import ControllerLock
from outhaul.options import Options, request_for

Count = Annotated[int, Field(ge=1)]


class Handover(NamedTuple):
    """What a command in this process has ready for `resume_run`."""

    entry: Entry
    lock: ControllerLock
    only: str | None = None


handover: ContextVar[Handover | None] = ContextVar("outhaul_handover", default=None)


async def _see_through(charge: Charge, lock: ControllerLock | None, only: str | None = None) -> State:
    entry, outcome = charge.entry, None
    async with charge.attending():
        if lock is None:
            lock = await take_turn(entry)
            await charge.obedience.look()
        while lock is not None:
            async with charge.controlling(lock, only) as run:
                await conduct(run)
            lock, outcome = None, run.state.outcome
            taken_over = outcome == "paused" and await charge.obedience.wait_while_paused()
            if taken_over or entry.requests():
                lock, outcome = await take_turn(entry), None
    return await charge.conclude(outcome)


async def _resume(entry: Entry, budget: float | None = None) -> State:
    if entry.state() not in ENDED:
        entry.request("resume", budget=budget)
    return await _see_through(Charge(entry), None)


@flow(name=RESUME_FLOW, flow_run_name="{run}", retries=0, persist_result=False)
async def resume_run(run: str, budget: Annotated[float, Field(gt=0)] | None = None) -> State:
    """Carry a run on to its end.

    Args:
        run: The run's id, as `outhaul runs` shows it.
        budget: A new budget for the whole run.
    """
    if (ready := handover.get()) is not None and ready.entry.id == run:
        return await _see_through(Charge(ready.entry), ready.lock, ready.only)
    with Ledger(Home()) as ledger:
        try:
            entry = Entry.find(ledger, run)
        except BadInput as error:
            return _refused(error)
        return await _resume(entry, budget)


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
        if entry := await _run_to_adopt(ledger, flow_run):
            return await _resume(entry)
        try:
            entry, lock = await start(ledger, request_for(file.strip(), options))
        except BadInput as error:
            return _refused(error)
        renaming = asyncio.create_task(_rename(flow_run, entry.id))
        try:
            return await _see_through(Charge(entry), lock)
        finally:
            renaming.cancel()
            lock.release()


async def _run_to_adopt(ledger: Ledger, flow_run: FlowRun) -> Entry | None:
    """None also for a retry of a run that failed or was cancelled: a new one reuses all that succeeded."""
    entry = Entry.of_flow_run(ledger, str(flow_run.id))
    if entry is None or flow_run.empirical_policy.resuming:
        return entry
    if entry.state() == "cancelling" and (lock := await take_turn(entry)):
        lock.release()
    return None if entry.state() in ("failed", "cancelled") else entry


async def _rename(flow_run: FlowRun, name: str) -> None:
    flow_run.name = name
    with suppress(Exception):
        async with get_client() as client:
            await client.set_flow_run_name(flow_run.id, name)


def _refused(error: BadInput) -> State:
    return Failed(name="Refused", message=str(error), data=error)
