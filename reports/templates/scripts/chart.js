/* A chart that can be pointed at, zoomed, and used by keyboard. Its items are numbered up to `count`. Of `spec`:
   box(item) is where one is, and find(x, y, surface) which one is at a point. With `takesNearest` after those, it may be one beside it.
   describe(item) gives its `lines` of text, and perhaps a `link`.
   The keyboard starts at the item `first`, and `hasRows` lets it move up and down. */
function chart(container, spec) {
  const [x, y] = [new Axis(spec.x), new Axis(spec.y)];
  const surface = new Surface(x, y);
  const cursor = element("div", { className: "cursor", hidden: true });
  const zooms = x.zooms || y.zooms;
  const ariaLabel = `${spec.title}. Arrow keys move${zooms ? ", plus and minus zoom" : ""}, and Enter opens.`;
  const area = element("div", { className: "area", tabIndex: 0, role: "application", ariaLabel }, surface.canvas, surface.labels, cursor);
  let current = spec.first ?? 0;
  if (container.id) area.id = `${container.id}-area`;
  area.style.height = `${spec.height}px`;

  function ticksAcross(room) {
    const ticks = spec.ticks?.(x, room) ?? x.ticks(room);
    return ticks.every((value) => 7.5 * x.format(value, x.span).length + 14 <= room) ? ticks : ticksAcross(1.2 * room);
  }

  function draw() {
    if (!area.clientWidth) return;
    surface.clear(area.clientWidth, area.clientHeight);
    for (const value of ticksAcross(56)) surface.place("tick across", x.format(value, x.span), [x.pixel(value), y.length]);
    for (const value of y.ticks(spec.tickRoom ?? 36)) surface.place("tick down", y.format(value), [0, y.pixel(value)]);
    spec.draw(surface);
    area.classList.toggle("zoomed", x.isZoomed || y.isZoomed);
    cursor.hidden = true;
  }

  // Gives the middle of the item, in pixels.
  function mark() {
    const [left, top, width, height] = surface.pixels(spec.box(current));
    cursor.hidden = false;
    cursor.style = `left: ${left}px; top: ${top}px; width: ${width}px; height: ${height}px`;
    return [left + width / 2, top + height / 2];
  }

  function explain([across, down] = mark()) {
    const frame = area.getBoundingClientRect();
    showPointer(spec.describe(current).lines.join("\n"), frame.left + across, frame.top + down);
  }

  function hide() {
    cursor.hidden = true;
    hidePointer();
  }

  function zoom(factor, [across, down] = [x.length / 2, y.length / 2]) {
    x.zoom(factor, across);
    y.zoom(factor, down);
    draw();
  }

  function pan(across, down) {
    x.pan(across);
    y.pan(down);
    draw();
  }

  function moveTo(item) {
    current = clamp(item ?? current, 0, spec.count - 1);
    const [left, right, top, bottom] = spec.box(current);
    x.reveal(left, right);
    y.reveal(top, bottom);
    draw();
  }

  function open() {
    const { link } = spec.describe(current);
    if (link) follow(link);
  }

  const placeOf = (event) => {
    const frame = area.getBoundingClientRect();
    return [event.clientX - frame.left, event.clientY - frame.top];
  };

  // Whether there is an item.
  function pointAt(event) {
    const place = placeOf(event);
    const item = spec.find(x.value(clamp(place[0], 0, x.length - 0.01)), y.value(clamp(place[1], 0, y.length - 0.01)), surface);
    area.classList.toggle("linked", item !== undefined && !!spec.describe(item).link);
    if (item === undefined) return hide();
    current = item;
    mark();
    explain(place);
    return true;
  }

  let drag = null;
  let tapped = null; // a finger cannot hover, so its first tap only points
  area.onpointerdown = (event) => {
    drag = { place: placeOf(event), hasMoved: false, isTouch: event.pointerType === "touch" };
    area.setPointerCapture(event.pointerId);
  };
  area.onpointermove = (event) => {
    if (!drag || !area.hasPointerCapture(event.pointerId)) return pointAt(event);
    const place = placeOf(event);
    const shift = place.map((pixel, n) => drag.place[n] - pixel);
    if (!drag.hasMoved && Math.hypot(...shift) < 5) return;
    drag = { place, hasMoved: true };
    if (!x.isZoomed && !y.isZoomed) return pointAt(event);
    hide();
    pan(...shift);
  };
  area.onclick = (event) => {
    if (drag?.hasMoved) return;
    const place = placeOf(event);
    if (!drag?.isTouch) return pointAt(event) && open();
    if (tapped && !cursor.hidden && Math.hypot(...place.map((pixel, n) => pixel - tapped[n])) < 24) return open();
    tapped = pointAt(event) && place;
  };
  area.onpointerleave = (event) => event.pointerType === "touch" || hide();
  area.onblur = hide;
  // The wheel alone still scrolls the page. A pinch on a touchpad arrives with Ctrl.
  area.onwheel = (event) => {
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (zooms && (event.ctrlKey || event.metaKey)) zoom(2 ** clamp(-event.deltaY / 100, -1, 1), placeOf(event));
    else if (x.isZoomed && sideways) pan(sideways, 0);
    else return;
    event.preventDefault();
    pointAt(event);
  };

  function changeRow(rows) {
    const [left, right, top, bottom] = spec.box(current);
    moveTo(spec.hasRows ? spec.find((left + right) / 2, (top + bottom) / 2 + rows, surface, true) : current + rows);
  }

  const tenth = () => Math.ceil((spec.hasRows ? Math.abs(y.span) : spec.count) / 10);
  const keys = {
    ArrowLeft: () => moveTo(current - 1),
    ArrowRight: () => moveTo(current + 1),
    ArrowUp: () => changeRow(-1),
    ArrowDown: () => changeRow(1),
    PageUp: () => changeRow(-tenth()),
    PageDown: () => changeRow(tenth()),
    Home: () => moveTo(0),
    End: () => moveTo(spec.count - 1),
    "+": () => zoom(2, mark()),
    "=": () => zoom(2, mark()),
    "-": () => zoom(1 / 2, mark()),
    0: () => zoom(0),
    Enter: open,
  };
  area.onkeydown = (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
    if (document.activeElement === area) explain();
  };
  area.onfocus = () => {
    if (!area.matches(":focus-visible")) return;
    const [, , width, height] = surface.pixels(spec.box(current));
    const isOutOfView = (x.isZoomed && !width) || (y.isZoomed && !height);
    moveTo(isOutOfView ? spec.find(x.value(x.length / 2), y.value(y.length / 2), surface, true) : current);
    explain();
  };

  const button = (text, title, factor) => element("button", { type: "button", title, ariaLabel: title, onclick: () => zoom(factor) }, text);
  const buttons = [button("+", "Zoom in", 2), button("\u2212", "Zoom out", 1 / 2), button("All", "Show all", 0)];
  const legend = Object.entries(spec.keys ?? {}).map(([name, colour]) => element("span", {}, swatch(colour), spaced(name)));
  const hint = element("span", { className: "faint wide" }, "Ctrl + wheel zooms, and dragging pans");
  container.append(
    element("header", {}, element("h3", {}, spec.title), zooms ? element("span", { className: "zoom" }, hint, ...buttons) : ""),
    element("div", { className: "keys" }, ...legend),
    area,
    element("div", { className: "axis-name" }, x.label),
  );
  new ResizeObserver(draw).observe(area);
}
