import pytest

from outhaul import server
from tests.server.support import api
from tests.testbed.processes import eventually

pytestmark = pytest.mark.slow


def deploy(connection, name, **settings):
    flow = api(connection, "POST", "/flows/", name=name)["id"]
    return api(connection, "POST", "/deployments/", name=name, flow_id=flow, **settings)["id"]


def runs_of(connection, deployment):
    return api(connection, "POST", "/flow_runs/count", deployments={"id": {"any_": [deployment]}})


def test_schedules_and_automations_make_runs(prefect_server):
    scheduled = deploy(prefect_server, "scheduled", schedules=[{"schedule": {"interval": 86400}}])
    triggered = deploy(prefect_server, "triggered")
    trigger = {"type": "event", "expect": ["test.happened"], "posture": "Reactive", "threshold": 1}
    action = {"type": "run-deployment", "source": "selected", "deployment_id": triggered}
    automation = api(
        prefect_server, "POST", "/automations/", name="on-event", trigger=trigger, actions=[action]
    )

    def reacted():
        with server.use(prefect_server):
            from prefect.events import emit_event

            emit_event("test.happened", {"prefect.resource.id": "test"})
        return runs_of(prefect_server, triggered)

    eventually(reacted)
    eventually(lambda: runs_of(prefect_server, scheduled))
    api(prefect_server, "DELETE", f"/automations/{automation['id']}")
    api(prefect_server, "DELETE", f"/deployments/{scheduled}")
