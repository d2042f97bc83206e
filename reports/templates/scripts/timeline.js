const { timeline } = data;

// For each phase, band and pixel: the share of the pixel's time that the band's tiles spend in that phase.
function coverage(shown, x, bands, width) {
  const cover = STEP_PHASES.map(() => new Float32Array(bands * width));
  const column = (cycle) => (x.pixel(cycle) * width) / x.length;
  for (const step of shown.filter((own) => own.end > x.first && own.start < x.last)) {
    let start = step.start;
    STEP_PHASES.forEach((phase, index) => {
      const [left, length] = [column(start), column(start + step[phase]) - column(start)];
      const isForAll = phase === "sync" || phase === "host";
      for (let band = 0; length && band < bands; band++) {
        const right = Math.min(width, left + (isForAll ? length : (length * Math.min(100, step.busy[band])) / 100));
        for (let pixel = Math.max(0, Math.floor(left)); pixel < right; pixel++) {
          cover[index][band * width + pixel] += Math.min(right, pixel + 1) - Math.max(left, pixel);
        }
      }
      start += step[phase];
    });
  }
  return cover;
}

// A pixel has its main phase's colour, fainter for its waiting. Mixed colours would match no legend.
function paintSteps({ x, y, pen, canvas: { width } }, shown) {
  const bands = shown[0].busy.length;
  const cover = coverage(shown, x, bands, width);
  const inks = STEP_PHASES.map((phase) => timeline.colours[phase].match(/\w\w/g).map((hex) => parseInt(hex, 16)));
  const image = new ImageData(width, bands);
  for (let pixel = 0; pixel < bands * width; pixel++) {
    const shares = cover.map((own) => own[pixel]);
    image.data.set(inks[shares.indexOf(Math.max(...shares))], 4 * pixel);
    image.data[4 * pixel + 3] = 255 * sum(shares, Number);
  }
  const picture = element("canvas", { width, height: bands });
  picture.getContext("2d").putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(picture, 0, y.pixel(0), x.length, y.pixel(bands * timeline.tiles_per_band) - y.pixel(0));
}

// Runs of steps for which `key` gives the same.
function runsOf(shown, key) {
  const runs = [];
  for (const step of shown) {
    if (!runs.length || runs.at(-1).key !== key(step)) runs.push({ key: key(step), start: step.start });
    runs.at(-1).end = step.end;
  }
  return runs;
}

function timelineChart(container, shown, { linksOps, drawMore, ...spec }) {
  const [start, end, strip] = [shown[0].start, shown.at(-1).end, (20 * data.tiles) / spec.height];
  const opRuns = runsOf(shown, (step) => step.op);
  const roleRuns = linksOps && "forward" in timeline.colours ? runsOf(shown, (step) => step.op?.facets.role) : [];
  const [top, bottom] = [opRuns.length > 1 ? -strip : 0, data.tiles + (roleRuns.length ? strip / 2 : 0)];
  chart(container, {
    ...spec,
    x: { range: [start, end], least: 50, label: spec.axis, format: cycleTick },
    y: { range: [top, bottom], format: (tile) => (0 <= tile && tile < data.tiles ? `tile ${number(tile)}` : "") },
    count: shown.length,
    draw(surface) {
      paintSteps(surface, shown);
      surface.pen.clearRect(0, surface.y.pixel(data.tiles), surface.x.length, surface.y.length);
      opRuns.forEach((run, n) => {
        surface.fill(n % 2 ? "#8592a366" : "#8592a333", [run.start, run.end, top, 0]);
        surface.label("path", run.key?.name ?? "", [run.start, run.end, top, 0], Math.min(14, run.key?.name.length));
      });
      for (const run of roleRuns) surface.fill(timeline.colours[run.key], [run.start, run.end, data.tiles + strip / 8, bottom]);
      drawMore?.(surface);
    },
    box: (item) => [shown[item].start, shown[item].end, top, bottom],
    find(cycle, tile, surface, takesNearest) {
      const item = shown.findLastIndex((step) => step.start <= cycle);
      return takesNearest || cycle < shown[item]?.end ? item : undefined;
    },
    describe(item) {
      const { op, ...step } = shown[item];
      const phases = STEP_PHASES.filter((phase) => step[phase]).map((phase) => `${phase} ${number(step[phase])}`);
      const own = `Step ${number(step.number)}: ${phases.join(", ")}`;
      return { lines: op ? [op.name, opFigures(op), own] : [own], link: linksOps && op?.link };
    },
  });
}

// The members of a parallel group have no steps of their own, so they show the group's.
function opTimeline(op) {
  const own = op.steps[0] ? steps.slice(op.steps[0] - 1, op.steps[1]).filter((step) => step.end > step.start) : [];
  if (!own.length) return null;
  const shown = own.map((step) => ({ ...step, start: step.start - own[0].start, end: step.end - own[0].start }));
  const isShared = op.parent?.plan.type === "parallel";
  const container = element("div", { className: "chart" });
  const used = STEP_PHASES.filter((phase) => own.some((step) => step[phase]));
  const range = [...new Set(op.steps)].join(" to ");
  timelineChart(container, shown, {
    title: isShared ? `Steps ${range} of its whole group. This member's tiles are framed` : `Step${op.steps[1] > op.steps[0] ? "s" : ""} ${range}`,
    axis: "Cycles from its start",
    height: 130,
    keys: { ...Object.fromEntries(used.map((phase) => [phase, timeline.colours[phase]])), waiting: timeline.keys.waiting },
    drawMore(surface) {
      for (const [first, last] of isShared ? op.tiles : []) {
        surface.place("frame", "", surface.pixels([0, shown.at(-1).end, first % data.tiles, (last % data.tiles) + 1]));
      }
    },
  });
  return container;
}

const drawnSteps = steps.filter((step) => step.is_drawn).sort((a, b) => a.start - b.start);
if (drawnSteps.length) {
  const { title, axis, keys } = timeline;
  timelineChart(byId("timeline-plot"), drawnSteps, { title, axis, keys, height: 320, linksOps: true });
} else {
  byId("timeline-plot").parentElement.replaceChildren("No step takes any time on the chip.");
}
