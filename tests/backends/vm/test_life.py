"""A VM from its launch to its end, on both clouds."""

import asyncio

import pytest

from outhaul import clock
from outhaul.backends.base import Gone, Rejoined, Silent, SiteError, SiteGone
from outhaul.errors import NewerFormat
from outhaul.records import Shape, Started
from outhaul.values import Offer
from tests.backends.machines import Driver, next_report, outputs, run
from tests.backends.support import eventually, make_spec
from tests.testbed import cloud_init

pytestmark = pytest.mark.slow


async def test_vm_is_set_up_runs_a_job_and_leaves_nothing(cloud, tmp_path):
    setup = 'sleep 1\r\necho "set up by $(id -un)" > /opt/note\r\n'
    async with Driver(cloud.target, tmp_path, secrets={"KEY": "hunter2"}, setup=setup) as driver:
        [offer] = await driver.offers()
        assert offer.shape.cores == 2
        assert 3 << 30 < offer.shape.memory < 4 << 30
        assert cloud.leftovers() == []
        site = await driver.provisioned()
        await site.submit(
            [make_spec(1, "cat /opt/note; id -un; echo ${#KEY}", secrets=("KEY",), shape=offer.shape)]
        )
        assert await outputs(site, [1]) == ["set up by root\nouthaul\n7\n"]
        assert site.address == cloud.vms[0].name
        await site.destroy()
        assert cloud.state(cloud.vms[0]) == "terminated"
        assert len(cloud.leftovers()) == 1
        await driver.site().destroy()
        await driver.backend.release()
    assert cloud.leftovers() == []
    [vm], [user_data] = cloud.vms, cloud.user_data.values()
    assert set(vm.wire.dialled) <= {f"127.{network}.0.{n}" for network in (78, 81) for n in range(256)}
    assert "hunter2" not in user_data
    assert cloud_init.schema_errors(user_data) == ""


def test_schema_validator_objects_to_wrong_user_data(ec2):
    assert "write_files" in cloud_init.schema_errors("#cloud-config\nwrite_files: [{paths: x}]\n")


async def test_held_vm_is_stopped_and_a_later_controller_collects_from_it(cloud, tmp_path):
    setup = f"echo once >> {cloud.shared}/{tmp_path.name}"
    async with Driver(cloud.target, tmp_path, setup=setup) as driver:
        site = await driver.provisioned()
        await run(site, "echo precious")
        assert await site.hold(stop=False) is True
        assert cloud.state(cloud.vms[0]) == "running"
        assert await site.hold(stop=True) is False
        assert cloud.state(cloud.vms[0]) == "stopped"
    async with Driver(cloud.target, tmp_path) as driver:
        site = await driver.provisioned(attempts=[1])
        assert await outputs(site, [1]) == ["precious\n"]
        assert [vm.boots for vm in cloud.vms] == [2]
        assert (cloud.shared / tmp_path.name).read_text() == "once\n"

        cloud.vms[0].run("poweroff")
        assert isinstance(await next_report(site, Gone | Silent), Silent)


async def test_vm_that_the_cloud_took_away_is_gone_and_is_never_made_anew(cloud, tmp_path):
    async with Driver(cloud.target, tmp_path, lag=0) as driver:
        site = await driver.provisioned()
        await site.submit([make_spec(1, "sleep 600")])
        await next_report(site, Started)
        cloud.vms[0].wire.silence()
        await asyncio.to_thread(cloud.preempt, cloud.vms[0])
        assert isinstance(await next_report(site, Gone | Silent), Gone)
        with pytest.raises(SiteGone):
            await driver.provisioned(attempts=[1])
        await site.destroy()
        await driver.backend.release()
    assert len(cloud.vms) == 1
    assert cloud.leftovers() == []


async def test_vm_powers_itself_off_only_once_it_has_no_job_and_no_controller(ec2, tmp_path):
    async with Driver(ec2.target, tmp_path, power_off_after=1, silence=4) as driver:
        site = await driver.provisioned()
        await asyncio.sleep(3)
        await site.submit([make_spec(1, "sleep 3; echo finished")])
    await eventually(lambda: ec2.state(ec2.vms[0]) == "stopped")
    async with Driver(ec2.target, tmp_path) as driver:
        assert await outputs(await driver.provisioned(attempts=[1]), [1]) == ["finished\n"]


async def test_vm_that_no_controller_reaches_is_refused_and_powers_itself_off(ec2, tmp_path):
    settings = {"security_groups": ["default"], "boot_timeout": 2, "power_off_after": 1}
    async with Driver(ec2.target, tmp_path, **settings) as driver:
        with pytest.raises(SiteError, match=r"did not (answer|start)|keeps stopping"):
            await driver.provisioned()
    await eventually(lambda: ec2.state(ec2.vms[0]) == "stopped")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"setup": "echo no such package\n(exit 7) | cat\necho unreached"}, "exit code 7\nno such package$"),
        ({"setup": "echo waiting; sleep 600", "setup_timeout": 1}, "ran past setup_timeout\nwaiting$"),
    ],
)
async def test_failed_setup_shows_its_log(ec2, tmp_path, settings, message):
    async with Driver(ec2.target, tmp_path, **settings) as driver:
        with pytest.raises(SiteError, match=message):
            await driver.provisioned()


async def test_jobs_have_the_groups_that_setup_gave_their_user(ec2, tmp_path):
    """Groups are fixed at login, and the controller first logs in while `setup` runs."""
    setup = "until pgrep -u outhaul; do sleep 0.1; done; echo docker:x:999:outhaul >> /etc/group"
    async with Driver(ec2.target, tmp_path, setup=setup) as driver:
        assert await run(await driver.provisioned(), "id -Gn") == "outhaul docker\n"


async def test_each_vm_has_its_own_pinned_key(ec2, tmp_path):
    """A cloud hands a dead VM's address to a new one. That is no mismatch, and no way into the wrong VM."""
    async with Driver(ec2.target, tmp_path) as driver:
        first = await driver.provisioned(1)
        stale = driver.site(1)
        await first.hold(stop=True)
        second = await driver.provisioned(2)
        assert await run(second, "echo second") == "second\n"
        assert ec2.vms[0].wire.dialled[0] == ec2.vms[1].wire.dialled[0]
        with pytest.raises(SiteError, match="host key is not the one"):
            await stale.tail(1, "stdout.log", 0)
        assert await run(await driver.provisioned(1), "uname -n") == f"{ec2.vms[0].name}\n"


def test_record_of_a_later_version_is_refused(ec2, tmp_path):
    backend = Driver(ec2.target, tmp_path).backend
    with pytest.raises(NewerFormat):
        backend.site("m1", Offer("on-demand", Shape(1, 0)), {"format": 2}, print)


@pytest.mark.parametrize(("before", "nodes"), [("absent", 0), ("stopped", 0), ("running", 1)])
async def test_only_a_vm_that_need_not_be_started_after_a_sleep_ran_through_it(ec2, tmp_path, before, nodes):
    async with Driver(ec2.target, tmp_path) as driver:
        if before != "absent":
            await (await driver.provisioned()).hold(stop=before == "stopped")
        site = driver.site()
        with clock.blocked():
            await asyncio.sleep(0.1)
        await site.provision([])
        assert await next_report(site, Rejoined) == Rejoined(nodes)
        await site.destroy()
        await driver.backend.release()
