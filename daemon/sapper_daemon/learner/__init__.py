"""The process that learns from digs."""
