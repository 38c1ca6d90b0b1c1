"""What all of the daemon's processes share."""
