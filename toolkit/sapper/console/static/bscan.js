// The selected channel's traces over the same range as the plan, and each channel's state.

import { Surface, computeTicks, getPalette } from "./canvas.js";
import { $, createElement, setProperties, setText } from "./dom.js";
import { formatCode, formatOffset, formatSensitivity } from "./format.js";
import { isPositionKnown } from "./status.js";

const POINTER_RANGE_M = 0.3; // an alarm this near the channel's strip gets a pointer

export class BScan {
  #strips = null;

  constructor(view, onResize) {
    this.view = view;
    this.surface = new Surface($("scan"), 2, 10, onResize);
  }

  draw() {
    const { surface, view } = this;
    if (!surface.beginFrame(view.startM, view.endM)) return;
    const { top, bottom, left, right } = surface;
    const { raised, muted } = getPalette();
    const grid = view.lane?.imagery.grid;
    surface.drawClipped(() => {
      surface.fillRect(raised, left, top, right, bottom);
      if (grid && this.#drawTraces(grid)) return this.#drawPointers();
      const message = view.lane ? "Traces are kept only for the latest ground" : "No traces yet";
      surface.drawText(message, (left + right) / 2, (top + bottom) / 2, "center", muted, "15px");
    });
    if (!grid) return;
    const [sampleCount, surfaceSample] = [grid[view.traceKind], grid.surface[view.traceKind] + 0.5];
    for (const timeNs of computeTicks(0, (sampleCount - surfaceSample - 1) * grid.interval_ns, (bottom - top) / 30)) {
      const y = top + ((bottom - top) * (surfaceSample + timeNs / grid.interval_ns)) / sampleCount;
      surface.fillRect(muted, left - 4, y - 0.5, left, y + 0.5);
      surface.drawText(`${timeNs} ns`, left - 7, y, "right");
      if (!timeNs) surface.drawText("surface", right + 8, y, "left");
    }
  }

  /** The channel strip beside the plan, and the B-scan's own controls. */
  renderChannels(health) {
    const { lane, channel: selectedChannel, traceKind } = this.view;
    if (!lane) return;
    if (this.#strips !== lane.strips) this.#createChannels(lane);
    const states = health.lane === lane.id && isPositionKnown(health) ? health.channels : [];
    const describeChannel = (channel) => {
      const [state, reason] = states[channel] ?? [];
      if (!state) return "no data";
      const sensitivity = health.sensitivity[channel];
      const label = state === "examined" ? state : `${formatCode(state)}: ${formatCode(reason)}`;
      return sensitivity == null ? label : `${label}, ${formatSensitivity(sensitivity, health.depth_m[channel])}`;
    };
    [...$("channels").children].forEach((item, channel) => {
      setProperties(item.dataset, { state: states[channel]?.[0] ?? "unknown" });
      setProperties(item, { title: `Channel ${channel}, ${describeChannel(channel)}`, ariaCurrent: `${channel === selectedChannel}` });
    });
    const [lowM, highM] = lane.edgesM[selectedChannel];
    setText("channel-name", `Channel ${selectedChannel} · ${formatOffset(lane, (lowM + highM) / 2)} · ${describeChannel(selectedChannel)}`);
    for (const kind of ["raw", "preprocessed"]) setProperties($(kind), { ariaPressed: `${traceKind === kind}` });
  }

  #createChannels(lane) {
    this.#strips = lane.strips;
    const toPercent = (lengthM) => (50 * lengthM) / lane.halfWidthM;
    const items = lane.strips.map(([leftM, rightM], channel) => {
      const item = createElement("li", "", `${channel}`);
      Object.assign(item.style, { top: `${50 + toPercent(leftM)}%`, height: `${toPercent(rightM - leftM)}%` });
      item.style.setProperty("--row-height", `${toPercent(rightM - leftM)}cqh`);
      item.onclick = () => this.view.update({ channel });
      return item;
    });
    $("channels").replaceChildren(...items);
  }

  #drawTraces(grid) {
    const { lane, channel, traceKind } = this.view;
    const ramp = getPalette().amplitude;
    return this.surface.drawCells(grid.step_m, grid[traceKind], (cell, pixels, offset, stride) => {
      const trace = lane.imagery.getTrace(cell, channel, traceKind);
      if (!trace) return false;
      for (let sample = 0; sample < trace.length; sample++) pixels[offset + sample * stride] = ramp[trace[sample]];
      return true;
    });
  }

  #drawPointers() {
    const { surface, view } = this;
    const { context, top } = surface;
    const palette = getPalette();
    const [lowM, highM] = view.lane.edgesM[view.channel];
    for (const alarm of view.lane.listAlarms()) {
      if (alarm.along_m < view.startM || alarm.along_m > view.endM) continue;
      if (alarm.across_m < lowM - POINTER_RANGE_M || alarm.across_m > highM + POINTER_RANGE_M) continue;
      const pointer = new Path2D(`M${surface.toX(alarm.along_m)} ${top + 13}l-8 -13h16z`);
      Object.assign(context, { fillStyle: palette[alarm.kind], strokeStyle: palette.panel, lineWidth: 1.5 });
      context.fill(pointer);
      context.stroke(pointer);
    }
  }
}
