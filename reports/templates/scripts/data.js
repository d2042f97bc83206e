// Undoes what page_data.py does.
const packed = Uint8Array.from(atob(byId("data").textContent), (letter) => letter.charCodeAt(0));
const data = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();

function records(columns) {
  const keys = Object.keys(columns);
  for (let n = 1; n < columns.start?.length; n++) columns.start[n] += columns.start[n - 1];
  return (columns[keys[0]] ?? []).map((_, n) => Object.fromEntries(keys.map((key) => [key, columns[key][n]])));
}

const CHIP_PHASES = ["compute", "exchange", "sync"];
const STEP_PHASES = ["sync", "exchange", "compute", "host"];
const ops = records(data.ops);
const steps = records(data.timeline.steps);
const opsByKey = new Map();

ops.forEach((op, order) => {
  const key = opsByKey.has(op.name) ? `${op.name} ${order + 1}` : op.name;
  const tile_count = sum(op.tiles, ([first, last]) => last - first + 1);
  Object.assign(op, { order, key, tile_count, parent: ops[op.parent], members: [], link: addressOf("ops", { op: key }) });
  op.parent?.members.push(op);
  opsByKey.set(key, op);
});
steps.forEach((step, index) => {
  Object.assign(step, { number: index + 1, op: ops[step.row], end: step.start + sum(STEP_PHASES, (phase) => step[phase]) });
});

const isAmong = (tile, ranges) => ranges.some(([first, last]) => first <= tile && tile <= last);
const tileName = (tile) => `Tile ${tile}${data.chips > 1 ? `, on chip ${Math.floor(tile / data.tiles)}` : ""}`;
const stepName = (step) => steps[step - 1]?.op?.name ?? `the copy of the ${step ? "outputs" : "inputs"}`;
const opFigures = (op) => `${number(op.cycles)} cycles on ${counted(op.tile_count, "tile")}, balance ${percent(op.balance)}`;
