"""A stack's layers as PyTorch modules."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from sapper_workers.kernels.layers import Layer

_SEED_LOCK = threading.Lock()


@contextmanager
def seed_generator(seed: int) -> Iterator[None]:
    """Seed PyTorch for drawing new weights. All threads share PyTorch's generator."""
    with _SEED_LOCK:
        torch.manual_seed(seed)
        yield


def build_convolutions(layers: Sequence[Layer], inputs: int, bias: bool) -> list[nn.Conv3d]:
    """Return modules that take the layout of `swap_axes`, and pad only the channel axis.

    Their weights have the axes of a model file's in the opposite order.
    """
    counts = [inputs, *(layer.width for layer in layers)]
    return [
        nn.Conv3d(
            count,
            layer.width,
            (layer.depths, layer.channels, layer.rows),
            stride=(layer.stride, 1, 1),
            padding=(0, layer.channels // 2, 0),
            dilation=(1, 1, layer.dilation),
            bias=bias,
        ).to(memory_format=torch.channels_last_3d)
        for count, layer in zip(counts, layers, strict=False)
    ]


def swap_axes(blocks: torch.Tensor) -> torch.Tensor:
    """[block, row, channel, depth, plane] as [block, plane, depth, channel, row], or back.

    PyTorch is slow when the last axis is short, as depth is after a few strides.
    """
    return blocks.permute(0, 4, 3, 2, 1)
