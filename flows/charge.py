"""A flow run as the controller of a run."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Unpack

from prefect import State
from prefect.context import FlowRunContext
from prefect.exceptions import Abort, Pause
from prefect.settings import get_current_settings
from prefect.states import Cancelled

from outhaul.engine.control import take_charge
from outhaul.engine.controller import Controller
from outhaul.engine.freezing import freeze
from outhaul.engine.survey import Request
from outhaul.engine.turns import take_turn
from outhaul.errors import OuthaulError
from outhaul.flows.calls import Call
from outhaul.flows.lasting import refuse_temporary
from outhaul.flows.obeying import Obedience
from outhaul.flows.reporting import Reporter
from outhaul.flows.states import api_url, close_dead_flow_runs, force_state, state_of, suspension
from outhaul.flows.successors import leave_minder
from outhaul.flows.vault import BlockVault
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.entry import ENDED, Entry
from outhaul.ledger.locks import ControllerLock
from outhaul.options import Options, Source, request_for
from outhaul.prefect_internals import ignoring_suspension
from outhaul.tasks._context import in_charge


def flow_context() -> FlowRunContext:
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        raise OuthaulError("This works only inside a Prefect flow.")
    return context


class Charge:
    """Ties a flow run to a run, from before it is its controller until after."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self._context = flow_context()
        assert self._context.flow_run is not None
        self.flow_run = self._context.flow_run
        self.obedience = Obedience(entry, self.flow_run.id)
        self._reporter = Reporter(entry)

    @asynccontextmanager
    async def attending(self) -> AsyncIterator[None]:
        with self._on_record():
            await close_dead_flow_runs(Entry.with_unclosed_flow_runs(self.entry.ledger))
            async with self.obedience.watching(), self._reporter.reporting():
                yield

    @contextmanager
    def _on_record(self) -> Iterator[None]:
        entry, flow_run = self.entry, str(self.flow_run.id)
        attended = ControllerLock.share(entry.ledger.home, entry.id, flow_run)
        ui = get_current_settings().ui_url
        entry.open_flow_run(flow_run, api_url(), f"{ui.rstrip('/')}/runs/flow-run/{flow_run}" if ui else "")
        try:
            yield
        finally:
            # After a signal, what Prefect makes of the flow run is still to be checked.
            if self.obedience.cancelled or not self.obedience.terminated:
                entry.close_flow_run(flow_run)
            attended.pass_on()

    @asynccontextmanager
    async def controlling(self, lock: ControllerLock, only: str | None = None) -> AsyncIterator[Controller]:
        try:
            async with take_charge(self.entry, BlockVault(), only=only) as controller:
                token = in_charge.set(controller)
                try:
                    self._reporter.listen_to(controller)
                    controller.start()
                    # Pausing jobs takes `collect` and `teardown`.
                    with ignoring_suspension(self._context):
                        yield controller
                finally:
                    in_charge.reset(token)
        except BaseExceptionGroup as group:
            raise _first(group) from None
        finally:
            lock.release()
        await self.obedience.look()

    async def conclude(self, outcome: str | None = None) -> State:
        """The flow run's final state. Raises `Pause` if it is suspended instead."""
        outcome = outcome or self.entry.state()
        state, suspended = state_of(self.entry, outcome), self.obedience.suspended
        if self.obedience.cancelled:
            # Once Prefect has been asked to cancel a flow run, it accepts no other end.
            return Cancelled(message=state.message)
        if suspended is None and outcome == "paused" and self._can_be_resumed():
            waiting = suspension(state.message or "")
            if await force_state(self.flow_run.id, waiting):
                suspended = (self.flow_run.id, waiting)
        if suspended is None:
            return state
        if suspended[0] != self.flow_run.id:
            await force_state(self.flow_run.id, state.model_copy(update={"data": None}))
        leave_minder(self.entry, str(suspended[0]))
        raise Pause(state=suspended[1])

    def _can_be_resumed(self) -> bool:
        return self.flow_run.deployment_id is not None and self.flow_run.parent_task_run_id is None


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def start(ledger: Ledger, request: Request) -> tuple[Entry, ControllerLock]:
    plan = request.plan()
    await refuse_temporary(ledger.home, plan.results)
    draft = await freeze(ledger, request, plan, BlockVault())
    return draft.entry, draft.lock


@asynccontextmanager
async def control(
    source: "Source | None" = None, *, resume: str | None = None, **options: Unpack[Options]
) -> AsyncIterator[Controller]:
    """Start a run, or take over the one named by `resume`, for a flow that builds its own graph.

    It takes the arguments of `outhaul.run`. Inside it, `outhaul.tasks` act on this run. If the flow run is
    cancelled or suspended meanwhile, the flow stops where the block ends.
    """
    flow_context()
    if (source is None) == (resume is None):
        raise TypeError("control() takes either a job file or resume=RUN")
    with Ledger(Home()) as ledger:
        call = None
        if source is None:
            entry, lock = await _take_over(Entry.find(ledger, str(resume)))
        else:
            request = request_for(source, options)
            call = Call(ledger, request)
            earlier = call.unfinished_run()
            entry, lock = await (_take_over(earlier) if earlier else start(ledger, request))
        try:
            if call:
                call.remember(entry)
            charge = Charge(entry)
            async with charge.attending(), charge.controlling(lock) as controller:
                yield controller
        finally:
            lock.release()
        if call:
            call.forget_if_ended(entry)
        await _stop_if_told(charge)


async def _take_over(entry: Entry) -> tuple[Entry, ControllerLock]:
    if entry.state() not in ENDED:
        entry.request("resume")
    if (lock := await take_turn(entry)) is None:
        raise OuthaulError(f"Run {entry.id} is {entry.state()}, and has nothing left to do.")
    return entry, lock


async def _stop_if_told(charge: Charge) -> None:
    state = await charge.conclude()
    if charge.obedience.cancelled:
        await force_state(charge.flow_run.id, state)
        raise Abort(state.message)
