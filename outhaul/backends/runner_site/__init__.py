"""A site that is one machine with the runner on it."""

from outhaul.backends.runner_site.dialer import measure
from outhaul.backends.runner_site.site import RunnerSite
from outhaul.backends.runner_site.transport import Channel, Transport

__all__ = ["Channel", "RunnerSite", "Transport", "measure"]
