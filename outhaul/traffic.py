"""How many bytes of files a run has moved."""

from dataclasses import dataclass


@dataclass
class Traffic:
    """Whoever moves a file adds to these as it goes, on the controller's event loop."""

    sent: int = 0
    """From the controller to machines."""
    fetched: int = 0
    """From machines to the controller."""
    direct: int = 0
    """Between machines and an object store."""
