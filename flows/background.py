"""Processes that carry on where a flow run's own cannot stay."""

from typing import Any

from prefect.settings import get_current_settings

from outhaul.engine.background import detach
from outhaul.ledger.handle import RunHandle
from outhaul.ledger.locks import ControllerLock


def hand_over(handle: RunHandle, lock: ControllerLock | None = None) -> None:
    """Start a controller in the background, on the Prefect server in use."""
    _detach(handle, lock)


def cancel(handle: RunHandle) -> None:
    """Prefect kills a cancelled flow run after 30 s, so a successor waits to finish winding the run up."""
    handle.request("cancel", reason="cancelled from Prefect")
    hand_over(handle)


def watch_suspended(handle: RunHandle, flow_run: str) -> None:
    """A suspended flow run has no process, and without one its Cancel would reach no job or machine."""
    presence = ControllerLock.share(handle.ledger.home, handle.id, flow_run)
    handle.reopen_flow_run(flow_run)
    _detach(handle, presence, program=("outhaul.flows.resume_watcher", flow_run))


def _detach(handle: RunHandle, lock: ControllerLock | None, **options: Any) -> None:
    # A worker deletes the working folder, and with it any settings that were read from there.
    settings = get_current_settings().to_environment_variables(exclude_unset=True)
    home = handle.ledger.home
    detach(home, handle.id, lock, env=settings, folder=home.path, **options)
