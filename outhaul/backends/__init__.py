"""One back end for each kind of target, behind the interface in `base`."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from outhaul.backends.base import Backend, Context
    from outhaul.spec.targets import Target


def open_backend(target: "Target", context: "Context") -> "Backend":
    """The back end that the target's model names. Only now is it imported, with its SDK."""
    backend: Backend = resolve_name(target.backend_class)(target, context)
    return backend
