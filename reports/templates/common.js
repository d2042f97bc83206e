const data = JSON.parse(document.getElementById("data").textContent);
const PHASES = ["compute", "exchange", "sync"];
const STEP_PHASES = ["sync", "exchange", "compute", "host"];

const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);
const most = (items, figure) => items.reduce((largest, item) => Math.max(largest, figure(item)), 0);
const number = new Intl.NumberFormat("en-US").format;
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const stepLength = (step) => sum(STEP_PHASES, (phase) => step[phase]);

function size(bytes) {
  const [unit, scale] = [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]].find(([, s]) => bytes >= s) ?? ["B", 1];
  return `${+(bytes / scale).toFixed(1)} ${unit}`;
}

// Strings become text nodes, so a name is never read as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
