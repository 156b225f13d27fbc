"""Whole runs whose machines use the object store themselves."""

import hashlib
import json
import random
import signal

import pytest

import outhaul
from outhaul.backends.azure_batch import direct as batch_direct
from outhaul.errors import BadInput
from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import RunHandle
from outhaul.storage.direct import route as routes
from tests.testbed.minio import Answer, Call, Cut, Hold, IgnoreChecksums
from tests.testbed.processes import eventually

pytestmark = pytest.mark.slow

DATA = random.Random(2).randbytes(6 << 20)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(routes, "RETRY_WAITS", (0, 0, 0))


def pipeline(url, target, **settings):
    return {
        "results": f"{url}/results",
        "target": {**target, **settings},
        "steps": {
            "double": {
                "inputs": [{"in": f"{url}/in"}],
                "command": "cat in in > two; env > env",
                "outputs": ["two", "env"],
            },
            "sum": {"needs": ["double"], "command": "sha256sum < needs/double/two > sum", "outputs": ["sum"]},
        },
    }


def assert_right(run, get):
    assert run.ok, [(job.id, job.reason) for job in run.jobs]
    assert get("double/two") == 2 * DATA
    assert get("sum/sum").split()[0].decode() == hashlib.sha256(2 * DATA).hexdigest()


def notes(study):
    with Ledger(Home()) as ledger:
        return "\n".join(text for _, text in RunHandle.find(ledger, "last").notes())


def run_on_s3(study, store, url, target, **settings):
    store.put(f"{url}/in", DATA)
    run = study.run(pipeline(url, target, **settings))
    assert_right(run, lambda name: store.get(f"{url}/results/{name}"))
    assert store.uploads() == []
    assert not [name for name in store.names(url) if "/uploads/" in name or "/staging/" in name]
    return json.loads(study.cli("status", "--json"))["bytes"]


@pytest.mark.parametrize("transfer", ["auto", "direct"])
def test_hosts_read_and_write_the_store_and_keep_what_the_next_step_needs(study, ssh_s3, transfer):
    store = ssh_s3.store
    moved = run_on_s3(study, store, ssh_s3.url, ssh_s3.target, transfer=transfer)
    assert moved["direct"] == 3 * len(DATA)
    assert moved["sent"] + moved["fetched"] < 20_000
    assert sum(r.bytes_in + r.bytes_out for r in store.requests if not r.from_vm) < 200_000
    assert store.env["AWS_SECRET_ACCESS_KEY"] not in store.get(f"{ssh_s3.url}/results/double/env").decode()
    assert f"inputs come from {ssh_s3.url} directly" in notes(study)
    assert f"outputs go to {ssh_s3.url} directly" in notes(study)


def test_relay_keeps_hosts_away_from_the_store(study, ssh_s3):
    moved = run_on_s3(study, ssh_s3.store, ssh_s3.url, ssh_s3.target, transfer="relay")
    assert not any(request.from_vm for request in ssh_s3.store.requests)
    assert moved["direct"] == 0
    assert 0 <= moved["sent"] - len(DATA) < 20_000
    assert 0 <= moved["fetched"] - 2 * len(DATA) < 20_000


def from_hosts(store, action):
    return store.fault(lambda request: request.from_vm, action, times=None)


def test_auto_relays_for_hosts_that_cannot_reach_the_store(study, ssh_s3):
    with from_hosts(ssh_s3.store, Cut("request", 0)):
        moved = run_on_s3(study, ssh_s3.store, ssh_s3.url, ssh_s3.target)
    assert moved["direct"] == 0
    assert "through the controller, as the machine cannot reach the store" in notes(study)


def test_direct_starts_no_job_on_hosts_that_the_store_refuses(study, ssh_s3):
    spec = {"command": "true", "results": ssh_s3.url, "target": {**ssh_s3.target, "transfer": "direct"}}
    with from_hosts(ssh_s3.store, Answer(403, "AccessDenied")):
        [job] = study.run(spec).jobs
    assert (job.state, job.attempts) == ("failed", 0)
    assert "transfer is direct" in job.reason
    assert "AccessDenied" in job.reason


def test_direct_is_refused_for_a_store_that_checks_no_hashes_and_with_no_store(study, ssh_s3):
    spec = {"command": "true", "target": {**ssh_s3.target, "transfer": "direct"}}
    with pytest.raises(BadInput, match="neither the results nor any input"):
        study.run(spec)
    unchecked = ssh_s3.store.fault(lambda request: request.presigned, IgnoreChecksums(), times=None)
    with unchecked, pytest.raises(BadInput, match="does not check the hash"):
        study.run({**spec, "results": ssh_s3.url})
    assert ssh_s3.store.names(ssh_s3.url) == []


def test_an_outage_of_the_store_holds_the_host_and_loses_nothing(study, ssh_s3, quick_retries):
    store, url = ssh_s3.store, ssh_s3.url
    store.put(f"{url}/in", DATA)
    with store.fault(lambda request: request.part and request.path.endswith("/two"), Answer(503), times=None):
        run = study.run(pipeline(url, ssh_s3.target))
    assert (run.state, store.uploads()) == ("held", [])
    run = study.resume()
    assert_right(run, lambda name: store.get(f"{url}/results/{name}"))
    assert [job.attempts for job in run.jobs] == [1, 1]


