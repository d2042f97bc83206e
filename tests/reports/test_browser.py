import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support import chip_cycles
from tilesim import Profile
from tilesim.reports.ops import rows

pytestmark = pytest.mark.browser

FLAGS = ["gpu", "quic", "background-networking", "component-update", "sync"]
NAME, CYCLES = 2, 4


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as driver:
        arguments = ["--no-first-run", *(f"--disable-{flag}" for flag in FLAGS)]
        yield driver.chromium.launch(executable_path=program, args=arguments)


@pytest.fixture
def page(browser, report):
    """Any error in the script, and any request for another file, fails the test."""
    tab, faults, address = browser.new_page(), [], (report / "report.html").as_uri()
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("request", lambda request: not request.is_navigation_request() and faults.append(request.url))
    tab.goto(address)
    yield tab
    tab.close()
    assert not faults


def names(page):
    return page.locator(f"#op-table tr.entry td:nth-child({NAME}) button").all_text_contents()


def cycles(page):
    cells = page.locator(f"#op-table tr.entry td:nth-child({CYCLES})").all_text_contents()
    return [int(cell.replace(",", "")) for cell in cells]


def test_sorting_and_filtering(page, data, odd_name):
    page.click("#op-table th >> text=#")
    assert names(page) == [row.op["name"] for row in rows(data)]
    page.fill("#filter", "BLOCKS linear")
    page.click("#op-table th >> text=Cycles")
    assert sorted(names(page)) == [f"blocks.{n}/matmul" for n in range(3)]
    assert cycles(page) == sorted(cycles(page), reverse=True)
    page.fill("#filter", "<blink>")
    assert names(page) == [f"{odd_name}/matmul"]
    assert page.locator("blink").count() == 0


@pytest.mark.parametrize("key", ["kind", "line", "module"])
def test_roll_ups_add_up(page, data, key):
    page.select_option("#roll-up", key)
    while (opened := page.locator("#op-table button[aria-expanded=true]")).count():
        opened.first.click()
    assert sum(cycles(page)) == chip_cycles(data)


def test_a_module_opens_to_its_layers(page):
    page.select_option("#roll-up", "module")
    page.get_by_role("button", name="blocks").press("Enter")
    assert {"blocks.0", "blocks.1", "blocks.2"} <= set(names(page))


def test_a_plot_leads_to_the_op(page, data):
    plot = page.locator("#tiles-plot")
    box, found = plot.bounding_box(), rows(data)
    left, bottom, width, height = Profile(data).plot("tiles").axes[0].get_position().bounds
    second_row = 1 - bottom - height + height * 1.5 / len(found)
    place = {"x": box["width"] * (left + width / 2), "y": box["height"] * second_row}
    plot.hover(position=place)
    expect(page.locator("#pointer")).to_contain_text(found[1].op["name"])
    plot.click(position=place)
    expect(page.locator("tr.detail")).to_contain_text("aten::conv2d in left")
    expect(page.locator("tr.detail")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("plot", "text"), [("memory", "Tile "), ("liveness", "Step "), ("timeline", "Step ")]
)
def test_pointing_at_a_plot_explains_it(page, plot, text):
    page.hover(f"#{plot}-plot", position={"x": 500, "y": 250})
    expect(page.locator("#pointer")).to_contain_text(text)


def test_the_page_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_page_works_in_a_notebooks_frame(page, data):
    page.set_content(Profile(data)._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#time a[data-op]").click()
    expect(frame.locator("tr.detail")).to_be_visible()


def test_a_training_step_filters_and_rolls_up_by_role(page, training_report):
    by_role = Profile.load(training_report).to_dict()["training"]["cycles_by_role"]
    page.goto((training_report / "report.html").as_uri())
    page.select_option("#roll-up", "role")
    assert names(page) == sorted(by_role, key=by_role.get, reverse=True)
    page.select_option("#roll-up", "")
    page.select_option("#role", "update")
    assert all("update/" in name for name in names(page))
    expect(page.locator("#shown")).to_contain_text(f"{by_role['update'] / sum(by_role.values()):.1%}")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
