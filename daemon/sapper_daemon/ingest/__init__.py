"""The ingest and source processes: from a radar's messages or bytes to batches of rows."""
