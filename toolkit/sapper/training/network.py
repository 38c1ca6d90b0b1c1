"""Training the detection network, on a GPU if PyTorch finds one."""

import os
import signal
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from sapper.training.convolutions import seed_generator
from sapper.training.crops import INPUT_ROWS, Group, draw_crops
from sapper.training.lanes import Progress
from sapper.training.network_module import NetworkModule, compute_loss, load_network
from sapper_workers.model.file import Part

type Batch = tuple[torch.Tensor, torch.Tensor]

_WARM_UP_STEPS = 50
_WEIGHT_DECAY = 0.05


class TrainingSchedule(NamedTuple):
    rate: float
    batch_traces: int
    reuse: int
    """How many times a crop is shown, on average."""


FINE_TUNING = TrainingSchedule(rate=0.0004, batch_traces=3000, reuse=2)
RETRAINING = TrainingSchedule(rate=0.0025, batch_traces=4500, reuse=3)
_NORMALISED_RATE_FACTOR = 4  # a network with batch normalisation takes larger steps


class _CropDataset(IterableDataset[list[Batch]]):
    def __init__(self, groups: Sequence[Group], trace_count: int, seed: int) -> None:
        self._groups, self._trace_count, self._seed = groups, trace_count, seed

    def __iter__(self) -> Iterator[list[Batch]]:
        worker = get_worker_info()
        rng = np.random.default_rng([self._seed, worker.id if worker else 0])
        while True:
            drawn = draw_crops(self._groups, self._trace_count, rng)
            yield [(torch.from_numpy(planes), torch.from_numpy(labels)) for planes, labels in drawn]


class _ReplayBuffer:
    """The latest crops of one width, on the training device."""

    def __init__(self, example: Batch, capacity: int, device: torch.device) -> None:
        self._parts = [part.new_empty(capacity, *part.shape[1:], device=device) for part in example]
        self._capacity, self._device = capacity, device
        self.crop_count = 0

    def add(self, crops: Batch) -> None:
        count = min(len(crops[0]), self._capacity)
        slots = (self.crop_count + torch.arange(count, device=self._device)) % self._capacity
        for stored, new in zip(self._parts, crops, strict=True):
            stored[slots] = new[:count].to(self._device, non_blocking=True)
        self.crop_count += count

    def draw(self, count: int) -> Batch:
        slots = torch.randint(min(self.crop_count, self._capacity), (count,), device=self._device)
        return self._parts[0][slots], self._parts[1][slots]


def _ignore_interrupts(worker: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def draw_batches(
    groups: Sequence[Group], schedule: TrainingSchedule, seed: int, device: torch.device
) -> Iterator[Batch]:
    """Yield batches without end. Other processes make the crops, and a buffer shuffles them."""
    rng = np.random.default_rng(seed)
    draw_crops(groups, 20_000, rng)  # compiles the kernels once, before the workers are forked
    loader = DataLoader(
        _CropDataset(groups, schedule.batch_traces, seed),
        batch_size=None,
        num_workers=max(len(os.sched_getaffinity(0)) - 2, 1),
        multiprocessing_context="fork",
        worker_init_fn=_ignore_interrupts,
        pin_memory=device.type == "cuda",
    )
    buffers: dict[int, _ReplayBuffer] = {}
    for index, drawn in enumerate(loader):
        for crops in drawn:
            if (width := crops[0].shape[2]) not in buffers:
                capacity = 200 * schedule.batch_traces // (INPUT_ROWS * 11)
                buffers[width] = _ReplayBuffer(crops, capacity, device)
            buffers[width].add(crops)
        shares = np.array([buffer.crop_count * width**0.5 for width, buffer in buffers.items()])
        for width in rng.choice(
            list(buffers), schedule.reuse * (index > 8), p=shares / shares.sum()
        ):
            yield buffers[width].draw(schedule.batch_traces // (INPUT_ROWS * max(width, 4)))


class Trainer:
    """Muon for the convolutions, which needs far fewer steps than Adam, and Adam for the rest."""

    def __init__(self, module: NetworkModule, rate: float, device: torch.device) -> None:
        self.module, self._rate = module.to(device), rate
        self._kernels = [p for p in module.parameters() if p.ndim == 5]
        self._matrices = [k.detach().permute(0, 2, 3, 4, 1).view(len(k), -1) for k in self._kernels]
        others = [p for p in module.parameters() if p.ndim < 5]
        # Folding the normalisations in leaves each layer at a scale of its own.
        norms = (float(matrix.norm()) / min(matrix.shape) ** 0.5 for matrix in self._matrices)
        scales = [_NORMALISED_RATE_FACTOR if module.normalised else norm for norm in norms]
        layers = [{"params": [m], "scale": s} for m, s in zip(self._matrices, scales, strict=True)]
        self._optimisers = (
            torch.optim.Muon(layers, weight_decay=_WEIGHT_DECAY * module.normalised),
            torch.optim.AdamW([{"params": others, "scale": 1}], weight_decay=0.0, fused=True),
        )

    def take_step(self, batch: Batch, rate_share: float) -> torch.Tensor:
        planes, labels = batch
        with torch.autocast(planes.device.type, torch.bfloat16, enabled=planes.is_cuda):
            outputs = self.module(planes if planes.is_cuda else planes.float())
        self.module.zero_grad()
        loss = compute_loss(outputs, labels)
        loss.backward()  # type: ignore[no-untyped-call]
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = kernel.grad.permute(0, 2, 3, 4, 1).reshape(matrix.shape)
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self._rate * rate_share * group["scale"]
            optimiser.step()  # type: ignore[no-untyped-call]
        return loss.detach()


def fit_network(
    start: Part | None,
    groups: Sequence[Group],
    schedule: TrainingSchedule,
    steps: int,
    seed: int,
    progress: Progress,
) -> Part:
    """Train the network `start` further, or a new one if it is None."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with seed_generator(seed):
        module = NetworkModule() if start is None else load_network(start)
    trainer, batches = (
        Trainer(module, schedule.rate, device),
        draw_batches(groups, schedule, seed, device),
    )
    for step, batch in zip(range(steps), batches, strict=False):
        trainer.take_step(batch, min((step + 1) / _WARM_UP_STEPS, 1 - step / steps))
        progress()
    return module.export()
