"""The notes on a run that code reads as well as people. The ledger keeps only their words."""

CONTROLLER_STOPPED = "Its controller stopped"
"""How the note starts that a background controller leaves after an error."""


def resume_command(run: str, note: str) -> str:
    """What carries a run on, given why it starts no more work."""
    return f"outhaul resume {run}" + (" --budget AMOUNT" if note.startswith("its budget of ") else "")
