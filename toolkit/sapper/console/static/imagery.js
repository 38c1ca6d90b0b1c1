// One lane's heat and latest traces, by cell of the detector's grid.

import { sendRequest } from "./connection.js";

const TILE_CELLS = 1024; // as in pictures.py
const MAX_TILE_COUNT = 64;
const RING_CELLS = 2048;

const modulo = (value, size) => ((value % size) + size) % size;

export class Imagery {
  grid = null;
  /** Called when a requested tile has arrived. */
  static onTileLoaded = () => {};
  #tiles = new Map();
  #ring = null;

  constructor(lane) {
    this.lane = lane;
  }

  setGrid(grid) {
    this.grid = grid;
    this.#tiles.clear();
    this.clearTraces();
  }

  clearTraces() {
    this.#ring = null;
  }

  addRows({ cells, heat_cells: heatCells, skipped }, bytes) {
    const channelCount = this.lane.strips.length;
    const rowSize = channelCount * (this.grid.raw + this.grid.preprocessed);
    if (bytes.length !== channelCount * heatCells.length + rowSize * cells.length) return;
    if (skipped) this.#tiles.clear();
    heatCells.forEach((cell, row) => {
      const { heat } = this.#getTile(Math.floor(cell / TILE_CELLS));
      mergeMaximum(heat, modulo(cell, TILE_CELLS) * channelCount, bytes, row * channelCount, channelCount);
    });
    const traces = bytes.subarray(channelCount * heatCells.length);
    this.#ring ??= { cells: new Float64Array(RING_CELLS).fill(NaN), traces: new Uint8Array(RING_CELLS * rowSize) };
    cells.forEach((cell, row) => {
      const slot = modulo(cell, RING_CELLS);
      this.#ring.cells[slot] = cell;
      this.#ring.traces.set(traces.subarray(row * rowSize, (row + 1) * rowSize), slot * rowSize);
    });
  }

  /** A cell's heat on each channel: 1 to 255, or 0 where none was received. */
  getHeat(cell) {
    const index = Math.floor(cell / TILE_CELLS);
    const tile = this.#getTile(index);
    if (!tile.isRequested) this.#fetchTile(index, tile);
    const channelCount = this.lane.strips.length;
    const offset = modulo(cell, TILE_CELLS) * channelCount;
    return tile.heat.subarray(offset, offset + channelCount);
  }

  /** `kind` is "raw" or "preprocessed". Null if that cell is not among the latest. */
  getTrace(cell, channel, kind) {
    const slot = modulo(cell, RING_CELLS);
    if (this.#ring?.cells[slot] !== cell) return null;
    const { raw, preprocessed } = this.grid;
    const offset = (slot * this.lane.strips.length + channel) * (raw + preprocessed) + (kind === "raw" ? 0 : raw);
    return this.#ring.traces.subarray(offset, offset + this.grid[kind]);
  }

  #getTile(index) {
    if (!this.#tiles.has(index)) {
      if (this.#tiles.size >= MAX_TILE_COUNT) this.#tiles.delete(this.#tiles.keys().next().value);
      this.#tiles.set(index, { heat: new Uint8Array(TILE_CELLS * this.lane.strips.length), isRequested: false });
    }
    return this.#tiles.get(index);
  }

  async #fetchTile(index, tile) {
    tile.isRequested = true;
    try {
      const response = await sendRequest(`heat/${this.lane.id}/${index}`);
      const heat = new Uint8Array(await response.arrayBuffer());
      mergeMaximum(tile.heat, 0, heat, 0, heat.length);
      Imagery.onTileLoaded();
    } catch {
      setTimeout(() => (tile.isRequested = false), 2000);
    }
  }
}

function mergeMaximum(target, offset, source, sourceOffset, count) {
  for (let index = 0; index < count; index++) {
    target[offset + index] = Math.max(target[offset + index], source[sourceOffset + index]);
  }
}
