"""Fits the perceptron of `sapper_workers.coverage.predictor` to examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from sapper.simulator.field_items import REFERENCE_RADIUS_M
from sapper.training.lanes import LabelledRecording
from sapper.training.sensitivity.examples import Examples, generate_examples
from sapper.training.sensitivity.lanes import Twin, simulate_lane
from sapper_workers.coverage.cells import DEPTH_STEP_M, REFERENCE_DEPTH_STEPS
from sapper_workers.coverage.predictor import (
    DEPTH_SLOPE,
    DETECTOR_OUTPUTS,
    HIDDEN_WIDTH,
    LOGIT,
    PART_NAME,
    SHARED_OUTPUTS,
    THRESHOLD_SLOPE,
)
from sapper_workers.coverage.statistics import STATISTIC_COUNT
from sapper_workers.detectors.registry import BUILT_IN
from sapper_workers.model.file import RATES_PER_M2, Model
from sapper_workers.records import F32, F64

type Part = dict[str, NDArray[Any]]

DETECTORS = tuple(BUILT_IN)
_SIMULATED_LANES = 24
_STEP_COUNT = 2000
_BATCH_SIZE = 512
_WEIGHT_DECAY = 0.1
_INPUT_RIDGE = 1.0  # in log power: smaller differences are not amplified
_INPUT_NOISE = 0.35
_NOVELTY_RIDGE = 0.25
_NOVELTY_QUANTILE, _NOVELTY_AT_QUANTILE = 0.998, 0.85
_WRONG_SCALE, _RIGHT_SCALE = 0.9, 0.4  # absolute log2
_WRONG_SCALE_WEIGHT = 10.0  # such examples are few


def _compute_whitening(features: F32, ridge: float) -> tuple[F64, F64]:
    """Return the mean, and the matrix that whitens rows of `features` less that mean."""
    variances, directions = np.linalg.eigh(np.cov(features, rowvar=False))
    return features.mean(0, dtype=np.float64), directions / np.sqrt(variances.clip(0) + ridge**2)


def _read_thresholds(model: Model, detector: str) -> tuple[float, float]:
    """Return the default threshold, and how far it moves for 100 times the false-alarm rate."""
    part = model.get_part(f"scale-{detector}")
    strict, loose = np.interp((0.002, 0.2), RATES_PER_M2, part["thresholds"])
    return float(part["threshold"]), max(float(strict - loose), 1e-3)


class _Perceptron(nn.Module):
    def __init__(self, detector_count: int) -> None:
        super().__init__()
        self.first = nn.Linear(3 * STATISTIC_COUNT, HIDDEN_WIDTH)
        self.second = nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH)
        self.detectors = nn.Linear(HIDDEN_WIDTH, detector_count * DETECTOR_OUTPUTS)
        self.shared = nn.Linear(HIDDEN_WIDTH, SHARED_OUTPUTS)
        self.radius_slopes = nn.Parameter(torch.zeros(detector_count))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.second(self.first(inputs).relu()).relu()
        return self.detectors(hidden).unflatten(1, (-1, DETECTOR_OUTPUTS)), self.shared(hidden)


def _compute_loss(network: _Perceptron, batch: list[Tensor]) -> Tensor:
    inputs, margins, controls, depths_m, radii_m, causes, scale_errors = batch
    outputs, shared = network(inputs + _INPUT_NOISE * torch.randn_like(inputs))
    excess = (torch.rand(len(inputs), 1) * 2 - 0.7) * (torch.rand(len(inputs), 1) < 0.4)
    # A mine counts as found only if it also stands out from the false alarms around it.
    found = (margins >= torch.maximum(excess, controls)).float()
    logits = (
        outputs[..., LOGIT]
        - functional.softplus(outputs[..., DEPTH_SLOPE])
        * (depths_m[:, None] / DEPTH_STEP_M - REFERENCE_DEPTH_STEPS)
        - functional.softplus(outputs[..., THRESHOLD_SLOPE]) * excess
        + network.radius_slopes * (radii_m[:, None] - REFERENCE_RADIUS_M) * 50
    )
    losses = functional.binary_cross_entropy_with_logits(logits, found, reduction="none").mean(0)
    cause_losses = functional.cross_entropy(shared[:, 1:], causes, reduction="none")
    is_wrong = scale_errors > _WRONG_SCALE
    scale_loss = functional.binary_cross_entropy_with_logits(
        shared[:, 0],
        is_wrong.float(),
        is_wrong * _WRONG_SCALE_WEIGHT + (scale_errors < _RIGHT_SCALE),
    )
    return (
        losses[0] + losses.mean() + 0.15 * (cause_losses * (1.3 - found[:, 0])).mean() + scale_loss
    )


def _train_perceptron(columns: list[Tensor], detector_count: int) -> _Perceptron:
    network = _Perceptron(detector_count)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=_STEP_COUNT)
    for _ in range(_STEP_COUNT):
        indices = torch.randint(len(columns[0]), (_BATCH_SIZE,))
        optimiser.zero_grad()
        _compute_loss(network, [column[indices] for column in columns]).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        schedule.step()
    return network


def _export_layer(layer: nn.Linear) -> F64:
    """Return [input + 1, output], with the bias as the last row."""
    return np.vstack(
        [layer.weight.detach().numpy().T, layer.bias.detach().numpy()], dtype=np.float64
    )


def _fit_novelty(features: F32) -> Part:
    """Describe the array `features` of ground on which mines were found."""
    mean, whitening = _compute_whitening(features, _NOVELTY_RIDGE)
    limit = np.quantile(np.linalg.norm((features - mean) @ whitening, axis=1), _NOVELTY_QUANTILE)
    return {"novelty_mean": mean, "novelty_whitening": whitening * _NOVELTY_AT_QUANTILE / limit}


def fit_predictor(
    examples: Examples, model: Model, detectors: Sequence[str], seed: int = 0
) -> Part:
    """Return the `sensitivity` part for `examples` of `model`'s `detectors`, the default first."""
    thresholds, units = np.array([_read_thresholds(model, name) for name in detectors]).T
    mean, whitening = _compute_whitening(examples.features, _INPUT_RIDGE)
    inputs = (examples.features - mean.astype(np.float32)) @ whitening.astype(np.float32)
    margins = [
        ((scores - thresholds) / units).astype(np.float32)
        for scores in (examples.peaks, examples.controls)
    ]
    columns = [torch.from_numpy(column) for column in (inputs, *margins, *examples[3:])]
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = _train_perceptron(columns, len(detectors))
    first, second, outputs = map(_export_layer, (network.first, network.second, network.detectors))
    is_sensitive = network(columns[0])[0][:, 0, LOGIT].detach().numpy() > 1
    is_sensitive |= is_sensitive.sum() < 10 * STATISTIC_COUNT  # too few to describe
    part = {
        "weights0": whitening @ first[:-1],
        "bias0": first[-1] - mean @ whitening @ first[:-1],
        "weights1": second[:-1],
        "bias1": second[-1],
        "shared": _export_layer(network.shared),
        "max_depth_m": np.quantile(examples.depths_m, 0.98),
        **_fit_novelty(examples.features[is_sensitive, -STATISTIC_COUNT:]),
    }
    for index, name in enumerate(detectors):
        part[f"output-{name}"] = outputs[
            :, index * DETECTOR_OUTPUTS : (index + 1) * DETECTOR_OUTPUTS
        ]
        part[f"threshold-{name}"] = np.array([thresholds[index], units[index]])
    return {name: np.asarray(array, np.float32) for name, array in part.items()}


def fit_sensitivity(
    model: Model,
    lanes: Sequence[LabelledRecording],
    twins: Sequence[Twin] = (),
    drive_count: int = 1500,
    seed: int = 0,
    jobs: int = 1,
) -> Model:
    """Return `model` with a predictor of sensitivity, fitted to its final scores and thresholds.

    `lanes` should hold plastic mines of 19 to 34 cm with known depths, at least 1 m apart, and
    should not have trained the model. Ray-simulated lanes are added to them. With `jobs` over 1,
    the recordings must be in memory.
    """
    detectors = [name for name in DETECTORS if model.get_part(f"scale-{name}")]
    simulated_count = min(_SIMULATED_LANES, max(drive_count // 10, 1))
    simulated = [simulate_lane(seed * 1000 + index) for index in range(simulated_count)]
    examples = generate_examples(
        model, [*lanes, *twins, *simulated], detectors, drive_count, seed, jobs
    )
    return model.replace_part(PART_NAME, fit_predictor(examples, model, detectors, seed))
