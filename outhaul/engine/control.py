"""Taking charge of a run, and leaving it in a state that the ledger tells truly."""

import asyncio
import json
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager

from outhaul.backends import open_backend
from outhaul.backends.base import Context
from outhaul.core.records import RunState
from outhaul.engine.controller import Controller
from outhaul.engine.definitions import plugins_of, stored_steps
from outhaul.engine.environment import forget_environment, thaw_environment
from outhaul.engine.targets import Vault, find_secrets, require_secrets, thaw_target
from outhaul.engine.turf import Turf
from outhaul.errors import OuthaulError, describe
from outhaul.ledger.book import Book
from outhaul.ledger.entry import ENDED, Entry
from outhaul.storage.results import IndexRow, ResultStore


@asynccontextmanager
async def take_charge(entry: Entry, vault: Vault, *, only: str | None = None) -> AsyncIterator[Controller]:
    """The run's controller, not yet started. The caller holds its `ControllerLock` throughout."""
    async with AsyncExitStack() as stack:
        try:
            controller = await _make_controller(entry, vault, only, stack)
        except OuthaulError:
            # A `resume` that was refused must not take effect under some later command.
            entry.drop_requests("resume")
            raise
        try:
            yield controller
        finally:
            await controller.close()
        if controller.state.outcome is not None:
            await _conclude(controller, controller.state.outcome)


async def _make_controller(entry: Entry, vault: Vault, only: str | None, stack: AsyncExitStack) -> Controller:
    home, book = entry.ledger.home, Book(entry)
    steps = stored_steps(entry)
    target = await thaw_target(entry, vault)
    secrets = await find_secrets({name for step in steps for name in step.secrets}, vault)
    state = book.load(only=only)

    def stopping() -> bool:
        asked = [action for _, action, value in entry.requests() if value.get("jobs") is None]
        return only is not None or state.run.cancelled or "cancel" in asked or asked[-1:] == ["pause"]

    if any(step.secrets for step in steps) and not stopping():
        needed = (name for step in book.steps_with_work() for name in steps[step].secrets)
        require_secrets(needed, secrets, f"run {entry.id}")
    store = ResultStore(entry.frozen["results"], home, entry.id)
    stack.callback(store.close)
    turf = Turf(store, [step.name for step in steps])
    await turf.wait(entry, stopping)
    plugins = list(plugins_of(steps).values())
    context = Context(home, entry.id, book.next_epoch(), secrets, thaw_environment(home, entry.id), plugins)
    backend = open_backend(target, context)
    stack.push_async_callback(backend.close)
    records = (book.machine_record(m.id) for m in state.machines.values() if m.closed is None)
    await backend.rejoin([record for record in records if record])
    return Controller(book, state, backend, store, turf)


async def _conclude(controller: Controller, outcome: RunState) -> None:
    entry, state = controller.book.entry, controller.state
    if state.machines and all(machine.closed is not None for machine in state.machines.values()):
        try:
            await controller.backend.release()
        except OuthaulError as error:
            outcome = "held"
            state.run.note = f"what its machines shared could not be removed: {error}"
    ran_its_course = outcome in ("succeeded", "failed")
    if controller.turf.held and (ran_its_course or not entry.is_overtaken()):
        try:
            rows = _index_rows(controller)
            await asyncio.to_thread(controller.store.write_index, rows, merge=entry.frozen["partial"])
        except (OuthaulError, OSError) as error:
            if ran_its_course:
                outcome = "held"
                state.run.note = f"index.csv could not be written: {describe(error)}"
    state.outcome = outcome
    controller.book.store(state)
    controller.book.end(outcome)
    if outcome in ENDED:
        forget_environment(entry.ledger.home, entry.id)
        shutil.rmtree(entry.ledger.home.path / "runs" / entry.id / "plugins", ignore_errors=True)


def _index_rows(controller: Controller) -> Iterator[IndexRow]:
    steps = controller.orders.definitions.steps
    for job, step, values, state, folder in controller.book.index():
        params = dict(zip(steps[step].parameters, json.loads(values), strict=True))
        yield IndexRow(job, params, state, job if state == "succeeded" else folder or "")
