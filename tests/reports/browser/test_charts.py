import json
import re
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect

from browser_support import area, numbers, point, settle
from support import chip, figures, small_cnn
from tilesim import Profile
from tilesim.reports.ops import rows, step_cycles
from tilesim.reports.text import size

pytestmark = pytest.mark.browser

CHARTS = ["pipeline", "chips", "memory", "liveness", "passing", "timeline", "tiles", "roofline"]


def ticks(page, chart):
    return numbers(page.locator(f"#{chart}-plot .tick.across"))


def pixel(chart, across, down):
    script = """(canvas, [x, y]) =>
        [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data]"""
    return chart.locator("canvas").evaluate(script, [across, down])


def test_the_timeline_zooms_about_the_pointer_and_pans(page):
    whole, (x, y) = ticks(page, "timeline"), point(page, "timeline", 0.3)
    step = page.inner_text("#pointer")
    page.keyboard.down("Control")
    for _ in range(3):
        page.mouse.wheel(0, -100)
        settle(page)
    page.keyboard.up("Control")
    close = ticks(page, "timeline")
    assert close[-1] - close[0] < (whole[-1] - whole[0]) / 6
    assert page.inner_text("#pointer") == step
    page.mouse.down()
    page.mouse.move(x - 300, y, steps=3)
    page.mouse.up()
    assert ticks(page, "timeline")[0] > close[0]
    assert "op=" not in page.url, "a drag is no click"
    page.click("#timeline-plot >> text=All")
    assert ticks(page, "timeline") == whole


def test_the_wheel_alone_scrolls_the_page(page):
    point(page, "timeline", 0.3)
    whole, before = ticks(page, "timeline"), page.evaluate("scrollY")
    page.mouse.wheel(0, 100)
    page.wait_for_function("(before) => scrollY > before", arg=before)
    assert ticks(page, "timeline") == whole


def test_the_keyboard_reaches_every_step_and_zooms_to_the_shortest(page, data):
    timed = [number for number, step in enumerate(data["steps"], 1) if step_cycles(step)]
    shortest, seen = min(timed, key=lambda number: step_cycles(data["steps"][number - 1])), []
    area(page, "timeline").press("Home")
    for _ in timed:
        seen.append(int(re.search(r"Step (\d+)", page.inner_text("#pointer"))[1]))
        page.keyboard.press("ArrowRight")
    assert seen == timed
    for _ in timed[timed.index(shortest) + 1 :]:
        page.keyboard.press("ArrowLeft")
    for _ in range(12):
        page.keyboard.press("+")
    assert page.locator("#timeline-plot .cursor").bounding_box()["width"] > 20


def test_the_timeline_has_the_phase_where_tiles_work_and_is_blank_where_they_wait(show):
    data = figures(lambda x: x.cumsum(1), torch.ones(2, 1600), options=chip(8))
    data["steps"] = [{**step, "busy": [100] * 2 + [0] * 6} for step in data["steps"]]
    longest = max(data["steps"], key=lambda step: step["compute"])
    across = (longest["start"] - data["steps"][0]["start"] + longest["compute"] / 2) / sum(
        map(step_cycles, data["steps"])
    )
    timeline = area(show(data), "timeline")
    assert pixel(timeline, across, 0.15) == [0x2F, 0x6F, 0xD0, 255]
    assert pixel(timeline, across, 0.8)[3] == 0


def test_an_opened_member_has_axes_a_legend_and_its_tiles_framed(show, data):
    member = next(op for op in data["ops"] if op["kind"] == "multiconv")["members"][1]
    detail = show("plain", f"#ops?op={member['name']}").locator("tr.detail")
    for text in ("of its whole group", "exchange", "Cycles from its start", "tile 0"):
        expect(detail.locator(".chart")).to_contain_text(text)
    assert detail.locator(".tick.across").count() > 2
    frame, whole = detail.locator(".frame").bounding_box(), detail.locator(".area").bounding_box()
    ((first, last),) = member["tiles"]
    assert (frame["y"] - whole["y"]) / whole["height"] == pytest.approx(first / 37, abs=0.02)
    assert frame["height"] / whole["height"] == pytest.approx((last + 1 - first) / 37, abs=0.02)


def test_the_marked_tile_can_be_pointed_at(show):
    data = figures(*small_cnn(), options=chip(1472))
    for sizes in data["memory"]["by_category"].values():
        sizes[160:170] = [sizes[data["memory"]["fullest_tile"]["tile"]]] * 10
    data["memory"]["fullest_tile"]["tile"] = 164
    page = show(data)
    page.set_viewport_size({"width": 700, "height": 768})
    area(page, "memory").scroll_into_view_if_needed()
    settle(page)
    marker = page.locator("#memory-plot .marker").bounding_box()
    for shift in (2, 4, 5):
        page.mouse.move(marker["x"] + shift, marker["y"] + 20)
        expect(page.locator("#pointer")).to_contain_text("Tile 164:")


