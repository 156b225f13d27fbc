"""OpenStack's side of a VM: a port, a floating IP and a server, and a security group for each run.

Nova has no client tokens. The port comes first, so that two requests for one machine cannot both boot.
"""

import base64
import contextlib
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from outhaul.backends.base import Resource
from outhaul.backends.openstack.choices import Choices, choose
from outhaul.backends.openstack.client import Client, Conflict, Missing
from outhaul.backends.vm.provider import VM, Launch, Owner, Provider, Status
from outhaul.records import Shape
from outhaul.spec.targets import OpenStackTarget

FLOATING_IP, PORT, GROUP = "floating IP", "port", "security group"
TAG = "outhaul"
WAKING = {"PAUSED": "unpause", "SUSPENDED": "resume", "SHELVED": "unshelve", "SHELVED_OFFLOADED": "unshelve"}
STATES: dict[str, Any] = {
    "BUILD": "starting",
    "SHUTOFF": "stopped",
    "ERROR": "failed",
    "DELETED": "gone",
    # An operator can undo this, so the disk may come back.
    "SOFT_DELETED": "failed",
    **dict.fromkeys(WAKING, "stopped"),
}
TASKS: dict[str, Any] = {"deleting": "ending", "powering-off": "stopping", "powering-on": "starting"}
NO_ROOM = ("no valid host", "exhausted all hosts", "quota", "insufficient")


