import asyncio

from outhaul.engine import controller
from outhaul.flows.graph import run_graph


def test_a_resume_that_comes_after_the_last_machine_is_left_for_the_next_controller(study, monkeypatch):
    async def pause_and_resume_too_late(graph):
        graph.run.handle.request("pause")
        graph.run.take_requests()
        await run_graph(graph)
        graph.run.handle.request("resume")
        await asyncio.sleep(5 * controller.REQUEST_POLL)
        left.extend(action for _, action, _ in graph.run.handle.requests())

    left = []
    with monkeypatch.context() as patch:
        patch.setattr(controller, "REQUEST_POLL", 0.01)
        patch.setattr("tests.engine.study.run_graph", pause_and_resume_too_late)
        run = study.run({"command": "true"})

    assert (run.state, left) == ("paused", ["resume"])
    assert study.resume().ok
