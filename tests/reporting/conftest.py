import shutil

import pytest
from playwright.sync_api import sync_playwright

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # With none on PATH, playwright takes its own, or fails and says how to install that.
        browser = playwright.chromium.launch(executable_path=next(filter(None, map(shutil.which, BROWSERS)), None))
        yield browser
        browser.close()


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def visit(browser, report):
    """Opens the report. The test then fails if the page logs, throws, opens a dialog or asks for anything else."""
    page, events = browser.new_page(offline=True), []
    page.set_default_timeout(20_000)
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(str(event)))
    page.on("request", lambda request: request.url.partition("#")[0] == report.as_uri() or events.append(request.url))

    def visit():
        page.goto(report.as_uri())
        return page

    yield visit
    page.close()
    assert events == []
