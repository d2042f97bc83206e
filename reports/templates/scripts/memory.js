const { memory } = data;
const buffers = records(memory.buffers);
const FURTHEST_LIMIT = 2.5; // times the peak; to show a higher one would flatten everything else
const SNAP_PIXELS = 3;
const LISTED_BUFFERS = 300;

function totalsOf(layers) {
  const lists = Object.values(layers);
  return (lists[0] ?? []).map((_, n) => sum(lists, (sizes) => sizes[n]));
}

function sizesAt(layers, item) {
  const held = Object.entries(layers).filter(([, sizes]) => sizes[item]).sort((a, b) => b[1][item] - a[1][item]);
  return held.map(([kind, sizes]) => `${spaced(kind)} ${size(sizes[item])}`);
}

// Of those from first to last.
function fullestOf(totals, first, last) {
  let fullest = first;
  for (let n = first; n <= last; n++) if (totals[n] > totals[fullest]) fullest = n;
  return fullest;
}

// A column of bytes by category for each item. Where items share a pixel, the fullest stands for them.
function stackChart(container, { layers, limit, marked, markedName, unit, gap = 0, describe, drawMore, ...spec }) {
  const totals = totalsOf(layers);
  if (!totals.length) return container.parentElement.remove();
  const peak = most(totals, Number);
  const showsLimit = limit <= FURTHEST_LIMIT * peak;
  const top = 1.18 * Math.max(peak, showsLimit ? limit : 1);
  const [unitName, scale] = sizeUnit(top / 4);
  const itemAt = (value) => clamp(Math.round(value), 0, totals.length - 1);

  function itemInColumn(x, pixel) {
    const first = itemAt(x.value(pixel));
    return fullestOf(totals, first, Math.max(first, itemAt(x.value(pixel + 1)) - 1));
  }

  function stack(surface, item, left, right) {
    let floor = 0;
    for (const [kind, sizes] of Object.entries(layers)) {
      const box = [left, right, floor + sizes[item], floor];
      if (surface.pixels(box)[3] > 0.1) surface.fill(memory.colours[kind], box, gap);
      floor += sizes[item];
    }
  }

  function draw(surface) {
    const { x, y } = surface;
    if (x.span < x.length) {
      for (let item = itemAt(x.first); item <= itemAt(x.last); item++) stack(surface, item, item - 0.5, item + 0.5);
    } else {
      for (let pixel = 0; pixel < x.length; pixel++) stack(surface, itemInColumn(x, pixel), x.value(pixel), x.value(pixel + 1));
    }
    if (showsLimit) surface.place("limit", `limit ${size(limit)}`, [0, y.pixel(limit), x.length]);
    if (x.first <= marked && marked <= x.last) {
      surface.place(`marker ${x.pixel(marked) < x.length / 2 ? "left" : "right"}`, markedName, [x.pixel(marked), y.pixel(totals[marked])]);
    }
    drawMore?.(surface);
  }

  chart(container, {
    ...spec,
    title: spec.title + (limit && !showsLimit ? ` (the limit of ${size(limit)} is above this scale)` : ""),
    keys: Object.fromEntries(Object.keys(layers).filter((kind) => layers[kind].some(Boolean)).reverse().map((kind) => [kind, memory.colours[kind]])),
    x: { range: [-0.5, totals.length - 0.5], least: 40, label: unit },
    y: { range: [top, 0], unit: scale, format: (bytes) => `${number(bytes / scale)} ${unitName}` },
    count: totals.length,
    first: marked,
    draw,
    box: (item) => [item - 0.5, item + 0.5, top, 0],
    find(value, _, { x }) {
      if (Math.abs(x.pixel(marked) - x.pixel(value)) <= SNAP_PIXELS) return marked;
      return x.span < x.length ? itemAt(value) : itemInColumn(x, Math.floor(x.pixel(value)));
    },
    describe(item) {
      const { name, more = [], link } = describe(item);
      return { lines: [`${name}: ${size(totals[item])}`, ...more, ...sizesAt(layers, item)], link };
    },
  });
}

