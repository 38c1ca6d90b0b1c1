"""The model file, its migrations, and the calibration of scores."""
