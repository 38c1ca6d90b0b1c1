"""The convolutional network of the default detector."""
