const pointer = document.getElementById("pointer");

function aboutOp(op, ...more) {
  const figures = `${number(op.cycles)} cycles on ${number(op.tile_count)} tiles, balance ${percent(op.balance)}`;
  return { op, lines: [op.name, figures, ...more] };
}

function aboutStep(step) {
  const op = data.ops[data.op_by_step[step]];
  if (!op) return { lines: [`Step ${step}: the copy of the ${step ? "outputs" : "inputs"}`] };
  const own = data.steps[step - 1];
  const phases = STEP_PHASES.filter((phase) => own[phase]).map((phase) => `${phase} ${number(own[phase])}`);
  return aboutOp(op, `Step ${step}: ${phases.join(", ")}`);
}

// What a point stands for, in each kind of panel.
const READERS = {
  tile(x) {
    const tile = Math.round(x);
    const held = Object.entries(data.by_category).filter(([, sizes]) => sizes[tile]).sort((a, b) => b[1][tile] - a[1][tile]);
    const parts = held.map(([kind, sizes]) => `${kind.replaceAll("_", " ")} ${size(sizes[tile])}`);
    return { lines: [`Tile ${tile}: ${size(data.peak_by_tile[tile])}`, ...parts] };
  },
  step: (x) => aboutStep(Math.round(x)),
  cycle: (x) => aboutStep(data.steps.findLastIndex((step) => step.start <= x) + 1),
  row: (x, y) => aboutOp(data.ops[Math.round(y)]),
};

// The roofline has logarithmic axes.
function nearestDot(across, up, x, y) {
  const along = (value, [low, high]) => Math.min(1, Math.log(value / low) / Math.log(high / low));
  const distance = (op) => Math.hypot(along(op.macs / op.exchange_bytes, x) - across, (along(op.macs / op.cycles, y) - up) / 2);
  const isDrawn = (op) => op.macs && op.kind !== "loop" && [undefined, "loop"].includes(data.ops[op.parent]?.kind);
  const [op] = data.ops.filter((own) => isDrawn(own) && distance(own) < 0.03).sort((a, b) => distance(a) - distance(b));
  return op && aboutOp(op, `${percent(op.utilisation)} of peak`);
}

function pointedAt(event, panels) {
  const frame = event.target.getBoundingClientRect();
  for (const { along, box: [left, bottom, width, height], x, y } of panels) {
    const across = ((event.clientX - frame.left) / frame.width - left) / width;
    const up = ((frame.bottom - event.clientY) / frame.height - bottom) / height;
    if (across > 0 && across < 1 && up > 0 && up < 1) {
      if (along === "rate") return nearestDot(across, up, x, y);
      return READERS[along](x[0] + across * (x[1] - x[0]), y[0] + up * (y[1] - y[0]));
    }
  }
  return null;
}

for (const [name, panels] of Object.entries(data.panels)) {
  const image = document.getElementById(`${name}-plot`);
  if (!image) continue; // a page of one chip leaves out the plot of the chips
  image.onmousemove = (event) => {
    const found = pointedAt(event, panels);
    pointer.hidden = !found;
    image.style.cursor = found?.op ? "pointer" : "";
    if (!found) return;
    pointer.textContent = found.lines.join("\n");
    pointer.style.left = "0"; // near the edge it would wrap before it is measured
    pointer.style.left = `${Math.min(event.clientX + 14, innerWidth - pointer.offsetWidth - 20)}px`;
    pointer.style.top = `${Math.min(event.clientY + 14, innerHeight - pointer.offsetHeight - 8)}px`;
  };
  image.onmouseleave = () => (pointer.hidden = true);
  image.onclick = (event) => {
    const op = pointedAt(event, panels)?.op;
    if (op) showOp(op);
  };
}
