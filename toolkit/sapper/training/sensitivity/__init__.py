"""Fits the predictor of sensitivity to the alarms of mines under many soils and radar faults."""
