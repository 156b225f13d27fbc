"""The teardown rule."""

from collections.abc import Iterable

from outhaul.core.model import SETTLED


def may_destroy(machine_state: str, attempt_states: Iterable[str]) -> bool:
    """Whether a machine takes no more jobs, and no attempt that was ever sent to it still needs it."""
    return machine_state not in ("starting", "ready") and all(state in SETTLED for state in attempt_states)
