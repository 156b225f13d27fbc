"""The machine that runs the controller."""

from typing import Literal

from outhaul.spec.targets.base import Target


class LocalTarget(Target):
    """Run jobs on this machine."""

    backend_class = "outhaul.backends.local:LocalBackend"

    kind: Literal["local"] = "local"
