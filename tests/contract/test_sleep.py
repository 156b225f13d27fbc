"""A controller that sleeps collects what finished meanwhile, and blames nobody."""

import json
import signal
import time

import pytest

from tests.testbed.processes import eventually

pytestmark = pytest.mark.slow

IMPATIENT = {"ssh": {"silence": 4}, "ec2": {"silence": 6, "power_off_after": 1, "patience": 1}}
IMPATIENT["openstack"] = IMPATIENT["ec2"]


class Study:
    """Two jobs that wait at a gate, and one that needs them. A single loss would fail it."""

    def __init__(self, project, bed, **settings):
        folder = getattr(bed, "shared", project.folder)
        self.project = project
        self.log = folder / f"{project.folder.parent.name}.log"
        self.log.touch()
        self.log.chmod(0o666)
        tell = f"echo $OUTHAUL_JOB >> {self.log}"
        part = f"{tell}; until [ -e {self.log}.go ]; do sleep 0.1; done; echo ended >> {self.log}"
        steps = {
            "part": {"sweep": {"n": "1..2"}, "id": "{{n}}", "command": part},
            "total": {"needs": ["part"], "command": tell},
        }
        target = {**bed.target, "slots": 2, "max_losses": 0, **IMPATIENT.get(bed.target["kind"], {})}
        if target["kind"] == "ssh":
            target["hosts"] = target["hosts"][:1]
        self.controller = project.start("run", project.write({"target": target | settings, "steps": steps}))
        project.wait_for("running", 2)

    def sleep_until_the_jobs_end(self):
        self.controller.send_signal(signal.SIGSTOP)
        self.log.with_suffix(".log.go").touch()
        eventually(lambda: self.log.read_text().count("ended") == 2)

    def wake(self):
        self.controller.send_signal(signal.SIGCONT)

    def finish(self):
        """The run's machines, once it has succeeded with each job run once."""
        said = self.project.finish(self.controller)
        assert sorted(self.log.read_text().split()) == ["ended", "ended", "part/1", "part/2", "total"]
        assert "does not answer" not in said
        status = self.project.status()
        assert [job.attempts for job in status.jobs] == [1, 1, 1]
        assert [machine.state for machine in status.machines] == ["terminated"]
        return status.machines


def test_jobs_that_end_while_the_controller_sleeps_run_once(project, bed):
    study = Study(project, bed)
    study.sleep_until_the_jobs_end()
    time.sleep(3)
    if bed.target["kind"] in ("ec2", "openstack"):
        eventually(lambda: bed.state(bed.vms[0]) == "stopped")
    study.wake()
    study.finish()


def test_a_host_is_not_silent_for_a_sleep_that_began_during_an_outage(project, ssh):
    wire = ssh.hosts["node1"].wire
    study = Study(project, ssh)
    wire.cut()
    eventually(lambda: len(wire.dialled) > 3)
    study.sleep_until_the_jobs_end()
    time.sleep(5)
    study.wake()
    time.sleep(2)
    wire.mend()
    study.finish()


def test_a_vm_is_started_once_the_network_is_back_and_costs_nothing_while_it_was_off(project, ec2):
    # One unit of money buys one second.
    study = Study(project, ec2, price_per_hour=3600)
    study.sleep_until_the_jobs_end()
    eventually(lambda: ec2.state(ec2.vms[0]) == "stopped")
    ec2.faults.status = 503
    time.sleep(8)
    study.wake()
    time.sleep(7)
    ec2.faults.status = None
    study.finish()
    [machine] = json.loads(project.cli("status", "last", "--json"))["machines"]
    assert 10 < machine["cost"] < machine["age"] - 5
    assert ec2.leftovers() == []


def test_a_plugin_whose_setup_was_cut_short_by_the_vm_powering_off_is_installed_again(project, ec2):
    gate = ec2.shared / project.folder.parent.name
    project.write("", "tool/file")
    plugin = {"name": "tool", "source": "tool", "setup": f"mkdir {gate} && sleep 600 || true"}
    spec = {"target": ec2.target | IMPATIENT["ec2"], "plugins": [plugin], "command": "true"}
    controller = project.start("run", project.write(spec))
    eventually(gate.exists)
    controller.send_signal(signal.SIGSTOP)
    eventually(lambda: ec2.state(ec2.vms[0]) == "stopped")
    controller.send_signal(signal.SIGCONT)
    project.finish(controller)
    assert (len(ec2.vms), ec2.leftovers()) == (1, [])
