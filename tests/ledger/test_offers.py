import pytest

from outhaul.core.model import Needs
from outhaul.ledger.handle import RunHandle
from outhaul.records import Shape
from outhaul.values import Offer
from tests.ledger.runs import write_run

FIRST_RELEASE = {"name": "x", "shape": [2, 8, 0], "most": 1, "least": 0, "idle": None, "price": 0.0}


@pytest.mark.parametrize(("stored", "schedules_itself", "nodes"), [(0, False, 1), (1, True, 1), (9, True, 9)])
def test_the_first_releases_count_of_nodes_says_who_schedules(ledger, stored, schedules_itself, nodes):
    offer = Offer("x", Shape(2, 8), schedules_itself=schedules_itself, nodes=nodes)
    handle = write_run(ledger, [offer], [(Needs(), ())])
    assert handle.offers == {"x": offer}
    handle = RunHandle.find(ledger, handle.id)
    handle.spec["offers"] = [{**FIRST_RELEASE, "static": False, "fallback": False, "nodes": stored}]
    assert handle.offers == {"x": offer}
