function pipelineChart(container, { title, cut, resumed, gap, width, colours, periods, boxes: columns }) {
  const boxes = records(columns); // by chip, and then by start
  if (!boxes.length) return container.parentElement.remove();
  const height = Math.min(32 * data.chips, 480);
  const top = -0.5 - (22 * data.chips) / height;
  const trueCycle = (place) => (place <= cut ? place : place - gap + resumed - cut);
  const boxOf = ({ start, cycles, chip }) => [start, start + cycles, chip - 0.4, chip + 0.4];
  const firstOfChip = new Map(boxes.map(({ chip }, item) => [chip, item]).reverse());

  chart(container, {
    title,
    keys: colours,
    height: height + 22,
    tickRoom: 18,
    hasRows: true,
    x: {
      range: [0, width],
      least: 50,
      label: "Cycles from the start of the call",
      format: (place, span) => cycleTick(trueCycle(place), span),
    },
    ticks(x, room) {
      const early = x.ticks(room).filter((place) => place <= cut);
      const isClear = (place) => place > cut + gap && !early.some((own) => x.pixel(place) - x.pixel(own) < room);
      return [...early, ...x.ticks(room, resumed - cut - gap).filter(isClear)];
    },
    y: { range: [top, data.chips - 0.5], least: 24, format: (chip) => (chip >= 0 ? `chip ${chip}` : "") },
    count: boxes.length,
    draw(surface) {
      for (const box of boxes) {
        surface.fill(colours[box.kind], boxOf(box), 1);
        if (box.is_numbered) surface.label(box.kind === "slowest stage" ? "on-dark" : "on-light", `${box.iteration}`, boxOf(box));
      }
      for (const [name, start, end] of periods) {
        if (surface.x.first < start && start < surface.x.last) surface.place("divider", "", [surface.x.pixel(start), 0]);
        surface.label("", name, [start, end, top, -0.5], Math.min(name.length, 10));
      }
      surface.label("", "\u2026", [cut, cut + gap, -0.5, data.chips - 0.5]);
    },
    box: (item) => boxOf(boxes[item]),
    find(place, row, { x }, takesNearest) {
      const chip = clamp(Math.round(row), 0, data.chips - 1);
      let [nearest, least] = [undefined, takesNearest ? Infinity : x.value(2) - x.value(0)];
      for (let item = firstOfChip.get(chip); boxes[item]?.chip === chip; item++) {
        const distance = Math.abs(place - clamp(place, ...boxOf(boxes[item]).slice(0, 2)));
        if (distance < least) [nearest, least] = [item, distance];
      }
      return nearest;
    },
    describe(item) {
      const { kind, chip, stage, iteration, start, cycles } = boxes[item];
      const { name, selection } = data.stages[stage];
      const what = kind === "link" ? `The link to ${name}` : `${name[0].toUpperCase()}${name.slice(1)}`;
      const when = `${number(cycles)} cycles, from ${number(trueCycle(start + cycles) - cycles)}`;
      const lines = [`${what}, on chip ${chip}`, `iteration ${number(iteration)}${kind.startsWith("waiting") ? `, ${kind}` : ""}`, when];
      return { lines, link: addressOf("ops", kind === "link" ? { ...selection, kind } : selection) };
    },
  });
}

function chipsChart(container) {
  const firsts = Array.from({ length: data.chips }, (_, chip) => chip * data.tiles);
  const fullest = firsts.map((first) => fullestOf(peakByTile, first, first + data.tiles - 1));
  const means = firsts.map((first) => sum(peakByTile.slice(first, first + data.tiles), Number) / data.tiles);
  stackChart(container, {
    title: "The fullest tile of each chip",
    height: 220,
    layers: Object.fromEntries(Object.entries(memory.by_tile).map(([kind, sizes]) => [kind, fullest.map((tile) => sizes[tile])])),
    limit: memory.limit,
    unit: "Chip",
    gap: 2,
    describe: (chip) => ({
      name: `Chip ${chip}, tile ${fullest[chip]}`,
      more: [`its average tile: ${size(means[chip])}`],
      link: tileLink(fullest[chip]),
    }),
    drawMore: (surface) => means.forEach((mean, chip) => surface.dot("black", chip, mean, clamp(surface.x.length / surface.x.span / 3, 2, 4))),
  });
}

if (byId("pipeline-plot")) pipelineChart(byId("pipeline-plot"), data.pipeline);
if (byId("chips-plot")) chipsChart(byId("chips-plot"));

// In a long table of stages, the slowest starts in view.
const slowestRow = document.querySelector("#stages tr:has(b)");
if (slowestRow?.rowIndex > 8) byId("stages").parentElement.scrollTop = slowestRow.offsetTop - 4 * slowestRow.offsetHeight;
