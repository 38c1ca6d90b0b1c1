"""Training the autoencoder on mine-free ground. This needs PyTorch."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from sapper.training.anomalies import check_area, fit_threshold, reset_threshold
from sapper.training.background_crops import INPUT_SET, REACH, BackgroundSampler
from sapper.training.convolutions import build_convolutions, seed_generator, swap_axes
from sapper.training.lanes import PreparedLane, Progress
from sapper_workers.detectors.autoencoder.reconstruction import FIRST_DEPTH, LAYERS
from sapper_workers.kernels.layers import Layer
from sapper_workers.model.architecture import INPUT_SHAPES, pack_architecture
from sapper_workers.model.file import Model, Part

PLANES = INPUT_SHAPES[INPUT_SET][1]
STEPS = 4500
REFIT_STEPS = 600
BATCH_TRACE_COUNT = 168
"""Channels of all the blocks in a step."""
BALANCE = 0.9
"""At 1, a faint echo counts as much as a strong one; at 0, each counts by its energy."""
_SLOTS = 4  # of the last layer's sixteen outputs, for each of four depths


class AutoencoderModule(nn.Module):
    """A stack whose last layer decodes each code into the planes at its four depths."""

    def __init__(self, layers: Sequence[Layer] = LAYERS) -> None:
        super().__init__()
        self._layers = layers
        self.convolutions = nn.ModuleList(build_convolutions(layers, PLANES, bias=True))

    def apply_layers(self, inputs: torch.Tensor, count: int) -> torch.Tensor:
        """Return the output of the first `count` layers as [block, row, channel, depth, plane]."""
        x = swap_axes(inputs)
        for layer, convolution in zip(self._layers[:count], self.convolutions, strict=False):
            x = convolution(x).relu_() if layer.rectified else convolution(x)
        return swap_axes(x)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        decoded = self.apply_layers(inputs, len(self._layers))
        return decoded.reshape(*decoded.shape[:3], -1, _SLOTS)[..., :PLANES]

    def _get_arrays(self) -> dict[str, torch.Tensor]:
        """Views of the parameters, named and laid out as in a model file."""
        state, arrays = self.convolutions.state_dict(), {}
        for number in range(len(self._layers)):
            arrays[f"weights{number}"] = state[f"{number}.weight"].permute(4, 3, 2, 1, 0)
            arrays[f"bias{number}"] = state[f"{number}.bias"]
        return arrays

    def load(self, part: Part) -> AutoencoderModule:
        for name, array in self._get_arrays().items():
            array.copy_(torch.tensor(part[name]))
        return self

    def export(self) -> Part:
        part = {name: array.numpy().copy() for name, array in self._get_arrays().items()}
        # The kernels fill sixteen lanes, and those beyond the planes must add no error.
        for name in list(part)[-2:]:
            part[name].reshape(-1, _SLOTS)[..., PLANES:] = 0
        return part | pack_architecture(self._layers, INPUT_SET, rotated=False)


def select_decoded(inputs: torch.Tensor, decoded: torch.Tensor) -> torch.Tensor:
    """The rows and depths of the inputs that the decoder's output stands for."""
    return inputs[:, REACH:-REACH, :, FIRST_DEPTH : FIRST_DEPTH + decoded.shape[3]]


def compute_denoising_loss(
    net: AutoencoderModule, noisy: torch.Tensor, clean: torch.Tensor
) -> torch.Tensor:
    decoded = net(noisy).float()
    foreign = select_decoded(noisy - clean, decoded)
    error, energy = (x.square().flatten(1).mean(1) for x in (decoded - foreign, foreign))
    loss: torch.Tensor = (error / (energy + 0.03) ** BALANCE).mean()
    return loss


def optimise_weights(
    net: AutoencoderModule,
    sampler: BackgroundSampler,
    steps: int,
    rate: float,
    progress: Progress = lambda: None,
    loss: Callable[
        [AutoencoderModule, torch.Tensor, torch.Tensor], torch.Tensor
    ] = compute_denoising_loss,
) -> AutoencoderModule:
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1)
    use_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    for _ in range(steps):
        with torch.autocast("cpu", torch.bfloat16, enabled=use_bfloat16):
            value = loss(net, *map(torch.from_numpy, sampler.draw_batch(BATCH_TRACE_COUNT)))
        optimiser.zero_grad()
        value.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        progress()
    return net


def fit_autoencoder(
    model: Model,
    lanes: Sequence[PreparedLane],
    steps: int = STEPS,
    seed: int = 0,
    progress: Progress = lambda: None,
) -> Model:
    """Learn the ground between the lanes' mines, which then serve only to scale the confidence."""
    with seed_generator(seed):
        net = AutoencoderModule()
    # One that takes wires for ground also overlooks long objects, and is noisier on new ground.
    plain = [lane for lane in lanes if all(t.kind != "wire" for t in lane.targets)] or lanes
    part = optimise_weights(net, BackgroundSampler(plain, seed), steps, 1e-2, progress).export()
    return fit_threshold(model.replace_part("autoencoder", part), lanes)


def refit_autoencoder(
    model: Model,
    lanes: Sequence[PreparedLane],
    steps: int = REFIT_STEPS,
    seed: int = 0,
    progress: Progress = lambda: None,
) -> Model:
    """Continue training on a new site's ground. A lane with no targets is taken to hold no mine."""
    check_area(model, lanes)
    net = AutoencoderModule().load(model.get_part("autoencoder"))
    part = optimise_weights(net, BackgroundSampler(lanes, seed), steps, 3e-3, progress).export()
    return reset_threshold(model.replace_part("autoencoder", part), lanes)
