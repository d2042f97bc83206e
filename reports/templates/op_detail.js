function opTimeline(op) {
  const steps = data.steps.slice(op.steps[0] - 1, op.steps[1]);
  const canvas = element("canvas", { width: 1520, height: 192 });
  const pen = canvas.getContext("2d");
  const colours = getComputedStyle(document.documentElement);
  const scale = canvas.width / (sum(steps, stepLength) || 1);
  let x = 0;
  for (const step of steps) {
    const height = canvas.height / step.busy.length;
    for (const phase of STEP_PHASES) {
      const width = step[phase] * scale;
      const isShared = phase === "sync" || phase === "host";
      pen.fillStyle = colours.getPropertyValue(`--${phase}`);
      step.busy.forEach((busy, band) => pen.fillRect(x, band * height, isShared ? width : (width * busy) / 100, height));
      x += width;
    }
  }
  return canvas;
}

function spelledOut(value) {
  if (Array.isArray(value)) return `[${value.map(spelledOut).join(", ")}]`;
  if (value === null) return "none";
  if (typeof value !== "object") return String(value);
  return Object.entries(value).map(([key, part]) => `${key.replaceAll("_", " ")} ${spelledOut(part)}`).join(", ");
}

function opDetail(op) {
  const lines = (texts) => [...new Set(texts)].map((text) => element("div", {}, text));
  const facts = {
    Cycles: [PHASES.map((phase) => `${phase} ${number(op.cycles_by_phase[phase])}`).join(", ")],
    MACs: op.macs ? [number(op.macs)] : [],
    Energy: op.energy ? [op.energy] : [],
    Timeline: op.steps[0] ? [opTimeline(op), `Steps ${op.steps.join(" to ")}. Tiles run down, and time to the right.`] : [],
    Tiles: [op.tiles.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(", ") || "none"],
    Plan: lines(Object.entries(op.plan).map(([key, value]) => `${key.replaceAll("_", " ")}: ${spelledOut(value)}`)),
    Source: lines(op.origins.map((origin) => `${origin.op}${origin.module && ` in ${origin.module}`}, at ${origin.source}`)),
  };
  const entries = Object.entries(facts).filter(([, parts]) => parts.length);
  return element("dl", {}, ...entries.flatMap(([term, parts]) => [element("dt", {}, term), element("dd", {}, ...parts)]));
}
