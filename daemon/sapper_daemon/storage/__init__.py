"""The journal and the captures: what the daemon keeps in its state directory."""
