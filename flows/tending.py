"""The flow that looks after a home, on a schedule."""

from prefect import State, flow, get_run_logger
from prefect.states import Completed, Failed

from outhaul.flows.background import hand_over
from outhaul.flows.block_store import PrefectBlockStore
from outhaul.flows.states import close_dead_flow_runs
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import RunHandle
from outhaul.ledger.locks import ControllerLock
from outhaul.ledger.notes import CONTROLLER_STOPPED
from outhaul.operations.gc import collect_garbage


@flow(name="outhaul-tend", retries=0, persist_result=False)
async def tend(remove_garbage: bool = True) -> State:
    """Carry interrupted runs on, and remove what this home owns in a cloud and no run needs.

    Runs that were paused on purpose or by their budget stay paused, and held ones stay held.

    Args:
        remove_garbage: Remove what `outhaul gc` lists as garbage. Otherwise it is only logged.
    """
    log, problems, resumed, removed = get_run_logger(), list[str](), list[str](), 0
    with Ledger(Home()) as ledger:
        await close_dead_flow_runs(RunHandle.with_unclosed_flow_runs(ledger))
        for handle in RunHandle.unfinished(ledger):
            last_note = "".join(text for _, text in handle.notes()[-1:])
            if _carry_on(handle):
                resumed.append(handle.id)
                log.info("Run %s goes on in a flow run of its own.", handle.id)
                if last_note.startswith(CONTROLLER_STOPPED):
                    problems.append(f"Run {handle.id} has been tried before. {last_note}")
            elif handle.state() == "held":
                log.warning("Run %s is held. To go on: outhaul resume %s", handle.id, handle.id)
        async for resource, verdict, detail in collect_garbage(
            ledger, PrefectBlockStore(), remove=remove_garbage
        ):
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


def _carry_on(handle: RunHandle) -> bool:
    """It asks for nothing, so a pause or a cancel that was cut short is finished, never undone."""
    state = handle.state()
    if state != "interrupted" and not (state in ("paused", "held") and handle.requests()):
        return False
    if (lock := ControllerLock.acquire(handle.ledger.home, handle.id)) is None:
        return False
    hand_over(handle, lock)
    return True
