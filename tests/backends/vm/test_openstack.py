import pytest

from outhaul.backends.base import NoCapacity
from outhaul.errors import BadInput
from tests.backends.machines import Driver, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"flavor": "tiny"}, r"target.flavor: .*\nIt has: large, small"),
        ({"image": "debian"}, r"target.image: .*\nIt has: ubuntu-24.04"),
        ({"network": "public", "subnet": "private-v4"}, "target.subnet"),
        ({"floating_network": "private"}, r"target.floating_network: .*\nIt has: public"),
        ({"security_groups": ["absent"]}, "target.security_groups"),
        ({"cloud": "absent"}, "target.cloud"),
    ],
)
async def test_listing_offers_names_the_setting_that_is_wrong(openstack, tmp_path, settings, message):
    with pytest.raises(BadInput, match=message):
        async with Driver(openstack.target, tmp_path, **settings) as driver:
            await driver.offers()


async def test_users_own_credential_subnet_and_group_are_used_and_left_alone(openstack, tmp_path):
    client, port = openstack.client, openstack.ssh_port
    group = client.network.create_security_group(name="mine")
    client.network.create_security_group_rule(
        security_group_id=group.id,
        direction="ingress",
        protocol="tcp",
        port_range_min=port,
        port_range_max=port,
    )
    credential = client.identity.create_application_credential(client.current_user_id, name=tmp_path.name)
    settings = {
        "cloud": None,
        "auth_url": client.auth["auth_url"],
        "application_credential_id": credential.id,
        "application_credential_secret": credential.secret,
        "subnet": "private-v4",
        "security_groups": ["mine"],
        "private": True,
        "disk_size": 200,
        "availability_zone": "nova",
        "config_drive": True,
    }
    async with Driver(openstack.target, tmp_path, **settings) as driver:
        site = await driver.provisioned()
        assert await run(site, "echo up") == "up\n"
        await site.destroy()
        await driver.backend.release()
    wrong = settings | {"application_credential_secret": "wrong"}
    async with Driver(openstack.target, tmp_path, **wrong) as driver:
        with pytest.raises(BadInput, match="HTTP 401"):
            await driver.offers()
    [launch] = openstack.launches
    [volume] = launch["block_device_mapping_v2"]
    assert (volume["volume_size"], volume["delete_on_termination"]) == (200, True)
    assert (launch["availability_zone"], launch["config_drive"]) == ("nova", True)
    assert openstack.vms[0].wire.dialled[0].startswith("127.77.")
    assert "POST floatingips" not in openstack.calls
    assert openstack.leftovers() == [f"security-groups {group.id}"]


async def test_quota_of_floating_ips_is_a_lack_of_capacity(openstack, tmp_path):
    project = openstack.client.current_project_id
    openstack.admin.network.update_quota(project, floating_ips=0)
    try:
        async with Driver(openstack.target, tmp_path) as driver:
            site = driver.site()
            with pytest.raises(NoCapacity, match="floatingip"):
                await site.provision([])
            await site.destroy()
            await driver.backend.release()
    finally:
        openstack.admin.network.delete_quota(project)
    assert openstack.leftovers() == []


async def test_server_that_an_operator_paused_is_woken(openstack, tmp_path):
    async with Driver(openstack.target, tmp_path) as driver:
        site = await driver.provisioned()
        await site.close()
        openstack.vms[0].stop()
        compute = openstack.admin.compute
        compute.pause_server(site.address)
        compute.wait_for_server(compute.get_server(site.address), "PAUSED", interval=0.2)
        assert await run(await driver.provisioned(), "echo awake") == "awake\n"
    assert "unpause" in openstack.calls


async def test_server_that_the_cloud_keeps_after_its_deletion_is_deleted_for_good(openstack, tmp_path):
    """While it is kept, Neutron lets no member delete its port, and so its security group."""
    openstack.faults.soft_delete = True
    async with Driver(openstack.target, tmp_path) as driver:
        site = await driver.provisioned()
        await site.destroy()
        await driver.backend.release()
    assert openstack.leftovers() == []


async def test_network_without_port_security_gets_no_security_group(openstack, tmp_path):
    neutron = openstack.client.network
    network = neutron.create_network(name="unfiltered", is_port_security_enabled=False)
    try:
        neutron.create_subnet(
            network_id=network.id, ip_version=4, cidr="127.79.0.0/24", is_dhcp_enabled=False
        )
        async with Driver(openstack.target, tmp_path, network="unfiltered", private=True) as driver:
            assert await run(await driver.provisioned(), "echo up") == "up\n"
        assert "POST security-groups" not in openstack.calls
    finally:
        openstack.reset()
        neutron.delete_network(network)
