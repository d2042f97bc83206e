import io
from itertools import pairwise

import pytest
from matplotlib.image import imread

from browser_support import RUNS, settle
from tilesim.reports.diff import Comparison

pytestmark = pytest.mark.browser

# Of each piece of text that is shown.
TEXTS = """() => [...document.querySelectorAll("main *")]
    .filter((own) => own.checkVisibility() && [...own.childNodes].some((node) => node.data?.trim()))
    .map((own) => {
        const style = getComputedStyle(own);
        return { size: parseFloat(style.fontSize), colour: style.color, isOnChart: !!own.closest(".label") };
    })"""
BROKEN_WORDS = """() => [...document.querySelectorAll("td.name, td.name button, td.name a")]
    .flatMap((cell) => [...cell.childNodes].filter((node) => /^\\S+$/.test(node.data ?? "")))
    .filter((node) => {
        const range = new Range();
        range.selectNode(node);
        return range.getClientRects().length > 1;
    }).map((node) => node.data)"""


def boxes(page, selector):
    return page.locator(selector).evaluate_all(
        "(all) => all.map((own) => own.getBoundingClientRect().toJSON())"
    )


def brightness(colour):
    return sum(map(float, colour.strip("rgba()").split(",")[:3])) / 3


@pytest.mark.parametrize("width", [390, 800])
@pytest.mark.parametrize("run", RUNS[:5])
def test_a_narrow_window_keeps_everything_readable(show, run, width):
    page = show(run)
    page.set_viewport_size({"width": width, "height": 800})
    page.locator("tr.entry button").first.click()
    page.locator("#ops .scroll").evaluate("(table) => (table.scrollLeft = 200)")
    settle(page)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert min(text["size"] for text in page.evaluate(TEXTS)) >= 11
    assert [word for word in page.evaluate(BROKEN_WORDS) if word.isascii()] == []
    assert max(box["height"] for box in boxes(page, "tr:not(.detail)")) < 110
    assert all(
        box["left"] >= 0 and box["right"] <= width for box in boxes(page, ".detail :is(dl, .chart), .tick")
    )
    for chart in page.locator(".chart").all():
        ticks = sorted((own["x"], own["x"] + own["width"]) for own in boxes(chart, ".tick.across"))
        assert ticks
        assert all(a[1] < b[0] for a, b in pairwise(ticks))


def test_a_comparison_fits_a_phone(show, profiles):
    page = show(Comparison("ab", profiles["plain"], profiles["training"]).page())
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_dark_theme_has_light_text_on_a_dark_ground(show):
    page = show("system")
    page.emulate_media(color_scheme="dark")
    assert brightness(page.locator("#time").evaluate("(own) => getComputedStyle(own).backgroundColor")) < 50
    assert min(brightness(text["colour"]) for text in page.evaluate(TEXTS) if not text["isOnChart"]) > 130


def test_forced_colours_keep_the_bars(page):
    def colours():
        pictures = [imread(io.BytesIO(bar.screenshot())) for bar in page.locator("#verdict .bar i").all()[:2]]
        return [picture[10, picture.shape[1] // 2].tolist() for picture in pictures]

    usual = colours()
    page.emulate_media(forced_colors="active")
    assert colours() == usual
    assert usual[0] != usual[1]


@pytest.mark.parametrize("run", ["plain", "system"])
def test_print_cuts_no_column_off(show, run):
    page = show(run)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 718, "height": 1000})
    assert (
        page.locator(".scroll").evaluate_all(
            "(all) => all.filter((own) => own.scrollWidth > own.clientWidth).length"
        )
        == 0
    )
