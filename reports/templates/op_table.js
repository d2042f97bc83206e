const table = document.getElementById("op-table");
const filter = document.getElementById("filter");
const rollUp = document.getElementById("roll-up");
const roleFilter = document.getElementById("role"); // only for training
const opened = new Set();
const sorting = { key: "mean_cycles", direction: -1 };

data.ops.forEach((op, order) => {
  const words = [op.name, op.kind, op.plan_text, op.line, ...op.origins.flatMap((origin) => [origin.op, origin.module])];
  Object.assign(op, { order, id: `op ${order}`, op, members: [], words: words.join(" ").toLowerCase() });
  data.ops[op.parent]?.members.push(op);
});
const topOps = data.ops.filter((op) => op.parent === null);
const onChip = sum(topOps, (op) => op.mean_cycles) || 1;

// The heading, the figure to sort by, the cell's class, and its content.
const COLUMNS = [
  ["#", "order", "n", (row) => (row.op ? number(row.order + 1) : "")],
  ["Op and plan", "name", "name", nameAndPlan],
  ["Kind", "kind", "tight", (row) => row.kind],
  ...(roleFilter ? [["Role", "role", "tight", roleAndPeriod]] : []),
  ["Cycles", roleFilter ? "cycles" : "mean_cycles", "n", (row) => number(row.cycles)],
  ["Share", "mean_cycles", "n", (row) => percent(row.mean_cycles / onChip, 1)],
  ["", null, "", phaseBar],
  ["MACs", "macs", "n", (row) => (row.macs ? compact(row.macs).replace("B", "G") : "")],
  ["Of peak", "utilisation", "n", (row) => (row.macs ? percent(row.utilisation, row.utilisation < 0.01 ? 1 : 0) : "")],
  ["Exchanged", "exchange_bytes", "n", (row) => size(row.exchange_bytes)],
  ["Balance", "balance", "n", (row) => percent(row.balance)],
  ["Tiles", "tile_count", "n", (row) => number(row.tile_count)],
  ["Temporary", "temp_bytes", "n", (row) => size(row.temp_bytes)],
  ["Line", "line", "line", (row) => element("div", { title: row.line }, element("bdi", {}, row.line))],
];

const isOpen = (row) => opened.has(row.id);

function nameAndPlan(row) {
  const pieces = row.name.split(/(?<=[./])/).flatMap((piece) => [piece, element("wbr")]);
  const plan = element("div", { className: "plan", title: row.plan_text }, row.plan_text);
  return element("div", {}, element("button", { ariaExpanded: isOpen(row) }, ...pieces), plan);
}

function roleAndPeriod(row) {
  return element("div", {}, row.role, element("div", { className: "plan" }, row.period > 1 ? `1 in ${number(row.period)}` : ""));
}

function phaseBar(row, longest) {
  const scale = row.mean_cycles / (row.cycles * longest || 1);
  const style = (phase) => `width: ${percent(row.cycles_by_phase[phase] * scale, 2)}; background: var(--${phase})`;
  return element("div", { className: "bar" }, ...PHASES.map((phase) => element("i", { style: style(phase) })));
}

function matches(op) {
  if (roleFilter?.value && op.role !== roleFilter.value) return false;
  return filter.value.toLowerCase().split(/\s+/).every((word) => op.words.includes(word));
}

function listed(ops) {
  return ops
    .map((op) => ({ ...op, members: listed(op.members) }))
    .filter((row) => matches(row) || row.members.length);
}

function group(id, name, parts, members) {
  const cycles = sum(parts, (part) => part.cycles);
  const total = (phase) => [phase, sum(parts, (part) => part.cycles_by_phase[phase])];
  return {
    id, name, members, cycles, mean_cycles: cycles, plan_text: "", line: "",
    role: parts.every((part) => part.role === parts[0].role) ? parts[0].role : "",
    order: parts[0].order,
    kind: `${number(parts.length)} op${parts.length > 1 ? "s" : ""}`,
    cycles_by_phase: Object.fromEntries(PHASES.map(total)),
    macs: sum(parts, (part) => part.macs),
    exchange_bytes: sum(parts, (part) => part.exchange_bytes),
    utilisation: sum(parts, (part) => part.utilisation * part.cycles) / (cycles || 1),
    balance: sum(parts, (part) => part.balance * part.cycles) / (cycles || 1),
    tile_count: most(parts, (part) => part.tile_count),
    temp_bytes: most(parts, (part) => part.temp_bytes),
  };
}

