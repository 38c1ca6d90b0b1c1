"""The supervisor process: starts, monitors and restarts the others."""
