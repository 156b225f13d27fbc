"""Inputs that lie on the hosts, against real SSH servers."""

import asyncio

import pytest

import outhaul
from outhaul import traffic
from outhaul.home import Home
from outhaul.planning.dry_run import forecast
from outhaul.planning.preflight import Request
from outhaul.runner.hash_cache import BIG

pytestmark = pytest.mark.slow

REFERENCE = f"""
mkdir -p /tmp/ref/logs /tmp/ref/empty; cd /tmp/ref
head -c {4 * BIG} /dev/zero > genome.fa; echo i > genome.fai; hostname > logs/build.log
"""


@pytest.fixture
def hosts(ssh):
    for vm in ssh.vms:
        vm.run(REFERENCE)
    return ssh


def job_file(target, path="/tmp/ref", **options):
    entry = {"path": path, "on_target": True, "exclude": ["logs/"], **options}
    return {"command": "true", "inputs": [entry], "target": target}


def found(spec):
    return asyncio.run(forecast(Home(), Request(spec), None)).preflight.inputs.found[0]


def refusal(spec):
    with pytest.raises(outhaul.BadInput) as caught:
        found(spec)
    return str(caught.value)


def test_jobs_read_it_where_it_lies_and_it_is_hashed_there_once(study, hosts):
    spec = job_file(hosts.target) | {
        "command": "test -d ref/empty; test ! -e ref/logs; wc -c < ref/genome.fa; readlink -f ref/genome.fa",
        "sweep": {"n": "1..2"},
    }
    hashed = set()
    with traffic.listening_to_hashing(lambda name, *_: hashed.add(name)):
        assert len(study.ran(spec)) == 2
        assert hashed == {"/tmp/ref/genome.fa on node1", "/tmp/ref/genome.fa on node2"}
        hashed.clear()
        assert study.ran(spec) == []
        assert not hashed
    assert study.read("jobs/n=1/stdout.log").split() == [str(4 * BIG), "/tmp/ref/genome.fa"]
    assert all(sum(vm.wire.carried.values()) < 4 * BIG for vm in hosts.vms)


def test_jobs_made_at_run_time_find_it_on_the_one_target_that_has_hosts(study, hosts, ec2):
    use = job_file([ec2.target, hosts.target], "/tmp/ref/{{name}}")
    steps = {
        "list": {"command": "printf 'name\\ngenome.fai\\n' > t.csv", "outputs": ["t.csv"]},
        "use": use | {"each": {"step": "list", "table": "t.csv"}, "command": "readlink -f {{name}}"},
    }
    assert study.ran({"steps": steps}) == ["list", "use/name=genome.fai"]
    assert study.read("use/name=genome.fai/stdout.log") == "/tmp/ref/genome.fai\n"
    said = study.cli("run", "jobs.yaml", "--dry-run")
    assert "so it runs only on ssh" in said
    assert "0 of 2 jobs would run" in said


def test_a_file_has_a_stamp_only_where_all_hosts_give_the_same(study, hosts):
    (hosts.shared / "genome.fa").write_bytes(bytes(BIG))
    [same] = found(job_file(hosts.target, f"{hosts.shared}/*.fa"))
    [copied] = found(job_file(hosts.target, "/tmp/ref/*.fa"))
    assert (same.name, same.origin, same.url, same.shared) == (
        "genome.fa",
        f"{hosts.shared}/genome.fa",
        "",
        True,
    )
    assert (bool(same.stamp), copied.stamp) == (True, "")


def test_hosts_that_disagree_are_refused_by_name(study, hosts):
    spec = job_file(hosts.target)
    for change, message in [
        ("chmod +x genome.fai", "/tmp/ref/genome.fai is executable on only one of node1 and node2"),
        ("echo other > genome.fai", "/tmp/ref/genome.fai has other content on node2 than on node1"),
        ("touch extra", "/tmp/ref/extra is a file on node2, and not on node1"),
        ("ln -s nowhere broken", "cannot read the input /tmp/ref/broken on node2: No such file"),
        ("rm -r /tmp/ref", "the input /tmp/ref does not exist on node2"),
    ]:
        hosts.vms[1].run(f"cd /tmp/ref; {change}")
        assert message in refusal(spec)
    assert "on node1, and not on node2" in refusal(job_file(hosts.target, optional=True))
    assert found(job_file(hosts.target, "/tmp/absent", optional=True)) == ()


def test_a_host_that_the_run_goes_on_without_is_not_asked(study, hosts):
    hosts.vms[1].wire.cut()
    assert [source.name for source in found(job_file(hosts.target, "/tmp/ref/*.fai"))] == ["genome.fai"]


def test_a_relative_path_and_a_target_with_no_machine_yet_are_refused(study, ssh, ec2):
    assert "starts with / or ~/" in refusal(job_file(ssh.target, "ref"))
    assert "has no machines until the run starts" in refusal(job_file(ec2.target))
