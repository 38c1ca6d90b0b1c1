"""Per-channel preprocessing: alignment, background subtraction and features."""
