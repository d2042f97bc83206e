// Where a chart draws: shapes on a canvas, and text as elements, which keep their size and follow the theme.
// A box is [left, right, top, bottom], in the values of the axes.
class Surface {
  constructor(x, y) {
    const canvas = element("canvas");
    Object.assign(this, { x, y, canvas, pen: canvas.getContext("2d"), labels: element("div", { ariaHidden: "true" }) });
  }

  clear(width, height) {
    [this.x.length, this.y.length] = [width, height];
    [this.canvas.width, this.canvas.height] = [width, height].map((pixels) => Math.round(pixels * devicePixelRatio));
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.labels.replaceChildren();
  }

  // As left, top, width and height of what is visible.
  pixels([left, right, top, bottom]) {
    const within = (axis, value) => clamp(axis.pixel(value), 0, axis.length);
    const [x, y] = [within(this.x, left), within(this.y, top)];
    return [x, y, within(this.x, right) - x, within(this.y, bottom) - y];
  }

  // On whole pixels, so that neighbours leave no seam and nothing is too thin to see.
  fill(colour, box, inset = 0) {
    const [x, y, width, height] = this.pixels(box);
    if (width <= 0 || height <= 0) return;
    const snap = (pixel) => Math.round(pixel * devicePixelRatio) / devicePixelRatio;
    const [left, top, gap] = [snap(x), snap(y), width > 4 * inset ? inset : 0];
    this.pen.fillStyle = colour;
    this.pen.fillRect(left, top, Math.max(1, snap(x + width) - left - gap), Math.max(1, snap(y + height) - top));
  }

  dot(colour, x, y, radius) {
    Object.assign(this.pen, { fillStyle: colour, strokeStyle: "white" });
    this.pen.beginPath();
    this.pen.arc(this.x.pixel(x), this.y.pixel(y), radius, 0, 2 * Math.PI);
    this.pen.fill();
    this.pen.stroke();
  }

  place(className, text, pixels) {
    const style = ["left", "top", "width", "height"].slice(0, pixels.length).map((side, n) => `${side}: ${pixels[n]}px`);
    this.labels.append(element("div", { className, style: style.join(";") }, element("bdi", {}, text)));
  }

  // The text is left out unless so many letters fit.
  label(className, text, box, letters = text.length) {
    const pixels = this.pixels(box);
    if (pixels[2] >= 7 * letters + 2 && pixels[3] >= 11) this.place(`label ${className}`, text, pixels);
  }
}
