"""The flow that looks after a home, on a schedule."""

from prefect import State, flow, get_run_logger
from prefect.states import Completed, Failed

from outhaul.engine.garbage import collect_garbage
from outhaul.flows.states import close_dead_flow_runs
from outhaul.flows.successors import hand_over
from outhaul.flows.vault import BlockVault
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.entry import Entry
from outhaul.ledger.locks import ControllerLock
from outhaul.ledger.notes import CONTROLLER_STOPPED


@flow(name="outhaul-tend", retries=0, persist_result=False)
async def tend(remove_garbage: bool = True) -> State:
    """Carry interrupted runs on, and remove what this home owns in a cloud and no run needs.

    Runs that were paused on purpose or by their budget stay paused, and held ones stay held.

    Args:
        remove_garbage: Remove what `outhaul gc` lists as garbage. Otherwise it is only logged.
    """
    log, problems, resumed, removed = get_run_logger(), list[str](), list[str](), 0
    with Ledger(Home()) as ledger:
        await close_dead_flow_runs(Entry.with_unclosed_flow_runs(ledger))
        for entry in Entry.unfinished(ledger):
            last_note = "".join(text for _, text in entry.notes()[-1:])
            if _carry_on(entry):
                resumed.append(entry.id)
                log.info("Run %s goes on in a flow run of its own.", entry.id)
                if last_note.startswith(CONTROLLER_STOPPED):
                    problems.append(f"Run {entry.id} has been tried before. {last_note}")
            elif entry.state() == "held":
                log.warning("Run %s is held. To go on: outhaul resume %s", entry.id, entry.id)
        async for resource, verdict, detail in collect_garbage(ledger, BlockVault(), remove=remove_garbage):
            words = f"{resource.kind} {resource.id}: {detail or verdict}" if resource else detail
            removed += verdict == "removed"
            if verdict == "error":
                problems.append(words)
            elif verdict != "needed":
                log.info("%s", words)
    for problem in problems:
        log.error("%s", problem)
    message = f"Resumed: {', '.join(resumed) or 'no run'}. Cloud resources removed: {removed}."
    return Failed(message=f"{message} {problems[0]}") if problems else Completed(message=message)


def _carry_on(entry: Entry) -> bool:
    """It asks for nothing, so a pause or a cancel that was cut short is finished, never undone."""
    state = entry.state()
    if state != "interrupted" and not (state in ("paused", "held") and entry.requests()):
        return False
    if (lock := ControllerLock.acquire(entry.ledger.home, entry.id)) is None:
        return False
    hand_over(entry, lock)
    return True