// A tree of groups by each part's path. A level with a single branch is skipped.
function rolledUp(parts, depth) {
  const branches = new Map();
  for (const part of parts.filter((own) => own.path.length > depth)) {
    if (!branches.has(part.path[depth])) branches.set(part.path[depth], []);
    branches.get(part.path[depth]).push(part);
  }
  const groups = [...branches.values()].map((own) => {
    const [{ path }] = own;
    let end = depth + 1;
    while (end < path.length && own.every((part) => part.path[end] === path[end])) end++;
    const name = path.slice(0, end).join(".");
    return group(`${rollUp.value} ${name}`, name, own, rolledUp(own, end));
  });
  return [...groups, ...parts.filter((part) => part.path.length === depth)];
}

function matchingShares() {
  return data.shares.filter((share) => matches(data.ops[share.op])).map((share) => {
    const op = data.ops[share.op];
    const path = rollUp.value === "module" ? (op.module || "(the model itself)").split(".") : [op[rollUp.value] || "(unknown)"];
    const utilisation = share.macs / (share.cycles * op.peak_macs_per_cycle || Infinity);
    return { ...op, ...share, op, path, utilisation, members: [] };
  });
}

function compare(a, b) {
  const [x, y] = [a[sorting.key], b[sorting.key]];
  return sorting.direction * (typeof x === "string" ? x.localeCompare(y, "en", { numeric: true }) : x - y);
}

function appendRows(body, rows, depth, longest) {
  for (const row of [...rows].sort(compare)) {
    const cells = COLUMNS.map(([, , className, content]) => element("td", { className }, content(row, longest)));
    cells[1].style.paddingLeft = `${6 + 16 * depth}px`;
    const line = element("tr", { className: row.op ? "entry" : "entry group", id: row.id }, ...cells);
    line.onclick = () => {
      if (!opened.delete(row.id)) opened.add(row.id);
      drawTable();
      document.getElementById(row.id).querySelector("button").focus({ preventScroll: true });
    };
    body.append(line);
    if (row.op && isOpen(row)) {
      body.append(element("tr", { className: "detail" }, element("td", { colSpan: COLUMNS.length }, opDetail(row.op))));
    }
    if (row.op || isOpen(row)) appendRows(body, row.members, depth + 1, longest);
  }
}

function drawTable() {
  const parts = matchingShares();
  const rows = rollUp.value ? rolledUp(parts, 0) : listed(topOps);
  const body = element("tbody");
  appendRows(body, rows, 0, most(rows, (row) => row.mean_cycles) || 1);
  table.tBodies[0].replaceWith(body);
  const sorted = COLUMNS.findIndex(([, key]) => key === sorting.key);
  headings.forEach((heading, column) => {
    heading.ariaSort = column !== sorted ? null : sorting.direction > 0 ? "ascending" : "descending";
  });
  const count = `${number(data.ops.filter(matches).length)} of ${number(data.ops.length)}`;
  const what = data.ops.length > topOps.length ? "ops and members" : "ops";
  const share = percent(sum(parts, (part) => part.cycles) / onChip, 1);
  document.getElementById("shown").textContent = `${count} ${what}, with ${share} of the cycles`;
}

function showOp(op) {
  filter.value = rollUp.value = "";
  if (roleFilter) roleFilter.value = "";
  opened.add(op.id);
  drawTable();
  document.getElementById("ops").scrollIntoView();
  table.parentElement.scrollTop = document.getElementById(op.id).offsetTop - table.tHead.offsetHeight;
}

const headings = COLUMNS.map(([title, key, className]) => {
  const onclick = () => {
    sorting.direction = sorting.key === key ? -sorting.direction : className === "n" && key !== "order" ? -1 : 1;
    sorting.key = key;
    drawTable();
  };
  return element("th", { className }, key ? element("button", { onclick }, title) : "");
});
table.tHead.append(element("tr", {}, ...headings));
filter.oninput = drawTable;
roleFilter?.addEventListener("change", drawTable);
rollUp.onchange = () => {
  // A module with nearly all cycles says little, so it starts open.
  const open = (rows) => rows.filter((row) => !row.op && row.cycles > 0.8 * onChip).forEach((row) => {
    opened.add(row.id);
    open(row.members);
  });
  if (rollUp.value === "module") open(rolledUp(matchingShares(), 0));
  drawTable();
};
drawTable();

// In a notebook's frame, following a link would load the notebook itself.
for (const link of document.querySelectorAll("a[href^='#']")) {
  const op = data.ops.find((own) => own.name === link.dataset.op);
  const section = link.dataset.op && !op ? "#liveness" : link.getAttribute("href"); // advice also names buffers
  link.onclick = (event) => {
    event.preventDefault();
    if (op) showOp(op);
    else document.querySelector(section).scrollIntoView();
  };
}
