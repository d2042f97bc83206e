import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from browser_support import settle
from tilesim.reports.page import report_page

FLAGS = ["gpu", "quic", "background-networking", "component-update", "sync"]


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as driver:
        arguments = ["--no-first-run", *(f"--disable-{flag}" for flag in FLAGS)]
        yield driver.chromium.launch(executable_path=program, args=arguments)


@pytest.fixture
def show(browser, profiles, tmp_path):
    """Opens a run by its name, a profile's data, or a page's text.

    Any error in the script, and any request for another file, fails the test.
    """
    tab, faults = browser.new_page(viewport={"width": 1366, "height": 768}), []
    tab.set_default_timeout(5000)
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on(
        "request",
        lambda own: own.is_navigation_request() or own.url.startswith("blob:") or faults.append(own.url),
    )

    def show(what, address=""):
        what = profiles.get(what, what) if isinstance(what, str) else what
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        path.write_text(what if isinstance(what, str) else report_page(what), encoding="utf-8")
        tab.goto(path.as_uri() + address)
        settle(tab)
        return tab

    yield show
    tab.close()
    assert not faults


@pytest.fixture
def page(show):
    return show("plain")
