"""What ground was examined, and with what sensitivity."""