class OpenStackProvider(Provider):
    user_data_limit = 65535 // 4 * 3
    honours_tokens = False

    def __init__(self, target: OpenStackTarget, number: int = 0) -> None:
        self._target = target
        self._number = number
        self._client = Client(target)
        self._group_lock = threading.Lock()
        self._group = ""

    @cached_property
    def _choices(self) -> Choices:
        with self._client("check the target") as cloud:
            return choose(cloud, self._target)

    def account(self) -> str:
        with self._client("log in") as cloud:
            compute = cloud.session.auth.get_access(cloud.session).service_catalog.endpoint_data_for(
                "compute",
                interface=cloud.config.get_interface(),
                region_name=cloud.config.region_name or None,
            )
            return f"project {cloud.current_project_id}, {compute.region_name}"

    def check_settings(self) -> Shape:
        return self._choices.shape

    def architecture(self) -> str:
        return self._choices.architecture

    def prepare(self, owner: Owner, *, spot: bool) -> dict[str, Any]:
        choices, mark = self._choices, _mark(owner)
        groups = choices.groups
        if not groups and choices.filtered:
            groups = [self._own_group(owner._replace(machine=None))]
        with self._client("make a port") as cloud:
            port = _marked(cloud.network.ports, mark) or cloud.network.create_port(
                name=owner.name,
                description=mark,
                network_id=choices.network,
                security_group_ids=groups,
                **({"fixed_ips": [{"subnet_id": choices.subnet}]} if choices.subnet else {}),
            )
        address = min((fixed["ip_address"] for fixed in port.fixed_ips), key=lambda each: ":" in each)
        if choices.floating_network:
            with self._client("make a floating IP") as cloud:
                floating = _marked(cloud.network.ips, mark, port_id=port.id) or cloud.network.create_ip(
                    description=mark, floating_network_id=choices.floating_network, port_id=port.id
                )
            address = floating.floating_ip_address
        return {"flavor": choices.flavor, "image": choices.image, "port": port.id, "address": address}

    def create(self, launch: Launch) -> str:
        target, plan = self._target, launch.plan
        options: dict[str, Any] = {"image_id": plan["image"]}
        if target.disk_size:
            volume = {"source_type": "image", "uuid": plan["image"], "destination_type": "volume"}
            sized = {"boot_index": 0, "volume_size": target.disk_size, "delete_on_termination": True}
            options = {"block_device_mapping": [volume | sized]}
        if target.availability_zone:
            options["availability_zone"] = target.availability_zone
        if target.config_drive:
            options["config_drive"] = True
        with self._client("make a server") as cloud:
            server = cloud.compute.create_server(
                name=launch.owner.name,
                flavor_id=plan["flavor"],
                networks=[{"port": plan["port"]}],
                user_data=base64.b64encode(launch.user_data.encode()).decode(),
                tags=[TAG],
                metadata={TAG: _mark(launch.owner)},
                **options,
            )
        return str(server.id)

    def status(self, ids: Sequence[str]) -> Mapping[str, Status]:
        with self._client("list servers") as cloud:
            servers = {server.id: server for server in cloud.compute.servers(tags=TAG)}
        # A listing leaves out the servers of a cell that is down. Only a 404 says that one is not there.
        for unlisted in set(ids) - servers.keys():
            with contextlib.suppress(Missing), self._client("look at a server") as cloud:
                servers[unlisted] = cloud.compute.get_server(unlisted)
        return {vm: _status(servers[vm]) for vm in ids if vm in servers}

    def start(self, vm: str) -> None:
        with self._client("look at a server") as cloud:
            verb = WAKING.get(cloud.compute.get_server(vm).status, "start")
        self._switch(vm, verb, ("starting", "running"))

    def stop(self, vm: str) -> None:
        self._switch(vm, "stop", ("stopping", "stopped"))

    def find(self, owner: Owner) -> list[Resource]:
        found: list[tuple[str, str, str | None, str, bool]] = []
        with self._client("list what Outhaul has made") as cloud:
            for server in cloud.compute.servers(tags=TAG):
                status = _status(server)
                if status.deleted:
                    continue
                unborn = status.state == "failed" and not server.launched_at
                holds = not unborn and status.state not in ("ending", "gone")
                found.append((VM, server.id, (server.metadata or {}).get(TAG), status.state, holds))
            listings = {FLOATING_IP: cloud.network.ips, PORT: cloud.network.ports}
            search = {"project_id": cloud.current_project_id}
            if owner.machine:
                search["description"] = _mark(owner)
            else:
                listings[GROUP] = cloud.network.security_groups
            for kind, listing in listings.items():
                found += [(kind, each.id, each.description, "present", False) for each in listing(**search)]
        # A cloud may ignore a filter, so the marks decide.
        return [
            Resource(kind, name, marked.run, marked.machine, state, holds)
            for kind, name, mark, state, holds in found
            if owner.covers(marked := _owner(mark)) and marked.run
        ]

    def remove(self, resource: Resource) -> bool:
        try:
            with self._client(f"delete the {resource.kind} {resource.id}") as cloud:
                if resource.kind == VM:
                    cloud.compute.delete_server(resource.id, ignore_missing=False)
                elif resource.kind == GROUP:
                    self._group = ""
                    cloud.network.delete_security_group(resource.id, ignore_missing=False)
                else:
                    delete = cloud.network.delete_port if resource.kind == PORT else cloud.network.delete_ip
                    delete(resource.id, ignore_missing=False)
        except Missing:
            return False
        return True

    def purge(self, vm: str) -> None:
        with self._client(f"purge the server {vm}") as cloud:
            cloud.compute.delete_server(vm, force=True)

    def close(self) -> None:
        self._client.close()

    def _switch(self, vm: str, verb: str, done: tuple[str, ...]) -> None:
        try:
            with self._client(f"{verb} a server") as cloud:
                getattr(cloud.compute, f"{verb}_server")(vm)
        except Conflict:
            if self.status([vm]).get(vm, Status("gone")).state not in done:
                raise

    def _own_group(self, owner: Owner) -> str:
        with self._group_lock:
            if not self._group:
                with self._client("make a security group") as cloud:
                    name = owner.group_name(self._number)
                    group = _marked(cloud.network.security_groups, _mark(owner), name=name)
                    group = group or cloud.network.create_security_group(name=name, description=_mark(owner))
                for addresses in self._target.ssh_from:
                    self._admit_ssh(group.id, addresses)
                self._group = group.id
            return self._group

    def _admit_ssh(self, group: str, addresses: str) -> None:
        with contextlib.suppress(Conflict), self._client("add a rule to a security group") as cloud:
            cloud.network.create_security_group_rule(
                security_group_id=group,
                direction="ingress",
                ether_type="IPv4",
                protocol="tcp",
                port_range_min=self._target.ssh_port,
                port_range_max=self._target.ssh_port,
                remote_ip_prefix=addresses,
            )


def _mark(owner: Owner) -> str:
    """Neutron cannot tag everything as it makes it, but it can describe it."""
    return " ".join(filter(None, (TAG, *owner)))


def _owner(mark: str | None) -> Owner:
    words = (mark or "").split()
    return Owner(*words[1:]) if words[:1] == [TAG] and 2 < len(words) < 5 else Owner("")


def _marked(listing: Any, mark: str, **filters: str) -> Any:
    return next((each for each in listing(description=mark, **filters) if each.description == mark), None)


def _status(server: Any) -> Status:
    fault = str((server.fault or {}).get("message", "")).rstrip(". ") if server.status == "ERROR" else ""
    return Status(
        TASKS.get(server.task_state) or STATES.get(server.status, "running"),
        fault or f"OpenStack says that it is {server.task_state or server.status}",
        no_capacity=any(sign in fault.lower() for sign in NO_ROOM),
        deleted=server.status == "SOFT_DELETED",
    )
