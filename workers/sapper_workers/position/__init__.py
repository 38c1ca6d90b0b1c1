"""From GNSS fixes to coordinates."""
