// The lane from above. The vehicle drives to the right, so its left side is at the top.

import { Surface, computeTicks, getPalette } from "./canvas.js";
import { $ } from "./dom.js";
import { drawMarker, strokePath } from "./markers.js";

const HEAT_ROWS_PER_CHANNEL = 4;
const MIN_GAP_PX = 2;
const DRAG_THRESHOLD_PX = 10;
const MARKER_TAP_RADIUS_PX = 32; // for a gloved finger
const PATCH_TAP_RADIUS_PX = 10;
const MAX_LABEL_COUNT = 60;

export class Plan {
  #heatRows = null;

  /** `onTap(point, gapPoint)` gets a point inside the nearest ground that is not examined, if any. */
  constructor(view, onResize, onTap) {
    this.view = view;
    this.onTap = onTap;
    this.surface = new Surface($("plan"), 2, 22, onResize);
    this.#addPointerListeners($("plan"));
  }

  draw() {
    const { view, surface } = this;
    if (!surface.beginFrame(view.startM, view.endM)) return;
    const palette = getPalette();
    // Patterns move with the ground.
    const shift = new DOMMatrix().translate(Math.round(surface.toX(0)) % 8, 0);
    for (const pattern of Object.values(palette.patterns)) pattern.setTransform(shift);
    surface.drawClipped(() => {
      // Ground is hatched until the daemon reports on it.
      for (const style of [palette.not_examined, palette.patterns.not_examined]) {
        surface.fillRect(style, surface.left, surface.top, surface.right, surface.bottom);
      }
      if (!view.lane) return;
      const journalled = view.lane.listPatches(view.startM, view.endM);
      // The first pass's provisional gaps are already hatched; a later pass's must not hide coverage.
      const patches = [...view.provisionalPatches.filter((patch) => patch.state !== "not_examined"), ...journalled];
      this.#fillPatches(patches, "examined", palette.examined);
      this.#fillPatches(patches, "degraded", palette.degraded);
      this.#drawHeat();
      this.#fillPatches(patches, "degraded", palette.patterns.degraded);
      this.#fillPatches(patches, "not_examined", palette.not_examined);
      this.#fillPatches(patches, "not_examined", palette.patterns.not_examined);
      this.#drawSelectedGround();
      this.#drawVehicle();
      this.#drawMarkers();
    });
    if (view.lane) this.#drawAxes();
  }

