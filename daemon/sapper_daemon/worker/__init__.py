"""The worker processes: one for each group of channels, and one for the whole array."""
