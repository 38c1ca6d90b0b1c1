"""Buried wires: GoDec, a line-summed energy map, connected components and learned clusters."""
