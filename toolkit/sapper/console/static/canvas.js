// What the plan, the overview and the B-scan share: sizing, the palette and axis ticks.

const MARGIN_PX = { left: 52, right: 68 };
const COLOUR_NAMES = ["panel", "raised", "line", "ink", "muted", "accent", "mine", "anomaly", "wire", "caution", "examined", "degraded", "not_examined"];

let palette = null;

export function invalidatePalette() {
  palette = null;
}

/** The theme's colours, with the ramps and patterns that are made from them. */
export function getPalette() {
  if (palette) return palette;
  const style = getComputedStyle(document.documentElement);
  const getColour = (name) => style.getPropertyValue(`--${name}`);
  palette = Object.fromEntries(COLOUR_NAMES.map((name) => [name, getColour(name)]));
  palette.fontFamily = getComputedStyle(document.body).fontFamily;
  palette.heat = createRamp([0, 1, 2, 3, 4].map((index) => getColour(`heat-${index}`)));
  palette.amplitude = createRamp([getColour("amplitude-low"), getColour("amplitude-high")]);
  palette.patterns = {
    degraded: createPattern(getColour("degraded-pattern"), "M4 4h.1", 2.4),
    not_examined: createPattern(getColour("not_examined-pattern"), "M-2 10L10-2M-2 2L2-2M6 10L10 6", 1.3),
  };
  return palette;
}

/** Returns a pixel for each byte value, with 0 transparent. */
function createRamp(stops) {
  const context = new OffscreenCanvas(256, 1).getContext("2d");
  const gradient = context.createLinearGradient(0, 0, 256, 0);
  stops.forEach((stop, index) => gradient.addColorStop(index / (stops.length - 1), stop));
  context.fillStyle = gradient;
  context.fillRect(1, 0, 255, 1);
  return new Uint32Array(context.getImageData(0, 0, 256, 1).data.buffer);
}

function createPattern(strokeStyle, path, lineWidth) {
  const context = new OffscreenCanvas(8, 8).getContext("2d");
  Object.assign(context, { strokeStyle, lineWidth, lineCap: "round" });
  context.stroke(new Path2D(path));
  return context.createPattern(context.canvas, "repeat");
}

/** A canvas that is drawn in CSS pixels, with a plot area inside its margins. */
export class Surface {
  width = 0;
  height = 0;
  left = MARGIN_PX.left;
  #scratch = new OffscreenCanvas(1, 1).getContext("2d");

  constructor(canvas, top, bottomMargin, onResize) {
    Object.assign(this, { canvas, top, bottomMargin, context: canvas.getContext("2d", { alpha: false }) });
    new ResizeObserver(([{ contentRect }]) => {
      Object.assign(this, { width: contentRect.width, height: contentRect.height });
      onResize();
    }).observe(canvas);
  }

  get right() {
    return this.width - MARGIN_PX.right;
  }

  get bottom() {
    return this.height - this.bottomMargin;
  }

  /** Erases the canvas and sets the range of the lane that it shows. False if it is not visible. */
  beginFrame(fromM, toM) {
    if (this.right <= this.left || this.bottom <= this.top) return false;
    const { canvas, context } = this;
    const [width, height] = [this.width, this.height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.fillRect(getPalette().panel, 0, 0, this.width + 1, this.height + 1);
    Object.assign(this, { fromM, toM, pixelsPerM: (this.right - this.left) / (toM - fromM) });
    return true;
  }

  toX(alongM) {
    return this.left + (alongM - this.fromM) * this.pixelsPerM;
  }

  toAlongM(x) {
    return this.fromM + (x - this.left) / this.pixelsPerM;
  }

  fillRect(style, left, top, right, bottom) {
    this.context.fillStyle = style;
    this.context.fillRect(left, top, right - left, bottom - top);
  }

  drawText(text, x, y, textAlign = "center", fillStyle = getPalette().muted, size = "13px") {
    this.#setFont(textAlign, size).fillStyle = fillStyle;
    this.context.fillText(text, x, y);
  }

  /** Text with a halo, which is legible on any ground. */
  drawLabel(text, x, y, textAlign, size) {
    Object.assign(this.#setFont(textAlign, size), { strokeStyle: getPalette().panel, lineWidth: 4, lineJoin: "round" }).strokeText(text, x, y);
    this.drawText(text, x, y, textAlign, getPalette().ink, size);
  }

  /** Runs `draw` clipped to the plot area, and draws that area's border. */
  drawClipped(draw) {
    const { context } = this;
    const area = [this.left, this.top, this.right - this.left, this.bottom - this.top];
    context.save();
    context.beginPath();
    context.rect(...area);
    context.clip();
    draw();
    context.restore();
    Object.assign(context, { strokeStyle: getPalette().line, lineWidth: 1 });
    context.strokeRect(...area);
  }

  /** Draws a column for each cell in view. `fillColumn(cell, pixels, offset, stride)` returns whether it had data. */
  drawCells(stepM, rowCount, fillColumn) {
    const firstCell = Math.floor(this.fromM / stepM);
    const cellCount = Math.ceil(this.toM / stepM) - firstCell + 1;
    const image = new ImageData(cellCount, rowCount);
    const pixels = new Uint32Array(image.data.buffer);
    let hasData = false;
    for (let index = 0; index < cellCount; index++) hasData = fillColumn(firstCell + index, pixels, index, cellCount) || hasData;
    if (!hasData) return false;
    const scratch = this.#scratch;
    if (scratch.canvas.width < cellCount || scratch.canvas.height !== rowCount) {
      Object.assign(scratch.canvas, { width: cellCount, height: rowCount });
    }
    scratch.putImageData(image, 0, 0);
    const destination = [this.toX((firstCell - 0.5) * stepM), this.top, cellCount * stepM * this.pixelsPerM, this.bottom - this.top];
    this.context.drawImage(scratch.canvas, 0, 0, cellCount, rowCount, ...destination);
    return true;
  }

  #setFont(textAlign, size) {
    return Object.assign(this.context, { font: `${size} ${getPalette().fontFamily}`, textAlign, textBaseline: "middle" });
  }
}

/** Returns up to about `maxCount` round numbers from `low` to `high`. */
export function computeTicks(low, high, maxCount) {
  const minStep = (high - low) / Math.max(maxCount, 1);
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= minStep);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => +((first + index) * step).toFixed(3));
}
