"""The detectors, their common interface, and the registry that names them."""
