function spelledOut(value) {
  if (Array.isArray(value)) return `[${value.map(spelledOut).join(", ")}]`;
  if (value === null) return "none";
  if (typeof value !== "object") return String(value);
  return Object.entries(value).map(([key, part]) => `${spaced(key)} ${spelledOut(part)}`).join(", ");
}

function opDetail(op) {
  const lines = (texts) => [...new Set(texts)].map((text) => element("div", {}, text));
  const facts = {
    Cycles: [CHIP_PHASES.map((phase) => `${phase} ${number(op.cycles_by_phase[phase])}`).join(", ")],
    Waiting: op.own_waiting ? [`${number(Math.round(op.own_waiting * op.period))} cycles, for the host or off-chip memory`] : [],
    MACs: op.macs ? [number(op.macs)] : [],
    Energy: op.energy ? [op.energy] : [],
    Runs: data.stages.length > 1 ? [`in ${data.stages[op.stage].name}, on chip ${op.facets.chip}`] : [],
    Tiles: [op.tiles.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(", ") || "none"],
    Plan: lines(Object.entries(op.plan).map(([key, value]) => `${spaced(key)}: ${spelledOut(value)}`)),
    Source: lines(op.origins.map((origin) => `${origin.op}${origin.module && ` in ${origin.module}`}, at ${origin.source}`)),
  };
  const entries = Object.entries(facts).filter(([, parts]) => parts.length);
  const list = element("dl", {}, ...entries.flatMap(([term, parts]) => [element("dt", {}, term), element("dd", {}, ...parts)]));
  return element("div", {}, opTimeline(op) ?? "", list);
}