const peakByTile = totalsOf(memory.by_tile);
const tileLink = (tile) => addressOf("tile", { tile });

stackChart(byId("memory-plot"), {
  title: "Memory of each tile at its fullest",
  height: 280,
  layers: memory.by_tile,
  limit: memory.limit,
  unit: data.chips > 1 ? "Tile, chip after chip" : "Tile",
  marked: memory.fullest.tile,
  markedName: `tile ${memory.fullest.tile}: ${size(peakByTile[memory.fullest.tile])}`,
  describe: (tile) => ({ name: tileName(tile), link: tileLink(tile) }),
});

const overSteps = {
  unit: "Step of the program",
  describe: (step) => ({ name: `Step ${number(step)}`, more: [`in ${stepName(step)}`], link: steps[step - 1]?.op?.link }),
};
stackChart(byId("liveness-plot"), {
  ...overSteps,
  title: `Live memory on tile ${memory.fullest.tile}, the fullest`,
  height: 240,
  layers: memory.live_on_fullest,
  limit: memory.limit,
  marked: memory.fullest.step,
  markedName: "peak",
});
stackChart(byId("passing-plot"), {
  ...overSteps,
  title: "Tensors that come and go, summed over all tiles",
  height: 160,
  layers: memory.live_everywhere,
});

function bufferRow({ name, category, bytes, bytes_per_tile, tile_count, live: [first, last], layer }) {
  const live = first === 0 && last > steps.length ? "all" : [...new Set([first, last])].join(" to ");
  const cell = (className, ...content) => element("td", { className }, ...content);
  return element(
    "tr",
    {},
    cell("name", ...breakable(name)),
    cell("n", size(bytes_per_tile)),
    cell("tight", swatch(memory.colours[category]), spaced(category)),
    ...[size(bytes), number(tile_count), live].map((text) => cell("n", text)),
    cell("prose", ...breakable(layer)),
  );
}

function showTile(tile) {
  const step = memory.step_by_tile[tile] ?? (tile === memory.fullest.tile ? memory.fullest.step : undefined);
  const held = buffers.filter(({ live, tiles }) => live[0] <= step && step <= live[1] && isAmong(tile, tiles));
  const rest = held.sort((a, b) => b.bytes_per_tile - a.bytes_per_tile).slice(LISTED_BUFFERS);
  const inBuffers = (own) => `${size(sum(own, (buffer) => buffer.bytes_per_tile))} in ${counted(own.length, "buffer")}`;
  const lines = held.slice(0, LISTED_BUFFERS).map(bufferRow);
  if (rest.length) lines.push(element("tr", {}, element("td", { colSpan: 7 }, `and ${inBuffers(rest)} that are no larger`)));
  byId("peak-buffers").tBodies[0].replaceChildren(...lines);
  const peak = `${tileName(tile)}${tile === memory.fullest.tile ? ", the fullest," : data.chips > 1 ? "," : ""} needs ${size(peakByTile[tile])}`;
  const op = steps[step - 1]?.op;
  byId("tile-peak").replaceChildren(
    ...(step === undefined
      ? [`${peak}. This profile is from an earlier release, which recorded the buffers of the fullest tile alone.`]
      : [
          `${peak} at step ${number(step)}, in `,
          op ? element("a", { href: op.link }, ...breakable(op.name)) : stepName(step),
          `. Of that, ${inBuffers(held)} is listed here. The rest is code, stack, scratch and gaps.`,
        ]),
  );
}

const tileInput = byId("tile-number");
const isTile = (text) => /^\d+$/.test(text) && +text < peakByTile.length;
tileInput.oninput = () => {
  if (isTile(tileInput.value)) {
    changeSettings("tile", { tile: tileInput.value });
    showTile(+tileInput.value);
  } else {
    byId("tile-peak").replaceChildren(`The tiles have the numbers 0 to ${peakByTile.length - 1}.`);
    byId("peak-buffers").tBodies[0].replaceChildren();
  }
};
views.push(() => {
  tileInput.value = isTile(settings.get("tile")) ? settings.get("tile") : memory.fullest.tile;
  showTile(+tileInput.value);
});
