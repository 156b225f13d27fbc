"""The stand-in keeps the service's documented rules, whatever Outhaul happens to send."""

import base64
import time
from pathlib import Path

import pytest
from azure.batch import BatchClient
from azure.core.credentials import AzureNamedKeyCredential
from azure.core.exceptions import HttpResponseError

from tests.testbed.azure_batch import IMAGE, sandbox
from tests.testbed.azure_batch.formula import Formula, FormulaError, Metric
from tests.testbed.processes import eventually

pytestmark = pytest.mark.slow


def connect(bed, key):
    return BatchClient(bed.target["endpoint"], AzureNamedKeyCredential(bed.batch.account, key), retry_total=0)


@pytest.fixture
def client(azure):
    with connect(azure, azure.batch_key) as client:
        yield client


def refusal(call, *arguments, **options):
    with pytest.raises(HttpResponseError) as caught:
        list(call(*arguments, **options) or ())
    return caught.value.status_code, caught.value.error.code


def run(client, name, command, **properties):
    client.create_task("j", {"id": name, "commandLine": command, **properties})
    eventually(lambda: client.get_task("j", name).state == "completed", "the task to end")
    return b"".join(client.download_task_file("j", name, "stdout.txt")).decode()


def test_a_wrong_key_is_refused(azure):
    with connect(azure, base64.b64encode(b"wrong").decode()) as client:
        assert refusal(client.list_pools) == (403, "AuthenticationFailed")


def test_limits_on_ids_and_bulk_adds_hold(client):
    assert refusal(client.create_job, {"id": "a b", "poolInfo": {"poolId": "p"}})[0] == 400
    client.create_job({"id": "j", "poolInfo": {"poolId": "p"}})
    assert refusal(client.create_job, {"id": "J", "poolInfo": {"poolId": "p"}}) == (409, "JobExists")
    tasks = [{"id": f"t{number}", "commandLine": "true"} for number in range(101)]
    assert refusal(client.create_task_collection, "j", {"value": tasks}) == (413, "RequestBodyTooLarge")
    replies = [client.create_task_collection("j", {"value": [task]}) for task in tasks[:2]]
    assert {reply["value"][0]["status"] for reply in replies} == {"Success", "success"}


def test_lists_are_paged_and_filtered(azure, client):
    azure.batch.page_size = 2
    client.create_job({"id": "j", "poolInfo": {"poolId": "p"}})
    client.create_task_collection("j", {"value": [{"id": f"t{n}", "commandLine": "true"} for n in range(5)]})
    client.terminate_task("j", "t3")
    eventually(lambda: client.get_task("j", "t3").state == "completed")
    listed = client.list_tasks("j", filter="state eq 'active'", select=["id"])
    assert [dict(task) for task in listed] == [{"id": f"t{number}"} for number in (0, 1, 2, 4)]
    assert azure.batch.faults.calls["list_tasks"] == 2
    assert refusal(client.list_tasks, "j", filter="State eq 'active'")[0] == 400


def test_a_node_has_its_own_disk_which_goes_with_it(azure, client, tmp_path):
    (tmp_path / "private").touch()
    (node,) = azure.add_pool("p", 1).nodes.values()
    client.create_job({"id": "j", "poolInfo": {"poolId": "p"}})
    assert run(client, "plain", "echo $HOME") == "$HOME\n"
    assert run(client, "look", f"sh -c 'ls {tmp_path} {Path.cwd()}; echo kept > /tmp/file'") == ""
    assert run(client, "again", "cat /tmp/file") == "kept\n"
    client.begin_delete_pool("p", polling_interval=0.05).result()
    assert not node.sandbox.disk.exists()


def test_root_on_a_node_cannot_change_this_machine(azure, client):
    azure.add_pool("p", 1)
    client.create_job({"id": "j", "poolInfo": {"poolId": "p"}})
    mark = f"/usr/outhaul-testbed-{time.time_ns()}"
    admin = {"userIdentity": {"autoUser": {"elevationLevel": "admin"}}}
    script = f"id -u; touch {mark}; grep CapBnd /proc/self/status; findmnt -no OPTIONS /proc | tail -1"
    user, _, capabilities, options = run(client, "root", f"sh -c '{script}'", **admin).split()
    assert (user, int(capabilities, 16), options[:3]) == ("0", 0b11111011, "ro,")
    assert not Path(mark).exists()
    assert run(client, "user", "id -u") == (f"{sandbox.USER}\n" if sandbox.ROOT else "0\n")


def test_a_pool_follows_its_formula(azure, client):
    formula = "$TargetDedicatedNodes = min(2, max(0, $PendingTasks.GetSample(1)));"
    pool = {"id": "p", "vmSize": "Standard_D2s_v5", "virtualMachineConfiguration": IMAGE}
    pool.update(enableAutoScale=True, autoScaleFormula=formula, autoScaleEvaluationInterval="PT1M")
    assert refusal(client.create_pool, pool) == (400, "InvalidPropertyValue")
    client.create_pool({**pool, "autoScaleEvaluationInterval": "PT5M"})
    client.create_job({"id": "j", "poolInfo": {"poolId": "p"}})
    assert run(client, "t", "echo scaled") == "scaled\n"


def test_formulas_follow_the_documented_language():
    service = {"$PendingTasks": Metric([2, 4, 9])}

    def value(text):
        return Formula(f"// a comment\nx = {text}").evaluate(0, service)["x"]

    assert value("1 + 2 * 3 > 6 ? max($PendingTasks.GetSample(2), 1) : 0") == 9
    assert value("avg($PendingTasks.GetSample(TimeInterval_Second * 90))") == 5
    assert value('time("1970-01-01T00:01:00Z") - time()') == 60
    for wrong in (
        "$PendingTasks.GetSample(TimeInterval_Hour)",
        "$PendingTasks + 1",
        "unknown(1)",
        "$Missing",
    ):
        with pytest.raises(FormulaError):
            value(wrong)
