"""OpenStack servers."""

from outhaul.backends.base import Context
from outhaul.backends.openstack.provider import OpenStackProvider
from outhaul.backends.vm import VmBackend
from outhaul.spec.targets import OpenStackTarget


class OpenStackBackend(VmBackend):
    def __init__(self, target: OpenStackTarget, context: Context) -> None:
        super().__init__(target, context, OpenStackProvider(target, context.target))
