"""The scans that wait for room in the pipeline."""

from collections import deque

import numpy as np

from sapper_daemon.storage.recorder import ScanBlock

MAX_BYTES = 256 << 20
MIN_JOINED_FRACTION = 0.4  # of a batch; a larger block is not worth the copy that joining takes


class ScanQueue:
    def __init__(self) -> None:
        self.blocks: deque[ScanBlock] = deque()
        self.scan_count = 0

    def add_block(self, block: ScanBlock) -> None:
        self.blocks.append(block)
        self.scan_count += len(block.marks)

    def take_block(self, max_scan_count: int, stop_scan: float) -> ScanBlock:
        """Remove and return the oldest scans, up to `max_scan_count`.

        No block is joined to one that ends at `stop_scan`.
        """
        blocks, count = [], 0
        while self.blocks and count < max_scan_count * MIN_JOINED_FRACTION:
            marks, scans, arrival_time = self.blocks.popleft()
            if len(marks) > (room := max_scan_count - count):
                self.blocks.appendleft(ScanBlock(marks[room:], scans[room:], arrival_time))
                marks, scans = marks[:room], scans[:room]
            blocks.append(ScanBlock(marks, scans, arrival_time))
            count += len(marks)
            if marks["number"][-1] + 1 >= stop_scan:
                break
        self.scan_count -= count
        if len(blocks) == 1:
            return blocks[0]
        all_marks, all_scans, arrival_times = zip(*blocks, strict=True)
        return ScanBlock(np.concatenate(all_marks), np.concatenate(all_scans), arrival_times[0])

    @property
    def is_full(self) -> bool:
        return bool(self.blocks) and self.scan_count * self.blocks[0].scans[0].nbytes > MAX_BYTES

    def drop_blocks(self, keep_count: int = 0) -> int:
        """Drop all but the newest `keep_count` blocks. Return the number of scans dropped."""
        count_before = self.scan_count
        while len(self.blocks) > keep_count:
            self.scan_count -= len(self.blocks.popleft().marks)
        return count_before - self.scan_count
