"""Learning on site: what both `sapper adapt` and a running daemon need."""