  #toY(rightM) {
    const { top, bottom } = this.surface;
    return top + (bottom - top) * (0.5 + rightM / (2 * this.view.lane.halfWidthM));
  }

  #toPixel(point) {
    return [this.surface.toX(point.along_m), this.#toY(this.view.lane.toRightM(point.across_m))];
  }

  /** Returns [left, top, right, bottom]. */
  #toBox({ fromM, toM, lowM, highM }) {
    const { surface, view } = this;
    const [top, bottom] = [lowM, highM].map((m) => Math.round(this.#toY(view.lane.toRightM(m)))).sort((a, b) => a - b);
    return [Math.round(Math.max(surface.toX(fromM), 0)), top, Math.round(Math.min(surface.toX(toM), surface.width)), bottom];
  }

  #fillPatches(patches, state, style) {
    const minWidth = state === "examined" ? 0 : MIN_GAP_PX;
    for (const patch of patches) {
      if (patch.state !== state) continue;
      const [left, top, right, bottom] = this.#toBox(patch);
      const isTooThinToHatch = state === "not_examined" && right - left < 2 * MIN_GAP_PX;
      this.surface.fillRect(isTooThinToHatch ? getPalette().ink : style, left, top, Math.max(right, left + minWidth), bottom);
    }
  }

  #drawHeat() {
    const { lane } = this.view;
    if (!lane.imagery.grid) return;
    if (this.#heatRows?.strips !== lane.strips) this.#heatRows = { strips: lane.strips, rows: computeHeatRows(lane) };
    const { rows } = this.#heatRows;
    const ramp = getPalette().heat;
    this.surface.drawCells(lane.imagery.grid.step_m, HEAT_ROWS_PER_CHANNEL * lane.strips.length, (cell, pixels, offset, stride) => {
      const heat = lane.imagery.getHeat(cell);
      if (!heat[0]) return false;
      for (const { row, channel, neighbour, weight } of rows) {
        pixels[offset + row * stride] = ramp[Math.round(heat[channel] + weight * (heat[neighbour] - heat[channel]))];
      }
      return true;
    });
  }

  #drawSelectedGround() {
    const patch = this.view.selection;
    if (patch?.itemType !== "ground") return;
    const { context } = this.surface;
    const [left, top, right, bottom] = this.#toBox({ fromM: patch.from_m, toM: patch.to_m, lowM: patch.low_m, highM: patch.high_m });
    context.beginPath();
    context.rect(left - 2, top, right - left + 4, bottom - top);
    strokePath(context, getPalette().accent, 3);
  }

  #drawVehicle() {
    const { surface, view } = this;
    const { accent, panel, ink } = getPalette();
    const [leftM, rightM] = view.lane.strips[view.channel];
    const y = Math.round(this.#toY((leftM + rightM) / 2));
    surface.context.globalAlpha = 0.45;
    surface.fillRect(accent, surface.left, y, surface.right, y + 1);
    surface.context.globalAlpha = 1;
    if (view.arrayM == null) return;
    const x = surface.toX(view.arrayM);
    surface.fillRect(panel, x - 5, surface.top, x + 5, surface.bottom);
    surface.fillRect(accent, x - 3, surface.top, x + 3, surface.bottom);
    const wheelsX = surface.toX(view.arrayM - view.lane.wheelsBehindArrayM);
    for (let top = surface.top; top < surface.bottom; top += 14) surface.fillRect(ink, wheelsX - 1, top, wheelsX + 1, top + 8);
    surface.drawLabel("wheels", wheelsX - 5, surface.top + 10, "right", "bold 13px");
  }

  #listVisibleItems() {
    const { lane, startM, endM } = this.view;
    const overlaps = (fromM, toM) => Math.max(fromM, toM) > startM - 1 && Math.min(fromM, toM) < endM + 1;
    const isVisible = ({ along_m: alongM, ends_m: endsM }) => overlaps(alongM, alongM) || (endsM && overlaps(endsM[0], endsM[2]));
    return [...lane.listAlarms(), ...lane.listMissedMines()].filter(isVisible);
  }

  #drawMarkers() {
    const { surface, view } = this;
    const items = this.#listVisibleItems();
    if (view.draftPoint?.lane === view.lane) items.push({ ...view.draftPoint, status: "draft" });
    const radius = view.spanM > 20 ? 8 : 12;
    for (const item of items) {
      const label = items.length > MAX_LABEL_COUNT ? "" : `${item.lookalike ? "≈" : ""}${item.id ?? "missed"}`;
      drawMarker(surface, item, (point) => this.#toPixel(point), { radius, isSelected: item === view.selection, label });
    }
  }

  #drawAxes() {
    const { surface, view } = this;
    const { muted } = getPalette();
    for (const alongM of computeTicks(view.startM, view.endM, (surface.right - surface.left) / 75)) {
      const x = surface.toX(alongM);
      surface.fillRect(muted, x - 0.5, surface.bottom, x + 0.5, surface.bottom + 5);
      surface.drawText(`${alongM} m`, x, surface.bottom + 13);
    }
    const { halfWidthM } = view.lane;
    for (const rightM of computeTicks(-halfWidthM, halfWidthM, (surface.bottom - surface.top) / 40)) {
      const y = this.#toY(rightM);
      if (y < surface.top + 6 || y > surface.bottom - 6) continue;
      surface.fillRect(muted, surface.left - 4, y - 0.5, surface.left, y + 0.5);
      const label = rightM ? `${Math.abs(rightM)}${Number.isInteger(rightM) ? " m" : ""} ${rightM < 0 ? "L" : "R"}` : "0";
      surface.drawText(label, surface.left - 7, y, "right");
    }
  }

  #addPointerListeners(canvas) {
    let drag = null;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      drag = { x: event.offsetX, hasMoved: false };
    };
    canvas.onpointermove = ({ offsetX }) => {
      if (!drag || !(drag.hasMoved ||= Math.abs(offsetX - drag.x) > DRAG_THRESHOLD_PX)) return;
      this.view.panBy((drag.x - offsetX) / this.surface.pixelsPerM);
      drag.x = offsetX;
    };
    canvas.onpointerup = (event) => {
      if (drag && !drag.hasMoved && this.view.lane) this.#handleTap(event.offsetX, event.offsetY);
      drag = null;
    };
    canvas.onpointercancel = () => (drag = null);
  }

  #handleTap(x, y) {
    const { view, surface } = this;
    const { lane } = view;
    const getMarkerDistance = (item) => {
      const [itemX, itemY] = this.#toPixel(item);
      return Math.hypot(itemX - x, itemY - y);
    };
    const item = findNearest(this.#listVisibleItems(), getMarkerDistance, MARKER_TAP_RADIUS_PX);
    if (item) return view.selectItem(item);
    const rightM = ((y - surface.top) / (surface.bottom - surface.top) - 0.5) * 2 * lane.halfWidthM;
    const point = { lane, along_m: surface.toAlongM(x), across_m: lane.toAcrossM(rightM) };
    view.update({ tappedPoint: point, channel: lane.findChannel(rightM) });
    const getPatchDistance = (patch) => {
      const [left, top, right, bottom] = this.#toBox(patch);
      return Math.hypot(Math.max(left - x, 0, x - right), Math.max(top - y, 0, y - bottom));
    };
    const gaps = lane.listPatches(view.startM, view.endM).filter((patch) => patch.state !== "examined");
    const gap = findNearest(gaps, getPatchDistance, PATCH_TAP_RADIUS_PX);
    this.onTap(point, gap && { lane, along_m: (gap.fromM + gap.toM) / 2, across_m: (gap.lowM + gap.highM) / 2 });
  }
}

function findNearest(items, getDistance, maxDistance) {
  return items.filter((item) => getDistance(item) < maxDistance).sort((a, b) => getDistance(a) - getDistance(b))[0];
}

/** For each row of the heat image that a channel covers: the two channels to interpolate between. */
function computeHeatRows(lane) {
  const getCentreM = (channel) => (lane.strips[channel][0] + lane.strips[channel][1]) / 2;
  const order = lane.channelsLeftToRight;
  const rowCount = HEAT_ROWS_PER_CHANNEL * lane.strips.length;
  const rows = [];
  for (let row = 0; row < rowCount; row++) {
    const rightM = ((row + 0.5) / rowCount - 0.5) * 2 * lane.halfWidthM;
    const channel = lane.findChannel(rightM);
    if (rightM < lane.strips[channel][0] - 1e-6 || rightM > lane.strips[channel][1] + 1e-6) continue;
    const neighbour = order[order.indexOf(channel) + (rightM > getCentreM(channel) ? 1 : -1)] ?? channel;
    const spacingM = getCentreM(neighbour) - getCentreM(channel);
    rows.push({ row, channel, neighbour, weight: spacingM && (rightM - getCentreM(channel)) / spacingM });
  }
  return rows;
}
