// An item is one tile in one op's row.
function tileMapChart(container) {
  const { tiles, tile_map_colours: colours } = data;
  const parts = (item) => [ops[Math.floor(item / tiles)], item % tiles];
  const classes = new Set(ops.map((op) => op.tile_map_class));
  container.classList.add("named-rows");
  chart(container, {
    title: "The tiles that each op computes on",
    keys: Object.fromEntries(Object.entries(colours).filter(([name]) => classes.has(name))),
    height: Math.min(18 * ops.length, 630),
    tickRoom: 17,
    hasRows: true,
    x: { range: [-0.5, tiles - 0.5], label: data.chips > 1 ? "Tile, counted on the op's chip" : "Tile" },
    y: { range: [-0.5, ops.length - 0.5], least: 35, format: (row) => ops[row]?.name ?? "" },
    count: ops.length * tiles,
    draw(surface) {
      const half = surface.y.length / surface.y.span > 5 ? 0.4 : 0.5;
      ops.forEach((op, row) => {
        for (const [first, last] of op.tiles) {
          surface.fill(colours[op.tile_map_class], [(first % tiles) - 0.5, (last % tiles) + 0.5, row - half, row + half]);
        }
      });
    },
    box(item) {
      const [{ order }, tile] = parts(item);
      return [tile - 0.5, tile + 0.5, order - 0.5, order + 0.5];
    },
    find: (tile, row) => clamp(Math.round(row), 0, ops.length - 1) * tiles + Math.round(tile),
    describe(item) {
      const [op, onChip] = parts(item);
      const tile = op.facets.chip * tiles + onChip;
      return { lines: [op.name, opFigures(op), `${tileName(tile)}: ${isAmong(tile, op.tiles) ? "in use" : "idle"}`], link: op.link };
    },
  });
}

function rooflineChart(container, { peaks, bandwidth, intensities: [left, right], rates: [bottom, top], keys, dots: columns }) {
  const dots = records(columns);
  const format = (value) => (value < 1 ? `${+value.toPrecision(1)}` : number(value));
  chart(container, {
    title: "Multiply-accumulates per cycle",
    keys,
    height: 340,
    x: { range: [left, right], isLog: true, format, label: "Multiply-accumulates for each byte exchanged" },
    y: { range: [top, bottom], isLog: true, format },
    count: dots.length,
    first: dots.findIndex((dot) => dot.rank === 1),
    draw(surface) {
      const { x, y, pen } = surface;
      Object.assign(pen, { strokeStyle: "#778292", lineWidth: 2 });
      for (const peak of peaks) {
        for (const point of [[left, left * bandwidth], [peak / bandwidth, peak], [right, peak]]) pen.lineTo(x.pixel(point[0]), y.pixel(point[1]));
        pen.stroke();
        pen.beginPath();
        surface.place("roof", `matrix units: ${number(peak)}`, [0, y.pixel(peak), x.length]);
      }
      Object.assign(pen, { lineWidth: 0.7, globalAlpha: 0.75 });
      for (const dot of dots) surface.dot(dot.colour, dot.intensity, dot.rate, 0.7 * Math.sqrt(dot.area));
      for (const dot of dots.filter((own) => own.rank)) surface.place("rank", `${dot.rank}`, [x.pixel(dot.intensity), y.pixel(dot.rate)]);
    },
    box: (item) => [dots[item].intensity, dots[item].intensity, dots[item].rate, dots[item].rate],
    find(intensity, rate, { x, y }) {
      const distances = dots.map((dot) => Math.hypot(x.pixel(dot.intensity) - x.pixel(intensity), y.pixel(dot.rate) - y.pixel(rate)));
      const least = distances.reduce((a, b) => Math.min(a, b));
      return least < 16 ? distances.indexOf(least) : undefined;
    },
    describe(item) {
      const op = ops[dots[item].row];
      return { lines: [op.name, opFigures(op), `${percent(op.utilisation)} of peak`], link: op.link };
    },
  });
}

if (ops.length) tileMapChart(byId("tiles-plot"));
else byId("tiles-plot").parentElement.replaceChildren("The model has no ops.");
if (data.roofline) rooflineChart(byId("roofline-plot"), data.roofline);
