"""A stack of convolutions over rows, channels and depth, computed as a stream.

Each layer keeps a ring buffer of the input rows that it spans, so every output is computed once.
Weights and activations are int16, which is twice as fast as float32. The layers are entries of a
table, so one compiled kernel runs every network.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sapper_workers.kernels.jit import inline_kernel, inner_kernel, lean_kernel
from sapper_workers.kernels.layers import Layer, compute_depths
from sapper_workers.kernels.matmul import accumulate_taps, allocate_aligned, store_tile, tile_taps
from sapper_workers.kernels.simd import INT16_MAX, VECTOR_WIDTH, load, store
from sapper_workers.kernels.tile import TILE, fill_tile
from sapper_workers.records import F32, I64

type I16 = NDArray[np.int16]
type I32 = NDArray[np.int32]

ACTIVATION_UNIT = 1 / 256
"""The value of one count of an activation. Activations saturate at 128."""

# Offsets and sizes are in pairs of int16. A row is a blank channel, then the real channels.
_RING = np.dtype([(name, "i8") for name in ("offset", "length", "row_size", "channel_size")])
_STAGE = np.dtype(
    [
        ("source", "i8"),  # index of the ring that it reads
        ("target", "i8"),
        ("rows", "i8"),
        ("first_age", "i8"),  # rows from the newest input to the one under the kernel's first row
        ("age_step", "i8"),
        ("taps", "i8"),  # offset of its [tile, tap, position] in `_Plan.taps`
        ("tiles", "i8"),
        ("taps_per_tile", "i8"),
        ("run_length", "i8"),  # contiguous pairs at each tap
        ("weights", "i8"),  # offset of its [block, row, tap, run, lane] in `_Plan.weights`
        ("bias", "i8"),  # offset in `_Plan.bias` and `_Plan.gain`
        ("width", "i8"),
        ("active_width", "i8"),  # later units are always zero, and are not computed
        ("floor", "f4"),
    ],
    align=True,
)


class _Plan(NamedTuple):
    stages: NDArray[np.void]  # of _STAGE: the layers, then the rotated layers if there are any
    rings: NDArray[np.void]  # of _RING: the input, then each stage's output
    taps: I64
    weights: I32  # in pairs
    bias: I32
    gain: F32  # from a sum to counts
    pairs: I32  # the memory of all rings
    counts: I16  # the same memory


@inline_kernel
def _locate_row(ring: np.void, row: int) -> int:
    return int(ring["offset"] + row % ring["length"] * ring["row_size"])


@inner_kernel
def _run_stage(plan: _Plan, stage: np.void, row: int) -> None:
    source, target = plan.rings[stage["source"]], plan.rings[stage["target"]]
    rows, tap_count, run_length = stage["rows"], stage["taps_per_tile"], stage["run_length"]
    row_weights, width = tap_count // TILE * run_length * VECTOR_WIDTH, stage["width"]
    newest, start = row % source["length"], 2 * (_locate_row(target, row) + target["channel_size"])
    for unit in range(0, stage["active_width"], VECTOR_WIDTH):
        for tile in range(stage["tiles"]):
            first_tap = stage["taps"] + tile * tap_count
            taps = plan.taps[first_tap : first_tap + tap_count]
            sums = fill_tile(load(plan.bias, stage["bias"] + unit))
            for kernel_row in range(rows):
                slot = newest - stage["first_age"] - kernel_row * stage["age_step"]
                slot += source["length"] * (slot < 0)
                base = source["offset"] + slot * source["row_size"]
                index = stage["weights"] + (unit // VECTOR_WIDTH * rows + kernel_row) * row_weights
                sums = accumulate_taps(
                    sums, plan.pairs, base, taps, plan.weights, index, run_length
                )
            gain, to = load(plan.gain, stage["bias"] + unit), start + tile * TILE * width + unit
            store_tile(sums, gain, stage["floor"], plan.counts, to, width)


@lean_kernel
def _push_rows(plan: _Plan, last: int, first_row: int, inputs: I32, outputs: F32) -> None:
    """`outputs` get the mean of the oldest rows that stage `last` and the final stage hold."""
    first, one, other = plan.rings[0], plan.rings[last + 1], plan.rings[-1]
    for index in range(len(inputs)):
        row, pairs = first_row + index, inputs[index]
        target = plan.pairs[_locate_row(first, row) + first["channel_size"] :]
        for pair in range(len(pairs)):
            target[pair] = pairs[pair]
        for stage in range(len(plan.stages)):
            _run_stage(plan, plan.stages[stage], row)
        a = 2 * (_locate_row(one, row + 1) + one["channel_size"])
        b = 2 * (_locate_row(other, row + 1) + other["channel_size"])
        for unit in range(0, outputs[index].size, VECTOR_WIDTH):
            total = load(plan.counts, a + unit) + load(plan.counts, b + unit)
            store(outputs[index], unit, total * (ACTIVATION_UNIT / 2))


def _count_pairs(count: int) -> int:
    return -(-count // 2)


def _quantize(weights: NDArray[Any], bias: NDArray[Any]) -> tuple[I32, I32, F32]:
    """Return the weights, bias and gain of `_Plan`, as fine as is possible without overflow."""
    width, counts = len(bias), bias.astype(np.float64) / ACTIVATION_UNIT
    weights = weights.astype(np.float64).reshape(weights.shape[0] * weights.shape[1], -1, width)
    sizes = np.abs(weights).reshape(-1, width)
    limit = 2**31 - INT16_MAX * (len(sizes) / 2 + 1)  # each weight may be rounded up
    steps = np.maximum(sizes.max(0) / INT16_MAX, (INT16_MAX * sizes.sum(0) + abs(counts)) / limit)
    steps[steps == 0] = 1
    rounded = np.zeros((len(weights), 2 * _count_pairs(weights.shape[1]), width), np.int16)
    rounded[:, : weights.shape[1]] = np.rint(weights / steps)
    blocks = rounded.reshape(len(weights), -1, 2, width // VECTOR_WIDTH, VECTOR_WIDTH)
    paired = blocks.transpose(3, 0, 1, 4, 2).ravel().view(np.int32)
    return paired, np.rint(counts / steps).astype(np.int32), steps.astype(np.float32)


def _compute_taps(layer: Layer, neighbours: I64, depth: int, width: int) -> I64:
    """Return the offset in pairs [position, tap] of each input run within a row."""
    channels = (neighbours if layer.channels == 3 else neighbours[:, 1:2]) + 1
    starts = np.arange(0, depth - layer.depths + 1, layer.stride) * width
    if (starts % 2).any():
        raise ValueError(f"a stride of {layer.stride} over {width} planes splits a pair of int16")
    taps = channels[:, None, :] * _count_pairs(depth * width) + starts[:, None] // 2
    return taps.reshape(-1, layer.channels)


def _lay_out_rings(channels: int, shapes: Sequence[tuple[int, int, int]]) -> NDArray[np.void]:
    """`shapes` has each ring's rows, depth and width."""
    rings, offset = np.zeros(len(shapes), _RING), 0
    for index, (length, depth, width) in enumerate(shapes):
        channel_size = _count_pairs(depth * width)
        row_size = -(-((channels + 1) * channel_size + TILE * width) // VECTOR_WIDTH) * VECTOR_WIDTH
        rings[index] = offset, length, row_size, channel_size
        offset += length * row_size
    return rings


def _concatenate_aligned(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    out = allocate_aligned(sum(part.size for part in parts)).view(parts[0].dtype)
    return np.concatenate(parts, out=out)


class ConvolutionStack:
    """One stream of rows [channel, depth, plane] through `layers`, with the arrays in `part`.

    `neighbours` is [channel, 3]: the channels under a kernel of three, with -1 for none. With
    `rotated`, the output is the mean of two passes, the second with rows and channels reversed
    (test-time augmentation). The output is delayed by a further `delay` rows.
    """

    def __init__(
        self,
        neighbours: I64,
        layers: Sequence[Layer],
        part: Mapping[str, NDArray[Any]],
        depth: int,
        rotated: bool = False,
        delay: int = 0,
    ) -> None:
        widths = [part["weights0"].shape[3], *(layer.width for layer in layers)]
        depths, count = compute_depths(layers, depth), len(layers)
        lengths = [*(layer.row_span for layer in layers), delay + 1]
        shapes = list(zip(lengths, depths, widths, strict=True))
        rings = _lay_out_rings(len(neighbours), shapes + shapes[1:] * rotated)
        arrays = [_quantize(part[f"weights{i}"], part[f"bias{i}"]) for i in range(count)]
        stages, taps = np.zeros(count * (1 + rotated), _STAGE), list[I64]()
        for number, stage in enumerate(stages):
            index, reverse = number % count, number >= count
            layer, (weights, bias, _) = layers[index], arrays[index]
            table = neighbours[:, ::-1] if reverse else neighbours
            tiles = tile_taps(_compute_taps(layer, table, depths[index], widths[index]))
            blocks = layer.width // VECTOR_WIDTH
            active = weights.reshape(blocks, -1).any(1) | bias.reshape(blocks, -1).any(1)
            stage["source"], stage["target"] = number if index else 0, number + 1
            stage["rows"], stage["width"] = layer.rows, layer.width
            stage["first_age"] = 0 if reverse else layer.row_span - 1
            stage["age_step"] = layer.dilation if reverse else -layer.dilation
            stage["taps"] = sum(map(len, taps))
            stage["tiles"], stage["taps_per_tile"] = len(tiles), tiles[0].size
            stage["run_length"] = _count_pairs(layer.depths * widths[index])
            stage["weights"] = sum(len(earlier[0]) for earlier in arrays[:index])
            stage["bias"] = sum(widths[1 : index + 1])
            stage["active_width"] = len(np.trim_zeros(active, "b")) * VECTOR_WIDTH
            stage["floor"] = 0.0 if layer.rectified else -np.inf
            taps.append(tiles.ravel())
        pairs = allocate_aligned(int(rings["length"] @ rings["row_size"])).view(np.int32)
        weights, bias, gain = map(_concatenate_aligned, zip(*arrays, strict=True))
        self._plan = _Plan(
            stages, rings, np.concatenate(taps), weights, bias, gain, pairs, pairs.view(np.int16)
        )
        self._last, self._row_count = count - 1, 0
        self.input_shape = len(neighbours), 2 * _count_pairs(depth * widths[0])
        """Of one row: each channel's [depth, plane], flattened and padded to an even length."""
        self.output_shape = len(neighbours), depths[-1] * widths[-1]

    def reset(self) -> None:
        self._plan.pairs[:], self._row_count = 0, 0

    def push(self, counts: I16, outputs: F32) -> None:
        """Fill `outputs` [row, *output_shape] from `counts` [row, *input_shape].

        Inputs are in units of `ACTIVATION_UNIT`. Outputs lag by `compute_lag(layers) + delay`.
        """
        if counts.shape[1:] != self.input_shape or outputs.shape != (
            len(counts),
            *self.output_shape,
        ):
            raise ValueError(
                f"rows of shape {counts.shape} and {outputs.shape} do not fit the stack"
            )
        pairs = counts.reshape(len(counts), math.prod(self.input_shape)).view(np.int32)
        _push_rows(self._plan, self._last, self._row_count, pairs, outputs)
        self._row_count += len(counts)

    def read_last_inputs(self, channels: I64) -> F32:
        """Return what the last layer read [channel, input] for the newest row, unrotated.

        The inputs are in the order of the flattened weights. The layer must have an output depth
        of 1, so that its positions are channels.
        """
        plan, stage = self._plan, self._plan.stages[self._last]
        ring = plan.rings[stage["source"]]
        taps = plan.taps[stage["taps"] :][: stage["tiles"] * stage["taps_per_tile"]]
        taps = taps.reshape(stage["tiles"], -1, TILE)[channels // TILE, :, channels % TILE]
        ages = stage["first_age"] + np.arange(stage["rows"]) * stage["age_step"]
        bases = ring["offset"] + (self._row_count - 1 - ages) % ring["length"] * ring["row_size"]
        index = (bases[:, None] + taps[:, None])[..., None] + np.arange(stage["run_length"])
        counts = plan.pairs[index.reshape(len(channels), -1).copy()].view(np.int16)
        return np.asarray(counts * np.float32(ACTIVATION_UNIT))
