"""Compilation, vector arithmetic, matrix products, convolutions and row buffers."""
