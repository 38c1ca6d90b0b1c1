"""The operator's console: a subscriber of the daemon that serves one page."""
