"""Radar pictures as bytes that a page can draw: the latest traces, and the score heat map.

A cell is a row of the detector's grid, `step_m` long and counted from the lane's start.
"""

from collections import OrderedDict, deque
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from sapper.console.changes import ChangeLog
from sapper.report.evidence import convert_to_greyscale
from sapper_protocol.outbound import Picture
from sapper_workers.layout import BOUNCE, TOP
from sapper_workers.records import I64, U8

TILE_CELLS = 1024  # as in static/imagery.js
MAX_HEAT_BYTES = 64 << 20  # 290 km of 17 channels
RECENT_ROWS = 512
RESIDUAL_FULL_SCALE = 0.3  # of the ground bounce


class PictureRows(NamedTuple):
    version: int
    cells: I64
    traces: U8  # [row, channel, raw samples and then preprocessed ones]
    heat_cells: I64
    heat: U8  # [row, channel]: 1 to 255, with 0 kept for ground with no picture


class PictureStore:
    def __init__(self, changes: ChangeLog) -> None:
        self.version = 0
        self.lane: str | None = None
        self._changes = changes
        self._grid: dict[str, object] = {}
        self._recent_rows: deque[PictureRows] = deque()
        self._row_count = self._heat_bytes = self._dropped_version = 0
        self._tiles: OrderedDict[tuple[str, int], U8] = OrderedDict()

    def add_picture(self, lane: str, picture: Picture) -> None:
        if lane != self.lane:
            self.lane, self._row_count, self._dropped_version = lane, 0, self.version
            self._recent_rows.clear()
        self.version += 1
        grid = {
            "lane": lane,
            "step_m": picture.step_m,
            "interval_ns": picture.interval_ns,
            "raw": picture.raw.shape[2],
            "preprocessed": picture.preprocessed.shape[2],
            "surface": {"raw": BOUNCE, "preprocessed": BOUNCE - TOP},
        }
        if grid != self._grid:
            self._grid = grid
            self._changes.put("grids", lane, grid.copy)
        layers = (picture.raw, picture.preprocessed / RESIDUAL_FULL_SCALE)
        rows = PictureRows(
            self.version,
            np.rint(picture.along_m / picture.step_m).astype(int),
            convert_to_greyscale(np.concatenate(layers, axis=2)),
            np.rint(picture.heat_along_m / picture.step_m).astype(int),
            # The cube root lets scores far under the threshold show.
            (1 + 254 * np.cbrt(picture.heat)).astype(np.uint8),
        )
        self._recent_rows.append(rows)
        self._row_count += len(rows.cells) + 1
        while self._row_count > 2 * RECENT_ROWS and len(self._recent_rows) > 1:
            oldest = self._recent_rows.popleft()
            self._row_count, self._dropped_version = (
                self._row_count - len(oldest.cells) - 1,
                oldest.version,
            )
        self._store_heat(lane, rows)

    def get_rows_since(self, version: int) -> tuple[dict[str, Any] | None, bytes]:
        """Return the rows newer than `version`: a header, and their heat followed by traces."""
        newer = list(takewhile(lambda rows: rows.version > version, reversed(self._recent_rows)))
        if not newer:
            return None, b""
        parts = list(zip(*reversed(newer), strict=True))[1:]
        cells, traces, heat_cells, heat = map(np.concatenate, parts)
        header = {
            "lane": self.lane,
            "cells": cells[-RECENT_ROWS:].tolist(),
            "heat_cells": heat_cells.tolist(),
            "skipped": version < self._dropped_version,
        }
        return header, heat.tobytes() + traces[-RECENT_ROWS:].tobytes()

    def get_tile(self, lane: str, index: int) -> bytes:
        """Return heat as [cell, channel]; empty if no picture of that ground was received."""
        tile = self._tiles.get((lane, index))
        return b"" if tile is None else tile.tobytes()

    def _store_heat(self, lane: str, rows: PictureRows) -> None:
        indices, offsets = np.divmod(rows.heat_cells, TILE_CELLS)
        for index in set(indices.tolist()):
            if (tile := self._tiles.get((lane, index))) is None:
                tile = np.zeros((TILE_CELLS, rows.heat.shape[1]), np.uint8)
                self._tiles[lane, index] = tile
                self._heat_bytes += tile.nbytes
            np.maximum.at(tile, offsets[indices == index], rows.heat[indices == index])
        while self._heat_bytes > MAX_HEAT_BYTES:
            self._heat_bytes -= self._tiles.popitem(last=False)[1].nbytes
