const ROWS_IN_PAGE = 250;
const table = byId("op-table");
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
const opened = new Map(); // by a row's id, what the user chose
let view; // the rows, their order, and the page of them that is shown

// By the key of each heading: the cell's class, and its content.
const CELLS = {
  order: ["n wide", (row) => (row.op ? number(row.order + 1) : "")],
  name: ["name", nameAndPlan],
  cycles: ["n", (row) => number(row.cycles)],
  share: ["n", (row) => percent(row.share, 1)],
  waiting: ["n", (row) => (row.waiting ? number(row.waiting) : "")],
  bar: ["wide", phaseBar],
  kind: ["tight", kindAndRole],
  macs: ["n", (row) => (row.macs ? compact(row.macs).replace("B", "G") : "")],
  utilisation: ["n", (row) => (row.macs ? percent(row.utilisation, row.utilisation < 0.01 ? 1 : 0) : "")],
  exchange_bytes: ["n", (row) => size(row.exchange_bytes)],
  balance: ["n", (row) => percent(row.balance)],
  tile_count: ["n", (row) => number(row.tile_count)],
  temp_bytes: ["n", (row) => size(row.temp_bytes)],
  line: ["line", (row) => element("div", { title: row.line }, element("bdi", {}, row.line))],
};
const columns = [...table.tHead.rows[0].cells].map((heading) => CELLS[heading.firstChild?.dataset.sort ?? "bar"]);
const cellsOf = (row) => columns.map(([className, content]) => element("td", { className }, content(row)));

// A module with nearly all cycles says little, so it starts open.
const isOpen = (row) => opened.get(row.id) ?? (view.by === "module" && !row.op && row.share > 0.8);

function nameAndPlan(row) {
  if (!row.id) return row.name;
  const button = element("button", { type: "button", id: row.id, ariaLabel: row.name, ariaExpanded: isOpen(row) }, ...breakable(row.name));
  return element("div", { style: `margin-left: ${14 * row.depth}px` }, button, element("div", { className: "plan", title: row.note }, row.note));
}

function kindAndRole({ kind, role, period }) {
  const when = `${role}${period > 1 ? `, 1 in ${number(period)}` : ""}`;
  return element("div", {}, kind, byId("role-filter") ? element("div", { className: "role" }, when) : "");
}

function phaseBar(row) {
  const scale = row.id ? row.share / (row.cycles * view.longest || 1) : 0;
  const style = (phase) => `width: ${percent(row.cycles_by_phase[phase] * scale, 2)}; background: ${timeline.colours[phase]}`;
  return element("div", { className: "bar" }, ...CHIP_PHASES.map((phase) => element("i", { style: style(phase) })));
}

function visible(rows, depth = 0) {
  const below = (row) => (row.op || isOpen(row) ? visible(row.members, depth + 1) : []);
  return [...rows].sort(view.compare).flatMap((row) => [{ ...row, depth }, ...below(row)]);
}

function toggle(row, event) {
  const isSelecting = event.target.closest("td.line") || !getSelection().isCollapsed;
  if (isSelecting && !event.target.closest("button")) return;
  opened.set(row.id, !isOpen(row));
  if (row.op) changeSettings("ops", { op: isOpen(row) ? row.op.key : "" });
  drawRows();
  byId(row.id).focus({ preventScroll: true });
}

function linesOf(row) {
  const line = element("tr", { className: row.op ? "entry" : "entry group", onclick: (event) => toggle(row, event) }, ...cellsOf(row));
  if (!row.op || !isOpen(row)) return [line];
  return [line, element("tr", { className: "detail" }, element("td", { colSpan: columns.length }, opDetail(row.op)))];
}

// With an op, it turns to the page that has it.
function drawRows(wanted) {
  const rows = visible(view.rows);
  if (wanted) view.page = Math.max(0, Math.floor(rows.findIndex((row) => row.op === wanted) / ROWS_IN_PAGE));
  view.page = Math.min(view.page, Math.floor(Math.max(0, rows.length - 1) / ROWS_IN_PAGE));
  const [first, end] = [view.page * ROWS_IN_PAGE, Math.min(rows.length, (view.page + 1) * ROWS_IN_PAGE)];
  table.tBodies[0].replaceChildren(...rows.slice(first, end).flatMap(linesOf));
  const [previous, place, next] = byId("pages").children;
  byId("pages").hidden = rows.length <= ROWS_IN_PAGE;
  place.textContent = `Rows ${number(first + 1)} to ${number(end)} of ${number(rows.length)}`;
  for (const [button, turn, isLast] of [[previous, -1, first === 0], [next, 1, end === rows.length]]) {
    button.ariaDisabled = isLast;
    button.onclick = () => {
      if (isLast) return;
      view.page += turn;
      drawRows();
      table.parentElement.scrollTop = 0;
    };
  }
}

function openTo(op, rows) {
  opened.set(`op-${op.order}`, true);
  for (const group of rows.filter((row) => !row.op && row.parts.includes(op))) {
    opened.set(group.id, true);
    openTo(op, group.members);
  }
}

const linkedOp = () => opsByKey.get(settings.get("op"));

function drawTable(controls, compare) {
  const matches = matcher(controls);
  const found = ops.filter(matches);
  const parts = found.filter((op) => op.own_share);
  const rows = controls.by ? rolledUp(parts, controls.by) : listed(topOps, matches);
  view = { rows, compare, by: controls.by, page: 0, longest: most(rows, (row) => row.share) };
  if (linkedOp()) openTo(linkedOp(), rows);
  drawRows(linkedOp());
  table.parentElement.scrollTop = 0;
  const all = total(parts);
  table.tFoot.replaceChildren(element("tr", {}, ...cellsOf({ ...all, name: "Total", kind: "", role: "" })));
  const what = ops.length > topOps.length ? "ops and members" : "ops";
  byId("shown").textContent = `${number(found.length)} of ${number(ops.length)} ${what}, with ${percent(all.share, 1)} of the cycles on the chip`;
  const line = finders.ops()?.closest("tr");
  if (line) table.parentElement.scrollTop = line.offsetTop - table.tHead.offsetHeight;
}

finders.ops = () => linkedOp() && byId(`op-${linkedOp().order}`);
connectControls(byId("ops"), drawTable, "-share");
