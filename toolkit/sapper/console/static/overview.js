// The whole lane in one strip, with every gap and alarm however small, and the range in view.

import { Surface, getPalette } from "./canvas.js";
import { $ } from "./dom.js";
import { formatMetres } from "./format.js";

export class Overview {
  constructor(view, onResize) {
    this.view = view;
    this.surface = new Surface($("overview"), 4, 8, onResize);
    const jumpToPointer = (event) => event.buttons && view.centreOn(this.surface.toAlongM(event.offsetX));
    Object.assign($("overview"), { onpointerdown: jumpToPointer, onpointermove: jumpToPointer });
  }

  draw() {
    const { surface, view } = this;
    const { lane } = view;
    if (!surface.beginFrame(lane?.fromM ?? 0, Math.max(lane?.toM ?? 0, 1)) || !lane) return;
    const { context, top, bottom, left, right } = surface;
    const palette = getPalette();
    const middle = (top + bottom) / 2;
    const patches = Object.groupBy(lane.listPatches(), (patch) => patch.state);
    const alarms = lane.listAlarms().map((alarm) => ({ fromM: alarm.along_m, toM: alarm.along_m }));
    surface.drawClipped(() => {
      surface.fillRect(palette.examined, left, top, right, bottom);
      this.#fillRanges(patches.degraded, palette.caution, bottom - 5, bottom);
      this.#fillRanges(patches.not_examined, palette.ink, middle, bottom);
      this.#fillRanges(alarms, palette.mine, top, middle);
    });
    const viewLeft = Math.min(Math.max(left, surface.toX(view.startM)), right - 4);
    const viewRight = Math.max(Math.min(right, surface.toX(view.endM)), viewLeft + 4);
    Object.assign(context, { strokeStyle: palette.accent, lineWidth: 2.5 });
    context.strokeRect(viewLeft, top - 2, viewRight - viewLeft, bottom - top + 4);
    surface.drawText("Lane", left - 7, middle, "right");
    const lengthM = lane.toM - lane.fromM;
    surface.drawText(lengthM < 1000 ? formatMetres(lengthM, 0) : `${(lengthM / 1000).toFixed(1)} km`, right + 8, middle, "left");
  }

  /** Ranges are merged by pixel column, so that thousands cost no more draws than the strip's width. */
  #fillRanges(ranges = [], style, top, bottom) {
    const { surface } = this;
    const columns = new Uint8Array(Math.ceil(surface.right) + 3);
    for (const { fromM, toM } of ranges) columns.fill(1, surface.toX(fromM) - 1, surface.toX(toM) + 1);
    for (let start = columns.indexOf(1), end; start >= 0; start = columns.indexOf(1, end)) {
      end = columns.indexOf(0, start);
      surface.fillRect(style, start, top, end, bottom);
    }
  }
}