def test_a_click_on_a_tile_lists_its_buffers_at_its_peak(show, profiles):
    memory, page, tile = profiles["pipeline"]["memory"], show("pipeline"), 10
    page.mouse.click(*point(page, "memory", (tile + 0.5) / 21))
    step = memory["step_by_tile"][tile]
    held = [
        own["name"]
        for own in memory["buffers"]
        if own["live"][0] <= step <= own["live"][1] and any(a <= tile <= b for a, b in own["tiles"])
    ]
    assert sorted(page.locator("#peak-buffers td.name").all_text_contents()) == sorted(held) != []
    expect(page.locator("#tile-peak")).to_contain_text(
        f"on chip 1, needs {size(memory['peak_by_tile'][tile])}"
    )
    expect(page.locator("#tile-peak")).to_be_in_viewport()
    page.fill("#tile-number", "0")
    expect(page.locator("#tile-peak")).to_contain_text("Tile 0, on chip 0")
    page.fill("#tile-number", "21")
    expect(page.locator("#tile-peak")).to_have_text("The tiles have the numbers 0 to 20.")


@pytest.mark.parametrize("name", ["one_chip", "several_chips"])
def test_a_profile_of_the_first_release_lists_the_fullest_tile_and_says_why_no_other(show, name):
    path = Path(__file__).parents[2] / "formats" / f"{name}.json"
    fullest = json.loads(path.read_text())["memory"]["fullest_tile"]
    page = show(Profile.load(path).to_dict())
    assert page.locator("#peak-buffers tbody tr").count() == len(fullest["buffers"])
    page.fill("#tile-number", "0" if fullest["tile"] else "1")
    expect(page.locator("#tile-peak")).to_contain_text("earlier release")


@pytest.mark.parametrize(
    ("chart", "text"),
    [
        ("liveness", r"Step \d+: [\d.]+ KiB"),
        ("passing", r"Step \d+: [\d.]+ (Ki)?B"),
        ("tiles", r"Tile \d+, on chip \d: (in use|idle)"),
        ("chips", r"Chip 1, tile \d+: [\d.]+ KiB"),
    ],
)
def test_pointing_at_a_chart_explains_it(show, chart, text):
    page = show("pipeline")
    point(page, chart, 0.5)
    expect(page.locator("#pointer")).to_contain_text(re.compile(text))


def test_the_pipeline_gives_true_cycles_after_the_turns_that_it_leaves_out(show, profiles):
    page, last = show("pipeline"), profiles["pipeline"]["system"]["turns"][-1]
    area(page, "pipeline").press("End")
    page.keyboard.press("ArrowLeft")
    box = page.locator("#pipeline-plot .cursor").bounding_box()
    page.keyboard.press("Escape")
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    when = f"{last['last_op'] - last['first_op']:,} cycles, from {last['first_op']:,}"
    expect(page.locator("#pointer")).to_contain_text(
        re.compile(f"Stage 2, on chip 2.*iteration 49.*{when}", re.S)
    )


def test_a_bar_of_cycles_gives_its_figures_and_leads_to_the_same_share(page):
    for bar in page.locator("#cycles-plot a:not([href*='?op='])").all():
        bar.hover()
        cycles = re.search(r"([\d,]+) cycles", page.inner_text("#pointer"))[1]
        bar.click()
        expect(page.locator("#op-table tfoot td").nth(2)).to_have_text(cycles)


def test_a_first_tap_points_and_a_second_opens(browser, report):
    with browser.new_context(has_touch=True, viewport={"width": 390, "height": 800}) as phone:
        page = phone.new_page()
        page.goto((report / "report.html").as_uri())
        area(page, "liveness").tap()
        expect(page.locator("#pointer")).to_be_visible()
        assert "#" not in page.url
        area(page, "liveness").tap()
        expect(page.locator("tr.detail")).to_be_in_viewport()


def test_tabbing_into_a_zoomed_chart_keeps_its_view(page):
    for _ in range(2):
        page.click("#timeline-plot >> text=+ >> nth=-1")
    view = ticks(page, "timeline")
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(area(page, "timeline")).to_be_focused()
    assert ticks(page, "timeline") == view


def test_steps_that_no_op_claims_are_still_drawn(show, data):
    data["ops"][0]["steps"] = [0, 0]
    for member in data["ops"][0]["members"]:
        member["steps"] = [0, 0]
    assert len(ticks(show(data), "timeline")) > 2


def test_the_tile_map_leads_to_the_op(page, data):
    found = rows(data)
    place = point(page, "tiles", 0.5, 1.5 / len(found))
    expect(page.locator("#pointer")).to_contain_text(found[1].op["name"])
    page.mouse.click(*place)
    expect(page.locator("tr.detail")).to_contain_text("aten::conv2d in left")
    expect(page.locator("tr.detail")).to_be_in_viewport()


@pytest.mark.parametrize("chart", CHARTS)
def test_each_chart_works_by_keyboard(show, chart):
    page, said = show("system"), []
    for key in ("Home", "End", "PageUp", "+", "-", "0", "Home", "ArrowRight", "ArrowDown"):
        area(page, chart).press(key)
        expect(page.locator("#pointer")).to_be_in_viewport()
        said.append(page.inner_text("#pointer"))
    assert said[0] != said[1] != said[2] == said[5]
    page.keyboard.press("Enter")
    assert re.search(r"#(ops|tile)\?", page.url)
    page.go_back()
    expect(area(page, chart)).to_be_focused()
