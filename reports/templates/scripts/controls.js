// Ties a section's filters and sorting buttons to the address. `draw` gets their values, and a comparison for rows.
function connectControls(section, draw, defaultSort = "") {
  const inputs = [...section.querySelectorAll("[name]")];
  const buttons = [...section.querySelectorAll("[data-sort]")];
  const reversed = { ascending: "descending", descending: "ascending" };

  function sorting() {
    const named = (sort) => buttons.find((button) => button.dataset.sort === sort?.replace(/^-/, "")) && sort;
    const sort = named(settings.get("sort")) ?? defaultSort;
    return [sort.replace(/^-/, ""), sort.startsWith("-") ? "descending" : "ascending"];
  }

  function redraw() {
    const [key, order] = sorting();
    for (const button of buttons) button.parentElement.ariaSort = button.dataset.sort === key ? order : null;
    const rising = (x, y) => (typeof x === "string" ? x.localeCompare(y, "en", { numeric: true }) : x - y);
    const compare = (a, b) => (key ? (order === "ascending" ? 1 : -1) * rising(a[key], b[key]) : 0);
    draw(Object.fromEntries(inputs.map((input) => [input.name, input.value])), compare);
  }

  function change(changes) {
    changeSettings(section.id, { ...changes, op: "" });
    redraw();
  }

  for (const input of inputs) input.oninput = () => change({ [input.name]: input.value });
  for (const button of buttons) {
    button.onclick = () => {
      const order = reversed[button.parentElement.ariaSort] ?? button.dataset.first;
      change({ sort: (order === "descending" ? "-" : "") + button.dataset.sort });
    };
  }
  views.push(() => {
    for (const input of inputs) {
      input.value = settings.get(input.name) ?? "";
      if (input.selectedIndex < 0) input.value = "";
    }
    redraw();
  });
}

const hasWords = (text, filter) => filter.toLowerCase().split(/\s+/).every((word) => text.includes(word));
