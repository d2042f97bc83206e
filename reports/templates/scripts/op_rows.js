// The rows of the table of ops. An op's `own_share` is what it adds to an average iteration, apart from its members.
const NUMBERED = /(?<!\S)#\d+(?!\S)/g; // as in the column #
const topOps = ops.filter((op) => !op.parent);
const onChip = sum(ops, (op) => op.own_share?.cycles ?? 0) || 1;

for (const op of ops) {
  const words = [op.name, op.kind, op.plan_text, op.line, ...op.origins.flatMap((origin) => (op.system_task ? [] : [origin.op, origin.module]))];
  op.words = words.join(" ").toLowerCase();
  op.own_waiting = 0;
}
for (const { op, host } of steps) if (op) op.own_waiting += host / op.period;

// The members of a parallel group work side by side, so their tiles add up, and their balance is the group's.
const wholeOf = (op) => (op.parent?.plan.type === "parallel" ? op.parent : op);

// A group or loop that is found brings its members along, unless the words single out some of them.
function matcher({ filter, by, ...chosen }) {
  const facets = Object.entries(chosen).filter(([, value]) => value);
  const numbers = new Set(filter.match(NUMBERED));
  const words = filter.replace(NUMBERED, "").replace(/\b(stage|chip)\s+(\d+)\b/gi, (phrase, name, value) => {
    if (!(name.toLowerCase() in chosen)) return phrase;
    facets.push([name.toLowerCase(), value]);
    return "";
  });
  const named = new Set(ops.filter((op) => hasWords(op.words, words) && (!numbers.size || numbers.has(`#${op.order + 1}`))));
  const narrowed = new Set([...named].map((op) => op.parent));
  for (const op of narrowed) narrowed.add(op?.parent);
  const isFound = (op) => named.has(op) || (!!op.parent && !narrowed.has(op.parent) && isFound(op.parent));
  return (op) => facets.every(([name, value]) => op.facets[name] === value) && isFound(op);
}

// The sum of some ops' own shares.
function total(parts) {
  const added = (figure) => sum(parts, (op) => figure(op.own_share, op));
  const cycles = added((share) => share.cycles);
  const roles = new Set(parts.map((op) => op.facets.role));
  const tiles = new Map();
  for (const op of parts) tiles.set(wholeOf(op), (tiles.get(wholeOf(op)) ?? 0) + op.tile_count);
  return {
    cycles,
    waiting: Math.round(sum(parts, (op) => op.own_waiting)),
    share: cycles / onChip,
    cycles_by_phase: Object.fromEntries(CHIP_PHASES.map((phase) => [phase, added((share) => share.cycles_by_phase[phase])])),
    macs: added((share) => share.macs),
    exchange_bytes: added((share) => share.exchange_bytes),
    utilisation: added((share, op) => share.macs / (op.peak_macs_per_cycle || Infinity)) / (cycles || 1),
    balance: added((share, op) => wholeOf(op).balance * share.cycles) / (cycles || 1),
    tile_count: most([...tiles.values()], Number),
    temp_bytes: most(parts, (op) => op.temp_bytes),
    role: roles.size === 1 ? [...roles][0] : "",
    kind: counted(parts.length, "op"),
    line: "",
    note: "",
    members: [],
  };
}

function opRow(op, figures, members = []) {
  const { order, name, kind, line, period } = op;
  return { ...figures, op, id: `op-${order}`, order, name, kind, line, period, role: op.facets.role, members };
}

// An op of which only a part matches has the figures of that part, so that the rows always add up.
function listed(some, matches) {
  return some.flatMap((op) => {
    const members = listed(op.members, matches);
    if (!matches(op) && !members.length) return [];
    const parts = [...(matches(op) && op.own_share ? [op] : []), ...members.flatMap((row) => row.parts)];
    const isWhole = matches(op) && members.length === op.members.length && members.every((row) => row.isWhole);
    const figures = { ...total(parts), ...(isWhole ? { ...op, note: op.plan_text } : { note: "only the part that matches" }) };
    if (isWhole && !parts.length) figures.note = "on the side that is not timed";
    return [{ ...opRow(op, figures, members), parts, isWhole }];
  });
}

function pathOf(op, by) {
  if (by === "module") return op.system_task ? [op.system_task] : (op.module || "(the model itself)").split(".");
  if (by === "line") return [op.system_task || op.line || "(unknown)"];
  return [/^\d+$/.test(op.facets[by]) ? `${by} ${op.facets[by]}` : op.facets[by]];
}

// A tree of groups by each op's path. A level with a single branch is skipped.
function rolledUp(parts, by, depth = 0) {
  const [branches, leaves] = [new Map(), []];
  for (const op of parts) {
    const path = pathOf(op, by);
    if (path.length === depth) leaves.push(opRow(op, { ...total([op]), note: op.plan_text }));
    else if (branches.has(path[depth])) branches.get(path[depth]).push(op);
    else branches.set(path[depth], [op]);
  }
  const groups = [...branches.values()].map((own) => {
    const path = pathOf(own[0], by);
    let end = depth + 1;
    while (end < path.length && own.every((op) => pathOf(op, by)[end] === path[end])) end++;
    const name = path.slice(0, end).join(".");
    return { ...total(own), id: `${by}-${name}`, name, order: own[0].order, parts: own, members: rolledUp(own, by, end) };
  });
  return [...groups, ...leaves];
}