@pytest.mark.parametrize("transfer", ["direct", "relay"])
def test_an_outage_of_an_inputs_store_pauses_its_job(study, ssh_s3, quick_retries, transfer):
    store, url = ssh_s3.store, ssh_s3.url
    store.put(f"{url}/in", DATA)
    with store.fault(lambda r: r.method == "GET" and r.path.endswith("/in"), Answer(503), times=None):
        assert study.run(pipeline(url, ssh_s3.target, transfer=transfer)).state == "paused"
    assert_right(study.resume(), lambda name: store.get(f"{url}/results/{name}"))


@pytest.mark.parametrize("then", ["resume", "discard"])
def test_a_controller_killed_during_an_upload_leaves_no_parts(project, ssh_s3, then):
    store, url, size = ssh_s3.store, ssh_s3.url, 40 << 20
    command = f"head -c {size} /dev/urandom > big; sha256sum < big > sum"
    project.write({"command": command, "outputs": ["big", "sum"], "results": url, "target": ssh_s3.target})

    def stored():
        return sorted(
            r.part for r in store.requests if r.part and r.path.endswith("/big") and r.status == 200
        )

    with (
        store.fault(lambda request: request.part == 3, Cut("request")),
        store.fault(lambda request: request.part == 3, Hold(after=1000), times=None),
    ):
        controller = project.start("run", "jobs.yaml")
        eventually(lambda: stored() == [1, 2])
        controller.send_signal(signal.SIGKILL)
        controller.wait()
    assert store.uploads() == [f"{url}/jobs/big"]
    assert not [name for name in store.names(url) if name.startswith("jobs/")]
    if then == "resume":
        project.cli("resume", "last")
        assert (
            hashlib.sha256(store.get(f"{url}/jobs/big")).hexdigest() in store.get(f"{url}/jobs/sum").decode()
        )
        assert (stored(), outhaul.status("last").jobs[0].attempts) == ([1, 2, 3], 1)
    else:
        project.cli("down", outhaul.status("last").machines[0].id, "--discard")
    assert store.uploads() == []


def test_a_vm_reads_and_writes_the_store(study, minio, ec2, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    ec2.let_reach(minio.port)
    moved = run_on_s3(study, minio, minio.bucket(), ec2.target, transfer="direct")
    assert moved["direct"] == 3 * len(DATA)


# Azure Batch


def test_batch_nodes_read_and_write_s3(study, azure, minio):
    moved = run_on_s3(study, minio, minio.bucket(), azure.target, transfer="direct")
    assert 0 <= moved["direct"] - 5 * len(DATA) < 20_000
    assert moved["sent"] + moved["fetched"] < 20_000


def test_batch_nodes_that_the_store_refuses_get_their_files_through_the_controller(study, azure, minio):
    with minio.fault(lambda request: request.presigned, Answer(403, "AccessDenied"), times=None):
        moved = run_on_s3(study, minio, minio.bucket(), azure.target)
    assert moved["direct"] == 0
    assert [job.attempts for job in outhaul.status("last").jobs] == [1, 1]


def test_a_batch_task_whose_urls_have_run_out_hands_its_job_back(study, azure, minio, monkeypatch):
    sign = batch_direct.Direct.terms

    def after_the_first(self):
        terms = sign(self)
        monkeypatch.setattr(batch_direct, "LIFETIME", 900)
        return terms

    monkeypatch.setattr(batch_direct, "LIFETIME", 0)
    monkeypatch.setattr(batch_direct.Direct, "terms", after_the_first)
    moved = run_on_s3(study, minio, minio.bucket(), azure.target, transfer="direct")
    assert any(
        request.presigned and request.method == "GET" and request.status >= 400 for request in minio.requests
    )
    assert moved["sent"] < 20_000
    assert [job.attempts for job in outhaul.status("last").jobs] == [1, 1]


def test_outputs_come_from_the_container_once_the_node_has_stopped_waiting(study, azure, minio):
    def wait_for_the_task(_):
        [job] = azure.batch.jobs.values()
        eventually(lambda: all(task.wire["state"] == "completed" for task in list(job.tasks.values())))

    with minio.fault(lambda request: "uploads" in request.query, Call(wait_for_the_task)):
        url = minio.bucket()
        run = study.run(
            {
                "command": "head -c 5M /dev/zero > big",
                "outputs": ["big"],
                "results": url,
                "target": {**azure.target, "poll": 0.05},
            }
        )
    assert run.ok
    assert minio.get(f"{url}/jobs/big") == bytes(5 << 20)
    assert "no longer has them on its node" in notes(study)


def test_batch_nodes_read_and_write_blob_storage(study, azure):
    azure.add_container("lab")
    with azure.blobs() as blobs:
        container = blobs.get_container_client("lab")
        container.upload_blob("in", DATA)
        run = study.run(pipeline("az://lab", azure.target, transfer="direct"))
        assert_right(run, lambda name: container.download_blob(f"results/{name}").readall())
    assert 0 <= json.loads(study.cli("status", "--json"))["bytes"]["direct"] - 5 * len(DATA) < 20_000
