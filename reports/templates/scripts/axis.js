const cycleTick = (cycle, span) => (cycle && span > 2e6 ? `${number(cycle / 1e6)}M` : number(cycle));

// Maps values to pixels. `range` has the values at the left or top, and at the other end. With `least`, it zooms down to that span.
class Axis {
  constructor({ range, least, label = "", isLog = false, unit = 1, format = number }) {
    const [warp, unwarp] = isLog ? [Math.log10, (power) => 10 ** power] : [Number, Number];
    Object.assign(this, { label, isLog, unit, format, warp, unwarp, whole: range.map(warp), length: 1 });
    this.zooms = least < range[1] - range[0];
    this.least = least;
    [this.first, this.last] = this.whole;
  }

  get span() {
    return this.last - this.first;
  }

  get isZoomed() {
    return this.zooms && this.span < 0.9999 * (this.whole[1] - this.whole[0]);
  }

  pixel(value) {
    return ((this.warp(value) - this.first) / this.span) * this.length;
  }

  value(pixel) {
    return this.unwarp(this.first + (pixel / this.length) * this.span);
  }

  // The value at the pixel stays there.
  zoom(factor, pixel) {
    if (!this.zooms) return;
    const span = clamp(this.span / factor, this.least, this.whole[1] - this.whole[0]);
    this.show(this.value(pixel) - (span * pixel) / this.length, span);
  }

  pan(pixels) {
    if (this.zooms) this.show(this.value(pixels), this.span);
  }

  reveal(low, high) {
    if (this.zooms && (high <= this.first || low >= this.last)) this.show((low + high - this.span) / 2, this.span);
  }

  show(first, span) {
    this.first = clamp(first, this.whole[0], this.whole[1] - span);
    this.last = this.first + span;
  }

  // At least `room` pixels apart, and round once `offset` is added.
  ticks(room, offset = 0) {
    const [low, high] = [Math.min(this.first, this.last), Math.max(this.first, this.last)];
    const apart = ((high - low) * room) / this.length;
    if (this.isLog && apart < Math.log10(2)) {
      const powers = Array.from({ length: Math.ceil(high - low) + 1 }, (_, n) => 10 ** (Math.floor(low) + n));
      return powers.flatMap((power) => [power, 2 * power, 5 * power]).filter((value) => low <= this.warp(value) && this.warp(value) <= high);
    }
    const least = Math.max(1, apart / this.unit);
    const power = 10 ** Math.floor(Math.log10(least));
    const stride = this.unit * power * [1, 2, 5, 10].find((multiple) => multiple * power >= least);
    const [first, last] = [Math.ceil((low + offset) / stride), Math.floor((high + offset) / stride)];
    return Array.from({ length: last - first + 1 }, (_, n) => this.unwarp((first + n) * stride - offset));
  }
}
