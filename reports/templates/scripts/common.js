const byId = (id) => document.getElementById(id);
const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);
const most = (items, figure) => items.reduce((largest, item) => Math.max(largest, figure(item)), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const number = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const spaced = (name) => name.replaceAll("_", " ");
const sizeUnit = (bytes) => [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]].find(([, scale]) => bytes >= scale) ?? ["B", 1];

function size(bytes) {
  const [unit, scale] = sizeUnit(bytes);
  return `${+(bytes / scale).toFixed(1)} ${unit}`;
}

// Strings become text nodes, so a name is never read as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const breakable = (name) => name.split(/(?<=[./:])(?!\d)/).flatMap((piece) => [piece, element("wbr")]);
const swatch = (colour) => element("span", { className: "swatch", style: `background: ${colour}` });
