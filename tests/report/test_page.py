"""`outhaul report`, looked at in Chromium."""

from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

import outhaul
from outhaul.home import Home
from outhaul.ledger.database import Ledger, encode
from outhaul.report import render
from tests.report.history import large_run
from tests.testbed.browser import open_page

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

MARKUP = "</script><img src=x onerror=alert(1)>$title${x}"


@contextmanager
def opened(path):
    """The page must raise no error, break no policy and ask for nothing but itself."""
    with open_page() as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.goto(path.as_uri())
        page.locator("#rows .row").first.wait_for()
        yield page
        assert faults == []


def test_a_report_shows_attempts_limits_and_failures_and_users_text_stays_text(project, in_process):
    steps = {
        "fine": {"sweep": {"n": "1..2"}, "command": "true"},
        "odd": {"sweep": {"text": [MARKUP]}, "command": "echo {{text}} >&2; exit 3"},
        "slow": {"command": "sleep 60", "resources": {"time": ["0.2s", "0.4s"]}, "retries": 1},
    }
    run = outhaul.run({"steps": steps}, results="<b>results")
    assert "--output" in project.cli("report", "--output", "no/such/folder.html", expect=2)

    path = Path(project.cli("report", "last").strip())

    assert path == project.folder / f"{run.id}.html"
    with opened(path) as page:
        expect(page.locator("#about")).to_contain_text("<b>results")
        expect(page.locator("#tiles")).to_contain_text("2 succeeded")
        expect(page.locator("#failures")).to_contain_text("1 job failed: exit code 3")
        expect(page.locator("#failures pre")).to_have_text(MARKUP)
        expect(page.locator("#usage")).to_contain_text("asked for 200 ms to 400 ms")
        page.get_by_label("Filter").fill("onerror=alert")
        expect(page.get_by_role("status")).to_have_text("1 of 4")
        page.locator("#rows .row").click()
        expect(page.get_by_role("dialog")).to_contain_text(f"text={MARKUP}")
        assert page.locator("img").count() == 0


def test_a_report_opens_after_its_runs_budget_was_lifted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "lifted.html"
    with Ledger(Home(tmp_path / "home")) as ledger:
        handle = large_run(ledger, 10)
        ledger.write("UPDATE runs SET record = ?", encode({**handle.record(), "budget": float("inf")}))
        path.write_text(render(handle))

    with opened(path) as page:
        expect(page.locator(".tile").last).to_contain_text("estimated")


def test_a_report_of_a_hundred_thousand_jobs_filters_sorts_scrolls_and_zooms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "big.html"
    with Ledger(Home(tmp_path / "home")) as ledger:
        path.write_text(render(large_run(ledger, 100_000)))

    assert path.stat().st_size < 5_000_000
    with opened(path) as page:
        rows = page.locator("#rows .row")
        assert page.locator("*").count() < 1000
        expect(page.locator(".tile").last).to_contain_text("25.00")
        page.locator("#table").evaluate("table => table.scrollTop = table.scrollHeight")
        expect(rows.last).to_contain_text("big/n=100000")
        page.get_by_role("button", name="Time", exact=True).click()
        expect(rows.first).to_contain_text("30 s")
        page.get_by_role("button", name="Show in the table").click()
        expect(page.get_by_role("status")).to_have_text("100 of 100,000")

        timeline = page.locator("#timeline canvas")
        timeline.drag_to(timeline, source_position={"x": 400, "y": 5}, target_position={"x": 410, "y": 5})
        expect(page.get_by_role("button", name="Whole run")).to_be_visible()
        timeline.click(position={"x": 600, "y": 5})
        expect(page.get_by_role("dialog")).to_contain_text("of 100 MB, on m0")
