"""The messages between ingest, the workers and fusion."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

BATCH_IDS_PER_EPOCH = 1 << 40

type Arrays = list[NDArray[Any]]


class Batch(NamedTuple):
    """The header that accompanies some rows from ingest to fusion. There may be no rows."""

    id: int
    """Counts up from the epoch times `BATCH_IDS_PER_EPOCH`."""
    part_count: int
    """The number of workers that share the channels."""
    model: str
    has_pictures: bool = False
    """The workers forward the traces and residuals, because a console subscribes to them."""
    open_message: bytes = b""
    """The lane's `Open`. It is set in the first batch of a lane or epoch, which has no rows."""
    checkpoint: str = ""
    """With `open_message`, the checkpoint to restore. Otherwise one to save after this batch."""
    close_reason: str = ""
    """Set in the lane's last batch."""
    is_published: bool = False
    """These scans are replayed to rebuild the stages' state. Their results are already out."""
    is_flush: bool = False
    """The vehicle stopped: each stage decides on what it has, and then restores its state."""
    is_calibrated: bool = False
    reports_progress: bool = False
    """The array worker fills `pending_coverage`, and fusion publishes a heartbeat."""
    next_scan: int = 0
    along_m: float = 0.0
    origin_m: float = 0.0
    arrival_time: float = 0.0
    marks: bytes = b""
    """The rows' `records.MARK`."""
    fixes: bytes = b""
    """float64 [fix, `capture.FIX_FIELDS`]."""
    pending_coverage: Sequence[Sequence[Any]] = ()
    """The fields of each `Stretch` that is scored for mines, but awaits a slower detector."""

    @property
    def epoch(self) -> int:
        return self.id // BATCH_IDS_PER_EPOCH


def pack_batch(batch: Batch, part_index: int, *arrays: NDArray[Any]) -> bytes:
    """Return the header's length, the header in msgpack, and each array aligned to 8 bytes."""
    layout = [(array.dtype.char, array.shape) for array in arrays]
    header = msgpack.packb((batch, part_index, layout), buf_size=1024)
    pieces = [len(header).to_bytes(8, "little"), header, bytes(-len(header) % 8)]
    for array in arrays:
        pieces += np.ascontiguousarray(array).data, bytes(-array.nbytes % 8)
    return b"".join(pieces)


def unpack_batch(frame: bytes) -> tuple[Batch, int, Arrays]:
    """Return the header, the part index, and read-only views of the arrays."""
    offset = 8 + int.from_bytes(frame[:8], "little")
    fields, part_index, layout = msgpack.unpackb(frame[8:offset])
    arrays = []
    for dtype, shape in layout:
        offset += -offset % 8
        arrays.append(np.ndarray(shape, dtype, frame, offset))
        offset += arrays[-1].nbytes
    return Batch(*fields), part_index, arrays


def split_channels(channel_count: int, part_count: int) -> list[slice]:
    """Return each channel worker's share."""
    edges = [channel_count * index // part_count for index in range(part_count + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]
