"""Terminates a process when its parent exits."""

import ctypes
import signal
import sys

_PR_SET_PDEATHSIG = 1


def set_parent_death_signal(signal_number: int = signal.SIGTERM) -> None:
    """Have Linux send `signal_number` to this process when its parent exits, for any cause."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal_number)
