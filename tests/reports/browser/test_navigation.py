import pytest
from playwright.sync_api import expect

from browser_support import RUNS, names, row, settle
from tilesim import Profile

pytestmark = pytest.mark.browser


def test_a_link_takes_the_focus_along_and_back_returns(page):
    page.get_by_role("link", name="Ops", exact=True).press("Enter")
    assert page.url.endswith("#ops")
    page.keyboard.press("Tab")
    expect(page.locator("#ops :focus")).to_be_in_viewport()
    page.click("nav >> text=Terms")
    page.go_back()
    expect(page.locator("#ops h2")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("h1")).to_be_in_viewport()
    expect(page.get_by_role("link", name="Ops", exact=True)).to_be_focused()


def test_choosing_a_tile_leaves_the_table_of_ops_as_it_is(page):
    page.fill("#filter", "blocks")
    page.locator("#memory-plot .area").press("Enter")
    assert "tile=" in page.url
    assert len(names(page)) == 3


@pytest.mark.parametrize("by", ["", "module"])
def test_the_address_of_an_opened_op_opens_it_again(page, odd_name, by):
    name = f"{odd_name}/matmul"
    page.select_option("#roll-up", by)
    if by:
        row(page, odd_name).click()
    row(page, name).click()
    address = page.url
    page.goto("about:blank")
    page.goto(address)
    expect(page.get_by_role("button", name=name, exact=True)).to_be_focused()
    expect(page.locator("tr.detail")).to_be_in_viewport()


def test_controls_and_table_agree_after_coming_back(page):
    page.fill("#filter", "blocks")
    page.select_option("#roll-up", "module")
    page.click("#op-table th >> text=Op and plan")
    before = names(page)
    page.goto("about:blank")
    page.go_back()
    settle(page)
    assert (page.input_value("#filter"), page.input_value("#roll-up"), names(page)) == (
        "blocks",
        "module",
        before,
    )


def test_a_link_to_an_op_clears_the_filter_and_back_restores_it(page):
    page.fill("#filter", "no such op")
    page.locator("#time p a").click()
    expect(page.locator("tr.detail")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#filter")).to_have_value("no such op")
    assert names(page) == []


def test_an_address_that_makes_no_sense_shows_everything(show):
    everything = names(show("plain"))
    page = show("plain", "#nowhere?op=%ZZ&kind=pie&by=constructor&sort=-toString&tile=-1")
    assert names(page) == everything
    expect(page.locator("#tile-peak")).to_contain_text("the fullest")


@pytest.mark.parametrize("run", RUNS)
def test_every_link_leads_somewhere(show, run):
    script = """() => [...document.querySelectorAll("a")].filter((link) => {
        if (!link.isConnected) return false;
        link.click();
        const place = link.hash.slice(1).split("?")[0];
        const focused = document.activeElement;
        const isEmpty = place === "ops" && link.hash.includes("?") && !document.querySelector("tr.entry");
        if (link.hash.includes("op=")) return focused.ariaExpanded !== "true";
        return isEmpty || !focused.closest(`#${place}`);
    }).map((link) => link.hash)"""
    assert show(run).evaluate(script) == []


@pytest.mark.parametrize("text", ["td.line bdi", ".plan"])
def test_selecting_text_leaves_the_row_closed(page, text):
    cell = row(page, "blocks.0/matmul").locator(text)
    cell.scroll_into_view_if_needed()
    box = cell.bounding_box()
    page.mouse.move(box["x"] + 2, box["y"] + 8)
    page.mouse.down()
    page.mouse.move(box["x"] + 60, box["y"] + 8, steps=3)
    page.mouse.up()
    assert page.evaluate("String(getSelection())")
    assert page.locator("tr.detail").count() == 0
    row(page, "blocks.0/matmul").get_by_role("button").click()
    assert page.locator("tr.detail").count() == 1


def test_the_page_works_in_a_notebooks_frame(page, data):
    page.goto("about:blank")
    page.set_content(Profile(data)._repr_html_())
    frame = page.frame_locator("iframe")
    expect(frame.locator("tr.entry").first).to_be_attached()
    frame.locator("#time p a").click()
    expect(frame.locator("tr.detail")).to_be_visible()
    frame.locator("#filter").fill("blocks")
    expect(frame.locator("tr.entry")).to_have_count(3)
