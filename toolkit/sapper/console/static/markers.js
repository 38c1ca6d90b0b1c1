// Draws alarms and missed mines on the plan. The shape is the kind; the fill and symbol, the status.

import { getPalette } from "./canvas.js";

const CORNERS = {
  anomaly: [[-0.9, -0.9], [0.9, -0.9], [0.9, 0.9], [-0.9, 0.9]],
  wire: [[0, -1.2], [1.2, 0], [0, 1.2], [-1.2, 0]],
  missed: [[0, -1.1], [1.1, 0.9], [-1.1, 0.9]],
};

// Colours are palette names, or "kind" for the kind's own. As `.shape` in theme.css.
const STATUS_STYLES = {
  open: { stroke: "kind", fill: "kind" },
  missed: { stroke: "kind", fill: "kind" },
  draft: { stroke: "accent", fill: "panel", symbol: "?", symbolColour: "accent" },
  acknowledged: { stroke: "kind" },
  marked: { stroke: "kind", fill: "panel", symbol: "M", symbolColour: "kind" },
  mine: { stroke: "kind", fill: "ink", symbol: "!", symbolColour: "panel" },
  false_alarm: { stroke: "muted", fill: "panel", symbol: "×", symbolColour: "muted" },
  other: { stroke: "ink", fill: "panel", symbol: "?", symbolColour: "ink" },
};

export function strokePath(context, strokeStyle, lineWidth) {
  Object.assign(context, { strokeStyle, lineWidth }).stroke();
}

function traceShape(context, kind, x, y, radius) {
  context.beginPath();
  if (CORNERS[kind]) for (const [dx, dy] of CORNERS[kind]) context.lineTo(x + radius * dx, y + radius * dy);
  else context.arc(x, y, radius, 0, 2 * Math.PI);
  context.closePath();
}

/** `toPixel({ along_m, across_m })` gives [x, y]. */
export function drawMarker(surface, item, toPixel, { radius, isSelected, label }) {
  const { context } = surface;
  const palette = getPalette();
  const style = STATUS_STYLES[item.status];
  const getColour = (name) => palette[name === "kind" ? item.kind : name] ?? palette.mine;
  const [x, y] = toPixel(item);
  if (item.ends_m) {
    context.beginPath();
    for (const index of [0, 2]) context.lineTo(...toPixel({ along_m: item.ends_m[index], across_m: item.ends_m[index + 1] }));
    strokePath(context, palette.panel, 8);
    strokePath(context, getColour(style.stroke), 4);
  }
  if (isSelected) {
    traceShape(context, "mine", x, y, radius + 10);
    strokePath(context, palette.panel, 7);
    strokePath(context, palette.accent, 3);
  }
  traceShape(context, item.kind ?? "missed", x, y, radius);
  strokePath(context, palette.panel, 7);
  if (style.fill) Object.assign(context, { fillStyle: getColour(style.fill) }).fill();
  strokePath(context, getColour(style.stroke), 3);
  if (style.symbol) surface.drawText(style.symbol, x, y + (item.kind ? 1 : 3), "center", getColour(style.symbolColour), `bold ${radius + 3}px`);
  if (label) surface.drawLabel(label, x - radius - (isSelected ? 15 : 7), y + 1, "right", "bold 16px");
}
