"""Fitting a model to labelled lanes."""
