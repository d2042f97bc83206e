"""Reads a report's page as a user sees it."""

NAME, CYCLES, SHARE = 2, 3, 4
RUNS = ["plain", "training", "pipeline", "system", "generation", "branch", "overflow", "empty"]


def settle(page):
    """Charts are drawn in the frame after they get their size."""
    page.wait_for_selector("main:not([aria-busy])")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def names(page):
    return page.locator(f"#op-table tr.entry td:nth-child({NAME}) button").all_text_contents()


def numbers(cells):
    return [float(text.replace(",", "").removesuffix("%")) for text in cells.all_text_contents()]


def column(page, number, rows="tr.entry"):
    return numbers(page.locator(f"#op-table {rows} td:nth-child({number})"))


def total_cycles(page):
    return column(page, CYCLES, "tfoot")[0]


def row(page, name):
    return page.locator("tr.entry", has=page.get_by_role("button", name=name, exact=True))


def area(page, chart):
    return page.locator(f"#{chart}-plot .area")


def point(page, chart, across, down=0.5):
    """Moves the mouse to these shares of a chart, and gives the place."""
    area(page, chart).scroll_into_view_if_needed()
    box = area(page, chart).bounding_box()
    place = box["x"] + across * box["width"], box["y"] + down * box["height"]
    page.mouse.move(*place)
    return place
