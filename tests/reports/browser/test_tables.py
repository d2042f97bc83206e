import pytest
import torch
from playwright.sync_api import expect

from browser_support import CYCLES, RUNS, SHARE, column, names, numbers, row, total_cycles
from support import chip, figures, stack
from tilesim.reports.diff import Comparison
from tilesim.reports.ops import mean_cycles, rows

pytestmark = pytest.mark.browser


def close_all(page):
    while (opened := page.locator("#op-table button[aria-expanded=true]")).count():
        opened.first.click()


def test_sorting_and_filtering(page, data, odd_name):
    page.click("#op-table th >> text=#")
    assert names(page) == [own.op["name"] for own in rows(data)]
    page.fill("#filter", "BLOCKS linear")
    page.click("#op-table th >> text=Cycles")
    assert sorted(names(page)) == [f"blocks.{n}/matmul" for n in range(3)]
    assert column(page, CYCLES) == sorted(column(page, CYCLES), reverse=True)
    page.fill("#filter", "<blink>")
    assert names(page) == [f"{odd_name}/matmul"]
    assert page.locator("blink").count() == 0


def test_the_heading_that_was_clicked_has_the_mark(page):
    for title in ("Cycles", "Share", "Tiles"):
        page.click(f"#op-table th >> text={title}")
        expect(page.locator("#op-table th[aria-sort=descending]")).to_have_text([title])


@pytest.mark.parametrize("run", RUNS)
def test_every_roll_up_adds_up_to_the_total(show, profiles, run):
    page, on_chip = show(run), mean_cycles(profiles[run]["ops"])
    assert total_cycles(page) == on_chip
    expect(page.locator("#ops")).to_contain_text("It leaves out waiting for the host")
    for option in page.locator("#roll-up option").all_text_contents()[1:]:
        page.select_option("#roll-up", label=option)
        close_all(page)
        assert sum(column(page, CYCLES)) == on_chip


def test_a_group_is_found_with_its_members_and_its_cycles(page, data):
    (group,) = (op for op in data["ops"] if op["kind"] == "multiconv")
    share = group["cycles"] / mean_cycles(data["ops"])
    page.fill("#filter", "multiconv")
    assert sorted(names(page)) == sorted(op["name"] for op in (group, *group["members"]))
    expect(page.locator("#shown")).to_contain_text(f"{share:.1%}")
    whole, *parts = column(page, SHARE)
    assert sum(parts) == pytest.approx(whole, abs=0.11)
    group_row, total = (
        page.locator(f"#op-table {part} tr").first.locator("td") for part in ("tbody", "tfoot")
    )
    assert group_row.all_text_contents()[6:12] == total.all_text_contents()[6:12]
    page.select_option("#roll-up", "kind")
    assert (names(page), column(page, CYCLES)) == (["multiconv"], [group["cycles"]])


@pytest.mark.parametrize(
    ("run", "words"), [("plain", "right"), ("plain", "gru matmul"), ("branch", "matmul")]
)
def test_a_member_that_matches_counts_alone(show, run, words):
    page = show(run)
    page.fill("#filter", words)
    parents = page.locator("tr.entry", has_text="only the part that matches")
    assert parents.count() == 1
    assert 0 < numbers(parents.locator(f"td:nth-child({CYCLES})"))[0] <= total_cycles(page)


def test_the_side_of_a_branch_that_is_not_timed_has_no_share(show):
    page = show("branch")
    assert set(column(page, SHARE, "tr.entry:has-text('not timed')")) == {0}


def test_links_are_no_part_of_a_module(show, profiles):
    links = sum(op["cycles"] for op in profiles["pipeline"]["ops"] if op["kind"] == "link")
    for by in ("module", "line"):
        page = show("pipeline", f"#ops?by={by}")
        assert numbers(row(page, "(links between chips)").locator(f"td:nth-child({CYCLES})")) == [links]


def test_a_module_opens_to_its_layers(page):
    page.select_option("#roll-up", "module")
    page.get_by_role("button", name="blocks").press("Enter")
    assert {"blocks.0", "blocks.1", "blocks.2"} <= set(names(page))


def test_filtering_by_stage_and_chip(show, profiles):
    page, ops = show("system"), profiles["system"]["ops"]
    page.fill("#filter", "Stage 1")
    assert set(names(page)) == {op["name"] for op in ops if op["stage"] == 1}
    page.fill("#filter", "matmul")
    page.select_option("#chip-filter", "1")
    assert {op["chip"] for op in ops if op["name"] in names(page)} == {1}
    page.click("#stages a >> text=/^2$/")
    assert total_cycles(page) == mean_cycles(op for op in ops if op["stage"] == 2)


def test_a_training_step_filters_and_rolls_up_by_role(show, profiles):
    page, by_role = show("training"), profiles["training"]["training"]["cycles_by_role"]
    page.select_option("#roll-up", "role")
    assert names(page) == sorted(by_role, key=by_role.get, reverse=True)
    page.click("#roles >> text=update")
    assert all("update/" in name for name in names(page))
    expect(page.locator("#shown")).to_contain_text(f"{by_role['update'] / sum(by_role.values()):.1%}")


def test_phases_and_collectives_lead_to_their_ops(show):
    page = show("generation")
    page.click("#generation a >> text=decode")
    assert {name.split("/")[0] for name in names(page)} == {"decode"}
    first = page.locator("#collectives tbody tr").first
    first.locator("a").click()
    assert [total_cycles(page)] == numbers(first.locator("td:nth-child(2)"))


def test_ops_that_wait_for_memory_can_be_ranked(show, profiles):
    page, steps = show("system"), profiles["system"]["steps"]
    page.click("#op-table th >> text=Waiting")
    waiting = [
        op["name"]
        for number, op in enumerate(profiles["system"]["ops"])
        if any(s["op"] == number and s["host"] for s in steps)
    ]
    assert set(names(page)[: len(waiting)]) == set(waiting) != set()


def test_a_long_table_turns_to_the_page_of_a_linked_op(show):
    data = figures(stack(150, 4), torch.ones(1, 4), options=chip(2))
    data["ops"] += [{**op, "name": f"copy of {op['name']}"} for op in data["ops"]]
    page = show(data, f"#ops?sort=order&op={data['ops'][-1]['name']}")
    expect(page.locator("tr.detail")).to_be_in_viewport()
    while page.get_by_role("button", name="Previous").is_enabled():
        page.get_by_role("button", name="Previous").click()
    assert names(page) == [op["name"] for op in data["ops"][:250]]


def test_a_comparison_puts_the_slower_layers_first_and_sorts_and_filters(show):
    a, b = (figures(stack(4), torch.ones(rows, 32)) for rows in (64, 8))
    slower = next(op for op in b["ops"] if op["module"] == "2.0")
    slower["cycles_by_phase"] = next(op for op in a["ops"] if op["module"] == "2.0")["cycles_by_phase"].copy()
    slower["cycles_by_phase"]["sync"] += 1
    page = show(Comparison("ab", a, b).page())
    changes = page.locator("#layers tbody td:nth-child(2)")
    assert numbers(changes)[0] == 1 > numbers(changes)[1]
    page.click("#layers th >> text=Change")
    page.click("#layers th >> text=Change")
    assert numbers(changes) == sorted(numbers(changes))
    page.fill("#filter", "3.0")
    expect(page.locator("#layers td.name")).to_contain_text(["3.0"])
    page.click("text=Slower in B")
    assert numbers(changes) == [1]
