"""Taking charge of a run, and leaving it in a state that the ledger tells truly."""

import asyncio
import json
import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache

from outhaul.backends import open_backend
from outhaul.backends.base import Context
from outhaul.core.records import RunState
from outhaul.core.vanished import fail_vanished
from outhaul.engine.controller import Controller
from outhaul.engine.definitions import URLS, plugins_of, stored_steps
from outhaul.engine.environment import forget_environment, thaw_environment
from outhaul.engine.targets import Vault, find_secrets, require_secrets, thaw_target
from outhaul.engine.turf import Turf
from outhaul.errors import OuthaulError, describe
from outhaul.ledger.book import Book
from outhaul.ledger.entry import ENDED, Entry
from outhaul.ledger.remarks import read_remarks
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
    store = ResultStore(entry.frozen["results"], home, entry.id, entry.frozen.get("history"))
    stack.callback(store.close)
    store.is_marked = any(book.parts("mark"))
    turf = Turf(store, [step.name for step in steps])
    await turf.wait(entry, stopping)
    if turf.held and not store.is_marked:
        store.mark()
        book.save_mark()
    plugins = list(plugins_of(steps).values())
    context = Context(home, entry.id, book.next_epoch(), secrets, thaw_environment(home, entry.id), plugins)
    backend = open_backend(target, context)
    stack.push_async_callback(backend.close)
    records = (book.machine_record(m.id) for m in state.machines.values() if m.destroyed_at is None)
    await backend.rejoin([record for record in records if record])
    return Controller(book, state, backend, store, turf)


async def _conclude(controller: Controller, outcome: RunState) -> None:
    entry, state = controller.book.entry, controller.state
    if state.machines and all(machine.destroyed_at is not None for machine in state.machines.values()):
        try:
            await controller.backend.release()
        except OuthaulError as error:
            outcome = "held"
            state.run.note = f"what its machines shared could not be removed: {error}"
    ran_its_course = outcome in ("succeeded", "failed")
    if (absence := controller.store.absence()) and outcome != "cancelled":
        outcome, state.run.note = "held", str(absence)
    elif controller.turf.held and (ran_its_course or not entry.is_overtaken()):
        try:
            if ran_its_course and await asyncio.to_thread(_fail_vanished, controller):
                outcome = "failed"
                controller.book.store(state)
            await asyncio.to_thread(
                controller.store.write_index, _index_rows(controller), _row_stays(controller)
            )
        except (OuthaulError, OSError) as error:
            if ran_its_course:
                outcome = "held"
                state.run.note = f"index.csv could not be written: {describe(error)}"
    state.outcome = outcome
    controller.book.store(state)
    controller.book.end(outcome)
    if outcome in ENDED:
        controller.store.unmark()
        (entry.ledger.home.folder("runs", entry.id) / URLS).unlink(missing_ok=True)
        forget_environment(entry.ledger.home, entry.id)
        shutil.rmtree(entry.ledger.home.path / "runs" / entry.id / "plugins", ignore_errors=True)


def _fail_vanished(controller: Controller) -> bool:
    """Fail the jobs whose results someone has removed during the run, and say whether there are any."""
    ids, state = controller.orders.ids, controller.state
    succeeded = [job for job in state.jobs if job.state == "succeeded"]
    gone = controller.store.lacking([ids[job.index] for job in succeeded])
    fail_vanished(state, [job for job in succeeded if ids[job.index] in gone])
    return bool(gone)


def _row_stays(controller: Controller) -> Callable[[str], bool]:
    """Other steps may be another job file's, and a selection says nothing of the jobs that it left out."""
    entry = controller.book.entry
    steps = {step.name for step in controller.orders.definitions.steps}
    moved = {old for _, kind, old in read_remarks(entry) if kind == "moved"}
    has = cache(controller.store.has)

    def stays(job: str) -> bool:
        step = job.partition("/")[0]
        if step in steps:
            return entry.frozen["partial"] and job not in moved
        return has(step) or has(f".failed/{step}")

    return stays


def _index_rows(controller: Controller) -> Iterator[IndexRow]:
    steps = controller.orders.definitions.steps
    for job, step, values, state, folder in controller.book.index():
        params = dict(zip(steps[step].parameters, json.loads(values), strict=True))
        yield IndexRow(job, params, state, job if state == "succeeded" else folder or "")
