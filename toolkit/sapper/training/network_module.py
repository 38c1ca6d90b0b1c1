"""The detection network as a PyTorch module, and its loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from sapper.training.convolutions import build_convolutions, swap_axes
from sapper.training.crops import INPUT_SET
from sapper.training.labels import CLASSES, HIT_M, Label
from sapper_workers.kernels.layers import Layer
from sapper_workers.model.architecture import INPUT_SHAPES, pack_architecture, read_architecture
from sapper_workers.model.file import Part

LAYERS = (
    Layer(3, 1, 1, 7, 2, 16),
    Layer(1, 1, 3, 3, 1, 16),
    Layer(3, 1, 1, 4, 2, 32),
    Layer(3, 2, 1, 4, 2, 32),
    Layer(1, 1, 3, 3, 1, 96),
    Layer(3, 2, 3, 1, 1, 64),
)
SPARE_UNITS = 16
"""Units of the last layer that stay at zero, for what a site has to teach."""
FALSE_ALARM_WEIGHT = 2.0
"""Against a miss. Crops hold far more mines than a road does."""
MISS_EXPONENT = 0.15
"""Bounds the loss of a mine that its ground hides, which could teach only noise."""
_DEPTH_UNIT_M = 0.05
_HEADS = {"depth_m": _DEPTH_UNIT_M, "metal": 1.0, "wire": 1.0}
"""The outputs after the score that a model file keeps, each with the unit that it is trained in."""
_SCORE, _DEPTH, _METAL, _WIRE, _LOG_RADIUS, _CLASS = range(6)
_PEAK_WINDOW = 7, 3  # rows and channels around a mine
_PEAK_M, _PEAK_WIDTH_M = 0.26, 0.1
_LOW_LOGIT = -30.0


class NetworkModule(nn.Module):
    def __init__(self, layers: Sequence[Layer] = LAYERS, normalised: bool = True) -> None:
        """With `normalised`, each layer has a batch normalisation that `export` folds in."""
        super().__init__()
        self._layers, self.normalised = layers, normalised
        *inner, last = layers
        used = [*inner, last._replace(width=last.width - SPARE_UNITS)]
        planes = INPUT_SHAPES[INPUT_SET][1]
        self.convolutions = nn.ModuleList(build_convolutions(used, planes, bias=not normalised))
        self.norms = nn.ModuleList(
            nn.BatchNorm3d(layer.width, momentum=0.02) if normalised else nn.Identity()
            for layer in used
        )
        self.outputs = nn.Linear(used[-1].width, _CLASS + len(CLASSES))
        self.outputs.bias.data[[_SCORE, _WIRE]] = -4.0

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        """Return outputs [crop, row, channel, output] for [crop, row, channel, depth, plane]."""
        values = swap_axes(planes)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            values = functional.relu(norm(convolution(values)), inplace=True)
        with torch.autocast(planes.device.type, enabled=False):
            outputs: torch.Tensor = self.outputs(swap_axes(values)[:, :, :, 0].float())
        return outputs

    def export(self) -> Part:
        state = {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}
        part = pack_architecture(self._layers, INPUT_SET, rotated=True)
        for index, (layer, norm) in enumerate(zip(self._layers, self.norms, strict=True)):
            weights = state[f"convolutions.{index}.weight"].T
            if isinstance(norm, nn.BatchNorm3d):
                names = "weight", "bias", "running_mean", "running_var"
                gain, shift, mean, variance = (state[f"norms.{index}.{name}"] for name in names)
                gain = gain / np.sqrt(variance + norm.eps)
                weights, bias = weights * gain, shift - mean * gain
            else:
                bias = state[f"convolutions.{index}.bias"]
            spare = 0, layer.width - len(bias)
            part[f"weights{index}"] = np.pad(weights, [*4 * [(0, 0)], spare])
            part[f"bias{index}"] = np.pad(bias, spare)
        weights, bias = np.pad(state["outputs.weight"], [(0, 0), spare]), state["outputs.bias"]
        part |= {"output": weights[_SCORE], "output_bias": bias[_SCORE]}
        for index, (name, unit) in enumerate(_HEADS.items(), _DEPTH):
            part |= {f"head-{name}": weights[index] * unit, f"head-{name}-bias": bias[index] * unit}
        return part


def load_network(part: Part) -> NetworkModule:
    """Return a module that computes what the network `part` does, to train it further.

    Input planes and heads that `part` lacks start at zero.
    """
    *inner, last = read_architecture(part).layers
    used = np.flatnonzero(part["output"])
    width = -(-(len(used) + SPARE_UNITS) // 16) * 16
    module = NetworkModule([*inner, last._replace(width=width)], normalised=False)
    state = module.state_dict()

    def assign(target: torch.Tensor, values: NDArray[Any]) -> None:
        target[...] = 0
        target[tuple(map(slice, values.shape))] = torch.tensor(values)

    for index in range(len(module.convolutions)):
        units = used if index == len(inner) else slice(None)
        assign(state[f"convolutions.{index}.weight"], part[f"weights{index}"].T[units])
        assign(state[f"convolutions.{index}.bias"], part[f"bias{index}"][units])
    state["outputs.weight"][...] = 0
    heads = [(f"head-{name}", f"head-{name}-bias", unit) for name, unit in _HEADS.items()]
    for index, (weights_name, bias_name, unit) in enumerate([("output", "output_bias", 1), *heads]):
        if weights_name in part:
            assign(state["outputs.weight"][index], part[weights_name][used] / unit)
            state["outputs.bias"][index] = float(part[bias_name] / unit)
    return module


def _sum_window(values: torch.Tensor) -> torch.Tensor:
    padding = _PEAK_WINDOW[0] // 2, _PEAK_WINDOW[1] // 2
    padded = functional.pad(values, (padding[1], padding[1], padding[0], padding[0]))
    return functional.avg_pool2d(padded, _PEAK_WINDOW, 1, divisor_override=1)


def _compute_detection_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """As a lane is scored: by the best cell on each mine, and by the worst cells off them."""
    distance_m, centre = labels[..., Label.DISTANCE_M], labels[..., Label.CENTRE]
    odds = logits.clamp(_LOW_LOGIT, -_LOW_LOGIT).exp()
    hit = (distance_m < HIT_M) | (centre > 0)
    found = functional.logsigmoid((_sum_window(odds * hit) + 1e-14).log())
    miss = -torch.expm1(MISS_EXPONENT * found) / MISS_EXPONENT

    # A score that falls away evenly from the centre locates the mine between cells.
    near = distance_m < _PEAK_M
    expected = torch.exp(-((distance_m / _PEAK_WIDTH_M) ** 2)) * near
    mean_logit = _sum_window(expected * logits / 2) / (_sum_window(expected) + 1e-6)
    spread = (_sum_window(odds.sqrt() * near) + 1e-14).log() - mean_logit

    empty = odds * labels[..., Label.EMPTY]
    block = 4, min(3, logits.shape[2])
    false_alarms = functional.avg_pool2d(empty, block, ceil_mode=True, divisor_override=1).log1p()
    return (centre * (miss + 0.3 * spread)).sum() + FALSE_ALARM_WEIGHT * false_alarms.sum()


def _compute_auxiliary_loss(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    def total(function: object, output: int, expected: torch.Tensor) -> torch.Tensor:
        assert callable(function)
        losses = function(outputs[..., output], expected.nan_to_num(), reduction="none")
        return torch.sum(losses * ~expected.isnan())

    binary, huber = functional.binary_cross_entropy_with_logits, functional.smooth_l1_loss
    classes = labels[..., Label.CLASS].nan_to_num(-1).long().flatten()
    return (
        functional.cross_entropy(
            outputs[..., _CLASS:].flatten(0, 2), classes, ignore_index=-1, reduction="sum"
        )
        + total(huber, _DEPTH, labels[..., Label.DEPTH_M] / _DEPTH_UNIT_M)
        + total(huber, _LOG_RADIUS, 3 * labels[..., Label.LOG_RADIUS])
        + total(binary, _METAL, labels[..., Label.METAL])
        + total(binary, _WIRE, labels[..., Label.WIRE])
    )


def compute_loss(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the loss for each 100 cells, which on a crowded lane hold about one mine."""
    detection = _compute_detection_loss(outputs[..., _SCORE], labels)
    auxiliary = _compute_auxiliary_loss(outputs, labels) / 8  # an object covers several cells
    return (detection + auxiliary) * 100 / outputs[..., _SCORE].numel()
